// One run: its record, its questions, and its tree as it grows.

import { action } from "../lib/access.js";
import { get, path, send, withQuery } from "../lib/api.js";
import { download, eachFrame, h, show } from "../lib/dom.js";
import { count, duration, nameOf, number, tokens } from "../lib/format.js";
import { finished, follow, patiently, poll } from "../lib/live.js";
import { button, choice, componentLink, facts, failure, heading, statusBadge, tag, time } from "../lib/widgets.js";
import { cancelButton, Questions } from "../run/controls.js";
import { eventDetail, spanDetail } from "../run/inspector.js";
import { Log } from "../run/log.js";
import { Timeline } from "../run/timeline.js";
import { RunTree } from "../run/tree.js";

const TICK = 200;

export async function run({ element, parts: [runId], query, signal }) {
  const record = await patiently(signal, () => get(path`runs/${runId}`, { signal }));
  if (record.parent_run_id) return location.replace(withQuery(path`#/runs/${record.root_run_id}`, { child: runId }));
  const page = new RunPage(element, record, query.child);
  const ticker = setInterval(() => page.run.status === "running" && !page.run.stale && page.redraw(), TICK);
  try {
    await Promise.all([follow(record, signal, page), listArtifacts(page, signal)]);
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

class RunPage {
  artifacts = [];
  redraw = eachFrame(() => this.#draw());
  #tree = new RunTree();
  #questions = new Questions();
  #views = { timeline: new Timeline(this.#tree, this.redraw), log: new Log(this.#tree, this.redraw) };
  #view = this.#views.timeline;
  #summary = h("div.stack");
  #tally = h("span.muted");
  #inspector = h("aside.inspector", { "aria-label": "Details", tabindex: 0 });

  /** The id of the child run that the address names, until its row has been chosen. */
  #child;

  constructor(element, run, child) {
    this.#child = child;
    this.run = run;
    const tabs = choice("View", { timeline: "Timeline", log: "Events" }, "timeline", (name) => {
      this.#view.element.replaceWith((this.#view = this.#views[name]).element);
      this.redraw();
    });
    const explorer = h("div.card.explorer", h("header", tabs, this.#tally), this.#view.element, this.#inspector);
    element.classList.add("filling");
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

  #draw() {
    const { run } = this;
    const title = [h("a.crumb", { href: "#/runs" }, "Runs"), nameOf(run.component) || "Run", statusBadge(run)];
    show(
      this.#summary,
      heading(title, h("code", run.run_id), !finished(run.status) && cancelButton(run.run_id)),
      h("div.card", facts(about(run, this.#tree, this.artifacts))),
      this.#tree.error && failure(this.#tree.error),
      this.#questions.draw(run),
    );
    show(this.#tally, count(this.#tree.events.length, "event"));
    this.#view.draw();
    const child = this.#tree.spanOf(this.#child);
    if (child) {
      this.#child = null;
      this.#views.timeline.reveal(child);
    }
    const { chosen } = this.#view.rows;
    const detail = this.#view === this.#views.log ? eventDetail : spanDetail;
    show(this.#inspector, chosen ? detail(chosen, this.#tree.now) : h("p.muted", "No events yet."));
  }
}

function about(run, tree, artifacts) {
  const takeovers = tree.marks.filter((mark) => mark.kind === "takeover").length;
  return {
    Invoked: run.component && componentLink(run.component),
    Thread: run.thread_id && h("a.clipped", { href: withQuery("#/runs", { thread: run.thread_id }) }, run.thread_id),
    Created: time(run.created),
    Active: tree.root && duration(tree.now),
    Tokens: tokens(tree.root?.usage ?? run.usage),
    Revision: run.revision,
    Replica: run.replica && h("code", run.replica),
    Takeovers: takeovers > 0 && number(takeovers),
    Tags: run.tags.map(tag),
    [run.thread_id ? "Artifacts of the whole thread" : "Artifacts"]: artifacts.map((name) =>
      button(
        name,
        action("read", () => save(run.run_id, name)),
        "link",
      ),
    ),
  };
}

async function save(runId, name) {
  download(name, await (await send(path`runs/${runId}/artifacts/${name}`)).blob());
}
