// One row of a run's timeline.

import { asText, count, kindOf, nameOf } from "../lib/format.js";

const STREAMED_FIELDS = { "model.delta": "text", "model.reasoning": "reasoning" };
/** The fields that a span takes over from the events that start and end it. */
const COPIED_FIELDS = ["input", "arguments", "output", "tool_calls", "model", "usage", "index", "round"];
const TOKEN_COUNTS = ["input_tokens", "output_tokens", "cached_tokens"];
const OPEN_STATUSES = ["running", "interrupted", "waiting"];
const CALL_KINDS = ["model", "tool", "step"];

/**
 * A run, a graph's node, a model call, a tool call or a step of code. `start` and `end` are by the tree's clock.
 * A span with `mark` stands for a moment instead, such as a pause or a takeover, and has no status.
 */
export class Span {
  children = [];
  /** Its own, without the pieces of streamed text. */
  events = [];
  text = "";
  reasoning = "";
  end = null;

  /** Without a `kind` and a `name`, it is a run of the event's component. */
  constructor(parent, event, start, { kind, name }) {
    this.parent = parent;
    this.depth = parent ? parent.depth + 1 : 0;
    this.component = event.component;
    this.runId = event.run.run_id;
    this.kind = kind ?? kindOf(event.component);
    this.name = asText(name ?? (nameOf(event.component) || "run"));
    this.start = start;
    parent?.children.push(this);
  }

  get isOpen() {
    return this.end === null;
  }

  /** Whether it does its own work, and has no rows below it that do. */
  get isLeaf() {
    return !this.mark && this.children.every((child) => child.mark);
  }

  /** Whether it dies with its process. Runs and nodes do not: the next attempt carries them on. */
  get isCall() {
    return CALL_KINDS.includes(this.kind) && this.isLeaf;
  }

  get isChildRun() {
    return Boolean(this.parent) && this.runId !== this.parent.runId;
  }

  /** Which of its node's calls it is, such as `item 3, round 2`. Items count from 0, as in errors and expressions. */
  get position() {
    const parts = [this.index != null && `item ${this.index}`, this.round != null && `round ${this.round}`];
    return parts.filter(Boolean).join(", ");
  }

  /** For a node under `each`, such as `800 items`. */
  get itemCount() {
    const indexes = new Set(this.children.map((child) => child.index).filter(Number.isInteger));
    return indexes.size ? count(indexes.size, "item") : null;
  }

  /** The spans below it that its failure came up through, the deepest last. A failure that was handled is not one. */
  get causes() {
    const cause = this.children.findLast((child) => child.#isCauseOf(this));
    return cause ? [cause, ...cause.causes] : [];
  }

  #isCauseOf(parent) {
    const message = asText(parent.error?.message);
    const isRightItem = this.index == null || message.startsWith(`Item ${this.index}:`);
    return this.status === "failed" && isRightItem && message.includes(this.error?.message);
  }

  setStatus(status, at) {
    this.status = status;
    // A lost call that is not made again fails in the next attempt, but took no time there.
    if (this.wasLost) return;
    this.end = OPEN_STATUSES.includes(status) ? null : at;
  }

  /** For a call whose attempt is gone. `at` is the last that was heard of that attempt. */
  lose(at) {
    this.setStatus("lost", at);
    this.wasLost = true;
  }

  /** Keeps what an event that starts or ends the span says of it. */
  describe({ kind, payload }) {
    this.error = payload.error;
    for (const field of COPIED_FIELDS) {
      if (field in payload) this[field] = payload[field];
    }
    if (kind === "model.completed") this.text = asText(payload.text);
    if (kind === "model.completed" || kind === "model.failed") this.parent?.#addUsage(payload.usage);
    if (kind === "tool.failed") this.arguments ??= this.parent?.#askedArguments(payload.call_id);
  }

  /** Takes any event of the span. */
  record(event) {
    const { kind, payload } = event;
    if (kind in STREAMED_FIELDS) {
      this[STREAMED_FIELDS[kind]] += asText(payload.text);
      return;
    }
    this.events.push(event);
    if (kind === "tool.progress") this.progress = payload.message;
    if (kind === "graph.checkpoint_saved") this.checkpoint = payload.checkpoint_id;
  }

  #addUsage(usage) {
    const total = (field) => (this.usage?.[field] ?? 0) + (usage?.[field] ?? 0);
    this.usage = Object.fromEntries(TOKEN_COUNTS.map((field) => [field, total(field)]));
    this.parent?.#addUsage(usage);
  }

  /** For a call of a tool that does not exist, only the model's request has the arguments. */
  #askedArguments(callId) {
    const calls = this.children.flatMap((child) => child.tool_calls ?? []);
    return calls.findLast((call) => call.id === callId)?.arguments;
  }

  /** This span and those below it, in the order of their rows, without what is inside the `folded` ones. */
  *walk(folded) {
    yield this;
    if (folded?.has(this)) return;
    for (const child of this.children) yield* child.walk(folded);
  }
}
