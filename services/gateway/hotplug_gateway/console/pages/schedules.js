// The schedules, each with its next tick and its last run.

import { get } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { poll } from "../lib/live.js";
import { badge, componentLink, empty, heading, row, runHref, table, time, timeLeft } from "../lib/widgets.js";

const COLUMNS = ["Schedule", "Invokes", "Timing", "Next tick", "Last run", "Status"];

export async function schedules({ element, signal }) {
  await poll(signal, async () => {
    const { schedules: all } = await get("schedules", { signal });
    const none = empty("There are no schedules", "Add one under ", h("code", "schedules"), " in the manifest.");
    show(
      element,
      heading("Schedules", "Each tick invokes an agent or a graph. Times are in this browser's zone."),
      all.length ? h("div.card", table(COLUMNS, all.map(scheduleRow))) : none,
    );
  });
}

function scheduleRow(schedule) {
  const { name, target, timing, next_ticks: ticks, last_run_status: status } = schedule;
  return row(
    name,
    componentLink(`schedule:${name}`),
    componentLink(target),
    h("code", timing),
    ticks.length ? [timeLeft(ticks[0]), h("p.muted", new Date(ticks[0]).toLocaleString())] : "never",
    lastRun(schedule),
    status ? badge(status) : "–",
  );
}

function lastRun({ last_run_id: id, last_run_created: created }) {
  if (!id) return h("span.muted", "none yet");
  if (!created) return h("span.muted", { title: id }, "no longer kept");
  return [time(created), h("p.muted", h("a", { href: runHref(id) }, id))];
}
