"""Answers the `usage` request from the run store's ledger."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta

from hotplug.engine.models.accounts import ledger_of
from hotplug.extensions.stores import RunStore
from hotplug.types.run_filter import time_of
from hotplug.types.usage import Counts, UsageReport, UsageRequest, UsageRow


async def report_usage(store: RunStore, request: UsageRequest, now: datetime) -> UsageReport:
    """The rows are in the order of their keys, and the one with no key comes last."""
    ledger = ledger_of(store)
    totals: defaultdict[str | int | None, Counts] = defaultdict(Counts)
    for day in await ledger.usage_days():
        if _is_asked_for(day, request, now):
            async for key, counts in ledger.usage_on(day, request.tenant):
                value = getattr(key, request.by)
                totals[value] = totals[value].plus(counts)

    rows = [
        UsageRow(
            key=value,
            runs=counts.model_runs if request.by == "model" else counts.runs,
            input_tokens=counts.input_tokens,
            output_tokens=counts.output_tokens,
            cost_usd=round(counts.cost_usd, 9),
        )
        for value, counts in totals.items()
    ]
    rows = [row for row in rows if row.runs or row.input_tokens or row.output_tokens]
    return UsageReport(rows=sorted(rows, key=lambda row: (row.key is None, row.key)))


def _is_asked_for(day: str, request: UsageRequest, now: datetime) -> bool:
    """Whether any part of the day lies between `since` and `until`."""
    began = datetime.fromisoformat(day).replace(tzinfo=UTC)
    if request.since is not None and began + timedelta(days=1) <= time_of(request.since, now):
        return False
    return request.until is None or began < time_of(request.until, now)
