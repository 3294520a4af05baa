// Retrying or cancelling many runs: a preview, then the requests, and an account of what came of each.
// A batch goes on while its tab is open, whichever page that shows.

import { action } from "../lib/access.js";
import { eachPage } from "../lib/api.js";
import { ask, toast } from "../lib/dialogs.js";
import { download, eachFrame, h, show } from "../lib/dom.js";
import { count, nameOf, number } from "../lib/format.js";
import { changed, finished } from "../lib/live.js";
import { button, facts, failure, row, runLink, table } from "../lib/widgets.js";
import { cancel, canRetry, retry, retryOptions } from "../run/controls.js";

/** A browser has six connections for all its tabs, and the pages need some too. */
const AT_ONCE = 3;
const MAX_RUNS = 50_000;
const MAX_PREVIEWED = 5;
const MAX_LISTED = 20;
const PAGE = 1000;
const REFUSED = "Refused";
const POSTPONED = "Refused for now";
const UNKNOWN = "No reply, so not known";

const RETRY = {
  verb: "Retry",
  doing: "Retrying",
  style: "primary",
  /** A thread's turns go on in the order in which they came. */
  order: (a, b) => Date.parse(a.created) - Date.parse(b.created),
  appliesTo: canRetry,
  leftOut: "Only a failed or cancelled run can be retried, and only once.",

  /** Somebody meant a cancelled run to stop, so those are taken only where the filter asks for them. */
  statusesFor({ status, error, waiting }) {
    if (waiting && waiting !== "false") return [];
    if (status) return ["failed", "cancelled"].includes(status) ? [status] : [];
    return [error === "cancelled" ? "cancelled" : "failed"];
  },

  explanation: retryOptions,

  async request(runId, form) {
    const { run_id: retryId } = await retry(runId, form);
    return { result: "Retried", retry_id: retryId };
  },
};

const CANCEL = {
  verb: "Cancel",
  doing: "Cancelling",
  style: "danger",
  /** The last turn of a thread goes first, or cancelling one would let the next start. */
  order: (a, b) => RETRY.order(b, a),
  appliesTo: (run) => !finished(run.status),
  leftOut: "A run that has ended cannot be cancelled.",

  /** A run that changes its status between two of the lists could slip through, so two are read twice. */
  statusesFor({ status, error }) {
    if (error || finished(status)) return [];
    return status ? [status] : ["interrupted", "queued", "running", "queued", "interrupted"];
  },

  explanation: () => h("p", "Each stops now, with its children. What their tools have done is not undone."),

  async request(runId) {
    const { status } = await cancel(runId);
    if (status === "cancelled") return { result: "Cancelled" };
    return { result: finished(status) ? "Had ended already" : "Told to stop" };
  },
};

export const OPERATIONS = [RETRY, CANCEL];

/** Shows the latest batch. */
export const batchPanel = h("div.batch");
let latest = null;

/** Asks whether to apply `operation` to these runs, and starts if so. Resolves to whether it did. */
export function askForChosen(operation, chosen) {
  const runs = chosen.filter(operation.appliesTo);
  const others = chosen.length - runs.length;
  const note = others > 0 && h("p.muted", `This leaves out ${count(others, "selected run")}. ${operation.leftOut}`);
  return confirmAndStart(operation, note, async () => runs);
}

/** The same for every run that matches a filter of `GET /runs`, on whichever page it is. */
export async function askForAll(operation, filter) {
  const given = Object.entries(filter).filter(([, value]) => value);
  const scope = given.map(([name, value]) => h("span.tag", `${name}: `, h("bdi", value)));
  const progress = h("p.muted");
  const note = [h("div.wrap", given.length ? scope : h("strong", "No filter is set.")), progress];
  const search = new AbortController();
  try {
    return await confirmAndStart(operation, note, () => findAll(operation, filter, progress, search.signal));
  } finally {
    search.abort();
  }
}

async function findAll(operation, filter, progress, signal) {
  const found = new Map();
  for (const status of operation.statusesFor(filter)) {
    for await (const page of eachPage("runs", { query: { ...filter, status, limit: PAGE }, signal })) {
      for (const run of page.runs.filter(operation.appliesTo)) found.set(run.run_id, run);
      show(progress, `Found ${number(found.size)} so far.`);
      if (found.size > MAX_RUNS) {
        const command = `hotplug ${operation.verb.toLowerCase()}`;
        throw new Error(`Over ${number(MAX_RUNS)} runs match. Narrow the filters, or use the command ${command}.`);
      }
    }
  }
  show(progress);
  return [...found.values()];
}

/** The batch takes exactly the runs that the preview has counted, even if more have come to match since. */
function confirmAndStart(operation, note, find) {
  if (latest?.isRunning) throw new Error("Another batch is still going. Wait for it, or stop it.");
  let runs;
  return ask({
    title: `${operation.verb} runs?`,
    content: [operation.explanation(), note],
    action: `${operation.verb} runs`,
    style: operation.style,
    async preview() {
      runs = await find();
      if (!runs.length) throw new Error(`There is no such run. ${operation.leftOut}`);
      return preview(operation, runs);
    },
    submit(form) {
      latest = new Batch(operation, runs, form);
      latest.work();
      batchPanel.parentElement.scrollIntoView();
    },
  });
}

