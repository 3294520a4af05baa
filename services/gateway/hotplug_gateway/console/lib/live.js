// Keeping a page current, through outages of the gateway.

import { events, get, path } from "./api.js";
import { show } from "./dom.js";

const PERIOD = 1000;
const changes = new EventTarget();

export const finished = (status) => ["completed", "failed", "cancelled"].includes(status);

/** Tells whatever waits for its next look that there is something to see now. */
export function changed() {
  changes.dispatchEvent(new Event("change"));
}

document.addEventListener("visibilitychange", changed);

/** Waits for a period or a change. A hidden tab waits until it is seen again. */
function rest() {
  return new Promise((resolve) => {
    const timer = document.hidden ? null : setTimeout(wake, PERIOD);
    changes.addEventListener("change", wake);
    function wake() {
      clearTimeout(timer);
      changes.removeEventListener("change", wake);
      resolve();
    }
  });
}

/** Calls `step` until it works, and says meanwhile what is wrong. Errors that will not pass are thrown. */
export async function patiently(signal, step) {
  const outage = document.getElementById("outage");
  for (; ; await rest()) {
    signal.throwIfAborted();
    try {
      const result = await step();
      show(outage);
      return result;
    } catch (error) {
      if (!error.passing) throw error;
      show(outage, `${error.message} Trying again…`);
    }
  }
}

/** Calls `step` now and once a period, until the page is left. */
export async function poll(signal, step) {
  for (; ; await rest()) await patiently(signal, step);
}

/** Reports a run's record, and each of its events once and in order, until it has finished. */
export async function follow(runId, signal, { onRun, onEvent }) {
  let last = null;
  for (;;) {
    const run = await patiently(signal, () => get(path`runs/${runId}`, { signal }));
    onRun(run);
    const before = last;
    const paused = run.status === "interrupted" && last?.kind === "run.interrupted" && last.attempt >= run.attempt;
    if (!paused && (await stream(run)) && finished(run.status)) return;
    if (last === before) await rest();
  }

  /** Whether the stream came to its end without a break. */
  async function stream(run) {
    try {
      for await (const event of events(runId, last?.id, signal)) {
        onEvent((last = event));
        if (event.attempt > run.attempt && ["run.started", "run.resumed"].includes(event.kind)) {
          const { attempt, revision, payload } = event;
          onRun({ ...run, status: "running", interrupts: [], attempt, revision, replica: payload.replica });
        }
      }
      return true;
    } catch (error) {
      if (!error.passing) throw error;
      return false;
    }
  }
}
