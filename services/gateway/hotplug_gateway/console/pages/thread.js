// A thread's turns, read from its stored messages and its runs.

import { get, getPages, path } from "../lib/api.js";

const LATEST_RUNS = 100;

/**
 * `turns` are the thread's, oldest first, and `dropped` the runs that a rewind has taken out of it.
 * A turn has `stored` and `messages` if the thread keeps it, and `run` if it is among the latest runs.
 */
export async function readThread(thread, owner, signal) {
  const { runs } = await get(path`threads/${thread}/runs`, { query: { ...owner, limit: LATEST_RUNS }, signal });
  const pages = await getPages(path`threads/${thread}/messages`, { query: owner, signal });
  const kept = runs.filter((run) => !run.rewound_at).toReversed();
  const unplaced = new Map(kept.map((run) => [run.run_id, run]));
  const turns = [];
  for (const page of pages) {
    for (const stored of page.turns) {
      const messages = page.messages.slice(stored.start, stored.start + stored.count);
      turns.push({ runId: stored.run_id, run: unplaced.get(stored.run_id), stored, messages });
      unplaced.delete(stored.run_id);
    }
  }
  for (const run of unplaced.values()) {
    if (run.status === "completed") continue;
    const previous = turns.findLastIndex((turn) => !(began(turn) > Date.parse(run.created)));
    turns.splice(previous + 1, 0, { runId: run.run_id, run });
  }
  return { turns, dropped: runs.filter((run) => run.rewound_at) };
}

/** NaN for a turn of version 0.1, which has no time. */
function began({ run, stored }) {
  return Date.parse(run ? run.created : stored.began);
}
