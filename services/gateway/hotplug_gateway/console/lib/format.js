// Values as text.

import { now } from "./clock.js";

/** JSON whose long integers keep every digit: an id in a call that awaits approval must not be rounded. */
export function parse(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  const inexact = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, { source }) => (inexact(value) ? JSON.rawJSON(source) : value));
}

export const asText = (value, indent) =>
  typeof value === "string" ? value : (JSON.stringify(value, null, indent) ?? "");

export const number = (value) => value.toLocaleString("en");

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const kindOf = (component) => component?.split(":")[0] ?? "";

export const nameOf = (component) => component?.split(":")[1] ?? "";

export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export function duration(ms) {
  const seconds = Math.round(ms / 1000);
  if (ms < 999.5) return `${Math.max(0, Math.round(ms))} ms`;
  if (seconds < 60) return `${(ms / 1000).toFixed(ms < 10_000 ? 2 : 1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

/** A duration in seconds, which may be unknown. */
export const seconds = (value) => (value == null ? "–" : duration(1000 * value));

/** A share from 0 to 1. Only none reads as 0%, and only all as 100%. */
export function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  const roundingMode = share > 0.999 ? "trunc" : "halfExpand";
  return share.toLocaleString("en", { style: "percent", maximumFractionDigits: 1, roundingMode });
}

/** An evaluator's score from 0 to 1, which may be unknown. */
export const score = (value) => value?.toFixed(2) ?? "–";

export function ago(time) {
  const seconds = (now() - Date.parse(time)) / 1000;
  const units = [
    ["d", 86_400],
    ["h", 3600],
    ["min", 60],
  ];
  const [unit, size] = units.find(([, size]) => seconds >= size) ?? [];
  return unit ? `${Math.floor(seconds / size)} ${unit} ago` : "just now";
}

/** How long it is until a time, such as `in 4 min 10 s`. */
export function fromNow(time) {
  const ms = Date.parse(time) - now();
  if (ms <= 0) return "now";
  if (ms < 59_000) return `in ${Math.ceil(ms / 1000)} s`;
  const hours = Math.floor(ms / 3_600_000);
  return hours < 48 ? `in ${duration(Math.max(ms, 60_000))}` : `in ${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/** Dollars. One run may cost a fraction of a cent, so small sums keep two digits that count. */
export function dollars(amount) {
  const isSmall = amount > 0 && amount < 0.1;
  const digits = isSmall ? { maximumSignificantDigits: 2 } : {};
  return amount.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
}

export function tokens(usage) {
  if (!usage?.input_tokens && !usage?.output_tokens) return null;
  const cached = usage.cached_tokens ? ` (${number(usage.cached_tokens)} cached)` : "";
  return `${number(usage.input_tokens)} in${cached} · ${number(usage.output_tokens)} out`;
}

export function randomId(prefix) {
  const bytes = [...crypto.getRandomValues(new Uint8Array(6))];
  return `${prefix}-${bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}
