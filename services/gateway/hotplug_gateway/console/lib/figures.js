// Numbers to take in at a glance: large figures, and bars that compare two values.

import { h } from "./dom.js";

/** One of the cards in a `dl.figures`. */
export function figure(label, value, note) {
  return h("div.card", { key: label }, h("dt", label), h("dd", h("b", value), h("small", note)));
}

/**
 * One measure on two sides, as two bars on the same scale. It goes in a `div.pairs`.
 * A side has a `label` and a `value`, which is null while nothing is known, and it may have a `note`.
 */
export function barPair({ title, sides, format, max, note }) {
  const longest = max ?? Math.max(...sides.map((side) => side.value ?? 0));
  const bar = ({ label, value, note: sideNote }, index) => {
    const width = `width: ${longest ? (100 * (value ?? 0)) / longest : 0}%`;
    return h(
      "div.side",
      h("span.muted", label),
      h("div.gauge", h("div", { "data-colour": index ? "new" : "old", style: width })),
      h("span", h("b", value == null ? "–" : format(value)), sideNote && h("small.muted", sideNote)),
    );
  };
  const properties = { key: title, "aria-label": title };
  return h("section.card.pair", properties, h("h3", title), sides.map(bar), note && h("small.muted", note));
}
