// Why a run is not going on, and until when.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { isApproval } from "../lib/interrupts.js";
import { timeLeft } from "../lib/widgets.js";

/** For each `waiting.reason`: what the run waits for, and what happens at `waiting.until`. */
export const WAIT_REASONS = {
  start: { what: "Delayed", atEnd: "starts" },
  sleep: { what: "Sleeping", atEnd: "wakes" },
  signal: { what: "Awaits a signal", atEnd: "times out" },
  provider: { what: "Awaits a provider", atEnd: "checks again" },
  limit: { what: "Held by a rate limit", atEnd: "checks again" },
};

/** Null for a run that is executing or has ended. */
export function whyWaiting(run) {
  if (run.status === "interrupted") return whyPaused(run.interrupts);
  if (run.status !== "queued") return null;
  if (!run.waiting) return explanation("Awaits its turn");
  const { what, atEnd } = WAIT_REASONS[run.waiting.reason];
  return explanation(what, atEnd, run.waiting.until);
}

function whyPaused(interrupts) {
  const deadlines = interrupts.map((each) => each.expires).filter(Boolean);
  const [soonest] = deadlines.sort((a, b) => Date.parse(a) - Date.parse(b));
  const needed = interrupts.every(isApproval) ? "approval" : "answer";
  return explanation(`Needs ${count(interrupts.length, needed)}`, "expires", soonest);
}

function explanation(what, atEnd, until) {
  return h("span.waiting", what, until && [`, ${atEnd} `, timeLeft(until)]);
}
