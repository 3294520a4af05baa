// The approvals and questions of all runs. One is open at a time, and only a click opens another,
// so however the list moves, an answer goes to the question that was read.

import { eachPage, get, path } from "../lib/api.js";
import { now } from "../lib/clock.js";
import { h, show } from "../lib/dom.js";
import { Filters } from "../lib/filters.js";
import { asText, count, nameOf } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { recount } from "../lib/inbox-count.js";
import { isApproval, openQuestions } from "../lib/interrupts.js";
import { changed, poll } from "../lib/live.js";
import { ownerLinks, threadLink } from "../lib/owners.js";
import {
  button,
  componentLink,
  empty,
  facts,
  failure,
  heading,
  labelled,
  runLink,
  statusBadge,
  time,
  timeLeft,
} from "../lib/widgets.js";
import { Question } from "../run/question.js";

const PAGE = 250;
const ROWS_AT_ONCE = 50;
const EXCERPT = 200;
const URGENT_MS = 10 * 60_000;
/** After reading all paused runs, the page rests this many times as long as that took. */
const REST_FACTOR = 4;

export async function inbox({ element, query, signal }) {
  const filters = new Filters("#/inbox", query);
  const page = new Inbox(filters, signal);
  element.append(
    heading("Inbox", "Approvals and questions. The soonest deadline is first, and then the longest wait."),
    h(
      "div.filters",
      filters.field("tenant", "Tenant"),
      filters.field("user", "User"),
      filters.field("component", "Agent or graph"),
    ),
    page.element,
  );
  await Promise.all([filters.keepReading(signal, page.readAll, page.onList), poll(signal, page.readOpenRun)]);
}

/** An item is one open interrupt of one run. */
function itemsOf(run) {
  const item = (interrupt) => ({ key: `${run.run_id} ${interrupt.id}`, run, interrupt, due: dueTime(interrupt) });
  return openQuestions(run).map(item);
}

function dueTime({ expires }) {
  return expires ? Date.parse(expires) : Number.MAX_SAFE_INTEGER;
}

function soonestFirst(a, b) {
  return a.due - b.due || Date.parse(a.run.updated) - Date.parse(b.run.updated);
}

class Inbox {
  element = h("div.inbox-panes");
  #filters;
  #signal;
  /** `{ runs, isWhole }`, or `{ refusal }`. Null until the gateway has answered for the present filters. */
  #list = null;
  #readAgainAt = 0;
  #rows = ROWS_AT_ONCE;
  /** Each item that has been opened, by key. Its form stays in the page, hidden, and so keeps what was typed. */
  #opened = new Map();
  #open = null;
  /** The records of the opened items' runs, by id. They are read more often than the list. */
  #records = new Map();

  constructor(filters, signal) {
    this.#filters = filters;
    this.#signal = signal;
    filters.addEventListener("change", () => {
      this.#list = this.#open = null;
      this.#draw();
    });
    this.#draw();
  }

