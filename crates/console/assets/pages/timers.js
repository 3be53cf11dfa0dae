// Pending timers, and cancelling one.

import { call } from "../api.js";
import { ask } from "../dialog.js";
import { badge, button, choices, fill, h, heading, link, muted } from "../dom.js";
import { bytes, moment, relative, visible } from "../format.js";
import { text } from "../record.js";
import { numbers, table } from "../table.js";

const OUTCOMES = {
  cancelled: "Cancelled the timer.",
  already_fired: "Too late: the timer has already fired.",
  not_found: "There is no such timer any more.",
};

function cancel(visit, { topic, exchange, id }) {
  ask({
    title: `Cancel the timer ${visible(id)}?`,
    about: `Its records are discarded, and never reach ${topic || exchange}.`,
    verb: "Discard its records",
    async act() {
      const { outcome } = await call("cancel-timer", { topic, exchange, id });
      visit.refresh();
      return OUTCOMES[outcome];
    },
  });
}

export function timers(visit) {
  const [name, id] = ["Name", "Timer id"].map((label) => h("input", { "aria-label": label, placeholder: label }));
  const remark = h("span.muted");
  let kind = "topic";
  let wanted = {};
  const rows = table({
    title: "Pending",
    empty: "No timers are pending.",
    tools: remark,
    columns: [
      { title: "Due", cell: (timer) => relative(timer.due), sort: (timer) => timer.due },
      { title: "At", cell: (timer) => muted(moment(timer.due)) },
      {
        title: "For",
        cell: (timer) =>
          timer.exchange ? [link("exchanges", timer.exchange), " ", badge("muted", "exchange")] : link("topics", timer.topic),
      },
      { title: "Id", kind: "wide", cell: (timer) => text(timer.id) },
      numbers("Records", "records"),
      numbers("Size", "size", bytes),
      { title: "", kind: "number", cell: (timer) => button("Cancel", () => cancel(visit, timer), "small") },
    ],
  });
  const onsubmit = (event) => {
    event.preventDefault();
    wanted = { [kind]: name.value.trim(), id: id.value };
    visit.refresh();
  };
  const kinds = choices(
    [
      ["topic", "Topic"],
      ["exchange", "Exchange"],
    ],
    kind,
    (chosen) => {
      kind = chosen;
    },
  );
  visit.poll(async () => {
    const listed = await visit.call("timers", wanted);
    rows.set(listed.timers);
    fill(remark, listed.more && "These are the earliest. Look up a name and an id for others");
  });
  // The form is above any failure, so that a mistyped name can be put right.
  const top = heading({ title: "Timers", about: "Records that wait for a time. Those at a delay level have no timer, and are not listed" });
  return [h("div.stack", top, h("form.toolbar", { onsubmit }, kinds, name, id, h("button", "Look up"))), rows.element];
}
