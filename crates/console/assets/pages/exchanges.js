// Exchanges, and where each sends its records.

import { badge, button, fill, h, heading, href, link, muted } from "../dom.js";
import { headerRule, sendRecord, text } from "../record.js";
import { numbers, table } from "../table.js";

const RULES = {
  direct: "A binding takes the records whose routing key equals its own",
  fanout: "Every binding takes every record",
  topic: "A binding takes the routing keys that match its pattern: * is one word, # is any number",
  headers: "A binding takes the records that have all, or any, of its headers",
};

function list(visit) {
  const rows = table({
    title: "Exchanges",
    empty: ["No exchanges yet. ", h("code", "stratalog exchange create"), " makes one."],
    search: (exchange) => exchange.name,
    sortBy: "Name",
    columns: [
      { title: "Name", cell: (exchange) => link("exchanges", exchange.name), sort: (exchange) => exchange.name },
      { title: "Type", cell: (exchange) => badge("second", exchange.type), sort: (exchange) => exchange.type },
      { title: "Rule", kind: "wide", cell: (exchange) => muted(RULES[exchange.type]) },
      numbers("Bindings", "bindings"),
    ],
  });
  visit.poll(async () => rows.set((await visit.call("exchanges")).exchanges));
  return [heading({ title: "Exchanges", about: "They route each record to topics, by its routing key or its headers" }), rows.element];
}

function takes(binding) {
  if (binding.headers.length) return headerRule(binding);
  if (binding.routing_key === null) return muted("every record");
  return binding.routing_key ? text(binding.routing_key) : muted("the empty routing key");
}

function details(visit, name) {
  const about = h("span", "\u00a0");
  const rows = table({
    title: "Bindings",
    empty: "No bindings, so every record is refused as unroutable.",
    search: (binding) => `${binding.topic} ${binding.routing_key ?? ""}`,
    columns: [
      { title: "Topic", cell: (binding) => link("topics", binding.topic), sort: (binding) => binding.topic },
      { title: "Takes", kind: "wide", cell: takes, sort: (binding) => binding.routing_key },
    ],
  });
  visit.poll(async () => {
    const exchange = await visit.call("exchange", { name });
    fill(about, badge("second", exchange.type), " ", RULES[exchange.type]);
    rows.set(exchange.binding_rows);
  });
  const actions = button("Send a record", () => sendRecord({ exchange: name }), "primary");
  return [heading({ title: name, about, back: ["Exchanges", href("exchanges")], actions }), rows.element];
}

export const exchanges = (visit, name) => (name ? details(visit, name) : list(visit));
