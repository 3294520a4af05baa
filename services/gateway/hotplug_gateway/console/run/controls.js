// What a person can do to a run: approve, deny, answer and cancel.

import { action } from "../lib/access.js";
import { path, post } from "../lib/api.js";
import { ask } from "../lib/dialogs.js";
import { h } from "../lib/dom.js";
import { parse } from "../lib/format.js";
import { finished } from "../lib/live.js";
import { button, folded, value } from "../lib/widgets.js";

export const cancel = (runId) => post(path`runs/${runId}/cancel`);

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
    if (run.status === "interrupted") {
      for (const interrupt of run.interrupts) this.#asked.set(interrupt.id, interrupt);
      const open = new Set(run.interrupts.map((interrupt) => interrupt.id));
      this.#closed = new Set([...this.#asked.keys()].filter((id) => !open.has(id)));
    }
    return [...this.#asked.values()].map((interrupt) => {
      const closed = this.#closed.has(interrupt.id) || interrupt.id in run.answers;
      return questionForm(run, interrupt, closed);
    });
  }
}

function questionForm(run, interrupt, closed) {
  const { title, content, read } = (isApproval(interrupt) ? approval : question)(interrupt);
  const onsubmit = action("invoke", (form, { submitter }) => {
    const answers = { [interrupt.id]: read(new FormData(form, submitter)) };
    return post(path`runs/${run.run_id}/resume`, { answers });
  });
  return h(
    "form.card.question",
    { key: interrupt.id, "aria-label": title, onsubmit },
    h("h2", closed ? "No longer waits for an answer" : title),
    h("fieldset", { disabled: closed }, content),
  );
}

function isApproval({ payload }) {
  return payload?.type === "approval" && "tool" in payload && "call_id" in payload;
}

function approval({ payload }) {
  // Enter in the field would press the form's first button, and so decide by accident.
  const onkeydown = (event) => event.key !== "Enter";
  return {
    title: `Approve a call of ${payload.tool}?`,
    content: [
      value(payload.arguments),
      h(
        "div.actions",
        h("input", { name: "reason", "aria-label": "Reason", placeholder: "Reason (optional)", onkeydown }),
        h("button", { name: "verdict", value: "deny" }, "Deny"),
        h("button.primary", { name: "verdict", value: "approve" }, "Approve"),
      ),
    ],
    read: (form) => ({ approved: form.get("verdict") === "approve", reason: form.get("reason") || null }),
  };
}

function question({ payload, answer_schema: schema }) {
  const options = schema?.enum ?? (schema?.type === "boolean" ? [false, true] : null);
  const textual = schema?.type === "string" && !options;
  const placeholder = textual ? "Text" : schema ? "JSON" : "Text or JSON";
  const field = h("textarea", { name: "answer", rows: 1, required: true, "aria-label": "Answer", placeholder });
  return {
    title: "The run needs an answer",
    content: [
      value(payload),
      schema && !options && folded("What the answer must fit", value(schema)),
      h("div.actions", options?.map(option) ?? [field, h("button.primary", "Answer")]),
    ],
    read: (form) => (textual ? form.get("answer") : jsonOrText(form.get("answer"))),
  };
}

function option(answer) {
  const label = typeof answer === "boolean" ? (answer ? "Yes" : "No") : typeof answer === "string" ? answer : null;
  return h("button", { name: "answer", value: JSON.stringify(answer) }, label ?? JSON.stringify(answer));
}

function jsonOrText(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}