function preview(operation, runs) {
  const groupTag = ([name, group]) => h("span.tag", h("bdi", name), ` × ${number(group.length)}`);
  const counted = (label) => {
    const largestFirst = [...Map.groupBy(runs, label)].sort(([, a], [, b]) => b.length - a.length);
    const others = largestFirst.length - MAX_PREVIEWED;
    return [largestFirst.slice(0, MAX_PREVIEWED).map(groupTag), others > 0 && `and ${number(others)} more`];
  };
  return [
    h("strong", `This will ${operation.verb.toLowerCase()} ${count(runs.length, "run")}.`),
    facts({
      Runs: runs.length <= MAX_PREVIEWED && runs.map((run) => h("code", run.run_id)),
      Status: counted((run) => run.status),
      "Agent or graph": counted((run) => nameOf(run.component)),
      Tenant: runs.some((run) => run.tenant) && counted((run) => run.tenant ?? "none"),
    }),
  ];
}

/** One operation on a fixed set of runs. Both requests are safe to repeat, so a batch can go on after any break. */
class Batch {
  isRunning = false;
  #operation;
  #runs;
  #form;
  /** By run id: `{ result }`, with the `error` or the `retry_id` if there is one. */
  #outcomes = new Map();
  #isStopping = false;
  /** The error that stopped the batch, because the next requests would have met it too. */
  #trouble = null;
  #redraw = eachFrame(() => this === latest && this.#draw());

  /** `form` holds the options that were chosen in the dialog. */
  constructor(operation, runs, form) {
    this.#operation = operation;
    this.#runs = runs.toSorted(operation.order);
    this.#form = form;
  }

  /** The runs that have not been tried, or for which another try may go differently. */
  get #remaining() {
    const resultOf = (run) => this.#outcomes.get(run.run_id)?.result;
    return this.#runs.filter((run) => [undefined, POSTPONED, UNKNOWN].includes(resultOf(run)));
  }

  async work() {
    if (this.isRunning) return;
    this.isRunning = true;
    this.#isStopping = false;
    this.#trouble = null;
    this.#redraw();
    // The workers share one iterator. Each takes a whole thread, whose runs must keep their order.
    const threads = Map.groupBy(this.#remaining, threadKey).values();
    await Promise.all(Array.from({ length: AT_ONCE }, () => this.#workThrough(threads)));
    this.isRunning = false;
    this.#redraw();
    changed();
    if (!batchPanel.isConnected) toast(`${this.#title()}. The Runs page has the account.`, "neutral");
  }

  async #workThrough(threads) {
    for (const runs of threads) {
      for (const { run_id: runId } of runs) {
        if (this.#isStopping) return;
        this.#outcomes.set(runId, await this.#outcomeFor(runId));
        this.#redraw();
      }
    }
  }

  async #outcomeFor(runId) {
    try {
      return await this.#operation.request(runId, this.#form);
    } catch (error) {
      const isAboutTheRun = ["conflict", "not_found", "data_loss"].includes(error.code);
      if (isAboutTheRun) return { result: REFUSED, error: error.message };
      this.#stop(error);
      const wasTurnedAway = error.status >= 400 && error.status < 500;
      return { result: wasTurnedAway ? POSTPONED : UNKNOWN, error: error.message };
    }
  }

  #stop(trouble = null) {
    this.#isStopping = true;
    this.#trouble ??= trouble;
    this.#redraw();
  }

  #title() {
    const what = `${this.#operation.doing} ${count(this.#runs.length, "run")}`;
    if (this.isRunning) return this.#isStopping ? `${what}: stopping…` : `${what}…`;
    return this.#remaining.length ? `${what}: stopped` : `${what}: finished`;
  }

  #draw() {
    const outcomes = [...this.#outcomes].map(([runId, outcome]) => ({ run_id: runId, ...outcome }));
    const byResult = Map.groupBy(outcomes, (each) => each.result);
    const tally = [...byResult].map(([result, all]) => [result, number(all.length)]);
    const untried = this.#runs.length - outcomes.length;
    const faults = outcomes.filter((each) => each.error);
    const listed = this.#runs.length <= MAX_LISTED ? outcomes : faults.slice(0, MAX_LISTED);
    const panel = h(
      "section.card",
      { "aria-label": "Batch" },
      h("header", h("h2", { role: "status" }, this.#title()), this.#buttons()),
      this.isRunning && h("progress", { max: this.#runs.length, value: outcomes.length }),
      facts({ ...Object.fromEntries(tally), "Not tried": untried > 0 && number(untried) }),
      this.#trouble && failure(this.#trouble),
      !this.isRunning && listed.length > 0 && table(["Run", "Result", "Details"], listed.map(outcomeRow)),
      !this.isRunning && faults.length > MAX_LISTED && h("p.cut", "The account has the other errors."),
    );
    show(batchPanel, panel);
  }

  #buttons() {
    if (this.isRunning) return h("button", { key: "stop", type: "button", onclick: () => this.#stop() }, "Stop");
    const goOn = action("invoke", () => this.work());
    const dismiss = () => {
      latest = null;
      show(batchPanel);
    };
    return [
      this.#remaining.length > 0 && h("button", { key: "go on", type: "button", onclick: goOn }, "Go on"),
      button("Download the account", () => download("account.json", this.#account()), "quiet"),
      button("Dismiss", dismiss, "quiet"),
    ];
  }

  #account() {
    const entry = ({ run_id: id }) => ({ run_id: id, result: "Not tried", ...this.#outcomes.get(id) });
    return JSON.stringify(this.#runs.map(entry), null, 2);
  }
}

/** A run with no thread counts as a thread of its own. */
function threadKey(run) {
  return run.thread_id ? JSON.stringify([run.tenant, run.user, run.thread_id]) : run.run_id;
}

function outcomeRow({ run_id: runId, result, error, retry_id: retryId }) {
  return row(runId, runLink(runId), result, error ?? (retryId && runLink(retryId)));
}

window.addEventListener("beforeunload", (event) => latest?.isRunning && event.preventDefault());
