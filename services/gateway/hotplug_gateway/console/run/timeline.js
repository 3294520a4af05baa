// The tree as rows with bars.

import { h, show } from "../lib/dom.js";
import { asText, duration } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { Rows } from "../lib/rows.js";

const PREVIEW = 80;

export class Timeline {
  #axis = h("div.axis", { "aria-hidden": "true" });
  #folded = new Set();
  #length = 1;

  constructor(tree, onChoice) {
    this.tree = tree;
    const draw = (span) => this.#row(span);
    this.rows = new Rows({ role: "tree", label: "Timeline", draw, onChoice, onKey: (key) => this.#press(key) });
    this.element = h("div.list", this.#axis, this.rows.element);
  }

  draw() {
    this.#length = Math.max(1, this.tree.now);
    const ticks = [0, 0.5, 1].map((share) => h("span", share ? duration(share * this.#length) : "0"));
    show(this.#axis, h("span", "Step"), h("div", ticks));
    this.rows.chosen ??= this.tree.root;
    this.rows.show(this.tree.root ? [...this.#unfolded(this.tree.root)] : []);
  }

  *#unfolded(span) {
    yield span;
    if (!this.#folded.has(span)) for (const child of span.children) yield* this.#unfolded(child);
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
    const took = (span.end ?? this.#length) - span.start;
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

/** While text streams, its end; afterwards, its start. */
function preview(span) {
  if (span.status === "running") return asText(span.text || span.reasoning || span.progress).slice(-PREVIEW / 2);
  const calls = Array.isArray(span.tool_calls) && span.tool_calls.map((call) => `${call.name}()`).join(", ");
  const said = span.note ?? span.error?.message ?? (span.text || calls || span.arguments);
  return asText(said).slice(0, PREVIEW);
}
