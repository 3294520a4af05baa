// One run: its record, its questions, and its tree as it grows.

import { get, path, withQuery } from "../lib/api.js";
import { eachFrame, h, show } from "../lib/dom.js";
import { count, nameOf } from "../lib/format.js";
import { follow, poll, retrying } from "../lib/live.js";
import { choice, heading, runHref, statusBadge } from "../lib/widgets.js";
import { runActions } from "../run/actions.js";
import { Questions } from "../run/controls.js";
import { eventDetail, spanDetail } from "../run/inspector.js";
import { Log } from "../run/log.js";
import { runFacts, runFailure } from "../run/summary.js";
import { Timeline } from "../run/timeline.js";
import { RunTree } from "../run/tree.js";

/** How often the bars of a running run grow. */
const TICK_MS = 200;

export async function run({ element, parts: [runId], query, signal }) {
  const record = await retrying(signal, () => get(path`runs/${runId}`, { signal }));
  if (record.parent_run_id) return location.replace(withQuery(runHref(record.root_run_id), { child: runId }));
  const page = new RunPage(element, record, query.child);
  const ticker = setInterval(page.onTick, TICK_MS);
  try {
    await Promise.all([follow(record, signal, page).then(page.onEnd), listArtifacts(page, signal)]);
  } finally {
    clearInterval(ticker);
  }
}

/** Reads the artifacts' names whenever the record has changed, so that a file can be read before it is approved. */
function listArtifacts(page, signal) {
  let listedAt;
  return poll(signal, async () => {
    const { run_id: runId, updated } = page.run;
    if (updated === listedAt) return;
    page.artifacts = (await get(path`runs/${runId}/artifacts`, { signal })).names;
    listedAt = updated;
    page.redraw();
  });
}

/** The page's state. It is told of the record and the events as they come, and draws itself once a frame at most. */
class RunPage {
  artifacts = [];
  redraw = eachFrame(() => this.#draw());
  #tree = new RunTree();
  #hasAllEvents = false;
  #questions = new Questions();
  #timeline = new Timeline(this.#tree, this.redraw);
  #log = new Log(this.#tree, this.redraw);
  #view = this.#timeline;
  #summary = h("div.stack");
  #tabs;
  #tally = h("span.muted");
  #inspector = h("aside.inspector", { "aria-label": "Details", tabindex: 0 });

  /** The id of the child run that the address names, until its row has been chosen. */
  #child;

  constructor(element, run, child) {
    this.#child = child;
    this.run = run;
    this.#tabs = choice("View", { timeline: "Timeline", log: "Events" }, "timeline", (name) => this.#switchTo(name));
    const explorer = h("div.card.explorer", h("header", this.#tabs, this.#tally), this.#view.element, this.#inspector);
    element.classList.add("filling", "run");
    element.append(this.#summary, explorer);
  }

  onRun = (run) => {
    this.run = run;
    this.redraw();
  };

  onEvent = (event) => {
    this.#tree.add(event);
    this.redraw();
  };

  onTick = () => {
    if (this.run.status === "running" && !this.run.stale) this.redraw();
  };

  onEnd = () => {
    this.#hasAllEvents = true;
    this.#tree.close(this.run.status);
    this.redraw();
  };

  #switchTo(name) {
    const view = name === "log" ? this.#log : this.#timeline;
    this.#view.element.replaceWith(view.element);
    this.#view = view;
    this.redraw();
  }

  #reveal(span) {
    this.#tabs.querySelector("input").click(); // The first tab is the timeline's.
    this.#timeline.reveal(span);
    this.#timeline.element.scrollIntoView({ block: "nearest" });
  }

  #draw() {
    this.#drawSummary();
    show(this.#tally, count(this.#tree.events.length, "event"));
    this.#timeline.element.toggleAttribute("data-stale", Boolean(this.run.stale));
    this.#view.draw();
    const child = this.#tree.spanOf(this.#child);
    if (child) {
      this.#child = null;
      this.#reveal(child);
    }
    show(this.#inspector, this.#details());
  }

  #drawSummary() {
    const { run } = this;
    const title = [h("a.crumb", { href: "#/runs" }, "Runs"), nameOf(run.component) || "Run", statusBadge(run)];
    show(
      this.#summary,
      heading(title, h("code", run.run_id), runActions(run)),
      h("div.card", runFacts(run, this.#tree, this.artifacts)),
      this.#failure(),
      this.#questions.draw(run),
    );
  }

  /** The record's error has been through no redactor, so it is shown only if the events turn out to have none. */
  #failure() {
    const { run } = this;
    const error = this.#tree.error ?? (this.#hasAllEvents && run.status === "failed" && run.error);
    return error && runFailure(run, error, this.#tree.root?.causes ?? [], (span) => this.#reveal(span));
  }

  #details() {
    const { chosen } = this.#view.rows;
    if (!chosen) return h("p.muted", this.#hasAllEvents ? "The run has no events." : "No events yet.");
    if (this.#view === this.#log) return eventDetail(chosen);
    return spanDetail(chosen, this.#tree.now, this.run.stale);
  }
}
