// The records that groups gave up on, and handing them back.

import { call } from "../api.js";
import { sparkline } from "../chart.js";
import { ask } from "../dialog.js";
import { badge, button, field, fill, h, heading, href, link, muted, select } from "../dom.js";
import { bytes, parseDuration, plural, visible } from "../format.js";
import { header } from "../record.js";
import { numbers, table } from "../table.js";
import { browser, KEY, STORED, VALUE } from "./browse.js";

const REASONS = [
  ["", "Any"],
  ["rejected", "Rejected or skipped"],
  ["attempts", "Out of attempts"],
  ["expired", "Expired"],
  ["overflow", "Backlog overflow"],
];

const death = (record, name) => visible(header(record, `stratalog-dead-${name}`) ?? "");

function redrive(name) {
  ask({
    title: `Redrive the dead letters of ${name}?`,
    about:
      "They are delivered again to this group alone, each once, with their attempts counted afresh. They also stay in the dead-letter topic.",
    fields: h(
      "div.fields",
      field("Reason", select("reason", REASONS)),
      field("From the last", h("input", { name: "age", placeholder: "all time, or such as 2h" })),
    ),
    verb: "Redrive",
    async act(typed) {
      const age = parseDuration(typed.age);
      const since = age === undefined ? undefined : Math.max(0, Date.now() - age);
      const { redriven } = await call("redrive", { name, reason: typed.reason || undefined, since });
      return redriven ? `Redrove ${plural(redriven, "record")}.` : "None matched that had not been redriven already.";
    },
  });
}

function list(visit) {
  const rows = table({
    title: "By group",
    empty: "No groups yet.",
    search: (row) => row.group,
    sortBy: "In the topic",
    columns: [
      { title: "Group", cell: (row) => h("a", { href: href("dead-letters", row.group) }, row.group), sort: (row) => row.group },
      { title: "Dead-letter topic", kind: "wide", cell: (row) => muted(row.topic) },
      { title: "Arrivals", cell: (row) => sparkline(row.trend ?? [], "bad") },
      numbers("In the topic", "records"),
      numbers("Size", "size", bytes),
      { title: "", kind: "number", cell: (row) => row.records > 0 && button("Redrive", () => redrive(row.group), "small") },
    ],
  });
  visit.poll(async () => {
    const [{ groups }, { topics }] = await Promise.all([visit.call("groups"), visit.call("topics")]);
    const byName = new Map(topics.map((topic) => [topic.name, topic]));
    rows.set(groups.map((group) => ({ ...byName.get(group.dead_letter_topic), group: group.name, topic: group.dead_letter_topic })));
  });
  return [
    heading({
      title: "Dead letters",
      about: "Records that a group rejected, ran out of attempts for, or let expire. Redriven ones stay in their topic",
    }),
    rows.element,
  ];
}

function details(visit, name) {
  const [about, body] = [h("span", "\u00a0"), h("div.stack")];
  const origin = (record) => `${death(record, "topic")} / ${death(record, "partition")} @ ${death(record, "offset")}`;
  const columns = [
    STORED,
    {
      title: "Reason",
      cell: (record) => [
        badge("bad", death(record, "reason") || "unknown"),
        death(record, "group") !== name && muted(` ${death(record, "group")}`),
      ],
    },
    { title: "Topic / partition @ offset", cell: (record) => death(record, "topic") && origin(record) },
    { title: "Last error", cell: (record) => death(record, "error") || muted("–") },
    KEY,
    VALUE,
  ];
  visit.attempt(async () => {
    const group = await visit.call("group", { name });
    const topic = group.dead_letter_topic;
    fill(about, "Group ", link("groups", name), ` has sent ${plural(group.dead_lettered, "record")} to `, link("topics", topic));
    body.append(...browser(visit, topic, { columns, title: "Dead letters", empty: "No dead letters here." }).elements);
  });
  const actions = button("Redrive", () => redrive(name), "primary");
  return [heading({ title: `Dead letters of ${name}`, about, back: ["Dead letters", href("dead-letters")], actions }), body];
}

export const deadLetters = (visit, name) => (name ? details(visit, name) : list(visit));
