// A conversation as bubbles: stored messages, and an answer that is still being written.

import { h } from "../lib/dom.js";
import { asText } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { badge, failure, labelled } from "../lib/widgets.js";

/** A message's `content` is a text, or a list of texts, pictures and files. */
export const partsOf = (content) => (typeof content === "string" ? [{ type: "text", text: content }] : content);

export function textOf(content) {
  const texts = partsOf(content).filter((part) => part.type === "text");
  return texts.map((part) => part.text).join("\n");
}

export function bubble(role, content) {
  if (!content) return null;
  const text = textOf(content);
  const attached = partsOf(content).filter((part) => part.type !== "text");
  return [
    attached.length > 0 && h("div.attached", { "data-role": role }, attached.map(attachment)),
    text && h("div.bubble", { "data-role": role }, text),
  ];
}

/** A picture at another address is not fetched: the console loads nothing from other hosts. */
export function attachment({ type, file, image_url: picture }) {
  if (picture?.url?.startsWith("data:image/")) return h("img", { src: picture.url, alt: "An attached picture" });
  const name = type === "file" ? (file?.filename ?? "A file") : "A picture";
  return h("span.file", { title: name }, icon("attach"), h("bdi.clipped", name));
}

/** Messages as a thread keeps them. `pendingCalls` has the ids of the tool calls that still wait. */
export function storedMessages(messages, pendingCalls) {
  const calls = new Map(messages.flatMap((message) => message.tool_calls).map((each) => [each.id, each]));
  return messages.map(({ role, content, tool_call_id: callId, is_error: isError }) => {
    if (role !== "tool") return bubble(role, content);
    const asked = { ...calls.get(callId), kind: "tool" };
    if (pendingCalls.includes(callId)) return call({ ...asked, status: "interrupted" });
    return call({ ...asked, status: isError ? "failed" : "completed", output: textOf(content) });
  });
}

/** `tree` has the run's events so far. Text of a model call that failed is left out: it does not count. */
export function liveAnswer(tree) {
  const steps = (tree.root?.children ?? []).filter((span) => !span.mark);
  const step = (span) => {
    if (span.kind !== "model") return call(span);
    return !["failed", "lost"].includes(span.status) && bubble("assistant", span.text);
  };
  return [steps.map(step), bubble("assistant", unsaid(tree.root?.output, steps.at(-1)?.text))];
}

/** The output, unless the model has just said it. An agent written in code may return anything. */
function unsaid(output, said = "") {
  const bare = (text) => text.replace(/\s/g, "");
  return !bare(said).includes(bare(asText(output))) && asText(output, 2);
}

function call({ kind, name, status, input, arguments: given = input, output, error }) {
  return h(
    "details.call",
    h("summary", icon(kind), h("code", name), badge(status)),
    labelled("Arguments", given),
    labelled("Result", output),
    error && failure(error),
  );
}
