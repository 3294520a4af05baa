// Small pieces that several pages use. None keeps state, so `show` can update any of them.

import { path } from "./api.js";
import { download, h } from "./dom.js";
import { ago, asText, fromNow, kindOf, nameOf, number } from "./format.js";
import { icon } from "./icons.js";

const LONGEST_VALUE = 20_000;
const JSON_TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.e+-]*|true|false|null)/;

export const badge = (text, tone = text) => h("span.badge", { "data-tone": tone }, text);

/** A run's status, which is not known while its record cannot be read. */
export function statusBadge({ status, stale }) {
  return stale ? badge("status unknown", "neutral") : badge(status);
}

export const tag = (text) => h("span.tag", text);

export const time = (iso, text = ago(iso)) => h("time", { datetime: iso, title: new Date(iso).toLocaleString() }, text);

/** A time to come, such as a deadline. */
export const timeLeft = (iso) => time(iso, fromNow(iso));

export const button = (label, onclick, style = "plain") => h(`button.${style}`, { type: "button", onclick }, label);

export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));

export const componentHref = (id) => path`#/components/${kindOf(id)}/${nameOf(id)}`;

export const componentLink = (id) => h("a.named", { href: componentHref(id), title: id }, icon(kindOf(id)), nameOf(id));

export const runHref = (id) => path`#/runs/${id}`;

export const runLink = (id) => h("a.clipped", { href: runHref(id), title: id }, h("code", id));

export function heading(title, subtitle, ...actions) {
  return h("header.heading", h("div", h("h1", title), h("p", subtitle)), h("div.actions", actions));
}

export function card(title, ...content) {
  return h("section.card", { key: title, "aria-label": title }, h("h2", title), content);
}

export function table(columns, rows) {
  const head = h(
    "tr",
    columns.map((name) => h("th", { scope: "col" }, name)),
  );
  return h("div.table", h("table", h("thead", head), h("tbody", rows)));
}

export const row = (key, ...cells) =>
  h(
    "tr",
    { key },
    cells.map((cell) => h("td", cell)),
  );

/** Labelled values. Those that are missing are left out. */
export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value != null && value !== false && value.length !== 0);
  return h(
    "dl.facts",
    given.map(([label, value]) => h("div", { key: label }, h("dt", label), h("dd", value))),
  );
}

/** A redactor may have put anything in an error's place. */
export function failure(error) {
  return h(
    "div.failure",
    { role: "alert" },
    error.code && h("code", error.code),
    h("p", asText(error.message ?? error)),
  );
}

/** Text as it is, and other JSON in colour. Only the start of a long value is drawn. */
export function value(data) {
  const text = asText(data, 2);
  const start = text.slice(0, LONGEST_VALUE);
  const block = typeof data === "string" ? h("div.value.prose", start) : h("pre.value", coloured(start));
  if (start === text) return block;
  const note = `The first ${number(start.length)} of ${number(text.length)} characters.`;
  return [
    block,
    h(
      "p.cut",
      note,
      button("Download all", () => download("value.txt", text), "quiet"),
    ),
  ];
}

function coloured(json) {
  const style = (token) => (token.endsWith(":") ? "name" : token.startsWith('"') ? "string" : "literal");
  return json.split(JSON_TOKEN).map((part, index) => (index % 2 ? h(`span.json-${style(part)}`, part) : part));
}

export function labelled(label, data) {
  return data !== undefined && data !== "" && h("section.labelled", { key: label }, h("h3", label), value(data));
}

export function folded(summary, ...content) {
  return h("details", { key: summary }, h("summary", summary), content);
}

/** The box that `/` jumps to. */
export function search(label, text, onText) {
  const oninput = (event) => onText(event.currentTarget.value);
  return h("input", { type: "search", "aria-label": label, placeholder: label, value: text, oninput });
}

/** Whether each word of `filter` occurs in one of `texts`. */
export function matches(filter, ...texts) {
  const all = texts.join(" ").toLowerCase();
  return filter
    .toLowerCase()
    .split(/\s+/)
    .every((word) => all.includes(word));
}

/** One of a few options, as radio buttons, which the arrow keys move through. */
export function choice(label, options, chosen, onChoice) {
  const radio = ([value, text]) => {
    const properties = { type: "radio", name: label, checked: value === chosen, onchange: () => onChoice(value) };
    return h("label", h("input", properties), text);
  };
  return h("div.choice", { role: "radiogroup", "aria-label": label }, Object.entries(options).map(radio));
}

/** Looks like `choice`, but each option is a link to `hrefOf(value)`, so that the address holds what is chosen. */
export function choiceLinks(label, options, chosen, hrefOf) {
  const link = ([value, text]) => h("a", { href: hrefOf(value), "aria-current": value === chosen && "true" }, text);
  return h("div.choice", { role: "group", "aria-label": label }, Object.entries(options).map(link));
}

/** A box for a tenant's exact name. Enter goes to `hrefOf(name)`. */
export function tenantSearch(hrefOf, value) {
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = hrefOf(new FormData(event.currentTarget).get("tenant"));
  };
  const box = { type: "search", name: "tenant", "aria-label": "Tenant", placeholder: "A tenant's exact name", value };
  return h("form", { onsubmit }, h("input", { ...box, maxlength: 256, dir: "auto" }));
}
