// All that is known of the chosen step or event.

import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { asText, count, duration, tokens } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { badge, componentLink, facts, failure, folded, labelled, value } from "../lib/widgets.js";

const LATEST = 50;

export function spanDetail(span, now) {
  if (span.mark) return eventDetail(span.events[0]);
  const discarded = ["failed", "cancelled"].includes(span.status);
  const writer = writing(span);
  const routes = span.events.filter((event) => event.kind === "graph.route_selected").slice(-LATEST);
  const latest = span.events.slice(-LATEST).map(({ kind, payload }) => ({ kind, payload }));
  return [
    h("header", h("h2.named", icon(span.kind), span.name), badge(span.status)),
    facts({
      Took: duration((span.end ?? now) - span.start),
      Tokens: tokens(span.usage),
      Component: span.component && componentLink(span.component),
      Model: asText(span.model ?? ""),
      "Child run": span.parent && span.runId !== span.parent.runId && h("a", { href: path`#/runs/${span.runId}` }, span.runId),
      Route: routes.map((event) => event.payload.route).join(" → "),
      Checkpoint: span.checkpoint && h("code", span.checkpoint),
    }),
    span.error && failure(span.error),
    labelled("Input", span.input),
    labelled("Arguments", span.arguments),
    labelled("Progress", span.progress),
    labelled("Reasoning", span.reasoning),
    writer
      ? h("div.streaming", labelled("Streaming", writer.text))
      : labelled(discarded ? "Text, discarded" : "Text", span.text),
    span.tool_calls?.length > 0 && labelled("Tool calls", span.tool_calls),
    labelled(span.kind === "tool" ? "Result" : "Output", span.output),
    folded(latest.length < span.events.length ? `Latest ${count(LATEST, "event")}` : "Events", value(latest)),
  ];
}

/** The latest model call, at or below a span, that is in mid-answer. */
function writing(span) {
  if (span?.status !== "running") return null;
  return span.text ? span : writing(span.children.findLast((child) => child.status === "running"));
}

export function eventDetail({ payload, ...envelope }) {
  return [h("header", h("h2", h("code", envelope.kind))), labelled("Payload", payload), labelled("Envelope", envelope)];
}
