"""Answers the `budgets` request: each tenant's balances, beside the limits of its plan."""

import asyncio
from datetime import datetime
from itertools import chain

from hotplug.engine.models.accounts import accounts_in, ledger_of
from hotplug.engine.plans import plan_id_of
from hotplug.engine.reports.runs import list_runs
from hotplug.engine.reports.traffic import buckets_of, current_traffic
from hotplug.extensions.facade import Extensions
from hotplug.extensions.stores import RunStore
from hotplug.types.budgets import Budgets, BudgetsRequest, BudgetUse
from hotplug.types.ids import name_of
from hotplug.types.requests import ListRuns

TENANTS_SHOWN = 50
"""So many by cost, and as many by runs."""
RUNS_SEARCHED = 25
"""How many of a tenant's latest runs are read, to find one that is on a plan."""


async def report_budgets(store: RunStore, live: Extensions, request: BudgetsRequest, now: datetime) -> Budgets:
    if not any(plan.budget for _, plan in live.plans.items()):
        return Budgets(budgets=[])
    if request.tenant:
        tenants = {request.tenant}
        more = False
    else:
        traffic = await current_traffic(store, now)
        month = buckets_of("30d", now)
        busiest = await traffic.top_tenants(month, "runs", TENANTS_SHOWN + 1)
        costliest = await traffic.top_tenants(month, "cost_usd", TENANTS_SHOWN)
        tenants = {*busiest[:TENANTS_SHOWN], *costliest}
        more = len(busiest) > TENANTS_SHOWN
    uses = await asyncio.gather(*(_uses_of(tenant, store, live, now) for tenant in tenants))
    return Budgets(budgets=sorted(chain(*uses), key=lambda use: (-use.share, use.tenant)), more=more)


async def _latest_plan_id(tenant: str, store: RunStore, live: Extensions, now: datetime) -> str | None:
    """Each invoke names its own plan, so only a tenant's runs tell. With no plan `default`, some may be on none."""
    limit = 1 if "default" in live.plans else RUNS_SEARCHED
    latest = (await list_runs(store, ListRuns(tenant=tenant, limit=limit), now)).runs
    plan_ids = (plan_id_of(run, live) for run in latest)
    return next(filter(None, plan_ids), None)


async def _uses_of(tenant: str, store: RunStore, live: Extensions, now: datetime) -> list[BudgetUse]:
    plan_id = await _latest_plan_id(tenant, store, live, now)
    if plan_id is None:
        return []
    today = now.date()
    accounts = accounts_in(live.get(plan_id), None, today)
    if not accounts:
        return []
    balances = await ledger_of(store).balances(tenant, [account.name for account in accounts])
    uses = []
    for account in accounts:
        balance = balances.get(account.name)
        use = BudgetUse(
            tenant=tenant,
            plan=name_of(plan_id),
            per=account.budget.per,
            unit=account.unit,
            used=round(balance.total, 9) if balance and balance.period >= account.budget.period(today) else 0,
            limit=account.limit,
            renews_on=account.budget.renews_on(today),
        )
        uses.append(use)
    return uses
