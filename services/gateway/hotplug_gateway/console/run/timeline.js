// The tree as rows with bars.

import { h, show } from "../lib/dom.js";
import { asText, duration } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { Rows } from "../lib/rows.js";
import { button, matches, search } from "../lib/widgets.js";

const PREVIEW = 80;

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
    const wanted = (span) => matches(this.#filter, span.name, span.status, asText(span.arguments), preview(span));
    this.rows.show(this.#filter ? this.#all.filter(wanted) : [...walk(this.tree.root, this.#folded)]);
  }

  /** Chooses a span, and undoes any fold or filter that hides it. */
  reveal(span) {
    if (!span) return;
    for (let above = span.parent; above; above = above.parent) this.#folded.delete(above);
    this.element.querySelector("input").value = "";
    this.#filterBy("");
    this.rows.choose(span);
  }

  get #all() {
    return [...walk(this.tree.root, new Set())];
  }

  #filterBy(text) {
    this.#filter = text;
    this.draw();
  }

  #foldAll() {
    this.#folded = new Set(this.#all.filter((span) => span.parent));
    this.draw();
  }

  /** A step that failed only because one of its own did is passed over. */
  #nextFailure() {
    const failed = (span) => span.status === "failed";
    const causes = this.#all.filter((span) => failed(span) && !span.children.some(failed));
    return causes[(causes.indexOf(this.rows.chosen) + 1) % causes.length];
  }

  #slowest() {
    const steps = this.#all.filter((span) => !span.mark && span.children.every((child) => child.mark));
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
    const parent = span.children.length > 0;
    const states = { "aria-level": span.depth + 1, "aria-expanded": parent && String(!this.#folded.has(span)) };
    const took = this.#took(span);
    const share = (ms) => `${(100 * ms) / this.#length}%`;
    return h(
      "div.step",
      { role: "treeitem", "data-kind": span.kind, "data-status": span.status, ...states },
      h(
        "div.label",
        { style: `--depth: ${span.depth}` },
        h("span.fold", { onclick: parent ? () => this.#toggle(span) : null }, parent && icon("chevron")),
        icon(span.kind),
        h("strong", span.name),
        span.checkpoint && h("span", { title: "Checkpoint saved" }, icon("checkpoint")),
        h("span.preview", preview(span)),
      ),
      h("div.track", h(span.mark ? "i.mark" : "i.bar", { style: `left: ${share(span.start)}; width: ${share(took)}` })),
      h("span.took", span.mark ? "" : ["completed", "running"].includes(span.status) ? duration(took) : span.status),
    );
  }
}

/** A span and those below it, in the order of their rows, without what is folded away. */
function* walk(span, folded) {
  if (!span) return;
  yield span;
  if (!folded.has(span)) for (const child of span.children) yield* walk(child, folded);
}

/** While text streams, its end; afterwards, its start. */
function preview(span) {
  if (span.status === "running") return asText(span.text || span.reasoning || span.progress).slice(-PREVIEW / 2);
  const calls = Array.isArray(span.tool_calls) && span.tool_calls.map((call) => `${call.name}()`).join(", ");
  const said = span.note ?? span.error?.message ?? (span.text || calls || span.arguments);
  return asText(said).slice(0, PREVIEW);
}
