// The list of root runs: filters, a selection, and retrying or cancelling them.

import { action } from "../lib/access.js";
import { get, path } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { Filters } from "../lib/filters.js";
import { count, dollars, duration, number, tokens, words } from "../lib/format.js";
import { finished } from "../lib/live.js";
import { ownerLinks, threadLink } from "../lib/owners.js";
import {
  badge,
  button,
  choice,
  componentLink,
  empty,
  failure,
  heading,
  matches,
  row,
  runHref,
  runLink,
  search,
  table,
  tag,
  time,
} from "../lib/widgets.js";
import { WAIT_REASONS, whyWaiting } from "../run/waiting.js";
import { askForAll, askForChosen, batchPanel, OPERATIONS } from "./batch.js";

const STATUSES = ["queued", "running", "interrupted", "completed", "failed", "cancelled"];
const COLUMNS = ["Run", "Status", "Owner", "Thread", "Priority", "Cost", "Created"];
const PAGE = 50;
/** Words are looked for here, in a larger page. The gateway finds whole ids among all runs. */
const SEARCHED = 500;
/** After the pointer has moved over the list, rows keep their places for so long, so that they can be aimed at. */
const AIMING_MS = 1500;

export async function runs({ element, query, signal }) {
  const { thread_id: thread, ...rest } = query;
  const filters = new Filters("#/runs", { thread, ...rest });
  const list = new RunList(filters);
  element.append(heading("Runs", "Newest first, as they happen."), filterForm(filters), batchPanel, list.element);
  await filters.keepReading(signal, (values) => readRuns(values, signal), list.onPage);
}

function filterForm(filters) {
  const { status = "", q } = filters.values;
  const statuses = { "": "All", ...Object.fromEntries(STATUSES.map((each) => [each, words(each)])) };
  const reasons = Object.fromEntries(Object.entries(WAIT_REASONS).map(([reason, { what }]) => [reason, what]));
  return h(
    "div.stack",
    h(
      "div.toolbar",
      choice("Status", statuses, status, (chosen) => filters.set({ status: chosen })),
      search("Find an id, a name or a tag", q, (text) => filters.set({ q: text })),
    ),
    h(
      "div.filters",
      filters.field("component", "Agent or graph"),
      filters.field("tenant", "Tenant"),
      filters.field("user", "User"),
      filters.field("thread", "Thread"),
      filters.field("tag", "Tag"),
      filters.field("error", "Error code"),
      filters.select("waiting", "Waiting", { true: "For anything", ...reasons, false: "Not waiting" }),
      filters.field("revision", "Revision"),
      filters.field("since", "Since", "1h or 2027-03-01"),
      filters.field("until", "Until", "Now"),
    ),
  );
}

/** The address's filters as `GET /runs` takes them. One that it does not know is refused there, not passed over. */
function runFilter({ q, after, thread, ...rest }) {
  return { ...rest, thread_id: thread };
}

async function readRuns(values, signal) {
  const query = { ...runFilter(values), after: values.after };
  const text = values.q?.trim();
  if (!text) return get("runs", { query: { ...query, limit: PAGE }, signal });
  const [exact, listed] = await Promise.all([
    values.after ? [] : withId(text, query, signal),
    get("runs", { query: { ...query, limit: SEARCHED }, signal }),
  ]);
  const similar = listed.runs.filter((run) => matches(text, run.run_id, run.component, run.thread_id, run.tags));
  const byId = new Map([...exact, ...similar].map((run) => [run.run_id, run]));
  return { runs: [...byId.values()], next: listed.next };
}

/** The run that has this id, whatever the filters, and the matching runs of the threads that have it. */
async function withId(id, query, signal) {
  const noneIfRefused = (error) => (error.status >= 400 && !error.passing ? null : Promise.reject(error));
  const onThreads = { ...query, thread_id: id, limit: SEARCHED };
  const [run, page] = await Promise.all([
    get(path`runs/${id}`, { signal }).catch(noneIfRefused),
    !query.thread_id && get("runs", { query: onThreads, signal }).catch(noneIfRefused),
  ]);
  return [run ?? [], page?.runs ?? []].flat();
}

/** The table, and the buttons that act on its runs. */
class RunList {
  element = h("div.stack");
  #filters;
  /** What is shown. Null until the gateway has answered for the present filters. */
  #page = null;
  #selected = new Set();
  #aimingUntil = 0;

  constructor(filters) {
    this.#filters = filters;
    filters.addEventListener("change", () => {
      this.#page = null;
      this.#selected.clear();
      this.#draw();
    });
    this.element.addEventListener("pointermove", (event) => {
      this.#aimingUntil = event.target.closest("tbody") ? performance.now() + AIMING_MS : 0;
    });
    this.#draw();
  }

