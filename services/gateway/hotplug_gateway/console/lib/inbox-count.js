// How many questions are open, for the navigation.

import { access } from "./access.js";
import { get } from "./api.js";
import { h, show } from "./dom.js";
import { number } from "./format.js";
import { openQuestions } from "./interrupts.js";

const COUNTED_RUNS = 100;
const PERIOD_MS = 10_000;

/** It is empty while there are none, or that is not known. */
export const inboxCount = h("span.count");

/** Keeps `inboxCount` current. The pages say what is wrong in an outage, so this stays silent. */
export function keepCounting() {
  setInterval(recount, PERIOD_MS);
  document.addEventListener("visibilitychange", recount);
  access.addEventListener("change", recount);
}

export async function recount() {
  if (!access.role) return show(inboxCount);
  if (document.hidden) return;
  const page = await get("runs", { query: { status: "interrupted", limit: COUNTED_RUNS } }).catch(() => null);
  const open = page?.runs.flatMap(openQuestions).length;
  show(inboxCount, open > 0 && `${number(open)}${page.next ? "+" : ""}`);
}
