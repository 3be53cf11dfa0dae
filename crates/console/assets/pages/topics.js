// The list of topics, and one topic.

import { call } from "../api.js";
import { chart, spanChoices, sparkline } from "../chart.js";
import { ask } from "../dialog.js";
import { badge, button, choices, facts, field, fill, h, heading, href, link, muted, notice, select, stat } from "../dom.js";
import { bytes, count, duration, parseDuration, plural, rate, sentence, sum } from "../format.js";
import { sendRecord } from "../record.js";
import { numbers, table } from "../table.js";
import { browser } from "./browse.js";
import { finder } from "./find.js";
import { groupState } from "./groups.js";

const WEEK_MS = 7 * 86_400_000;

function retention({ max_age, consumed_after = WEEK_MS }) {
  if (max_age !== undefined) return duration(max_age);
  return consumed_after ? `consumed + ${duration(consumed_after)}` : "consumed";
}

function createTopic() {
  const number = (name, placeholder, max) => h("input", { name, placeholder, type: "number", min: 1, max });
  const rules = [
    ["consumed_after", "once consumed, and this old"],
    ["max_age", "at this age, even if unread"],
  ];
  const codecs = [
    ["none", "none"],
    ["lz4", "lz4, the faster"],
    ["zstd", "zstd, the smaller"],
  ];
  ask({
    title: "Create a topic",
    fields: [
      field("Name", h("input", { name: "topic", required: true, placeholder: "letters, digits and . _ -" })),
      h(
        "div.fields",
        field("Partitions", number("partitions", "4", 10_000)),
        field("Replicas", number("replicas", "3, or 1 below three nodes")),
      ),
      h(
        "div.fields",
        field("Delete records", select("rule", rules)),
        field("Age", h("input", { name: "age", value: "7d", required: true })),
      ),
      field("Compression", select("compression", codecs)),
    ],
    verb: "Create",
    async act(typed) {
      const settings = { partitions: Number(typed.partitions), replicas: Number(typed.replicas), [typed.rule]: parseDuration(typed.age) };
      const topic = await call("create-topic", { name: typed.topic.trim(), compression: typed.compression, ...settings });
      location.hash = href("topics", topic.name);
      return `Created ${topic.name} with ${plural(topic.partitions, "partition")}.`;
    },
  });
}

function trouble(topic) {
  if (topic.unavailable) return badge("bad", `${count(topic.unavailable)} unavailable`);
  return topic.under_replicated > 0 && badge("warn", `${count(topic.under_replicated)} under-replicated`);
}

function list(visit) {
  let internal = false;
  const choose = (chosen) => {
    internal = chosen;
    visit.refresh();
  };
  const rows = table({
    title: "Topics",
    empty: "No topics yet. Create one to begin.",
    search: (topic) => topic.name,
    tools: choices(
      [
        [false, "Yours"],
        [true, "With internal"],
      ],
      internal,
      choose,
    ),
    sortBy: "Name",
    columns: [
      { title: "Name", kind: "wide", cell: (topic) => [link("topics", topic.name), " ", trouble(topic)], sort: (topic) => topic.name },
      { title: "Trend", cell: (topic) => sparkline(topic.trend, "accent") },
      numbers("In", "rate", rate),
      numbers("Records", "records"),
      numbers("Size", "size", bytes),
      numbers("Partitions", "partitions"),
      numbers("Replicas", "replicas"),
      { title: "Retention", cell: (topic) => muted(retention(topic.retention)) },
    ],
  });
  visit.poll(async () => rows.set((await visit.call("topics", { internal })).topics));
  return [
    heading({ title: "Topics", about: "Partitioned, replicated logs of records", actions: button("Create topic", createTopic, "primary") }),
    rows.element,
  ];
}

function unpack([partition, replicas, leader, inSync, extent]) {
  if (!extent) return { partition, replicas, error: leader, rank: 2 };
  const [start, end, size] = extent;
  return { partition, replicas, leader, inSync, start, end, size, records: end - start, rank: Number(inSync.length < replicas.length) };
}

