// A run's events as they were stored.

import { h } from "../lib/dom.js";
import { asText } from "../lib/format.js";
import { Rows } from "../lib/rows.js";
import { matches, search } from "../lib/widgets.js";

const PREVIEW = 200;

export class Log {
  #filter = "";

  constructor(tree, onChoice) {
    this.tree = tree;
    this.rows = new Rows({ role: "listbox", label: "Events", draw: line, onChoice });
    const box = search("Filter by kind or component", "", (text) => {
      this.#filter = text;
      this.draw();
    });
    this.element = h("div.list", h("div.filter", box), this.rows.element);
  }

  draw() {
    const { events } = this.tree;
    this.rows.chosen ??= events[0];
    this.rows.show(
      this.#filter ? events.filter((event) => matches(this.#filter, event.kind, event.component)) : events,
    );
  }
}

function line({ attempt, seq, kind, level, component, payload }) {
  const { call_id, ...said } = payload;
  return h(
    "div.event",
    { role: "option", "data-level": level },
    h("code.muted", `${attempt}.${seq}`),
    h("code", kind),
    h("span", component),
    h("code.muted", asText(said).slice(0, PREVIEW)),
  );
}
