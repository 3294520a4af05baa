// What a person can do to a run: approve, deny, answer, cancel and retry.

import { action } from "../lib/access.js";
import { path, post } from "../lib/api.js";
import { ask } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { finished } from "../lib/live.js";
import { button } from "../lib/widgets.js";
import { Question } from "./question.js";

export const cancel = (runId) => post(path`runs/${runId}/cancel`);

export function canRetry(run) {
  return ["failed", "cancelled"].includes(run.status) && !run.retried_as && !run.rewound_at;
}

/** What a dialog says and offers before a retry. `retry` reads it from the dialog's form. */
export function retryOptions() {
  return [
    h("p", "A retry is a new run, which goes on from where the old one ended. Steps that succeeded are not repeated."),
    h("label.inline", h("input", { type: "checkbox", name: "latest" }), "Use the live revision, not the run's own"),
  ];
}

export const retry = (runId, form) => post(path`runs/${runId}/retry`, { latest: form.has("latest") });

export function cancelButton(runId) {
  const content = h("p", "The run and its children stop now. What its tools have done is not undone.");
  const question = { title: "Cancel this run?", content, action: "Cancel run", style: "danger" };
  return button(
    "Cancel run",
    action("invoke", () => ask({ ...question, submit: () => cancel(runId) })),
  );
}

/**
 * A form for each question that a run has asked while it was watched.
 * A form keeps its place until the run ends, even once answered, so that no other slides under the pointer.
 */
export class Questions {
  #asked = new Map();
  #closed = new Set();

  draw(run) {
    if (finished(run.status)) return [];
    // A run that waits for a time or a provider still takes answers to the questions that it has asked.
    if (run.status === "interrupted" || run.waiting) {
      for (const interrupt of run.interrupts) {
        if (!this.#asked.has(interrupt.id)) this.#asked.set(interrupt.id, new Question(interrupt));
      }
      const open = new Set(run.interrupts.map((interrupt) => interrupt.id));
      this.#closed = new Set([...this.#asked.keys()].filter((id) => !open.has(id)));
    }
    return [...this.#asked].map(([id, question]) => question.draw(run, this.#closed.has(id) || id in run.answers));
  }
}
