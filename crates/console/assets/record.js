// Showing a record, always as text, and sending one.

import { call } from "./api.js";
import { ask, show } from "./dialog.js";
import { badge, choices, facts, field, fill, h, muted, notice } from "./dom.js";
import { bytes, duration, indented, instant, parseDuration, relative, sentence, visible } from "./format.js";

/** A browser takes seconds to lay out megabytes of text. */
const SHOWN_CHARACTERS = 200_000;

export const text = (string) => h("code", visible(string));

/** Bytes as the node sends them: text, or else hexadecimal. */
export function content(shown) {
  if (!shown) return muted("–");
  if (shown.size === 0) return muted("empty");
  const rest = shown.cut ? "…" : "";
  if (shown.hex === undefined) return text(shown.text.slice(0, SHOWN_CHARACTERS) + rest);
  return [badge("muted", "hex"), " ", h("code", shown.hex.slice(0, SHOWN_CHARACTERS) + rest)];
}

const headerList = (headers) => headers.map(([name, value], at) => [at > 0 && ", ", content(name), muted(" = "), content(value)]);

/** The headers that a binding or a filter takes. */
export const headerRule = ({ headers, any }) => [muted(any ? "any of " : "all of "), headerList(headers)];

/** The last header with this name, as text. */
export const header = (record, name) => record.headers.findLast(([shown]) => shown.text === name)?.[1].text;

function hexDump(hex) {
  const line = (digits, at) => {
    const pairs = digits.match(/../g);
    const letters = String.fromCharCode(...pairs.map((pair) => Number.parseInt(pair, 16))).replace(/[^ -~]/g, "·");
    return `${(at * 16).toString(16).padStart(6, "0")}  ${pairs.join(" ").padEnd(47)}  ${letters}`;
  };
  return hex
    .match(/.{1,32}/g)
    .map(line)
    .join("\n");
}

function value(shown) {
  const whole = shown.text ?? shown.hex;
  const start = whole.slice(0, SHOWN_CHARACTERS);
  const raw = shown.hex ? hexDump(start) : start;
  const pretty = shown.text && indented(start);
  const body = h("pre", visible(pretty || raw));
  const views =
    pretty &&
    choices(
      [
        [pretty, "Indented"],
        [raw, "As stored"],
      ],
      pretty,
      (view) => fill(body, visible(view)),
    );
  const isCut = start.length < whole.length && ", of which the start is shown; `stratalog consume` prints it all";
  return [h("div.heading", h("p", `Value: ${bytes(shown.size)}`, shown.hex && ", not UTF-8", isCut), views), body];
}

export async function showRecord(topic, { partition, offset }) {
  const body = h("div.stack", muted("Loading…"));
  show(`${topic} · partition ${partition} · offset ${offset}`, body);
  try {
    const record = await call("record", { topic, partition, offset });
    const about = facts([
      ["Stored", `${instant(record.time)} (${relative(record.time)})`],
      ["Key", record.key ? content(record.key) : muted("none")],
      ["Id", record.id && content(record.id)],
      ["Routing key", record.routing_key && content(record.routing_key)],
      ["Producer's time", record.timestamp !== null && instant(record.timestamp)],
      ["Time to live", record.ttl !== null && duration(record.ttl)],
      ["Headers", record.headers.length > 0 && record.headers.map((pair) => h("div", headerList([pair])))],
    ]);
    body.replaceChildren(about, ...value(record.value));
  } catch (error) {
    body.replaceChildren(notice("bad", sentence(error.message)));
  }
}

function parseHeaders(lines) {
  const pair = (line) => {
    const at = line.indexOf("=");
    if (at < 0) throw new Error(`The header “${line}” is not name=value.`);
    return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  };
  return lines
    .split("\n")
    .filter((line) => line.trim())
    .map(pair);
}

/** `target` names a `topic` or an `exchange`. */
export function sendRecord(target, onSent) {
  const input = (label, name, more) => field(label, h("input", { name, placeholder: "optional", ...more }));
  const partition = target.topic && input("Partition", "partition", { type: "number", min: 0, placeholder: "by key" });
  ask({
    title: `Send a record to ${target.topic ?? target.exchange}`,
    about: "It is a real record: consumers will get it.",
    fields: [
      field("Value", h("textarea", { name: "value", rows: 5 })),
      h("div.fields", input("Key", "key"), input("Routing key", "routing_key")),
      field("Headers", h("textarea", { name: "headers", rows: 2, placeholder: "name=value, one on each line" })),
      h("div.fields", input("Id", "record_id"), partition, input("Delay", "delay", { placeholder: "such as 30s" })),
    ],
    verb: "Send",
    async act(typed) {
      const { stored, due } = await call("send", {
        ...target,
        value: typed.value,
        key: typed.key || undefined,
        routing_key: typed.routing_key,
        id: typed.record_id,
        headers: parseHeaders(typed.headers),
        partition: typed.partition ? Number(typed.partition) : undefined,
        delay: parseDuration(typed.delay),
      });
      onSent?.();
      if (!stored) return typed.delay.trim() ? `Stored, and due ${relative(due)}.` : "Published.";
      const place = `in partition ${stored.partition} at offset ${stored.offset}.`;
      return stored.same_id ? `A record with this id was already stored ${place}` : `Stored ${place}`;
    },
  });
}
