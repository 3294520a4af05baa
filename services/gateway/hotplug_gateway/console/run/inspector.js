// All that is known of the chosen step or event.

import { h } from "../lib/dom.js";
import { asText, count, duration, tokens } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { componentLink, facts, failure, folded, labelled, runLink, statusBadge, value } from "../lib/widgets.js";

const LATEST = 50;
const DISCARDING_STATUSES = ["failed", "cancelled", "lost"];
const LOST = "Its process died or was stopped during this call, so its end and any tokens that it used are not known.";

/** `now` is by the tree's clock. `stale` says that the run's record cannot be read, so nothing is known to go on. */
export function spanDetail(span, now, stale) {
  if (span.mark) return eventDetail(span.events[0]);
  const status = statusBadge({ status: span.status, stale: stale && span.isOpen });
  return [
    h("header", h("h2.named", icon(span.kind), span.name), status),
    spanFacts(span, now),
    span.wasLost && h("p.muted", LOST),
    span.error && failure(span.error),
    labelled("Input", span.input),
    labelled("Arguments", span.arguments),
    labelled("Progress", span.progress),
    labelled("Reasoning", span.reasoning),
    writtenText(span),
    span.tool_calls?.length > 0 && labelled("Tool calls", span.tool_calls),
    labelled(span.kind === "tool" ? "Result" : "Output", span.output),
    latestEvents(span),
  ];
}

function spanFacts(span, now) {
  const routes = span.events.filter((event) => event.kind === "graph.route_selected").slice(-LATEST);
  return facts({
    Took: !span.wasLost && duration((span.end ?? now) - span.start),
    Item: span.index,
    Round: span.round,
    Tokens: tokens(span.usage),
    Component: span.component && componentLink(span.component),
    Model: asText(span.model ?? ""),
    "Child run": span.isChildRun && runLink(span.runId),
    Route: routes.map((event) => event.payload.route).join(" → "),
    Checkpoint: span.checkpoint && h("code", span.checkpoint),
  });
}

function writtenText(span) {
  const writer = writing(span);
  if (writer) return h("div.streaming", labelled("Streaming", writer.text));
  return labelled(DISCARDING_STATUSES.includes(span.status) ? "Text, discarded" : "Text", span.text);
}

function latestEvents({ events }) {
  const latest = events.slice(-LATEST).map(({ kind, payload }) => ({ kind, payload }));
  return folded(latest.length < events.length ? `Latest ${count(LATEST, "event")}` : "Events", value(latest));
}

/** The latest model call, at or below a span, that is in mid-answer. */
function writing(span) {
  if (span?.status !== "running") return null;
  return span.text ? span : writing(span.children.findLast((child) => child.status === "running"));
}

export function eventDetail({ payload, ...envelope }) {
  return [h("header", h("h2", h("code", envelope.kind))), labelled("Payload", payload), labelled("Envelope", envelope)];
}
