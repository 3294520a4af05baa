// Keeping a page current, through outages of the gateway.

import { get, path } from "./api.js";
import { show } from "./dom.js";
import { readEvents, readStored } from "./events.js";

const PERIOD = 1000;
/** For what costs the fleet more to answer. */
export const SLOW_PERIOD = 5000;
const changes = new EventTarget();
/** What is wrong, by the step that waits for it to pass. */
const outages = new Map();

export const finished = (status) => ["completed", "failed", "cancelled"].includes(status);

/** Tells whatever waits for its next look that there is something to see now. */
export function changed() {
  changes.dispatchEvent(new Event("change"));
}

document.addEventListener("visibilitychange", changed);

/** Waits for a period or a change. A hidden tab waits until it is seen again. */
function rest(period = PERIOD) {
  return new Promise((resolve) => {
    const timer = document.hidden ? null : setTimeout(wake, period);
    changes.addEventListener("change", wake);
    function wake() {
      clearTimeout(timer);
      changes.removeEventListener("change", wake);
      resolve();
    }
  });
}

/** Calls `step` until it works, and says meanwhile what is wrong. Errors that will not pass are thrown. */
export async function retrying(signal, step) {
  try {
    for (; ; await rest()) {
      signal.throwIfAborted();
      try {
        return await step();
      } catch (error) {
        if (!error.passing) throw error;
        outages.set(step, error.message);
        showOutage();
      }
    }
  } finally {
    outages.delete(step);
    showOutage();
  }
}

function showOutage() {
  const [message] = outages.values();
  show(document.getElementById("outage"), message && `${message} Trying again…`);
}

/** Calls `step` now and once a period, until the page is left. */
export async function poll(signal, step, period = PERIOD) {
  for (; ; await rest(period)) await retrying(signal, step);
}

/**
 * Reports a run's record, and each of its events once and in order, until it has finished.
 * The record is read once a period, because a silent stream does not tell a slow run from an outage.
 * While it cannot be read, the last one is reported as `stale`.
 */
export async function follow(run, signal, { onRun, onEvent }) {
  let last = null;
  let stream = null;
  for (; ; await rest()) {
    await retrying(signal, readRecord);
    if (finished(run.status)) break;
    const paused = run.status === "interrupted" && last?.kind === "run.interrupted" && last.attempt >= run.attempt;
    if (!paused) stream ??= streamUntilBreak();
  }
  await stream;
  await retrying(signal, () => readStored(run.run_id, last?.id, signal, take));

  async function readRecord() {
    try {
      run = await get(path`runs/${run.run_id}`, { signal });
    } catch (error) {
      const awaitsRecord = error.status === 404 && run.status === "queued" && !last;
      if (awaitsRecord) return;
      onRun({ ...run, stale: true });
      throw error;
    }
    onRun(run);
  }

  function take(event) {
    last = event;
    onEvent(event);
    if (event.kind.startsWith("run.")) changed();
  }

  /** After a break, the next reading of the record says what is wrong, and starts another stream. */
  async function streamUntilBreak() {
    await Promise.allSettled([readEvents(run.run_id, last?.id, signal, take)]);
    stream = null;
  }
}
