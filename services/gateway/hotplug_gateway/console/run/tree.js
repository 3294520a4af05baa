// A run's tree, rebuilt from event envelopes alone. It follows the rules of `hotplug.events.tree`, and adds the steps
// of code, the calls that were lost with their process, and marks for pauses, answers and takeovers.

import { now } from "../lib/clock.js";
import { asText, duration } from "../lib/format.js";
import { Span } from "./span.js";

/** By how an event's kind starts: the kind of span that it is about, and the payload's field that names it. */
const SUBJECTS = {
  "run.": {},
  "agent.": {},
  "graph.": {},
  "agent.step_": { kind: "step", nameField: "name" },
  "graph.node_": { kind: "node", nameField: "node" },
  "model.": { kind: "model" },
  "tool.": { kind: "tool", nameField: "name" },
};
/** By how an event's kind ends: the status that it gives the span. */
const STATUSES = {
  started: "running",
  resumed: "running",
  interrupted: "interrupted",
  waiting: "waiting",
  completed: "completed",
  failed: "failed",
  cancelled: "cancelled",
};
const KIND_PARTS = /^(.*[._])([a-z]+)$/;
const PAUSE_NAMES = { "run.interrupted": "Paused", "run.waiting": "Waiting" };
const AWAITED = { start: "its start", sleep: "a sleep", signal: "a signal", provider: "a provider", limit: "a limit" };

export class RunTree {
  root = null;
  events = [];
  takeovers = 0;
  /** By span id. A call that was lost and made again has one id, and this holds the repeat. */
  #spans = new Map();
  /** The spans of the root run and its children, by run id. */
  #runs = new Map();
  /** The time that the clock counts from. Each pause moves it on by the pause's length. */
  #origin = null;
  /** The pause that the run is in: its `time`, and its `mark`. */
  #pause = null;

  /** Milliseconds since the start, without pauses: a night spent waiting for approval would flatten every bar. */
  #clock(time) {
    return (this.#pause?.time ?? time) - this.#origin;
  }

  get #lastTime() {
    return Date.parse(this.events.at(-1).time);
  }

  /** Where the timeline ends. */
  get now() {
    if (!this.root) return 0;
    return this.root.end ?? this.#clock(Math.max(now(), this.#lastTime));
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
    this.#origin ??= time;
    if (event.attempt > this.events.at(-1)?.attempt) this.#beginAttempt(event, time);
    this.events.push(event);

    const at = this.#clock(time);
    this.#applyChange(event, at);
    this.#spans.get(event.run.span_id)?.record(event);

    const { kind, payload } = event;
    if (kind === "interrupt.answered") this.#mark(event, at, "answer", "Answered", asText(payload.answer));
    if (kind in PAUSE_NAMES) {
      const note = `for ${AWAITED[payload.reason] ?? "an answer"}`;
      this.#pause = { time, mark: this.#mark(event, at, "pause", PAUSE_NAMES[kind], note) };
    }
  }

  /** For when a finished run's events have all been added. Its log may lack an ending, if a store has lost that. */
  close(status) {
    if (!this.root?.isOpen) return;
    const at = this.#clock(this.#lastTime);
    this.root.setStatus(status, at);
    this.#followRoot(at);
  }

  /** A new attempt ends a pause. With no pause before it, it has taken over from one that died or was stopped. */
  #beginAttempt(event, time) {
    if (this.#pause) {
      const waited = time - this.#pause.time;
      this.#pause.mark.note += `, ${duration(waited)}`;
      this.#origin += waited;
      this.#pause = null;
      return;
    }
    const lastHeard = this.#clock(this.#lastTime);
    for (const span of this.#spans.values()) {
      if (span.isOpen && span.isCall) span.lose(lastHeard);
    }
    const { replica } = event.payload;
    this.#mark(event, this.#clock(time), "takeover", "Taken over", replica && `by ${replica}`);
    this.takeovers++;
  }

  /** Opens a span or changes its status, if the event is of a kind that does. */
  #applyChange(event, at) {
    const [, prefix, verb] = event.kind.match(KIND_PARTS) ?? [];
    if (!Object.hasOwn(SUBJECTS, prefix) || !Object.hasOwn(STATUSES, verb)) return;
    const subject = SUBJECTS[prefix];
    const known = subject.kind ? this.#spans.get(event.run.span_id) : this.#runs.get(event.run.run_id);
    const isRepeat = known?.isCall && !known.isOpen && verb === "started";
    const span = known && !isRepeat ? known : this.#open(event, subject, at);
    this.#spans.set(event.run.span_id, span);
    span.describe(event);
    span.setStatus(statusOf(event.payload, verb), at);
    if (prefix === "run.") this.#followRoot(at);
  }

  /** What is still open pauses and resumes with the root, and is cancelled by its end. */
  #followRoot(at) {
    const status = this.root.isOpen ? this.root.status : "cancelled";
    for (const span of this.#spans.values()) {
      if (span.isOpen) span.setStatus(status, at);
    }
  }

  #open(event, { kind, nameField }, at) {
    const span = new Span(this.#parentOf(event), event, at, { kind, name: event.payload[nameField] });
    if (!kind) this.#runs.set(event.run.run_id, span);
    this.root ??= span;
    return span;
  }

  #mark(event, at, kind, name, note) {
    const span = new Span(this.#parentOf(event), event, at, { kind, name });
    return Object.assign(span, { mark: true, note, end: at, events: [event] });
  }

  /** Some spans have no events of their own, so the nearest run stands in for them. */
  #parentOf({ run }) {
    const nearestRun = this.#runs.get(run.run_id) ?? this.#runs.get(run.parent_run_id) ?? this.root;
    return this.#spans.get(run.parent_span_id) ?? nearestRun;
  }
}

function statusOf(payload, verb) {
  if (payload.skipped) return "skipped";
  return payload.error?.code === "cancelled" ? "cancelled" : STATUSES[verb];
}
