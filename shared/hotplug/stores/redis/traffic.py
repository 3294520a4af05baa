"""Counts of traffic. Each shard of the run records has a stream of samples, which grows together with them.

The buckets that those are folded into share one hash tag, with a note of how far each stream has been folded. A bucket
is a sorted set like a day of usage, whose keys are a tenant and a component. It has a sorted set for each ranking too.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from heapq import nlargest
from itertools import chain

from msgspec import json, msgpack

from hotplug.stores.redis.keys import SHARDS
from hotplug.stores.redis.ledger import PAGE, RedisLedger, starting_with
from hotplug.types.traffic import (
    FOLD_PAGE,
    RANKINGS,
    Bucket,
    Ranking,
    Sample,
    TrafficEntry,
    TrafficKey,
    folded,
)

_SHARD_PAGE = FOLD_PAGE // SHARDS
_RANKED_IN_BUCKET = 200
"""How many of each bucket's first tenants count toward the ranking of a range."""


class RedisTrafficLedger(RedisLedger):
    """See `TrafficLedger`."""

    async def fold_traffic(self, now: float) -> bool:
        stored = await self._link.call("GET", self._keys.traffic_folded()) or b""
        last_ids = stored.split() or [b"0-0"] * SHARDS
        logs = [self._keys.traffic_log(shard) for shard in range(SHARDS)]
        reading = (
            self._link.run("read_samples", (log,), last_id, _SHARD_PAGE, past_limit=True)
            for log, last_id in zip(logs, last_ids, strict=True)
        )
        pages = await asyncio.gather(*reading)
        samples = []
        for shard, page in enumerate(pages):
            for entry_id, (_, packed) in page:
                samples.append(msgpack.decode(packed, type=Sample))
                last_ids[shard] = entry_id
        if not samples:
            return False
        was_first = await self._add_traffic(folded(samples, now), stored, b" ".join(last_ids))
        await self._expire_traffic(now)
        return not was_first or any(len(page) == _SHARD_PAGE for page in pages)

    async def _add_traffic(self, entries: Sequence[TrafficEntry], old_ids: bytes, new_ids: bytes) -> bool:
        """False if another replica has folded those samples meanwhile."""
        by_bucket = defaultdict(list)
        for key, counts in entries:
            member = json.encode((key.tenant, key.component)).decode()
            by_bucket[key.bucket].append((member, counts, key.tenant or False))
        keys = [self._keys.traffic_folded(), self._keys.traffic_expiries()]
        for bucket in by_bucket:
            keys += self._keys_of(bucket)
        additions = msgpack.encode([(bucket.expires, its_entries) for bucket, its_entries in by_bucket.items()])
        arguments = (old_ids, new_ids, additions, *RANKINGS)
        return bool(await self._link.run("add_traffic", tuple(keys), *arguments, past_limit=True))

    def _keys_of(self, bucket: Bucket) -> list[str]:
        return [self._keys.traffic(*bucket, part) for part in ("counts", *RANKINGS)]

    async def _expire_traffic(self, now: float) -> None:
        expiries = self._keys.traffic_expiries()
        if expired := await self._link.call("ZRANGEBYSCORE", expiries, 0, int(now)):
            await self._link.call("UNLINK", *expired)
            await self._link.call("ZREM", expiries, *expired)

    async def traffic(self, buckets: Sequence[Bucket], tenant: str | None) -> list[TrafficEntry]:
        bounds = starting_with(tenant)
        found = await asyncio.gather(*(self._entries(bucket, *bounds) for bucket in buckets))
        return list(chain(*found))

    async def _entries(self, bucket: Bucket, lower: bytes, upper: bytes) -> list[TrafficEntry]:
        entries = []
        for member in await self._members(self._keys.traffic(*bucket, "counts"), lower, upper):
            key, _, counts = member.partition(b"\n")
            entries.append((TrafficKey(bucket, *json.decode(key)), msgpack.decode(counts)))
        return entries

    async def top_tenants(self, buckets: Sequence[Bucket], ranking: Ranking, limit: int) -> list[str]:
        keys = tuple(self._keys.traffic(*bucket, ranking) for bucket in buckets)
        totals: defaultdict[str, float] = defaultdict(float)
        for first in await self._link.run("top_tenants", keys, _RANKED_IN_BUCKET, past_limit=True):
            for tenant, count in zip(first[::2], first[1::2], strict=True):
                totals[tenant.decode()] += float(count)
        return nlargest(limit, totals, key=totals.__getitem__)

    async def traffic_in(self, bucket: Bucket) -> list[TrafficEntry]:
        return await self._entries(bucket, b"-", b"+")

    async def put_traffic(self, bucket: Bucket, entries: Sequence[TrafficEntry]) -> None:
        await self._link.call("UNLINK", *self._keys_of(bucket))
        last_ids = await self._link.call("GET", self._keys.traffic_folded()) or b""
        for first in range(0, len(entries), PAGE):
            # Each page is a write of its own. One that is repeated shows in the migration's check, which copies again.
            await self._add_traffic(entries[first : first + PAGE], last_ids, last_ids)
