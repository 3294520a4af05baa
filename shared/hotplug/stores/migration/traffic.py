"""Moves the counts of traffic that a run store keeps beside its records."""

from collections.abc import AsyncIterator, Iterable, Sequence
from time import time
from typing import Any

from hotplug.extensions.stores import TrafficLedger, offers
from hotplug.stores.migration.movers import Mover
from hotplug.types.runs import RunRecord
from hotplug.types.traffic import RANGES, Bucket, TrafficCounts, TrafficKey

Counted = dict[TrafficKey, TrafficCounts]


class TrafficMover(Mover[Bucket, Counted]):
    """For two run stores. It moves nothing unless both are a `TrafficLedger`."""

    unit = "buckets of traffic"

    async def keys(self, store: Any) -> AsyncIterator[Bucket]:
        """The store's log is folded first, so that the buckets are all there is to move."""
        if not (offers(self.source, TrafficLedger) and offers(self.target, TrafficLedger)):
            return
        now = time()
        while await store.fold_traffic(now):
            pass
        for name, span in RANGES.items():
            for start in span.starts(now):
                bucket = Bucket(name, start)
                if await store.traffic([bucket], None):
                    yield bucket

    async def recent_keys(self, records: Sequence[RunRecord]) -> Iterable[Bucket]:
        return []  # Traffic changes only with a record, so the records show whether a copy is stale.

    async def read(self, store: Any, key: Bucket) -> Counted:
        return dict(await store.traffic_in(key))

    async def write(self, key: Bucket, item: Counted) -> None:
        await self.target.put_traffic(key, list(item.items()))

    async def delete(self, key: Bucket) -> None:
        await self.target.put_traffic(key, [])
