"""Traffic: counts of runs in buckets of time, and the `traffic` request that reads them.

The write that ends a run also logs one `Sample`, as it adds the run's usage, so each run counts exactly once. Later,
off the runs' path, the log is folded into a bucket of each range: once for the whole fleet, and once for the tenant.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal, NamedTuple, TypeAlias, TypedDict, get_args

from pydantic import Field

from hotplug.types.base import Record, StrictModel
from hotplug.types.ids import OwnerName
from hotplug.types.latency import latency_bucket
from hotplug.types.run_filter import Text
from hotplug.types.runs import RunRecord

RangeName: TypeAlias = Literal["1h", "24h", "7d", "30d"]
Ranking: TypeAlias = Literal["runs", "failed", "cost_usd"]
"""The counts by which tenants are kept in order, so that the first of thousands are found without reading them all."""
RANKINGS: tuple[Ranking, ...] = get_args(Ranking)

FOLD_PAGE = 256
"""How many samples one write folds, so that it holds up the store's server only for a moment."""


class Range(NamedTuple):
    """A span of time that ends now, as a number of buckets."""

    step: int
    """The seconds in each bucket."""
    buckets: int

    def starts(self, now: float) -> range:
        """Of its buckets, in seconds since 1970. The last bucket is still filling."""
        last = int(now // self.step) * self.step
        return range(last - (self.buckets - 1) * self.step, last + 1, self.step)


RANGES: dict[RangeName, Range] = {
    "1h": Range(60, 60),
    "24h": Range(3600, 24),
    "7d": Range(6 * 3600, 28),
    "30d": Range(24 * 3600, 30),
}


class Bucket(NamedTuple):
    """One step of one range."""

    range: RangeName
    start: int

    @property
    def expires(self) -> int:
        """When it is older than its range, with a step to spare for clocks that differ."""
        step, buckets = RANGES[self.range]
        return self.start + (buckets + 1) * step


class Sample(NamedTuple):
    """How one root run ended. It is stored as a list, so a new field goes last."""

    created: float
    """A run counts when it was created, which is also what `since` and `until` of `runs.list` go by."""
    tenant: str | None
    component: str
    status: str
    active_seconds: float
    tokens: int
    cost_usd: float


class TrafficKey(NamedTuple):
    """What the counters tell apart. No user is named in them."""

    bucket: Bucket
    tenant: str | None
    """None for all runs, with a tenant or without."""
    component: str


TrafficCounts: TypeAlias = dict[str, float]
"""`runs`, `failed`, `cancelled`, `tokens` and `cost_usd`; and by its number, each bucket of a latency histogram.

What is zero is left out.
"""
TrafficEntry: TypeAlias = tuple[TrafficKey, TrafficCounts]


def sample_added(old: RunRecord | None, new: RunRecord) -> Sample | None:
    """What the log gains when `new` replaces `old`. That is nothing, unless it ends a root run."""
    if not new.finished or old is None or old.finished or new.parent_run_id or new.tombstone or not new.component:
        return None
    tokens = new.usage.input_tokens + new.usage.output_tokens
    cost_usd = sum(charge.cost_usd for charge in new.charges or ())
    return Sample(new.created.timestamp(), new.tenant, new.component, new.status, new.active_seconds, tokens, cost_usd)


def add_counts(total: TrafficCounts, counts: TrafficCounts) -> None:
    for name, count in counts.items():
        total[name] = total.get(name, 0) + count


def folded(samples: Iterable[Sample], now: float) -> list[TrafficEntry]:
    """What the samples add to the buckets that have not expired."""
    by_minute: defaultdict[tuple[int, str | None, str], TrafficCounts] = defaultdict(dict)
    for sample in samples:
        minute = int(sample.created // 60) * 60
        counts = _counts_of(sample)
        for tenant in {None, sample.tenant}:
            add_counts(by_minute[minute, tenant, sample.component], counts)

    totals: defaultdict[TrafficKey, TrafficCounts] = defaultdict(dict)
    for (minute, tenant, component), counts in by_minute.items():
        for name, (step, _) in RANGES.items():
            bucket = Bucket(name, minute // step * step)
            if bucket.expires > now:
                add_counts(totals[TrafficKey(bucket, tenant, component)], counts)
    return list(totals.items())


def _counts_of(sample: Sample) -> TrafficCounts:
    counts: TrafficCounts = {"runs": 1}
    if sample.status != "completed":
        counts[sample.status] = 1
    if sample.status != "cancelled":
        counts[str(latency_bucket(sample.active_seconds))] = 1
    if sample.tokens:
        counts["tokens"] = sample.tokens
    if sample.cost_usd:
        counts["cost_usd"] = sample.cost_usd
    return counts


class TrafficRequest(StrictModel):
    range: RangeName = "24h"
    """How far back to look."""
    by: Literal["component", "tenant"] = "component"
    """What the runs are grouped by."""
    tenant: OwnerName | None = None
    """Only this tenant's runs."""
    component: Text | None = None
    """An id such as `agent:support`, or the name alone."""
    order: Ranking = "runs"
    """The groups are those with the most of this."""
    limit: Annotated[int, Field(ge=1, le=50)] = 20
    """The most groups."""


class TrafficOptions(TypedDict, total=False):
    """The fields of `TrafficRequest` after `range`, as keyword arguments."""

    by: Literal["component", "tenant"]
    tenant: str | None
    component: str | None
    order: Ranking
    limit: int


class Figures(Record):
    """Of some root runs that have ended."""

    runs: int
    failed: int
    cancelled: int
    tokens: int
    """Input and output together."""
    cost_usd: float
    """Of the models that have a price."""
    p50_seconds: float | None
    """The median of their active time, to within 5%. Cancelled runs are left out."""
    p95_seconds: float | None
    p99_seconds: float | None


class Series(Record):
    """Some runs, over the whole range and in each of its buckets."""

    total: Figures
    points: list[Figures]


class Group(Series):
    key: str
    """The component or the tenant."""


class TrafficReport(Series):
    starts: list[datetime]
    """Of the buckets. The last is still filling."""
    step_seconds: int
    groups: list[Group]
    rest: Series | None
    """The runs that are in none of `groups`, if there are any."""
