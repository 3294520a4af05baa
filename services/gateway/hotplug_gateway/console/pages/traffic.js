// Runs, failures, latency and cost over time, by agent or by tenant. The page's address holds what is chosen.

import { get, withQuery } from "../lib/api.js";
import { swatch, TimeChart } from "../lib/charts.js";
import { h, show } from "../lib/dom.js";
import { figure } from "../lib/figures.js";
import { dollars, kindOf, nameOf, number, percent, seconds } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { poll, SLOW_PERIOD } from "../lib/live.js";
import { choiceLinks, empty, heading, row, table, tenantSearch } from "../lib/widgets.js";

const RANGES = { "1h": "1 hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days" };
const GROUPINGS = { component: "By agent", tenant: "By tenant" };
const ORDERS = { runs: "Most runs", failed: "Most failures", cost_usd: "Highest cost" };
const PERCENTILES = { p50_seconds: "Median", p95_seconds: "95%", p99_seconds: "99%" };
/** The first groups each get one of these colours in the charts. All others share grey. */
const COLOURS = ["blue", "orange", "teal", "violet", "pink"];

export async function traffic({ element, query, signal }) {
  const { range = "24h", by = "component", order = "runs", tenant, component } = query;
  const view = { range, by, order, tenant, component };
  let report;

  const bucketHref = (filters) => (index) => runsHref(view, { ...spanOf(report, index), ...filters });
  const chart = (title, options) => new TimeChart({ title, hrefOf: bucketHref(), signal, ...options });
  const counted = { stacked: true, wholeNumbers: true, format: number };
  const charts = {
    runs: chart("Runs", counted),
    failed: chart("Failures", { ...counted, hrefOf: bucketHref({ status: "failed" }) }),
    latency: chart("Latency", { format: seconds }),
    cost_usd: chart("Cost", { stacked: true, format: dollars }),
  };
  const summary = h("div");
  const chartGrid = h("div.charts", { hidden: true }, ...Object.values(charts).map((each) => each.element));
  const groups = h("div");
  const subtitle = "Runs that have ended, by the time of their invoke. Click a bar to list its runs.";
  element.append(heading("Traffic", subtitle), toolbar(view), summary, chartGrid, groups);

  await poll(signal, refresh, SLOW_PERIOD);

  async function refresh() {
    report = await get("traffic", { query: view, signal });
    const hasRuns = report.total.runs > 0;
    show(summary, hasRuns ? totals(report.total) : noRuns(view));
    show(groups, hasRuns && groupTable(report, view));
    chartGrid.hidden = !hasRuns;
    if (!hasRuns) return;
    const buckets = { starts: report.starts.map((start) => Date.parse(start) / 1000), step: report.step_seconds };
    for (const measure of Object.keys(ORDERS)) {
      charts[measure].show({ ...buckets, series: stacks(report, view, measure) });
    }
    charts.latency.show({ ...buckets, series: latencies(report) });
  }
}

const trafficHref = (view, changes) => withQuery("#/traffic", { ...view, ...changes });

const runsHref = ({ tenant, component }, filters) => withQuery("#/runs", { tenant, component, ...filters });

/** One bucket, as filters of the list of runs. */
function spanOf({ starts, step_seconds: step }, index) {
  const end = new Date(Date.parse(starts[index]) + 1000 * step);
  return { since: starts[index], until: end.toISOString() };
}

function toolbar(view) {
  const options = (label, field, names) =>
    choiceLinks(label, names, view[field], (value) => trafficHref(view, { [field]: value }));
  const filter = (field, label) => {
    const properties = { href: trafficHref(view, { [field]: null }), title: "Remove this filter" };
    return view[field] && h("a.button.named", properties, h("span.muted", label), h("bdi.clipped", view[field]), "✕");
  };
  return h(
    "div.toolbar",
    h(
      "div.wrap",
      options("Grouping", "by", GROUPINGS),
      filter("component", "Agent"),
      filter("tenant", "Tenant") || tenantSearch((tenant) => trafficHref(view, { tenant, by: "component" })),
    ),
    options("Range", "range", RANGES),
  );
}

