// How much of their budgets tenants have used.

import { get, withQuery } from "../lib/api.js";
import { h, show } from "../lib/dom.js";
import { dollars, number, percent } from "../lib/format.js";
import { poll, SLOW_PERIOD } from "../lib/live.js";
import { badge, componentLink, empty, heading, row, table, tenantSearch } from "../lib/widgets.js";

const NEARLY_FULL = 0.8;
const COLUMNS = ["Tenant", "Share used", "Used", "Limit", "Plan", "Renews", "Runs"];

export async function budgets({ element, query, signal }) {
  const { tenant } = query;
  const list = h("div.stack");
  const search = tenantSearch((name) => withQuery("#/budgets", { tenant: name }), tenant);
  const subtitle =
    "Each tenant is shown on the plan of its latest run. What calls in progress have reserved counts as used.";
  element.append(heading("Budgets", subtitle, search), list);

  await poll(signal, refresh, SLOW_PERIOD);

  async function refresh() {
    const { budgets: uses, more } = await get("budgets", { query: { tenant }, signal });
    show(
      list,
      uses.length ? h("div.card", table(COLUMNS, uses.map(budgetRow))) : noBudgets(tenant),
      more && h("p.muted", "Only the tenants with the highest cost or the most runs are listed. Find another by name."),
    );
  }
}

function noBudgets(tenant) {
  if (tenant) return empty("This tenant has no budget", "It has no runs, or the plan of its latest run sets none.");
  return empty("No tenant has used a budget", "Give a plan a ", h("code", "budget"), ", and invoke with a tenant.");
}

function budgetRow({ tenant, plan, per, unit, used, limit, renews_on: renewsOn }) {
  const amount = (value) => (unit === "usd" ? dollars(value) : `${number(Math.round(value))} tokens`);
  const trafficHref = withQuery("#/traffic", { tenant, range: per === "day" ? "24h" : "30d" });
  return row(
    `${unit} ${tenant}`,
    h("a.clipped", { href: trafficHref, title: tenant, dir: "auto" }, tenant),
    meter(limit ? used / limit : 1),
    amount(used),
    `${amount(limit)} a ${per}`,
    componentLink(`plan:${plan}`),
    h("span", { title: "At midnight UTC" }, renewsOn),
    h("a", { href: withQuery("#/runs", { tenant, error: "budget_exceeded" }) }, "List refused"),
  );
}

function meter(share) {
  const isUsedUp = share >= 1;
  let tone = "running";
  if (isUsedUp) tone = "failed";
  else if (share >= NEARLY_FULL) tone = "interrupted";
  const bar = h("progress", { value: Math.min(share, 1), max: 1, "data-tone": tone, "aria-label": "Share used" });
  return h("span.load", bar, isUsedUp ? badge(percent(share), tone) : percent(share));
}
