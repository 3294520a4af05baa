// A thread's turns, read from its stored messages and its runs.

import { get, getPages, path } from "../lib/api.js";

const LATEST_RUNS = 100;

/**
 * The turns, oldest first. Each is either `{ run }`, to be drawn from its events, or `{ stored, messages }`.
 * Only events tell the whole of a turn that did not complete: its questions, its error and where it was cut.
 */
export async function readThread(thread, signal) {
  const { runs } = await get(path`threads/${thread}/runs`, { query: { limit: LATEST_RUNS }, signal });
  const pages = await getPages(path`threads/${thread}/messages`, { signal });
  const incomplete = runs.filter((run) => run.status !== "completed" && !run.rewound_at).toReversed();
  const unplaced = new Map(incomplete.map((run) => [run.run_id, run]));
  const turns = [];
  for (const page of pages) {
    for (const stored of page.turns) {
      const run = unplaced.get(stored.run_id);
      unplaced.delete(stored.run_id);
      const messages = page.messages.slice(stored.start, stored.start + stored.count);
      turns.push(run ? { run } : { stored, messages });
    }
  }
  for (const run of unplaced.values()) {
    const previous = turns.findLastIndex((turn) => !(began(turn) > Date.parse(run.created)));
    turns.splice(previous + 1, 0, { run });
  }
  return turns;
}

/** NaN for a turn of version 0.1, which has no time. */
function began({ run, stored }) {
  return Date.parse(run ? run.created : stored.began);
}
