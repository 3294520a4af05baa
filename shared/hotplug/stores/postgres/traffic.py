"""Counts of traffic, in the tables of `sql/stores_2.sql`."""

from collections.abc import Sequence

from msgspec import json, msgpack

from hotplug.stores.postgres.ledger import PostgresLedger
from hotplug.types.traffic import FOLD_PAGE, RANKINGS, Bucket, Ranking, Sample, TrafficEntry, TrafficKey, folded

_PUT_PAGE = 2000
_SAMPLES = f"SELECT id, sample FROM {{schema}}.traffic_log ORDER BY id LIMIT {FOLD_PAGE}"
_TRAFFIC = """
    SELECT start, component, counts::text FROM {schema}.traffic WHERE range = $1 AND start = ANY ($2) AND tenant = $3
"""
_BUCKET = "SELECT tenant, component, counts::text FROM {schema}.traffic WHERE range = $1 AND start = $2"
_TOP_TENANTS = """
    SELECT tenant FROM unnest($2::bigint[]) AS wanted, LATERAL (
        SELECT tenant, count FROM {schema}.traffic_rankings
        WHERE range = $1 AND start = wanted AND ranking = $3 ORDER BY count DESC LIMIT 200
    ) AS first_in_bucket
    GROUP BY tenant ORDER BY sum(count) DESC LIMIT $4
"""


def _traffic_rows(entries: Sequence[TrafficEntry]) -> list[tuple[object, ...]]:
    """As values of the type `traffic_entry`."""
    return [
        (*bucket, bucket.expires, (tenant or "").encode(), component.encode(), json.encode(counts).decode())
        for (bucket, tenant, component), counts in entries
    ]


class PostgresTrafficLedger(PostgresLedger):
    """See `TrafficLedger`."""

    async def fold_traffic(self, now: float) -> bool:
        rows = await self._database.fetch(_SAMPLES)
        if not rows:
            return False
        samples = [msgpack.decode(row["sample"], type=Sample) for row in rows]
        entries = _traffic_rows(folded(samples, now))
        ids = [row["id"] for row in rows]
        was_first = await self._database.write_alone("add_traffic", ids, entries, RANKINGS, int(now))
        return not was_first or len(rows) == FOLD_PAGE

    async def traffic(self, buckets: Sequence[Bucket], tenant: str | None) -> list[TrafficEntry]:
        by_start = {bucket.start: bucket for bucket in buckets}
        rows = await self._database.fetch(_TRAFFIC, buckets[0].range, list(by_start), (tenant or "").encode())
        return [
            (TrafficKey(by_start[start], tenant, component.decode()), json.decode(counts))
            for start, component, counts in rows
        ]

    async def top_tenants(self, buckets: Sequence[Bucket], ranking: Ranking, limit: int) -> list[str]:
        starts = [bucket.start for bucket in buckets]
        rows = await self._database.fetch(_TOP_TENANTS, buckets[0].range, starts, ranking, limit)
        return [row["tenant"].decode() for row in rows]

    async def traffic_in(self, bucket: Bucket) -> list[TrafficEntry]:
        return [
            (TrafficKey(bucket, tenant.decode() or None, component.decode()), json.decode(counts))
            for tenant, component, counts in await self._database.fetch(_BUCKET, *bucket)
        ]

    async def put_traffic(self, bucket: Bucket, entries: Sequence[TrafficEntry]) -> None:
        await self._database.write_alone("drop_traffic", *bucket)
        for first in range(0, len(entries), _PUT_PAGE):
            rows = _traffic_rows(entries[first : first + _PUT_PAGE])
            await self._database.write_alone("add_traffic", [], rows, RANKINGS, 0)
