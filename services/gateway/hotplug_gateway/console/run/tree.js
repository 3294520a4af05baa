// A run's tree, rebuilt from event envelopes alone, by the rules of `hotplug.events.tree`.

import { now } from "../lib/clock.js";
import { asText, duration, kindOf, nameOf } from "../lib/format.js";

const CHANGE =
  /^(run\.|agent\.|graph\.node_|graph\.|model\.|tool\.)(started|resumed|completed|failed|interrupted|cancelled)$/;
const KINDS = { "graph.node_": "node", "model.": "model", "tool.": "tool" };
const STREAMS = { "model.delta": "text", "model.reasoning": "reasoning" };

export class RunTree {
  root = null;
  events = [];
  /** Pauses, answers and takeovers. Each is also a child of the span in which it happened. */
  marks = [];
  #spans = new Map();
  #runs = new Map();
  #origin = null;
  #paused = null;

  /** Milliseconds since the start, without pauses: a night spent waiting for approval would flatten every bar. */
  clock(time) {
    return (this.#paused ?? time) - this.#origin;
  }

  /** Where the timeline ends. */
  get now() {
    if (!this.root) return 0;
    return this.root.end ?? this.clock(Math.max(now(), Date.parse(this.events.at(-1).time)));
  }

  /** Why the run failed. Unlike the record's error, this one has been through the redactors. */
  get error() {
    return this.root?.status === "failed" ? this.root.error : null;
  }

  /** The span of the run or of one of its children, once it has started. */
  spanOf(runId) {
    return this.#runs.get(runId);
  }

  add(event) {
    const time = Date.parse(event.time);
    const previous = this.events.at(-1);
    const waited = this.#paused && event.attempt > previous.attempt ? time - this.#paused : null;
    this.events.push(event);
    this.#origin = (this.#origin ?? time) + (waited ?? 0);
    if (waited !== null) this.#paused = null;
    const at = this.clock(time);
    const span = this.#change(event, at) ?? this.#spans.get(event.run.span_id);
    if (span) absorb(span, event);
    if (waited !== null) this.marks.findLast((mark) => mark.kind === "pause").note = `for ${duration(waited)}`;
    else if (previous && event.attempt > previous.attempt) this.#mark("takeover", "Taken over", event, at);
    if (event.kind === "interrupt.answered") this.#mark("answer", "Answered", event, at);
    if (event.kind === "run.interrupted" || event.kind === "run.waiting") {
      this.#mark("pause", event.kind === "run.waiting" ? "Waiting" : "Paused", event, at);
      this.#paused = time;
    }
  }

  #change(event, at) {
    const [, prefix, verb] = event.kind.match(CHANGE) ?? [];
    if (!verb) return null;
    const { run, payload } = event;
    const kind = KINDS[prefix];
    const span = (kind ? this.#spans.get(run.span_id) : this.#runs.get(run.run_id)) ?? this.#open(event, kind, at);
    this.#spans.set(run.span_id, span);
    span.error = payload.error;
    const status = ["started", "resumed"].includes(verb) ? "running" : verb;
    settle(span, payload.skipped ? "skipped" : payload.error?.code === "cancelled" ? "cancelled" : status, at);
    if (prefix === "run.") {
      // What is still open pauses and resumes with the root, and is cancelled by its end.
      const passed = span.end === null ? span.status : "cancelled";
      for (const each of this.#spans.values()) if (each.end === null) settle(each, passed, at);
    }
    return span;
  }

  #open(event, kind, at) {
    const { payload, component } = event;
    const name = { node: payload.node, tool: payload.name }[kind] ?? (nameOf(component) || "run");
    const span = this.#attach(event, { kind: kind ?? kindOf(component), name: asText(name), start: at, end: null });
    if (!kind) this.#runs.set(event.run.run_id, span);
    this.root ??= span;
    return span;
  }

  #mark(kind, name, event, at) {
    const { replica, answer } = event.payload;
    const note = { takeover: replica && `by ${replica}`, answer: asText(answer), pause: "for an answer" }[kind];
    this.marks.push(this.#attach(event, { kind, name, note, start: at, end: at, mark: true, events: [event] }));
  }

  #attach({ run, component, time }, fields) {
    const parent =
      this.#spans.get(run.parent_span_id) ??
      this.#runs.get(run.run_id) ??
      this.#runs.get(run.parent_run_id) ??
      this.root;
    const depth = parent ? parent.depth + 1 : 0;
    const span = {
      parent,
      depth,
      component,
      time,
      runId: run.run_id,
      children: [],
      events: [],
      text: "",
      reasoning: "",
      ...fields,
    };
    parent?.children.push(span);
    return span;
  }
}

function settle(span, status, at) {
  span.status = status;
  span.end = ["running", "interrupted"].includes(status) ? null : at;
}

/** Keeps what an event says of its span. A call that starts again starts with no text. */
function absorb(span, event) {
  const { kind, payload } = event;
  if (kind in STREAMS) {
    span[STREAMS[kind]] += asText(payload.text);
    return;
  }
  span.events.push(event);
  if (kind === "model.started") span.text = span.reasoning = "";
  if (kind === "model.completed") span.text = asText(payload.text);
  if (kind === "tool.failed") span.arguments ??= askedArguments(span.parent, payload.call_id);
  if (kind === "model.completed" || kind === "model.failed") {
    for (let above = span.parent; above; above = above.parent) above.usage = sum(above.usage, payload.usage);
  }
  if (kind === "tool.progress") span.progress = payload.message;
  if (kind === "graph.checkpoint_saved") span.checkpoint = payload.checkpoint_id;
  if (!CHANGE.test(kind)) return;
  for (const field of ["input", "arguments", "output", "tool_calls", "model", "usage"]) {
    if (field in payload) span[field] = payload[field];
  }
}

/** A call that was refused or denied never started, so only the model's request has its arguments. */
function askedArguments(agent, callId) {
  const calls = agent?.children.flatMap((span) => span.tool_calls ?? []);
  return calls?.findLast((call) => call.id === callId)?.arguments;
}

function sum(...usages) {
  const total = (field) => usages.reduce((count, usage) => count + (usage?.[field] ?? 0), 0);
  return Object.fromEntries(["input_tokens", "output_tokens", "cached_tokens"].map((field) => [field, total(field)]));
}
