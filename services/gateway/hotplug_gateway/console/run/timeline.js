// The tree as rows with bars.

import { h, show } from "../lib/dom.js";
import { asText, duration } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { Rows } from "../lib/rows.js";
import { button, matches, search } from "../lib/widgets.js";

const PREVIEW = 80;
const ITEM_FILTER = /^\s*item (\d+)\s*$/i;
/** Rows with any other status show that status in place of their duration. */
const TIMED_STATUSES = ["completed", "running"];

/** The rows of a `RunTree`, with their filter, their folds and the jumps between them. */
export class Timeline {
  #axis = h("div.axis", { "aria-hidden": "true" });
  #folded = new Set();
  #filter = "";
  #length = 1;

  constructor(tree, onChoice) {
    this.tree = tree;
    const draw = (span) => this.#row(span);
    this.rows = new Rows({ role: "tree", label: "Timeline", draw, onChoice, onKey: (key) => this.#press(key) });
    const tools = h(
      "div.filter.actions",
      search("Filter steps", "", (text) => this.#filterBy(text)),
      button("Fold all", () => this.#foldAll(), "quiet"),
      button("Next failure", () => this.reveal(this.#nextFailure()), "quiet"),
      button("Slowest step", () => this.reveal(this.#slowest()), "quiet"),
    );
    this.element = h("div.list", tools, this.#axis, this.rows.element);
  }

  draw() {
    this.#length = Math.max(1, this.tree.now);
    const ticks = [0, 0.5, 1].map((share) => h("span", share ? duration(share * this.#length) : "0"));
    show(this.#axis, h("span", "Step"), h("div", ticks));
    this.rows.chosen ??= this.tree.root;
    const wanted = (span) => passes(this.#filter, span);
    this.rows.show(this.#filter ? this.#spans().filter(wanted) : this.#spans(this.#folded));
  }

  /** Chooses a span, and undoes any fold or filter that hides it. */
  reveal(span) {
    if (!span) return;
    for (let above = span.parent; above; above = above.parent) this.#folded.delete(above);
    this.element.querySelector("input").value = "";
    this.#filterBy("");
    this.rows.choose(span);
  }

  #spans(folded) {
    return [...(this.tree.root?.walk(folded) ?? [])];
  }

  #filterBy(text) {
    this.#filter = text;
    this.draw();
  }

  #foldAll() {
    this.#folded = new Set(this.#spans().filter((span) => span.parent));
    this.draw();
  }

  /** A step that failed only because one of its own did is passed over. */
  #nextFailure() {
    const failed = (span) => span.status === "failed";
    const causes = this.#spans().filter((span) => failed(span) && !span.children.some(failed));
    return causes[(causes.indexOf(this.rows.chosen) + 1) % causes.length];
  }

  #slowest() {
    const steps = this.#spans().filter((span) => span.isLeaf);
    return steps.sort((a, b) => this.#took(b) - this.#took(a))[0];
  }

  #took(span) {
    return (span.end ?? this.#length) - span.start;
  }

  #press(key) {
    const span = this.rows.chosen;
    if (!span || !["ArrowLeft", "ArrowRight"].includes(key)) return false;
    const opening = key === "ArrowRight";
    if (span.children.length && this.#folded.has(span) === opening) this.#toggle(span);
    else this.rows.choose(opening ? span.children[0] : span.parent);
    return true;
  }

  #toggle(span) {
    if (!this.#folded.delete(span)) this.#folded.add(span);
    this.draw();
  }

  #row(span) {
    const properties = {
      role: "treeitem",
      "data-kind": span.kind,
      "data-status": span.status,
      "aria-level": span.depth + 1,
      "aria-expanded": span.children.length > 0 && String(!this.#folded.has(span)),
    };
    const outcome = TIMED_STATUSES.includes(span.status) ? duration(this.#took(span)) : span.status;
    return h("div.step", properties, this.#label(span), this.#bar(span), h("span.took", outcome));
  }

  #label(span) {
    const canFold = span.children.length > 0;
    return h(
      "div.label",
      { style: `--depth: ${span.depth}` },
      h("span.fold", { onclick: canFold ? () => this.#toggle(span) : null }, canFold && icon("chevron")),
      icon(span.kind),
      h("strong", { title: span.name }, span.name),
      span.position && h("span.position", span.position),
      span.checkpoint && h("span", { title: "Checkpoint saved" }, icon("checkpoint")),
      h("span.preview", preview(span)),
    );
  }

  #bar(span) {
    const share = (ms) => `${(100 * ms) / this.#length}%`;
    const style = `left: ${share(span.start)}; width: ${share(this.#took(span))}`;
    return h("div.track", h(span.mark ? "i.mark" : "i.bar", { style }));
  }
}

/** A filter such as `item 7` asks for that item alone. Any other is words to be found in the span. */
function passes(filter, span) {
  const [, index] = filter.match(ITEM_FILTER) ?? [];
  if (index) return span.index === Number(index);
  const given = asText(span.arguments ?? span.input);
  return matches(filter, span.name, span.position, span.status, given, span.error?.message, preview(span));
}

/** While text streams, its end; afterwards, its start. */
function preview(span) {
  const streamed = span.status === "running" && (span.text || span.reasoning || span.progress);
  if (streamed) return asText(streamed).slice(-PREVIEW / 2);
  const calls = Array.isArray(span.tool_calls) && span.tool_calls.map((call) => `${call.name}()`).join(", ");
  const trouble = span.status === "failed" && span.error?.message;
  const said = span.note || trouble || span.text || calls || span.itemCount || span.arguments;
  return asText(said).slice(0, PREVIEW);
}
