// Looking for the records with a key or an id, and what each group has done with them.

import { badge, button, choices, fill, h, link, muted } from "../dom.js";
import { count, instant, plural, relative, visible } from "../format.js";
import { showRecord, text } from "../record.js";
import { table } from "../table.js";
import { VALUE } from "./browse.js";

/** A search rests after finding so many more. */
const AT_A_TIME = 100;
const TONES = { finished: "good", leased: "accent", retrying: "warn", dead_lettered: "bad", unspecified: "bad" };

function place({ held, partition, offset }) {
  if (!held) return `partition ${partition}, offset ${offset}`;
  const more = held.more > 0 && ` with ${count(held.more)} more`;
  if (held.transaction) return [badge("second", "transaction"), " ", text(held.transaction), more];
  return [held.timer ? [badge("second", "timer"), " ", text(held.timer)] : badge("second", `delay level ${held.level}`), more];
}

function trace(seen) {
  const state = seen.state === "unspecified" ? "no answer" : seen.state.replace("_", "-");
  const details = [
    seen.consumer,
    seen.attempts > 0 && plural(seen.attempts, "failed attempt"),
    seen.retry && `next ${relative(seen.retry)}`,
    seen.error,
  ];
  return h(
    "div",
    link("groups", seen.group),
    " ",
    badge(TONES[seen.state] ?? "muted", state),
    " ",
    muted(visible(details.filter(Boolean).join(" · "))),
  );
}

export function finder(visit, topic) {
  const [wanted, progress] = [
    h("input", { required: true, size: 36, "aria-label": "Key or id", placeholder: "The whole key or id" }),
    h("span.muted"),
  ];
  const rows = table({
    title: "Found",
    tools: progress,
    open: (record) => record.held || showRecord(topic, record),
    columns: [
      { title: "Stored", cell: ({ held, time }) => muted(held ? (held.due ? `due ${relative(held.due)}` : "not yet") : instant(time)) },
      { title: "Where", cell: place },
      VALUE,
      { title: "Groups", kind: "wrap", cell: (record) => record.groups.map(trace) },
    ],
  });
  const more = button("Search further", () => run(search));
  let by = "key";
  let search;

  async function run(own) {
    const enough = own.records.length + AT_A_TIME;
    more.hidden = true;
    await visit.attempt(async () => {
      do {
        const page = await visit.call("find", { ...own.ask, next: own.next });
        if (own !== search) return;
        own.next = page.next;
        own.scanned += page.scanned;
        own.records.push(...page.records);
        rows.set(own.records, own.next ? "Searching…" : "No record has it.");
        fill(progress, `Looked at ${plural(own.scanned, "record")}${own.next ? " so far" : ""}`);
      } while (own.next && own.records.length < enough);
      more.hidden = !own.next;
    });
  }

  const onsubmit = (event) => {
    event.preventDefault();
    search = { ask: { topic, [by]: wanted.value }, records: [], scanned: 0, next: "" };
    rows.set([], "Searching…");
    run(search);
  };
  const kinds = choices(
    [
      ["key", "By key"],
      ["id", "By id"],
    ],
    by,
    (chosen) => {
      by = chosen;
    },
  );
  more.hidden = true;
  rows.set([], "See where a record is, delayed ones too, and what each group has done with it.");
  return [h("form.toolbar", { onsubmit }, kinds, wanted, h("button", "Find")), rows.element, h("div.row", more)];
}
