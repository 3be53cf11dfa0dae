// The list of groups, and one group: how far it is, and what holds it up.

import { call } from "../api.js";
import { chart, spanChoices, sparkline } from "../chart.js";
import { ask } from "../dialog.js";
import { badge, button, facts, fill, h, heading, href, link, links, muted, notice, stat } from "../dom.js";
import { count, duration, plural, relative, sentence, short, sum, visible } from "../format.js";
import { content, headerRule, showRecord, text } from "../record.js";
import { numbers, table } from "../table.js";

const age = (ms) => (ms == null ? "–" : ms < 1000 ? "<1s" : duration(ms));

export function groupState(group) {
  if (group.stale_since) return badge("bad", `last seen ${relative(group.stale_since)}`);
  if (group.paused) return badge("warn", "paused");
  if (!group.consumers) return group.lag ? badge("warn", "no consumers") : badge("muted", "idle");
  return group.lag ? badge("accent", "has a backlog") : badge("good", "caught up");
}

function list(visit) {
  const rows = table({
    title: "Groups",
    empty: "No groups yet. The first consumer under a name creates one.",
    search: (group) => [group.name, ...group.topics].join(" "),
    sortBy: "Name",
    columns: [
      { title: "Name", cell: (group) => link("groups", group.name), sort: (group) => group.name },
      { title: "State", cell: groupState },
      { title: "Mode", cell: (group) => group.mode, sort: (group) => group.mode },
      { title: "Topics", kind: "wide", cell: (group) => links("topics", group.topics) },
      numbers("Consumers", "consumers"),
      { title: "Trend", cell: (group) => sparkline(group.trend, "second") },
      numbers("Lag", "lag"),
    ],
  });
  visit.poll(async () => rows.set((await visit.call("groups")).groups));
  return [
    heading({ title: "Groups", about: "Consumers that share the work on some topics. Lag is the records that a group has yet to finish" }),
    rows.element,
  ];
}

function pause(visit, { name, paused }) {
  const verb = paused ? "Resume" : "Pause";
  ask({
    title: `${verb} ${name}?`,
    about: paused
      ? "Its consumers get records again."
      : "Its consumers get no more records until it is resumed. They can still settle what they hold.",
    verb,
    async act() {
      await call("pause", { name, paused: !paused });
      visit.refresh();
      return `${verb}d ${name}.`;
    },
  });
}

function skip(visit, name, mode, { topic, partition, offset }) {
  ask({
    title: `Skip offset ${offset} in partition ${partition} of ${topic}?`,
    about: `The record becomes a dead letter of ${name}, which goes on without it${mode === "broadcast" ? " for every consumer" : ""}. A redrive brings it back.`,
    verb: "Skip",
    async act() {
      const { skipped } = await call("skip", { name, topic, partition, offset });
      visit.refresh();
      return `Skipped ${plural(skipped, "record")}.`;
    },
  });
}

function settingsOf(group) {
  const overflow = group.overflow === "refuse" ? "producers are refused" : "the oldest are dead-lettered";
  return facts([
    ["Mode", group.mode + (group.ephemeral ? ", ephemeral" : "")],
    ["Topics", links("topics", group.topics)],
    ["Lease", duration(group.lease)],
    ["Attempts", group.max_attempts ? `up to ${count(group.max_attempts)}` : "no limit"],
    ["Dead letters", h("a", { href: href("dead-letters", group.name) }, group.dead_letter_topic)],
    ["Time to live", group.ttl > 0 && duration(group.ttl)],
    ["Backlog limit", group.max_backlog > 0 && `${count(group.max_backlog)}, then ${overflow}`],
    ["Routing keys", group.routing_keys.length > 0 && text(group.routing_keys.join(", "))],
    ["Headers", group.headers.length > 0 && headerRule(group)],
  ]);
}

function unpack([topic, partition, consumer, [committed, end], [lag, leased, retrying, oldest]]) {
  return { topic, partition, consumer, committed, end, lag, leased, retrying, age: oldest && Math.max(0, Date.now() - oldest) };
}