  onPage = (page) => {
    const standsStill = this.#selected.size > 0 || performance.now() < this.#aimingUntil;
    this.#page = standsStill && this.#page?.runs ? withRowsOf(this.#page, page) : page;
    this.#draw();
  };

  #select(runs, isSelected) {
    for (const { run_id: id } of runs) {
      if (isSelected) this.#selected.add(id);
      else this.#selected.delete(id);
    }
    this.#draw();
  }

  #draw() {
    const chosen = this.#page?.runs?.filter((run) => this.#selected.has(run.run_id)) ?? [];
    const bar = chosen.length ? this.#selectionBar(chosen) : this.#filterBar();
    const card = h("div.card.run-list", h("header", bar), this.#body());
    show(this.element, card, this.#filters.pageLinks(this.#page?.next));
    // Once a box has been clicked, it no longer follows its attribute.
    for (const box of this.element.querySelectorAll("[type=checkbox]")) box.checked = box.defaultChecked;
  }

  #selectionBar(chosen) {
    const act = async (operation) => {
      if (await askForChosen(operation, chosen)) this.#select(chosen, false);
    };
    const offered = OPERATIONS.filter((operation) => chosen.some(operation.appliesTo));
    return [
      h("span.muted", `${count(chosen.length, "run")} selected. The list stands still meanwhile.`),
      offered.map((operation) => batchButton(`${operation.verb} selected`, () => act(operation))),
      button("Deselect", () => this.#select(chosen, false), "quiet"),
    ];
  }

  #filterBar() {
    const { values } = this.#filters;
    const filter = runFilter(values);
    // Only the gateway's filters say which runs match beyond this page, and words are not among them.
    const offered = values.q ? [] : OPERATIONS.filter((operation) => operation.statusesFor(filter).length > 0);
    const shown = this.#page?.runs?.length;
    return [
      h("span.muted", shown > 0 && [count(shown, "run"), this.#page.next && " on this page"]),
      isFiltered(values) && h("a.muted", { href: "#/runs" }, "Clear filters"),
      offered.map((operation) => batchButton(`${operation.verb} all that match`, () => askForAll(operation, filter))),
    ];
  }

  #body() {
    if (!this.#page) return h("div.empty", h("p", "Looking…"));
    const { runs, next, refusal } = this.#page;
    if (refusal) return failure(refusal);
    if (!runs.length) return nothing(this.#filters.values, next);
    const columns = [this.#checkbox("Select every run on this page", runs), ...COLUMNS, ""];
    const line = (run) => row(run.run_id, this.#checkbox(`Select ${run.run_id}`, [run]), ...cells(run));
    return table(columns, runs.map(line));
  }

  #checkbox(label, runs) {
    const checked = runs.every((run) => this.#selected.has(run.run_id));
    const onchange = (event) => this.#select(runs, event.currentTarget.checked);
    return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
  }
}

/** The rows of `shown` in their places, each as up to date as `latest` has it. */
function withRowsOf(shown, latest) {
  const updated = new Map(latest.runs?.map((run) => [run.run_id, run]));
  return { ...shown, runs: shown.runs.map((run) => updated.get(run.run_id) ?? run) };
}

function isFiltered({ after, ...filters }) {
  return Object.keys(filters).length > 0;
}

function nothing(values, next) {
  if (next) return empty("No run matches so far", "There are older runs to look through.");
  if (isFiltered(values) || values.after) return empty("No run matches");
  const playground = h("a", { href: "#/playground" }, "playground");
  const command = h("code", "hotplug invoke NAME INPUT");
  return empty("No runs yet", "Start one in the ", playground, ", or with ", command, ".");
}

function cells(run) {
  const operation = OPERATIONS.find((each) => each.appliesTo(run));
  const took = finished(run.status) && `took ${duration(Date.parse(run.updated) - Date.parse(run.created))}`;
  return [
    [runLink(run.run_id), h("div.wrap", run.component && componentLink(run.component), run.tags.map(tag))],
    [badge(run.status), h("div.remark.why", remark(run))],
    ownerLinks(run) ?? "–",
    run.thread_id ? threadLink(run) : "–",
    number(run.priority),
    [run.cost_usd == null ? "–" : dollars(run.cost_usd), h("div.remark", tokens(run.usage))],
    [time(run.created), h("div.remark", took)],
    operation && batchButton(operation.verb, () => askForChosen(operation, [run]), "quiet"),
  ];
}

/** What the status alone does not say. */
function remark(run) {
  const retry = run.retried_as && h("a", { href: runHref(run.retried_as) }, "retried");
  const code = run.status === "failed" && run.error?.code && h("code", run.error.code);
  return [whyWaiting(run), code, " ", retry, run.rewound_at && " rewound"];
}

function batchButton(label, work, style = "plain") {
  return h(`button.${style}`, { key: label, type: "button", onclick: action("invoke", work) }, label);
}
