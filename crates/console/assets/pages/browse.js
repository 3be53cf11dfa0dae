// Reading a topic's records: from either end, from a time or an offset, or as they arrive.

import { badge, button, choices, fill, h, muted } from "../dom.js";
import { bytes, count, instant, moment, plural } from "../format.js";
import { content, showRecord } from "../record.js";
import { table } from "../table.js";

const MODES = [
  ["newest", "Newest"],
  ["oldest", "Oldest"],
  ["time", "From a time"],
  ["offset", "From an offset"],
  ["tail", "Live tail"],
];
/** The most records on the page. Beyond it, those that were loaded first go. */
const KEPT = 500;
const TAIL_KEPT = 200;
const TAIL_PAUSE_MS = 500;

export const STORED = { title: "Stored", cell: (record) => muted(instant(record.time)) };
export const KEY = { title: "Key", cell: (record) => content(record.key) };
export const VALUE = { title: "Value", kind: "wide", cell: (record) => content(record.value) };
const COLUMNS = [
  STORED,
  { title: "Partition", kind: "number", cell: (record) => record.partition },
  { title: "Offset", kind: "number", cell: (record) => record.offset },
  KEY,
  VALUE,
  { title: "Size", kind: "number", cell: (record) => muted(bytes(record.value.size)) },
];

export function browser(visit, topic, { partition = "", columns = COLUMNS, title = "Records", empty = "No records here." }) {
  const number = (label, placeholder, value) => h("input", { type: "number", min: 0, "aria-label": label, placeholder, value });
  const inputs = {
    partition: number("Partition", "All partitions", partition),
    offset: number("Offset", "Offset"),
    time: h("input", {
      type: "datetime-local",
      step: 1,
      "aria-label": "Time",
      value: moment(Date.now() - 900_000).replace(" ", "T"),
    }),
  };
  const remark = h("span.muted");
  const more = button("Load more", () => load(reading));
  const rows = table({
    title,
    columns,
    empty,
    tools: remark,
    pageSize: KEPT,
    isExcerpt: true,
    open: (record) => showRecord(topic, record),
  });
  let mode = "newest";
  // What is being read. An answer for an earlier one is dropped.
  let reading;

  async function load(own) {
    more.disabled = true;
    await visit.attempt(async () => {
      const page = await visit.call(own.route, { ...own.ask, next: own.next });
      if (own !== reading) return;
      own.next = page.next;
      own.records = [...own.records, ...page.records].slice(-KEPT);
      if (page.left_out) own.remark = `${plural(page.left_out, "more partition")} with records: choose one to see it`;
      if (page.unavailable) own.remark = `Without ${plural(page.unavailable, "unavailable partition")}`;
      rows.set(own.records);
      const isOver = own.route === "newest" ? !page.next.length : !page.records.length;
      fill(
        remark,
        own.remark ?? (own.records.length > 0 && `${isOver && own.records.length < KEPT ? "All " : ""}${count(own.records.length)} shown`),
      );
      more.hidden = isOver;
    });
    more.disabled = false;
  }

  async function tail(own) {
    while (own === reading && !visit.isOver) {
      const succeeded = await visit.attempt(async () => {
        const page = await visit.call("read", { ...own.ask, next: own.next });
        if (own !== reading) return;
        // A browser cannot keep up with a busy topic, so it goes on from the end.
        own.next = page.full ? [] : page.next;
        own.hasSkipped ||= page.full;
        own.records = [...page.records.reverse(), ...own.records].slice(0, TAIL_KEPT);
        rows.set(own.records, "Waiting for new records…");
        fill(remark, badge("good", "live"), own.hasSkipped && " The topic is too busy to show every record");
      });
      await visit.pause(succeeded ? TAIL_PAUSE_MS : 4 * TAIL_PAUSE_MS);
    }
  }

  function restart() {
    const ask = { topic, partition: inputs.partition.value ? Number(inputs.partition.value) : undefined, tail: mode === "tail" };
    if (mode === "time") ask.time = new Date(inputs.time.value).getTime();
    if (mode === "offset") ask.offset = Number(inputs.offset.value);
    reading = { route: mode === "newest" ? "newest" : "read", ask, records: [] };
    [inputs.time.hidden, inputs.offset.hidden, more.hidden] = [mode !== "time", mode !== "offset", true];
    fill(remark);
    if (mode === "offset" && !(inputs.partition.value && inputs.offset.value)) return rows.set([], "Enter a partition and an offset.");
    if (mode === "time" && !inputs.time.value) return rows.set([], "Enter a time.");
    rows.set([], "Loading…");
    return mode === "tail" ? tail(reading) : load(reading);
  }

  const modes = choices(MODES, mode, (chosen) => {
    mode = chosen;
    restart();
  });
  restart();
  return {
    elements: [h("div.toolbar", { onchange: restart }, modes, Object.values(inputs)), rows.element, h("div.row", more)],
    reload: () => mode === "newest" && restart(),
  };
}
