// A list of any length with one chosen item. Only the rows in sight exist.

import { eachFrame, h, show } from "./dom.js";

const HEIGHT = 30;
const SPARE = 10;

export class Rows {
  items = [];
  chosen = null;
  redraw = eachFrame(() => this.#draw());
  #body = h("div", { role: "presentation" });

  /** `draw(item)` gives a row. `onKey(key)` returns true if it used a key that the list has no use for. */
  constructor({ role, label, draw, onChoice, onKey }) {
    Object.assign(this, { role, draw, onChoice, onKey });
    const handlers = { onscroll: this.redraw, onkeydown: (event) => this.#press(event) };
    this.element = h("div.rows", { role, tabindex: 0, "aria-label": label, ...handlers }, this.#body);
    new ResizeObserver(this.redraw).observe(this.element);
  }

  show(items) {
    this.items = items;
    this.#draw();
  }

  choose(item) {
    if (!item) return;
    this.chosen = item;
    const { scrollTop, clientHeight } = this.element;
    const top = this.items.indexOf(item) * HEIGHT;
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + HEIGHT - clientHeight));
    this.#draw();
    this.onChoice(item);
  }

  #press(event) {
    const page = Math.floor(this.element.clientHeight / HEIGHT);
    const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity };
    if (event.altKey || event.metaKey) return;
    if (event.key in moves) {
      const index = this.items.indexOf(this.chosen) + moves[event.key];
      this.choose(this.items[Math.max(0, Math.min(this.items.length - 1, index))]);
    } else if (!this.onKey?.(event.key)) return;
    event.preventDefault();
  }

  #draw() {
    this.#body.style.height = `${this.items.length * HEIGHT}px`;
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, Math.floor(scrollTop / HEIGHT) - SPARE);
    const inSight = this.items.slice(first, Math.ceil((scrollTop + clientHeight) / HEIGHT) + SPARE);
    show(
      this.#body,
      inSight.map((item, index) => this.#placed(item, first + index)),
    );
    this.element.setAttribute("aria-activedescendant", this.#body.querySelector("[aria-selected=true]")?.id ?? "");
  }

  #placed(item, index) {
    const properties = { id: `${this.role}-${index}`, key: index, ariaSelected: String(item === this.chosen) };
    const row = Object.assign(this.draw(item), properties, { onclick: () => this.choose(item) });
    Object.assign(row.style, { top: `${index * HEIGHT}px`, height: `${HEIGHT}px` });
    return row;
  }
}
