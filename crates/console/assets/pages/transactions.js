// Undecided transactions, and deciding one by hand.

import { call } from "../api.js";
import { ask } from "../dialog.js";
import { badge, button, choices, fill, h, heading } from "../dom.js";
import { moment, plural, relative, visible } from "../format.js";
import { text } from "../record.js";
import { numbers, table } from "../table.js";

const DECISIONS = {
  commit: { verb: "Commit", effect: "publishes", done: "Committed" },
  rollback: { verb: "Roll back", effect: "discards", done: "Rolled back" },
};

function decide(visit, route, { id, records }) {
  const { verb, effect, done } = DECISIONS[route];
  ask({
    title: `${verb} ${visible(id)}?`,
    about: `This ${effect} its ${plural(records, "record")}, and cannot be undone. Make sure that it agrees with what the producer did.`,
    verb,
    async act() {
      await call(route, { id });
      visit.refresh();
      return `${done} ${visible(id)}.`;
    },
  });
}

export function transactions(visit) {
  const remark = h("span.muted");
  let stuck = false;
  const choose = (chosen) => {
    stuck = chosen;
    visit.refresh();
  };
  const actions = (open) => Object.entries(DECISIONS).map(([route, { verb }]) => button(verb, () => decide(visit, route, open), "small"));
  const rows = table({
    title: "Undecided",
    search: (open) => `${open.id} ${open.producer_group}`,
    tools: [
      remark,
      choices(
        [
          [false, "All"],
          [true, "Stuck"],
        ],
        stuck,
        choose,
      ),
    ],
    sortBy: "Prepared",
    columns: [
      { title: "Id", kind: "wide", cell: (open) => text(open.id), sort: (open) => open.id },
      { title: "State", cell: (open) => (open.stuck ? badge("bad", "stuck") : badge("second", "undecided")) },
      { title: "Producer group", cell: (open) => open.producer_group, sort: (open) => open.producer_group },
      {
        title: "Prepared",
        cell: (open) => h("span", { title: moment(open.prepared) }, relative(open.prepared)),
        sort: (open) => open.prepared,
      },
      numbers("Records", "records"),
      numbers("Checks", "checks"),
      { title: "", kind: "number", cell: (open) => h("div.row", actions(open)) },
    ],
  });
  visit.poll(async () => {
    const listed = await visit.call("transactions", { stuck });
    rows.set(listed.transactions, stuck ? "No transaction is stuck." : "No transaction is undecided.");
    fill(remark, listed.more && "There are more: `stratalog transaction list` shows all");
  });
  const about = "Records that are stored unseen until their producer decides. After 15 unanswered checks, one is stuck and waits for you";
  return [heading({ title: "Transactions", about }), rows.element];
}
