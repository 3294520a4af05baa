"""Counts of traffic, in memory."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import nlargest

from hotplug.stores.memory_ledger import MemoryLedger
from hotplug.types.traffic import (
    FOLD_PAGE,
    Bucket,
    Ranking,
    Sample,
    TrafficCounts,
    TrafficEntry,
    TrafficKey,
    add_counts,
    folded,
)


class MemoryTrafficLedger(MemoryLedger):
    """See `TrafficLedger`. A process has no chore that folds, so the log is folded whenever it has a page."""

    def __init__(self) -> None:
        super().__init__()
        self._samples: list[Sample] = []
        self._traffic: dict[Bucket, dict[str | None, dict[TrafficKey, TrafficCounts]]] = {}
        """By bucket, and then by tenant."""

    def _add_sample(self, sample: Sample) -> None:
        self._samples.append(sample)
        if len(self._samples) >= FOLD_PAGE:
            self._fold(sample.created)

    def _fold(self, now: float) -> None:
        self._traffic = {bucket: tenants for bucket, tenants in self._traffic.items() if bucket.expires > now}
        self._add_traffic(folded(self._samples, now))
        self._samples.clear()

    def _add_traffic(self, entries: Sequence[TrafficEntry]) -> None:
        for key, counts in entries:
            of_tenant = self._traffic.setdefault(key.bucket, {}).setdefault(key.tenant, {})
            add_counts(of_tenant.setdefault(key, {}), counts)

    async def fold_traffic(self, now: float) -> bool:
        self._fold(now)
        return False

    async def traffic(self, buckets: Sequence[Bucket], tenant: str | None) -> list[TrafficEntry]:
        return [entry for bucket in buckets for entry in self._traffic.get(bucket, {}).get(tenant, {}).items()]

    async def top_tenants(self, buckets: Sequence[Bucket], ranking: Ranking, limit: int) -> list[str]:
        totals: defaultdict[str, float] = defaultdict(float)
        for bucket in buckets:
            for tenant, entries in self._traffic.get(bucket, {}).items():
                if tenant and (count := sum(counts.get(ranking, 0) for counts in entries.values())):
                    totals[tenant] += count
        return nlargest(limit, totals, key=totals.__getitem__)

    async def traffic_in(self, bucket: Bucket) -> list[TrafficEntry]:
        return [entry for entries in self._traffic.get(bucket, {}).values() for entry in entries.items()]

    async def put_traffic(self, bucket: Bucket, entries: Sequence[TrafficEntry]) -> None:
        self._traffic.pop(bucket, None)
        self._add_traffic(entries)
