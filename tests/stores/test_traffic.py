"""The counts of traffic in each built-in run store."""

import asyncio
from datetime import timedelta
from unittest.mock import AsyncMock

import pytest

from hotplug.engine.reports.traffic import buckets_of, report_traffic
from hotplug.stores.migration.copying import Copier
from hotplug.stores.migration.movers import Surroundings
from hotplug.stores.migration.traffic import TrafficMover
from hotplug.types.charges import Charge
from hotplug.types.messages import Usage
from hotplug.types.runs import RunRecord
from hotplug.types.traffic import FOLD_PAGE, TrafficRequest
from tests.stores.test_ledger import NOW, ODD, TUESDAY, ids

pytestmark = pytest.mark.parametrize("entry", ["memory", "redis", "postgres"], indirect=True)


async def end(store, status="completed", *, agent="a", tenant="acme", seconds=1, cost=0.25, ago=timedelta()):
    """Stores a run that ended so. The ending is sent twice, and then the record changes again."""
    run_id, created = f"r{next(ids)}", NOW - ago
    running = RunRecord(
        run_id=run_id,
        root_run_id=run_id,
        component=f"agent:{agent}",
        tenant=tenant,
        status="running",
        created=created,
        updated=created,
    )
    await store.swap(None, running)
    usage, charges = Usage(input_tokens=3, output_tokens=4), (Charge(TUESDAY, "m", 3, 4, cost),)
    ended = running.replace(version=2, status=status, active_seconds=seconds, usage=usage, charges=charges)
    await store.swap(running, ended)
    await store.swap(running, ended)
    await store.swap(ended, ended.replace(version=3, scores={"liked": 1}))


async def report(store, now=NOW, **request):
    return await report_traffic(store, TrafficRequest(**request), now)


def runs_of(found):
    return {group.key: group.total.runs for group in found.groups}


async def test_each_run_counts_once_in_the_bucket_of_its_creation(store):
    await end(store, seconds=0.1)
    await end(store, "failed", seconds=10, ago=timedelta(minutes=2))
    await end(store, "cancelled", seconds=500, tenant=None)
    await end(store, ago=timedelta(days=2))

    hour = await report(store, range="1h")
    assert hour.starts[-1] == NOW
    assert [point.runs for point in hour.points] == [0] * 57 + [1, 0, 2]
    total = hour.total
    assert (total.runs, total.failed, total.cancelled, total.tokens, total.cost_usd) == (3, 1, 1, 21, 0.75)
    assert (total.p50_seconds, total.p99_seconds) == pytest.approx((0.1, 10), rel=0.05)
    assert [(await report(store, range=name)).total.runs for name in ("24h", "7d", "30d")] == [3, 4, 4]


async def test_groups_are_ranked_and_filtered_and_the_rest_adds_up(store):
    for _ in range(3):
        await end(store, tenant=ODD)
    await end(store, "failed", agent="b", tenant="acme")
    await report(store)  # What follows is added to buckets that exist.
    await end(store, agent="b", tenant="acme", seconds=2)
    await end(store, tenant="ac", cost=9)
    await end(store, tenant=None)

    assert runs_of(await report(store)) == {"agent:a": 5, "agent:b": 2}
    assert runs_of(await report(store, tenant="ac")) == {"agent:a": 1}
    assert runs_of(await report(store, by="tenant", component="b")) == {"acme": 2}
    for order, first in {"runs": {ODD: 3}, "failed": {"acme": 2}, "cost_usd": {"ac": 1}}.items():
        found = await report(store, by="tenant", order=order, limit=1)
        assert runs_of(found) == first
        assert found.rest.total.runs == 7 - sum(first.values())


async def test_replicas_that_fold_together_count_nothing_twice(store):
    await asyncio.gather(*(end(store, tenant=f"t{number % 7}") for number in range(FOLD_PAGE + 30)))

    async def fold_all():
        while await store.fold_traffic(NOW.timestamp()):
            pass

    await asyncio.gather(fold_all(), fold_all(), fold_all())
    found = await report(store, by="tenant")
    assert found.total.runs == sum(runs_of(found).values()) == FOLD_PAGE + 30


async def test_buckets_are_dropped_once_they_are_older_than_their_range(store):
    await end(store)
    await report(store)
    await end(store, ago=-timedelta(hours=2))
    assert (await report(store, NOW + timedelta(hours=2))).total.runs == 2
    assert await store.traffic(buckets_of("1h", NOW), None) == []
    assert await store.top_tenants(buckets_of("1h", NOW), "runs", 5) == []


async def test_traffic_moves_to_another_store_and_back(store, new_store, monkeypatch):
    async def move(source, target):
        async def may_overwrite(name):
            return False

        mover = TrafficMover(source, target, Surroundings({}, {}))
        await Copier({"run_store:it": mover}, lambda *progress: None, AsyncMock()).run(may_overwrite)
        assert await report(target, by="tenant") == await report(source, by="tenant")

    monkeypatch.setattr("hotplug.stores.migration.traffic.time", NOW.timestamp)
    other = await new_store({"type": "redis"})
    for cost in (0.1, 0.2, 1e-7):
        await end(store, tenant=ODD, cost=cost)
        await report(store)

    await move(store, other)
    await end(other, "failed", cost=1 / 3)
    await move(other, store)
    assert runs_of(await report(store, by="tenant")) == {ODD: 3, "acme": 1}
