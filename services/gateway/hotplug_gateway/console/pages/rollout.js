// The latest rollout: its two revisions side by side, what differs between them, and its steps.

import { action } from "../lib/access.js";
import { get, post, withQuery } from "../lib/api.js";
import { changeRows } from "../lib/changes.js";
import { ask, toast } from "../lib/dialogs.js";
import { h, show } from "../lib/dom.js";
import { barPair, figure } from "../lib/figures.js";
import { count, dollars, number, percent, score, seconds } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { latestRollout } from "../lib/registry.js";
import { badge, button, card, empty, heading, row, table, time } from "../lib/widgets.js";

const STATE_TONES = { running: "running", promoted: "completed", aborted: "failed" };
const USUAL_SHARES = [25, 50, 100];
/** The author of the steps that a rollout takes by itself. */
const AUTOMATIC = "hotplug";
const STEPS_SHOWN = 20;

export async function rollout({ element, signal }) {
  let story;
  await poll(signal, async () => {
    const report = await latestRollout(signal);
    if (!report) {
      const advice = ["Start one with ", h("code", "hotplug apply FILE --canary 5"), "."];
      show(element, heading("Rollout"), empty("There has been no rollout", advice));
      return;
    }
    if (story?.id !== report.id || story.step !== report.step) story = await readStory(report, signal);
    show(
      element,
      heading(["Rollout", badge(report.state, STATE_TONES[report.state])], summary(report), controls(report)),
      report.state === "aborted" && whyAborted(report, story),
      figures(report),
      h("div.pairs", comparisons(report)),
      story.start && card("What the candidate changes", changeRows(story.start)),
      card("Steps", table(["Step", "By", "Why", "When"], story.steps.map(stepRow))),
    );
  });
}

/** What the history has of a rollout: the entry that started it, and its latest steps, newest first. */
async function readStory({ id, step, candidate_revision: candidate }, signal) {
  const upTo = async (last, limit) =>
    (await get("registry/history", { query: { before: last + 1, limit }, signal })).revisions;
  const entries = await upTo(step, Math.min(step - candidate + 1, STEPS_SHOWN));
  const steps = entries.filter((entry) => entry.rollout?.step === entry.number);
  const start = steps.find((entry) => entry.number === candidate) ?? (await upTo(candidate, 1))[0];
  return { id, step, steps, start };
}

function summary({ state, percent: share, candidate_revision: candidate, live_revision: live }) {
  if (state === "promoted") return `Revision ${candidate} took the place of revision ${live}.`;
  if (state === "aborted") return `Revision ${candidate} was withdrawn at ${share}% of new runs.`;
  return `Revision ${candidate} gets ${share}% of new runs, beside the live revision ${live}.`;
}

function whyAborted({ reason }, { steps }) {
  const author = steps[0]?.author;
  const title = author === AUTOMATIC ? "The canary withdrew itself" : `Aborted by ${author ?? "someone"}`;
  const why = h("p.prose", reason ?? "No reason was given.");
  return h("div.card.notice", { role: "status", "data-tone": "failed" }, h("strong", title), why);
}

function figures(report) {
  const { state, percent: share, auto, live, candidate } = report;
  const runsOf = ({ revision, runs }) => {
    const href = withQuery("#/runs", { revision, since: report.started });
    return h("a", { href }, number(runs));
  };
  const progress = () => {
    const runs = `${number(Math.min(report.runs_at_step, auto.runs))} / ${number(auto.runs)}`;
    return figure("Next automatic step", runs, `runs, and ${seconds(auto.time)} at this share`);
  };
  return h(
    "dl.figures",
    figure("Candidate's share", `${share}%`, state === "running" ? "of new runs" : "when it ended"),
    figure("Live runs", runsOf(live), `ended on revision ${live.revision}`),
    figure("Candidate runs", runsOf(candidate), `ended on revision ${candidate.revision}`),
    auto && state === "running" && progress(),
  );
}

