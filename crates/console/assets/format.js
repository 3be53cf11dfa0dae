// Numbers, times and other people's text, for reading; and durations as people type them.

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const UNITS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };

export const count = (number) => (number == null ? "–" : WHOLE.format(number));
export const short = (number) => (number == null ? "–" : SHORT.format(number));
export const rate = (number) => (number == null ? "–" : `${short(number)}/s`);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (rows, of) => rows.reduce((total, row) => total + (of(row) ?? 0), 0);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function bytes(size) {
  if (size == null) return "–";
  const power = Math.max(0, Math.min(5, Math.floor(Math.log2(size) / 10)));
  const scaled = size / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 100 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** The largest unit and the one after it: `2h 5m`. */
export function duration(ms) {
  const units = Object.entries(UNITS);
  const at = units.findIndex(([, size]) => ms >= size);
  if (at < 0) return "0s";
  const [[unit, size], next] = units.slice(at);
  const rest = size > UNITS.s ? Math.floor((ms % size) / next[1]) : 0;
  return `${Math.floor(ms / size)}${unit}${rest ? ` ${rest}${next[0]}` : ""}`;
}

/** Milliseconds, or undefined for no text. Like the command line, it refuses what could mean two things. */
export function parseDuration(text) {
  const typed = text.trim().toLowerCase();
  if (!typed) return undefined;
  if (/M(?![sS])/.test(text)) throw new Error("M could be minutes or months: write m for minutes, or a number of days such as 30d.");
  if (!/^(\d+(\.\d+)?\s*(ms|[smhd])\s*)+$/.test(typed)) throw new Error(`“${text}” is not a duration, such as 500ms, 30m or 7d.`);
  return Math.round(sum([...typed.matchAll(/([\d.]+)\s*(ms|[smhd])/g)], ([, number, unit]) => number * UNITS[unit]));
}

export function relative(time) {
  const ahead = time - Date.now();
  if (Math.abs(ahead) < 1000) return "now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

/** In the browser's time zone: `2027-01-02 13:04:05.678`. */
export function instant(time) {
  const local = new Date(time - new Date(time).getTimezoneOffset() * UNITS.m);
  return Number.isNaN(local.getTime()) ? String(time) : local.toISOString().replace("T", " ").slice(0, -1);
}

export const moment = (time) => instant(time).slice(0, 19);
export const clock = (time) => instant(time).slice(11, 19);

/** Spells out the characters that are invisible or that reorder their neighbours. */
export function visible(text) {
  const spelled = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
  return text.replace(/(?![\n\t\u200c\u200d]|\r\n)[\p{Cc}\p{Cf}]/gu, spelled);
}

/** Indents JSON, and leaves each number and string as it was written. Undefined for anything else. */
export function indented(text) {
  try {
    if (typeof JSON.parse(text) !== "object") return undefined;
  } catch {
    return undefined;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 32))}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|[[{]\s*[\]}]|[[\]{},:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if (token === "{" || token === "[" || token === ",") return token + line();
    if (token === "}" || token === "]") return line() + token;
    return token === ":" ? ": " : token.trim();
  });
}