  /** The gateway lists runs by age and not by deadline, so all the paused ones are read, a page at a time. */
  readAll = async (values) => {
    if (this.#list && performance.now() < this.#readAgainAt) return this.#list;
    const began = performance.now();
    const query = { ...values, status: "interrupted", limit: PAGE };
    const runs = [];
    for await (const page of eachPage("runs", { query, signal: this.#signal })) {
      if (values !== this.#filters.values) return null;
      runs.push(...page.runs);
      if (page.next && !this.#list?.isWhole) this.onList({ runs, isWhole: false });
    }
    this.#readAgainAt = performance.now() + REST_FACTOR * (performance.now() - began);
    return { runs, isWhole: true };
  };

  onList = (list) => {
    this.#list = list;
    const [first] = list.isWhole && !this.#open ? this.#items() : [];
    if (first) this.#choose(first);
    else this.#draw();
  };

  readOpenRun = async () => {
    if (!this.#open) return;
    const runId = this.#open.run.run_id;
    const known = this.#records.get(runId);
    try {
      this.#records.set(runId, await get(path`runs/${runId}`, { signal: this.#signal }));
      if (this.#records.get(runId).updated !== known.updated) recount();
    } catch (error) {
      const stale = { ...known, stale: true };
      const isDeleted = error.status === 404;
      this.#records.set(runId, isDeleted ? { ...stale, interrupts: [], trouble: error } : stale);
      if (!isDeleted) throw error;
    } finally {
      this.#draw();
    }
  };

  /** Whichever is newer: a run as it was listed, or as it was read alone. */
  #latest(run) {
    const read = this.#records.get(run.run_id);
    return read && Date.parse(read.updated) >= Date.parse(run.updated) ? read : run;
  }

  #items() {
    const runs = this.#list?.runs ?? [];
    return runs.flatMap((run) => itemsOf(this.#latest(run))).sort(soonestFirst);
  }

  #isClosed({ key, run }) {
    return !itemsOf(this.#records.get(run.run_id)).some((item) => item.key === key);
  }

  #choose(item) {
    if (this.#open && this.#isClosed(this.#open)) this.#opened.delete(this.#open.key);
    if (!this.#opened.has(item.key)) this.#opened.set(item.key, { ...item, question: new Question(item.interrupt) });
    this.#open = this.#opened.get(item.key);
    this.#records.set(item.run.run_id, this.#latest(item.run));
    this.#draw();
    changed();
  }

  #draw() {
    const items = this.#items();
    const next = items.find((item) => item.key !== this.#open?.key);
    const details = [...this.#opened.values()].map((item) => this.#detail(item, next));
    show(this.element, h("section.card", { "aria-label": "Open questions" }, this.#listing(items)), details);
  }

  #listing(items) {
    if (!this.#list) return h("div.empty", h("p", "Looking…"));
    const { refusal, isWhole } = this.#list;
    if (refusal) return failure(refusal);
    if (isWhole && !items.length) return empty("Nothing waits for an answer");
    const showMore = () => {
      this.#rows += ROWS_AT_ONCE;
      this.#draw();
    };
    const total = count(items.length, "open question");
    const lines = items.slice(0, this.#rows).map((item) => this.#line(item));
    return [
      h("header", h("span.muted", isWhole ? total : `${total} so far. More urgent ones may follow…`)),
      h("div.questions", lines, items.length > this.#rows && button("Show more", showMore, "quiet")),
    ];
  }

  #line(item) {
    const { key, run, interrupt, due } = item;
    const { payload, expires } = interrupt;
    const onclick = () => {
      this.#choose(item);
      this.element.querySelector(".opened:not([hidden])").scrollIntoView({ block: "nearest" });
    };
    const [title, asked] = isApproval(interrupt) ? [payload.tool, payload.arguments] : ["Question", payload];
    const about = [nameOf(run.component), run.tenant, run.user].filter(Boolean);
    return h(
      "button.item",
      { key, type: "button", "aria-current": key === this.#open?.key && "true", onclick },
      h("strong.named", icon(isApproval(interrupt) ? "tool" : "answer"), title),
      expires ? h("span.due", { "data-urgent": due - now() < URGENT_MS }, timeLeft(expires)) : time(run.updated),
      h("span.excerpt", { dir: "auto" }, asText(asked).slice(0, EXCERPT)),
      h("span.excerpt.muted", about.map((name) => h("bdi", name))),
    );
  }

  #detail(item, next) {
    const { key, interrupt, question } = item;
    const run = this.#records.get(item.run.run_id);
    const isClosed = this.#isClosed(item);
    return h(
      "section.opened.stack",
      { key, hidden: key !== this.#open?.key },
      h("div.card", facts(aboutRun(run))),
      question.draw(run, isClosed),
      run.trouble && failure(run.trouble),
      labelled("The answer that stands", run.answers[interrupt.id]),
      isClosed && next && h("div.actions", button("Next question", () => this.#choose(next), "primary")),
    );
  }
}

function aboutRun(run) {
  return {
    Run: runLink(run.run_id),
    Status: statusBadge(run),
    Invoked: run.component && componentLink(run.component),
    Owner: ownerLinks(run, "#/inbox"),
    Thread: run.thread_id && threadLink(run),
  };
}