function noRuns({ range, tenant, component }) {
  const advice = tenant || component ? "Remove a filter, or choose a longer range." : "A run counts here once it ends.";
  return h("div.card", empty(`No runs in the last ${RANGES[range]}`, advice));
}

function totals(total) {
  const slowest = `95% within ${seconds(total.p95_seconds)}`;
  return h(
    "dl.figures",
    figure("Runs", number(total.runs), `${number(total.cancelled)} cancelled`),
    figure("Failed", percent(total.failed / total.runs), `${number(total.failed)} of ${number(total.runs)}`),
    figure("Median latency", seconds(total.p50_seconds), total.p95_seconds != null && slowest),
    figure(
      "Tokens",
      total.tokens.toLocaleString("en", { notation: "compact" }),
      `${number(Math.round(total.tokens / total.runs))} a run`,
    ),
    figure("Cost", dollars(total.cost_usd), "of priced models"),
  );
}

const labelOf = (group, { by }) => (by === "component" ? nameOf(group.key) : group.key);

/** A series for each of the first groups, and one for all other runs. */
function stacks(report, view, measure) {
  const coloured = report.groups.slice(0, COLOURS.length);
  const series = coloured.map((group, index) => ({
    label: labelOf(group, view),
    colour: COLOURS[index],
    values: group.points.map((point) => point[measure]),
  }));
  if (!report.rest && coloured.length === report.groups.length) return series;
  const others = [...report.groups.slice(COLOURS.length), report.rest].filter(Boolean);
  const sumAt = (index) => others.reduce((sum, other) => sum + other.points[index][measure], 0);
  return [...series, { label: "Others", colour: "grey", values: report.points.map((_, index) => sumAt(index)) }];
}

function latencies({ points }) {
  return Object.entries(PERCENTILES).map(([field, label]) => ({
    label,
    colour: field,
    values: points.map((point) => point[field]),
  }));
}

function groupTable(report, view) {
  const isByAgent = view.by === "component";
  const title = isByAgent ? "Agents and graphs" : "Tenants";

  /** A group's name narrows the page down to it, and splits it the other way. */
  const groupRow = (group, index) => {
    const own = { [view.by]: group.key };
    const href = trafficHref(view, { ...own, by: isByAgent ? "tenant" : "component" });
    const name = h("bdi.clipped", labelOf(group, view));
    const mark = [swatch(COLOURS[index] ?? "grey"), isByAgent && icon(kindOf(group.key))];
    const runsLink = (text, status) =>
      h("a", { href: runsHref(view, { ...own, status, since: report.starts[0] }) }, text);
    return row(group.key, h("a.named", { href, title: group.key }, mark, name), ...cells(group.total, runsLink));
  };
  const restLabel = h("span.named.muted", swatch("grey"), isByAgent ? "All others" : "Other tenants, or none");
  const restRow = report.rest && row(" rest", restLabel, ...cells(report.rest.total, (text) => text));

  const orders = choiceLinks("Order", ORDERS, view.order, (order) => trafficHref(view, { order }));
  const columns = [isByAgent ? "Agent" : "Tenant", "Runs", "Failed", ...Object.values(PERCENTILES), "Tokens", "Cost"];
  return h(
    "section.card.numbers",
    { "aria-label": title },
    h("header.toolbar", h("h2", title), orders),
    table(columns, [report.groups.map(groupRow), restRow]),
  );
}

function cells(total, runsLink) {
  const failures = [h("small.muted", percent(total.failed / total.runs)), runsLink(number(total.failed), "failed")];
  return [
    runsLink(number(total.runs)),
    total.failed ? h("span.failures", failures) : "0",
    ...Object.keys(PERCENTILES).map((field) => seconds(total[field])),
    number(total.tokens),
    dollars(total.cost_usd),
  ];
}
