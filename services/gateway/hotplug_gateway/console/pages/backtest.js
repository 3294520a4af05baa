// Starting a backtest, or opening the report of one. The fleet keeps no reports, so this tab holds the last.

import { access, action } from "../lib/access.js";
import { get, hasToken, post } from "../lib/api.js";
import { changeRows } from "../lib/changes.js";
import { now } from "../lib/clock.js";
import { ask, toast } from "../lib/dialogs.js";
import { download, h, show } from "../lib/dom.js";
import { count, dollars } from "../lib/format.js";
import { changed, finished, poll, SLOW_PERIOD } from "../lib/live.js";
import { listComponents } from "../lib/registry.js";
import { button, empty, failure, heading, time } from "../lib/widgets.js";
import { BacktestReport, readReport } from "./backtest-report.js";

const MAX_RUNS = 1000;
const MANIFEST_FILE = /\.(ya?ml|json)$/i;

/** These outlast the page, so that a backtest goes on while another page is open. */
const latest = { running: null, report: null, error: null };

// A report has whole runs, which are for admins, so it goes when they sign out.
access.addEventListener("change", () => {
  if (!hasToken()) latest.report = null;
});

window.addEventListener("beforeunload", (event) => latest.running && event.preventDefault());

export async function backtest({ element, signal }) {
  let rollout = null;
  let targets = null;
  const draw = () => {
    const save = latest.report && button("Download JSON", downloadReport);
    const subtitle = "Runs past runs again on a change, with no effects, and compares the answers.";
    show(
      element,
      heading("Backtest", subtitle, save, reportPicker(draw)),
      targets && startForm(rollout, targets),
      latest.error && failure(latest.error),
      outcome(draw),
    );
  };
  draw();
  await poll(signal, refresh, SLOW_PERIOD);

  async function refresh() {
    draw();
    ({ rollout } = await get("status", { signal }));
    targets ??= await readTargets(signal);
    draw();
  }
}

async function readTargets(signal) {
  return (await Promise.all([listComponents("agent", signal), listComponents("graph", signal)])).flat();
}

function outcome(redraw) {
  if (latest.running) {
    const { title, started } = latest.running;
    const advice = ["Started ", time(started), ". Keep this tab open: the report comes here when all runs are done."];
    return h("div.card", { key: "running", role: "status" }, empty(`Backtesting ${title}…`, advice));
  }
  if (latest.report) return latest.report.draw(redraw);
  const advice = ["Start a backtest, or open the output of ", h("code", "hotplug backtest FILE --json"), "."];
  return empty("No report is open", advice);
}

function downloadReport() {
  download("backtest.json", JSON.stringify(latest.report.data, null, 2));
}

function reportPicker(redraw) {
  async function onchange({ currentTarget: input }) {
    const [file] = input.files;
    if (!file) return;
    input.value = ""; // So that the same file can be chosen again.
    try {
      Object.assign(latest, { report: readReport(file.name, await file.text()), error: null });
    } catch (error) {
      latest.error = error;
    }
    redraw();
  }
  const input = h("input", { type: "file", disabled: Boolean(latest.running), onchange });
  return h("label.button.picker", "Open a report", input);
}

function startForm(rollout, targets) {
  const field = (label, control) => h("label.field", { key: label }, label, control);
  const option = (value, text) => h("option", { key: value, value }, text);
  const candidate = rollout?.candidate_revision;
  const sources = [
    rollout && option(candidate, `The candidate, revision ${candidate}`),
    option("files", "A manifest"),
    option("live", "The live revision"),
  ];
  const agents = [option("", "All"), targets.map(({ id, name }) => option(id, name))];
  return h(
    "form.card.start",
    { onsubmit: action("admin", (form) => confirmStart(new FormData(form))) },
    field("Test", h("select", { name: "source" }, sources)),
    h("label.field.files", "The manifest and its code", h("input", { name: "files", type: "file", multiple: true })),
    field("Agent", h("select", { name: "component" }, agents)),
    field(
      "Latest runs",
      h("input", { name: "limit", type: "number", min: 1, max: MAX_RUNS, value: 50, required: true }),
    ),
    field(
      "Cap in dollars",
      h("input", { name: "max_cost", type: "number", min: 0.01, step: "any", placeholder: "none" }),
    ),
    h("button.primary", { disabled: Boolean(latest.running) }, "Start"),
  );
}

/** What is to be tested: its `title`, and the `fields` of the request that name it. */
async function sourceOf(form) {
  const source = form.get("source");
  if (source === "live") return { title: "the live revision", fields: { manifest: {} } };
  if (source !== "files") return { title: `revision ${source}`, fields: { manifest: {}, on_revision: Number(source) } };

  const chosen = form.getAll("files").filter((file) => file.name);
  const manifests = chosen.filter((file) => MANIFEST_FILE.test(file.name));
  if (manifests.length !== 1) throw new Error("Choose one manifest in YAML or JSON, with the files that it names.");
  const texts = await Promise.all(chosen.map(async (file) => [file.name, await file.text()]));
  return { title: manifests[0].name, fields: { manifest: manifests[0].name, files: Object.fromEntries(texts) } };
}

/** The latest runs as fields of the request. They are named by their times, so that the fleet reads no others. */
async function chooseRuns(form) {
  const component = form.get("component") || null;
  const { runs } = await get("runs", { query: { component, limit: form.get("limit") } });
  const ended = runs.filter((run) => finished(run.status) && run.status !== "cancelled");
  if (!ended.length) throw new Error("None of the latest runs has completed or failed, so there is nothing to test.");
  const until = new Date(Date.parse(ended[0].created) + 1).toISOString();
  return { filters: { component, since: ended.at(-1).created, until }, sample: ended.length };
}

async function confirmStart(form) {
  const { title, fields } = await sourceOf(form);
  const maxCost = Number(form.get("max_cost")) || null;
  let runs;
  const confirmed = await ask({
    title: `Backtest ${title}?`,
    content: h("p", "Models and judges are really called, and that costs money. Only read-only tools are run."),
    action: "Start",
    async preview() {
      runs = await chooseRuns(form);
      const diff = fields.files && (await post("registry/diff", fields));
      const cap = maxCost ? `within ${dollars(maxCost)}` : "with no cap on cost";
      return [h("strong", `${count(runs.sample, "run")}, ${cap}.`), diff && h("div.card.changes", changeRows(diff))];
    },
  });
  if (confirmed) await start(title, { ...fields, ...runs, max_cost: maxCost });
}

async function start(title, request) {
  Object.assign(latest, { running: { title, started: new Date(now()).toISOString() }, error: null });
  changed();
  try {
    const data = await post("backtests", request);
    if (access.role !== "admin") return; // They have signed out meanwhile.
    latest.report = new BacktestReport(title, data);
    toast(`The backtest of ${title} has ended.`, "neutral");
  } catch (error) {
    latest.error = error;
  } finally {
    latest.running = null;
  }
}