function comparisons({ live, candidate, earlier }) {
  /** `measure(side)` gives a side's `value`, and perhaps a `note`. */
  const pair = (title, format, measure, options) => {
    const sides = [
      { label: "Live", ...measure(live) },
      { label: "Candidate", ...measure(candidate) },
    ];
    return barPair({ title, sides, format, ...options });
  };
  const shareOf = (field) => (side) => ({
    value: side.runs ? side[field] / side.runs : null,
    note: `${number(side[field])} of ${number(side.runs)}`,
  });
  const valueOf = (field) => (side) => ({ value: side[field] });
  const scoreOf = (name) => (side) => ({
    value: side.scores[name]?.mean,
    note: count(side.scores[name]?.count ?? 0, "run"),
  });
  const before = earlier.runs > 0 && `Before the rollout: ${number(earlier.bad)} of ${number(earlier.runs)}.`;
  const scoreNames = Object.keys({ ...live.scores, ...candidate.scores });
  return [
    pair("Bad runs: failed, or with a tool's error", percent, shareOf("bad"), { note: before }),
    pair("Failed", percent, shareOf("failed")),
    pair("With a tool's error", percent, shareOf("tool_errors")),
    pair("Median latency", seconds, valueOf("p50_seconds")),
    pair("95% end within", seconds, valueOf("p95_seconds")),
    pair("Cost of a run", dollars, valueOf("cost_usd")),
    scoreNames.map((name) => pair(`Score: ${name}`, score, scoreOf(name), { max: 1 })),
  ];
}

function stepRow({ number: step, time: when, author, message, rollout: state }) {
  const share = step === state.candidate_revision ? `Started at ${state.percent}%` : `Widened to ${state.percent}%`;
  const what = { running: share, promoted: "Promoted", aborted: "Aborted" }[state.state];
  return row(
    step,
    what,
    author === AUTOMATIC ? "automatic" : (author ?? "–"),
    h("p.prose", message ?? "–"),
    time(when),
  );
}

// Steps

function controls(report) {
  if (report.state !== "running") return null;
  const control = (label, askFor, style) => {
    const onclick = action("admin", () => askFor(report));
    return button(label, onclick, style);
  };
  return [
    h("a.button", { href: "#/backtest" }, "Backtest"),
    control("Abort", abort),
    report.percent < 100 && control("Widen", widen),
    control("Promote", promote, "primary"),
  ];
}

function widen(report) {
  const usual = USUAL_SHARES.find((share) => share > report.percent);
  const field = { name: "percent", type: "number", min: report.percent, max: 100, step: "any", required: true };
  return askForStep(report, {
    route: "registry/promote",
    title: `Widen revision ${report.candidate_revision}?`,
    content: [
      h("p", `It has ${report.percent}% of new runs. A share only grows, and you can still abort at 100%.`),
      h("label.field", "Percentage of new runs", h("input", { ...field, value: usual })),
    ],
    action: "Widen",
  });
}

function promote(report) {
  return askForStep(report, {
    route: "registry/promote",
    title: `Promote revision ${report.candidate_revision}?`,
    content: h("p", "It becomes the live revision, and gets all new runs. Runs in flight keep their revision."),
    action: "Promote",
  });
}

function abort(report) {
  return askForStep(report, {
    route: "registry/abort",
    title: `Abort revision ${report.candidate_revision}?`,
    content: h("p", `All new runs go to revision ${report.live_revision}. The candidate's runs in flight end on it.`),
    action: "Abort",
    style: "danger",
  });
}

/** The request names the candidate that was shown, so the registry refuses it if that has ended or given way. */
function askForStep({ candidate_revision: candidate, live, candidate: side }, { route, content, ...dialog }) {
  const badRuns = ({ bad, runs }) => `${number(bad)} of ${number(runs)}`;
  const evidence = `Bad runs so far: ${badRuns(side)} on the candidate, and ${badRuns(live)} on the live revision.`;
  const reason = h("label.field", "Reason, for the history", h("input", { name: "message", maxlength: 2000 }));
  return ask({
    ...dialog,
    content: [content, h("div.muted", evidence), reason],
    async submit(form) {
      const body = { candidate, author: "console", message: form.get("message").trim() || null };
      if (form.has("percent")) body.percent = Number(form.get("percent"));
      const { committed, rollout: after } = await post(route, body);
      if (committed) toast(summary(after));
      else toast("Nothing was changed, as the rollout had taken that step already.", "interrupted");
    },
  });
}
