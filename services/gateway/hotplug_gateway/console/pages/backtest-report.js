// A backtest's report: its counts, its means, and each run's old and new answer side by side.

import { sideBySide } from "../lib/diff.js";
import { h } from "../lib/dom.js";
import { barPair, figure } from "../lib/figures.js";
import { asText, count, dollars, nameOf, number, parse, score, seconds } from "../lib/format.js";
import { badge, choice, empty, runLink, time } from "../lib/widgets.js";

const PAGE = 20;
/** In the order in which the runs are listed, with what is worth a look first. */
const VERDICTS = {
  failed: { label: "Failed", tone: "failed" },
  changed: { label: "Changed", tone: "replaced" },
  unrecorded: { label: "Unrecorded", tone: "neutral" },
  same: { label: "Same", tone: "completed" },
};
const wholeNumber = (value) => number(Math.round(value));
const MEASURES = {
  seconds: { title: "Latency of a run", format: seconds },
  cost_usd: { title: "Cost of a run", format: dollars },
  input_tokens: { title: "Input tokens of a run", format: wholeNumber },
  output_tokens: { title: "Output tokens of a run", format: wholeNumber },
};

/** From the text of a file. It is drawn once here, so that a file of another shape cannot break the page later. */
export function readReport(name, text) {
  try {
    const report = new BacktestReport(name, parse(text));
    report.draw();
    return report;
  } catch {
    throw new Error(
      `${name} is not a whole report in UTF-8. Make one with: hotplug backtest FILE --json > report.json`,
    );
  }
}

/** A report, and the part of its runs that is in view. */
export class BacktestReport {
  #verdict = "all";
  #page = 0;

  constructor(title, data) {
    this.title = title;
    this.data = data;
  }

  draw(redraw) {
    const { title, data } = this;
    return h(
      "div.stack",
      { key: `${title} ${data.finished}` },
      h("header.wrap", h("h2", h("bdi", title)), passBadge(data), h("span.muted", time(data.finished))),
      data.failures.map((text) => h("div.failure", h("p", text))),
      data.notes.map((text) => h("p.muted", text)),
      counts(data),
      h("div.pairs", means(data)),
      data.runs > 0 && this.#results(redraw),
    );
  }

  #results(redraw) {
    const moveTo = (verdict, page) => {
      this.#verdict = verdict;
      this.#page = page;
      redraw();
    };
    const verdicts = Object.keys(VERDICTS).filter((verdict) => ["all", verdict].includes(this.#verdict));
    const results = verdicts.flatMap((verdict) => this.data.results.filter((each) => each.verdict === verdict));
    const first = this.#page * PAGE;
    const shown = results.slice(first, first + PAGE);
    const labels = Object.fromEntries(Object.entries(VERDICTS).map(([verdict, { label }]) => [verdict, label]));
    const turn = (label, by, isPossible) => {
      const onclick = () => moveTo(this.#verdict, this.#page + by);
      return h("button", { type: "button", disabled: !isPossible, onclick }, label);
    };
    const pager = [
      h("span.muted", `${number(first + 1)}–${number(first + shown.length)} of ${number(results.length)}`),
      turn("Previous", -1, first > 0),
      turn("Next", 1, first + PAGE < results.length),
    ];
    return [
      h(
        "div.toolbar",
        choice("Verdict", { all: "All", ...labels }, this.#verdict, (verdict) => moveTo(verdict, 0)),
        h("div.actions", results.length > PAGE && pager),
      ),
      shown.length ? shown.map(comparison) : empty("No run has this verdict"),
    ];
  }
}

function passBadge({ runs, passed }) {
  if (!runs) return badge("nothing tested", "neutral");
  return passed ? badge("passed", "completed") : badge("did not pass", "failed");
}

function counts(data) {
  const spent = data.spent_usd == null ? "a model has no price" : `${dollars(data.spent_usd)} spent`;
  return h(
    "dl.figures",
    figure("Runs", number(data.runs), spent),
    figure("Same", number(data.same), "in answer and in calls"),
    figure("Changed", number(data.changed), "in answer or in calls"),
    figure("Failed", number(data.failed), `${number(data.regressed)} had completed`),
    figure("Unrecorded", number(data.unrecorded), "stopped at a new call"),
  );
}

function means({ scores, measures }) {
  const pair = (measure, { title, format, max }) => {
    const sides = [
      { label: "Old", value: measure.old },
      { label: "New", value: measure.new },
    ];
    const difference = `${measure.difference < 0 ? "−" : "+"}${format(Math.abs(measure.difference))}`;
    const margin = measure.margin == null ? "" : ` ± ${format(measure.margin)}`;
    return barPair({ title, sides, format, max, note: `${difference}${margin}, over ${count(measure.runs, "run")}` });
  };
  return [
    Object.entries(scores).map(([name, measure]) => pair(measure, { title: `Score: ${name}`, format: score, max: 1 })),
    Object.entries(MEASURES).map(([name, options]) => measures[name] && pair(measures[name], options)),
  ];
}

function comparison(result) {
  const { run_id: id, verdict } = result;
  const header = h(
    "header",
    badge(verdict, VERDICTS[verdict].tone),
    runLink(id),
    h("span.muted", nameOf(result.component)),
    scoreChanges(result),
  );
  const answers = sideBySide(answerOf(result.old), answerOf(result.new), [
    `Old: ${result.old.status}`,
    `New: ${verdict === "unrecorded" ? verdict : result.new.status}`,
  ]);
  const call = (tone) => (each) => h("div.change", { "data-tone": tone }, `${each.name} ${asText(each.arguments)}`);
  const calls = [...result.calls_dropped.map(call("removed")), ...result.calls_added.map(call("added"))];
  const errors = (side, byName) =>
    Object.entries(byName).map(([name, error]) => h("p.muted", `${name} could not score the ${side} run. ${error}`));
  const body = h(
    "div.stack",
    answers,
    calls.length > 0 && h("section.labelled", h("h3", "Calls that differ"), calls),
    errors("old", result.old_evaluator_errors),
    errors("new", result.new_evaluator_errors),
  );
  return h("article.card.comparison", { key: id, "aria-label": id }, header, body);
}

function answerOf({ output, error }) {
  return error ? `${error.code}: ${error.message}` : output;
}

function scoreChanges({ old, new: now }) {
  return Object.keys({ ...old.scores, ...now.scores }).map((name) => {
    const text = `${name} ${score(old.scores[name])} → ${score(now.scores[name])}`;
    return badge(text, now.scores[name] < old.scores[name] ? "failed" : "neutral");
  });
}
