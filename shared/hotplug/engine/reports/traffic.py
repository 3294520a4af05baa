"""Answers the `traffic` request from the run store's counters."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from time import monotonic

from hotplug.extensions.stores import RunStore, TrafficLedger, offers
from hotplug.types.errors import Unsupported
from hotplug.types.ids import name_of
from hotplug.types.latency import quantile
from hotplug.types.traffic import (
    RANGES,
    Bucket,
    Figures,
    Group,
    RangeName,
    Series,
    TrafficCounts,
    TrafficEntry,
    TrafficReport,
    TrafficRequest,
    add_counts,
)

CATCH_UP_SECONDS = 0.25
"""How long a report may spend on folding the latest runs in. What is left is in the next one."""


def buckets_of(name: RangeName, now: datetime) -> list[Bucket]:
    return [Bucket(name, start) for start in RANGES[name].starts(now.timestamp())]


async def current_traffic(store: RunStore, now: datetime) -> TrafficLedger:
    """The store's counters, with the runs that have just ended folded in."""
    if not offers(store, TrafficLedger):
        raise Unsupported(
            f"The run store {type(store).__name__} counts no traffic. "
            "Give it the methods of `TrafficLedger`, or use a built-in run store."
        )
    deadline = monotonic() + CATCH_UP_SECONDS
    while await store.fold_traffic(now.timestamp()) and monotonic() < deadline:
        pass
    return store


async def report_traffic(store: RunStore, request: TrafficRequest, now: datetime) -> TrafficReport:
    ledger = await current_traffic(store, now)
    buckets = buckets_of(request.range, now)

    async def entries_of(tenant: str | None) -> list[TrafficEntry]:
        entries = await ledger.traffic(buckets, tenant)
        if request.component is None:
            return entries
        return [entry for entry in entries if request.component in (entry[0].component, name_of(entry[0].component))]

    groups: defaultdict[str, list[TrafficEntry]] = defaultdict(list)
    if request.by == "tenant" and request.tenant is None:
        # Tenants are ranked by all their runs, so a filter on the component needs more to choose from.
        wanted = 2 * request.limit if request.component else request.limit
        for tenant in await ledger.top_tenants(buckets, request.order, wanted):
            groups[tenant] = await entries_of(tenant)
        entries = await entries_of(None)  # Last, so that it has every run that the groups have.
    else:
        entries = await entries_of(request.tenant)
        for key, counts in entries:
            groups[getattr(key, request.by)].append((key, counts))

    def rank(name: str) -> tuple[float, float, str]:
        return -_sum_of(groups[name], request.order), -_sum_of(groups[name], "runs"), name

    shown = sorted((name for name in groups if groups[name]), key=rank)[: request.limit]
    points = _by_bucket(entries, buckets)
    rest = points
    shown_groups = []
    for name in shown:
        its_points = _by_bucket(groups[name], buckets)
        shown_groups.append(Group(key=name, **dict(_series(its_points))))
        rest = list(map(_without, rest, its_points))
        await asyncio.sleep(0)  # A large report must not hold up the runs.
    return TrafficReport(
        **dict(_series(points)),
        starts=[datetime.fromtimestamp(bucket.start, UTC) for bucket in buckets],
        step_seconds=RANGES[request.range].step,
        groups=shown_groups,
        rest=_series(rest) if any("runs" in counts for counts in rest) else None,
    )


def _sum_of(entries: Iterable[TrafficEntry], name: str) -> float:
    return sum(counts.get(name, 0) for _, counts in entries)


def _by_bucket(entries: Iterable[TrafficEntry], buckets: Sequence[Bucket]) -> list[TrafficCounts]:
    points: dict[Bucket, TrafficCounts] = {bucket: {} for bucket in buckets}
    for key, counts in entries:
        add_counts(points[key.bucket], counts)
    return list(points.values())


def _without(counts: TrafficCounts, part: TrafficCounts) -> TrafficCounts:
    return {name: count - part.get(name, 0) for name, count in counts.items() if count > part.get(name, 0)}


def _series(points: Sequence[TrafficCounts]) -> Series:
    total: TrafficCounts = {}
    for counts in points:
        add_counts(total, counts)
    return Series(total=_figures(total), points=list(map(_figures, points)))


def _figures(counts: TrafficCounts) -> Figures:
    histogram = {int(name): count for name, count in counts.items() if name[-1].isdigit()}
    return Figures(
        runs=int(counts.get("runs", 0)),
        failed=int(counts.get("failed", 0)),
        cancelled=int(counts.get("cancelled", 0)),
        tokens=int(counts.get("tokens", 0)),
        cost_usd=round(counts.get("cost_usd", 0), 9),
        p50_seconds=quantile(histogram, 0.5),
        p95_seconds=quantile(histogram, 0.95),
        p99_seconds=quantile(histogram, 0.99),
    )