function partitionState(row) {
  if (row.rank === 2) return [badge("bad", "unavailable"), " ", muted(row.error)];
  return row.rank ? badge("warn", `in sync: ${row.inSync.join(", ")}`) : badge("good", "in sync");
}

function details(visit, name) {
  const [status, stats, settings] = [h("div.stack"), h("div.stats"), h("section.card")];
  const rates = chart({ title: "Records in", format: rate, tone: "accent" });
  const sizes = chart({ title: "Size", format: bytes, tone: "second", base: 1024 });
  const readers = table({
    title: "Groups",
    empty: "No group reads this topic.",
    pageSize: 5,
    columns: [
      { title: "Group", kind: "wide", cell: (group) => link("groups", group.name) },
      { title: "State", cell: groupState },
      numbers("Lag", "lag"),
    ],
  });
  const partitions = table({
    title: "Partitions",
    search: (row) => String(row.partition),
    columns: [
      {
        title: "Partition",
        cell: (row) => h("a", { href: href("topics", name, "records", row.partition) }, row.partition),
        sort: (row) => row.partition,
      },
      { title: "State", cell: partitionState, sort: (row) => -row.rank },
      { title: "Leader", cell: (row) => row.leader ?? "–", sort: (row) => row.leader },
      { title: "Replicas", cell: (row) => row.replicas.join(", ") },
      numbers("Start", "start"),
      numbers("End", "end"),
      numbers("Records", "records"),
      numbers("Size", "size", bytes),
    ],
  });
  visit.poll(async () => {
    const topic = await visit.call("topic", { name });
    const rows = topic.partition_rows.map(unpack);
    const [behind, down] = [1, 2].map((rank) => rows.filter((row) => row.rank === rank).length);
    fill(status, down > 0 && notice("bad", `${plural(down, "partition")} unavailable`, ["The totals leave them out."]));
    fill(stats, [
      stat("Records", count(sum(rows, (row) => row.records)), `${count(sum(rows, (row) => row.end))} ever stored`),
      stat("Size", bytes(sum(rows, (row) => row.size)), "of one replica, on disk"),
      stat("Partitions", count(topic.partitions), down ? `${count(down)} unavailable` : "all have a leader", down ? "bad" : ""),
      stat(
        "Replicas",
        count(topic.replicas),
        behind ? `${plural(behind, "partition")} short of one` : down ? "of each partition" : "all in sync",
        behind ? "warn" : "",
      ),
    ]);
    const about = facts([
      ["Retention", retention(topic.retention)],
      ["Size limit", topic.max_bytes ? bytes(topic.max_bytes) : "none"],
      ["Compression", topic.compression],
      ["Ids are remembered", topic.dedup_window ? `for ${duration(topic.dedup_window)}` : "never"],
      ["Oldest records kept by", topic.kept_by.length > 0 && topic.kept_by.map((reason) => h("div", sentence(reason)))],
    ]);
    fill(settings, h("header", h("h2", "Settings")), about);
    rates.set(topic.times, topic.rates);
    sizes.set(topic.times, topic.sizes);
    partitions.set(rows);
    readers.set((await visit.call("groups", { topic: name })).groups);
  });
  return [status, stats, h("div.pair", rates.element, sizes.element), h("div.pair", settings, readers.element), partitions.element];
}

export function topics(visit, name, tab = "", partition = "") {
  if (!name) return list(visit);
  const records = tab === "records" && browser(visit, name, { partition });
  const tabs = [
    ["", "Overview"],
    ["records", "Records"],
    ["find", "Find"],
  ].map(([id, title]) => h("a", { href: href("topics", name, id), "aria-current": id === tab && "page" }, title));
  const onSent = () => (records ? records.reload() : visit.refresh());
  const send = !name.startsWith("__") && button("Send a record", () => sendRecord({ topic: name }, onSent), "primary");
  const top = heading({ title: name, back: ["Topics", href("topics")], actions: [!tab && spanChoices(visit), send] });
  const body = records ? records.elements : tab === "find" ? finder(visit, name) : details(visit, name);
  return [h("div.stack", top, h("div.tabs", tabs)), ...body];
}