function details(visit, name) {
  const [status, stats, settings, toggle] = [h("div.stack"), h("div.stats"), h("section.card"), h("span")];
  const lags = chart({ title: "Lag", format: short, tone: "second" });
  const blockers = table({
    title: "Records that have failed or hold others up",
    pageSize: 10,
    open: (blocker) => showRecord(blocker.topic, blocker),
    columns: [
      { title: "Topic / partition @ offset", cell: (blocker) => `${blocker.topic} / ${blocker.partition} @ ${blocker.offset}` },
      { title: "Key", cell: (blocker) => content(blocker.key) },
      { title: "Last error", kind: "wide", cell: (blocker) => h("span", { title: visible(blocker.error) }, visible(blocker.error)) },
      numbers("Attempts", "attempts"),
      numbers("Behind it", "waiting"),
      {
        title: "Next try",
        cell: (blocker) =>
          blocker.retry ? relative(blocker.retry) : blocker.consumer ? `with ${visible(blocker.consumer)}` : "when taken",
      },
      { title: "", kind: "number", cell: (blocker) => button("Skip", () => skip(visit, name, blocker.mode, blocker), "small") },
    ],
  });
  const consumers = table({
    title: "Consumers",
    empty: "No consumer is connected.",
    pageSize: 10,
    columns: [
      { title: "Name", kind: "wide", cell: (consumer) => text(consumer.name), sort: (consumer) => consumer.name },
      { title: "Through", cell: (consumer) => (consumer.streaming ? "a stream" : "polling") },
      numbers("Partitions", "partitions", (held) => (held ? count(held) : "–")),
      numbers("Holds", "leased"),
      numbers("Since progress", "idle", age),
    ],
  });
  const partitions = table({
    title: "Partitions",
    search: (row) => `${row.topic} ${row.partition} ${row.consumer}`,
    sortBy: "Lag",
    columns: [
      { title: "Topic", cell: (row) => link("topics", row.topic), sort: (row) => row.topic },
      { title: "Partition", cell: (row) => row.partition, sort: (row) => row.partition },
      { title: "Consumer", cell: (row) => (row.consumer ? text(row.consumer) : muted("–")), sort: (row) => row.consumer },
      numbers("Committed", "committed"),
      numbers("End", "end"),
      numbers("Leased", "leased"),
      numbers("Retrying", "retrying"),
      numbers("Oldest waits", "age", age),
      numbers("Lag", "lag"),
    ],
  });
  blockers.element.hidden = true;
  visit.poll(async () => {
    const group = await visit.call("group", { name });
    const rows = group.partition_rows.map(unpack);
    const oldest = rows.reduce((most, row) => (row.age === null ? most : Math.max(most, row.age)), null);
    fill(
      toggle,
      button(group.paused ? "Resume" : "Pause", () => pause(visit, group)),
    );
    fill(status, [
      group.stalls.length > 0 &&
        notice(
          "warn",
          "What holds this group up",
          group.stalls.map((stall) => `${sentence(visible(stall))}.`),
        ),
      group.lost > 0 &&
        notice("bad", `${plural(group.lost, "record")} lost`, [
          "Retention or a trim deleted them before the group had finished with them.",
        ]),
    ]);
    fill(stats, [
      stat("Lag", count(group.lag), `${count(sum(rows, (row) => row.leased))} leased, ${count(sum(rows, (row) => row.retrying))} retrying`),
      stat("Oldest waiting record", age(oldest), group.lag ? "since it was stored" : "none waits"),
      stat("Consumers", count(group.consumers.length), `in ${group.mode} mode`),
      stat("Dead-lettered", count(group.dead_lettered), "since it was created"),
    ]);
    fill(settings, h("header", h("h2", "Settings")), settingsOf(group));
    lags.set(group.times, group.lags);
    blockers.set(group.blockers.map((blocker) => ({ ...blocker, mode: group.mode })));
    blockers.element.hidden = !group.blockers.length;
    consumers.set(group.consumers);
    partitions.set(rows);
  });
  const top = heading({ title: name, back: ["Groups", href("groups")], actions: [spanChoices(visit), toggle] });
  return [top, status, stats, blockers.element, h("div.pair", lags.element, settings), consumers.element, partitions.element];
}

export const groups = (visit, name) => (name ? details(visit, name) : list(visit));
