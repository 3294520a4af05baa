// A conversation as bubbles: stored messages, and a turn that is still being written.

import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { asText, duration, tokens } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { badge, failure, labelled, statusBadge } from "../lib/widgets.js";

/** A turn as its thread keeps it. */
export function storedTurn({ stored, messages }) {
  const calls = new Map();
  const parts = messages.map(({ role, content, tool_calls, tool_call_id, is_error }) => {
    const text = typeof content === "string" ? content : content.map((part) => part.text ?? "[image]").join("\n");
    for (const each of tool_calls) calls.set(each.id, each);
    if (role !== "tool") return bubble(role, text);
    const asked = { ...calls.get(tool_call_id), kind: "tool" };
    if (stored.pending_calls.includes(tool_call_id)) return call({ ...asked, status: "interrupted" });
    return call({ ...asked, status: is_error ? "failed" : "completed", output: text });
  });
  const ending = [stored.status && badge(stored.status), stored.error_code && h("code", stored.error_code)];
  return h("div.turn", parts, footer(stored.run_id, ending));
}

/** `tree` has the run's events so far. Text of a model call that failed is left out: it does not count. */
export function liveTurn({ run, tree, input, questions, trouble }) {
  const steps = (tree.root?.children ?? []).filter((span) => !span.mark);
  const step = (span) =>
    span.kind !== "model" ? call(span) : span.status !== "failed" && bubble("assistant", span.text);
  const figures = [tree.root && duration(tree.now), tokens(tree.root?.usage ?? run.usage)].filter(Boolean).join(" · ");
  return h(
    "div.turn",
    { key: run.run_id },
    bubble("user", asText(input ?? tree.root?.input)),
    steps.map(step),
    bubble("assistant", unsaid(tree.root?.output, steps.at(-1)?.text)),
    questions.draw(run),
    tree.error && failure(tree.error),
    trouble && failure(trouble),
    footer(run.run_id, statusBadge(run), figures),
  );
}

function footer(runId, ...content) {
  return h("footer", content, h("a", { href: path`#/runs/${runId}` }, "Open the run"));
}

/** The output, unless the model has just said it. An agent written in code may return anything. */
function unsaid(output, said = "") {
  const bare = (text) => text.replace(/\s/g, "");
  return !bare(said).includes(bare(asText(output))) && asText(output, 2);
}

const bubble = (role, text) => text && h("div.bubble", { "data-role": role }, text);

function call({ kind, name, status, input, arguments: given = input, output, error }) {
  return h(
    "details.call",
    h("summary", icon(kind), h("code", name), badge(status)),
    labelled("Arguments", given),
    labelled("Result", output),
    error && failure(error),
  );
}
