// The form in which a person answers one of a run's interrupts: an approval, or a question.

import { action } from "../lib/access.js";
import { path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { asText, parse } from "../lib/format.js";
import { isApproval } from "../lib/interrupts.js";
import { failure, folded, timeLeft, value } from "../lib/widgets.js";

/** One interrupt's form. It remembers what was sent from it, and why that was refused. */
export class Question {
  #sent;
  #refusal = null;

  constructor(interrupt) {
    this.interrupt = interrupt;
  }

  /** A form that is `closed` takes no answer. It keeps its size and its text, and says what became of it. */
  draw(run, closed) {
    const { interrupt } = this;
    // After a lost reply, the record may show that the answer arrived all the same.
    const refusal = this.#stands(run) ? null : this.#refusal;
    const { title, content, read } = isApproval(interrupt) ? approval(interrupt, refusal) : question(interrupt);
    const onsubmit = action("invoke", (form, { submitter }) => this.#send(run, read(new FormData(form, submitter))));
    return h(
      "form.card.question",
      { key: interrupt.id, "aria-label": title, onsubmit },
      h("header", h("h2", closed ? this.#outcome(run) : title), !closed && deadline(interrupt)),
      h("fieldset", { disabled: closed }, content),
      refusal && failure(refusal),
    );
  }

  /** The answer names its interrupt, and the first one stands. So it is safe to send twice, or from two places. */
  async #send(run, answer) {
    this.#sent = answer;
    this.#refusal = null;
    try {
      await post(path`runs/${run.run_id}/resume`, { answers: { [this.interrupt.id]: answer } });
    } catch (error) {
      if (error.status === 401) throw error;
      this.#refusal = argumentFault(error, this.interrupt) ?? error;
    }
  }

  /** Whether the run has the answer that was sent from this form. */
  #stands({ answers }) {
    const { id } = this.interrupt;
    return id in answers && JSON.stringify(answers[id]) === JSON.stringify(this.#sent);
  }

  #outcome(run) {
    const answer = run.answers[this.interrupt.id];
    if (answer === undefined) return "No longer waits for an answer";
    const verdict = isApproval(this.interrupt) ? verdictOf(answer) : "Answered";
    return this.#stands(run) ? verdict : `${verdict} elsewhere`;
  }
}

/** If the fleet has refused an edited argument: its name, and the fault without the advice for programs. */
function argumentFault({ message }, { payload, answer_schema: schema }) {
  const [, fault] = message.replace(schema?.description ?? "", "").match(/ \$\.arguments\.(.*)/s) ?? [];
  if (!fault) return null;
  const isAbout = (name) => [":", ".", "["].some((sign) => fault.startsWith(name + sign));
  return { message: fault.trim(), argument: payload.editable?.find(isAbout) };
}

function verdictOf(answer) {
  if (answer !== true && !answer.approved) return "Denied";
  return answer.arguments ? "Approved with changes" : "Approved";
}

function deadline(interrupt) {
  const consequence = isApproval(interrupt) ? "Counts as denied " : "Expires ";
  return interrupt.expires && h("span.deadline", consequence, timeLeft(interrupt.expires));
}

function approval(interrupt, refusal) {
  const { tool, arguments: asked, editable = [] } = interrupt.payload;
  const fieldFor = (name) => argumentField(name, asked?.[name], schemaOf(interrupt, name), name === refusal?.argument);
  const fields = editable.map(fieldFor);
  // Enter in the field would press the form's first button, and so decide by accident.
  const onkeydown = (event) => event.key !== "Enter";
  const reason = { name: "reason", dir: "auto", "aria-label": "Reason", placeholder: "Reason (optional)", onkeydown };

  function read(form) {
    const answer = { approved: form.get("verdict") === "approve", reason: form.get("reason") || null };
    const edits = fields.flatMap((field) => field.edit(form));
    if (answer.approved && edits.length) answer.arguments = Object.fromEntries(edits);
    return answer;
  }

  return {
    title: `Approve a call of ${tool}?`,
    content: [
      value(asked),
      fields.length > 0 && h("h3", "Arguments that you may change"),
      fields.map((field) => field.element),
      h(
        "div.actions",
        h("input", reason),
        h("button", { name: "verdict", value: "deny" }, "Deny"),
        h("button.primary", { name: "verdict", value: "approve" }, "Approve"),
      ),
    ],
    read,
  };
}

/** An editable argument's schema, from that of the whole answer. */
function schemaOf({ answer_schema: root }, name) {
  const longForm = root?.anyOf?.at(-1);
  const schema = longForm?.properties?.arguments?.properties?.[name] ?? {};
  return { ...root?.$defs?.[schema.$ref?.split("/").at(-1)], ...schema };
}

/**
 * A field for one argument. `edit(form)` gives `[[name, value]]` if it was changed, and otherwise `[]`.
 * An argument that nobody has touched is never sent: what is shown may only be the mask of a sensitive value.
 */
function argumentField(name, current, schema, isRefused) {
  const options = optionsOf(schema);
  const textual = !options && (schema.type ?? typeof current) === "string";
  const written = textual ? asText(current) : (JSON.stringify(current) ?? "");
  const initial = written.replace(/\r\n?/g, "\n"); // As a text area gives it back.
  const fieldName = `argument ${name}`;
  const control = options
    ? select(fieldName, initial, options)
    : h("textarea", { name: fieldName, rows: 1, placeholder: textual ? "Text" : "JSON" }, initial);
  if (isRefused) control.setAttribute("aria-invalid", "true");
  return {
    element: h("label.argument", { key: name, title: schema.description }, h("code", name), control),
    edit(form) {
      const text = form.get(fieldName);
      return text === initial ? [] : [[name, textual ? text : jsonOrText(text)]];
    },
  };
}

function select(name, initial, options) {
  const choices = new Set([initial, ...options.map((each) => JSON.stringify(each))]);
  const option = (json) => h("option", { value: json, selected: json === initial }, asText(jsonOrText(json)));
  return h("select", { name }, [...choices].map(option));
}

/** The few values that a schema allows, or null if there are many. */
function optionsOf(schema) {
  return schema?.enum ?? (schema?.type === "boolean" ? [false, true] : null);
}

function question({ payload, answer_schema: schema }) {
  const options = optionsOf(schema);
  const textual = schema?.type === "string" && !options;
  const placeholder = textual ? "Text" : schema ? "JSON" : "Text or JSON";
  const field = h("textarea", { name: "answer", rows: 1, required: true, "aria-label": "Answer", placeholder });
  return {
    title: "The run needs an answer",
    content: [
      value(payload),
      schema && !options && folded("What the answer must fit", value(schema)),
      h("div.actions", options?.map(answerButton) ?? [field, h("button.primary", "Answer")]),
    ],
    read: (form) => (textual ? form.get("answer") : jsonOrText(form.get("answer"))),
  };
}

function answerButton(answer) {
  const yesOrNo = answer ? "Yes" : "No";
  const label = typeof answer === "boolean" ? yesOrNo : asText(answer);
  return h("button", { name: "answer", value: JSON.stringify(answer) }, label);
}

function jsonOrText(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}
