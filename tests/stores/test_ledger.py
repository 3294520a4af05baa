"""The ledger of each built-in run store."""

import asyncio
from datetime import UTC, datetime
from itertools import count
from unittest.mock import AsyncMock

import pytest

from hotplug.engine.reports.usage import report_usage
from hotplug.stores.migration.copying import Copier
from hotplug.stores.migration.ledger import LedgerMover
from hotplug.stores.migration.movers import Surroundings
from hotplug.types.charges import Charge
from hotplug.types.plans import Balance, Reservation
from hotplug.types.runs import RunRecord
from hotplug.types.usage import UsageRequest

NOW = datetime(2027, 3, 2, 12, tzinfo=UTC)
MONDAY, TUESDAY = "2027-03-01", "2027-03-02"
ODD = 'a"\n\0,}ø'
ids = count()


pytestmark = pytest.mark.parametrize("entry", ["memory", "redis", "postgres"], indirect=True)


async def run(store, *attempts, tenant="acme", user=None):
    """Stores a run whose attempts ended with those charges. Each ending is sent twice."""
    run_id = f"r{next(ids)}"
    record = RunRecord(
        run_id=run_id, root_run_id=run_id, component="agent:a", tenant=tenant, user=user, created=NOW, updated=NOW
    )
    await store.swap(None, record)
    for charges in attempts:
        running = record.replace(status="running", revision=0, version=record.version + 1)
        assert await store.swap(record, running)
        record = running.replace(status="queued", charges=tuple(charges), version=running.version + 1)
        assert await store.swap(running, record)
        assert await store.swap(running, record)
        assert not await store.swap(running, record.replace(charges=(Charge(MONDAY, "fenced", 9, 9),)))
    return record


async def rows(store, by, **filters):
    report = await report_usage(store, UsageRequest(by=by, **filters), NOW)
    return [tuple(row.model_dump().values()) for row in report.rows]


async def test_each_attempt_adds_what_is_new_once_and_it_outlasts_the_run(store):
    first = Charge(MONDAY, "small", 10, 1, 0.25)
    record = await run(
        store, [first], [first], [first, Charge(TUESDAY, "small", 5, 1), Charge(TUESDAY, "big", 7, 2, 1)]
    )
    await run(store, [], tenant=None)
    await store.delete(record)

    assert await rows(store, "tenant") == [("acme", 1, 22, 4, 1.25), (None, 1, 0, 0, 0)]
    assert await rows(store, "model") == [("big", 1, 7, 2, 1), ("small", 1, 15, 2, 0.25)]
    assert await rows(store, "revision") == [(0, 2, 22, 4, 1.25)]
    assert await rows(store, "day", tenant="acme") == [(MONDAY, 1, 10, 1, 0.25), (TUESDAY, 0, 12, 3, 1)]
    assert await rows(store, "day", until=TUESDAY) == [(MONDAY, 1, 10, 1, 0.25)]
    assert await rows(store, "day", since="1h") == [(TUESDAY, 1, 12, 3, 1)]


async def test_a_name_is_taken_out_and_the_totals_stay(store):
    for tenant, user in [(ODD, ODD), (ODD, ODD), (ODD, ODD + "2"), (ODD, None), (ODD + "2", ODD)]:
        await run(store, [Charge(MONDAY, "m", 10, 1)], tenant=tenant, user=user)

    await store.anonymize_usage(ODD, ODD)
    assert await rows(store, "user", tenant=ODD) == [(ODD + "2", 1, 10, 1, 0), (None, 3, 30, 3, 0)]
    await store.anonymize_usage(ODD, None)
    assert await rows(store, "user") == [(ODD, 1, 10, 1, 0), (None, 4, 40, 4, 0)]


async def test_holds_made_at_once_stop_at_the_limit_and_are_settled_once(store):
    wanted = [Reservation("user", MONDAY, 1000, 10), Reservation("tenant", "2027-03", 90, 10)]
    granted = await asyncio.gather(*(store.reserve(ODD, f"h{number}", wanted, 5) for number in range(30)))
    assert sum(granted) == 10

    hold = f"h{granted.index(True)}"
    assert await store.reserve(ODD, hold, wanted, 6)
    for _ in range(2):
        await store.settle(ODD, hold, wanted, [2.5, 3])
    assert await store.balances(ODD) == {"user": Balance(MONDAY, 92.5, 90, 5), "tenant": Balance("2027-03", 93, 90, 5)}
    assert await store.balances(ODD, ["nobody"]) == {}


async def test_a_new_period_starts_at_zero_and_a_late_call_leaves_it_alone(store):
    monday, tuesday = [Reservation("tenant", MONDAY, 0, 50)], [Reservation("tenant", TUESDAY, 0, 7)]
    assert await store.reserve("acme", "late", monday, 1)
    assert await store.reserve("acme", "early", tuesday, 2)
    await store.settle("acme", "late", monday, [1])

    assert await store.balances("acme") == {"tenant": Balance(TUESDAY, 7, 7, 2)}


async def test_usage_and_balances_move_to_another_store_and_back(store, new_store):
    async def move(source, target):
        async def may_overwrite(name):
            return True

        mover = LedgerMover(source, target, Surroundings({}, {}))
        await Copier({"run_store:it": mover}, lambda *progress: None, AsyncMock()).run(may_overwrite)

    async def contents(ledger):
        return await rows(ledger, "user"), await rows(ledger, "day"), await ledger.balances(ODD)

    for number in range(20):
        await run(store, [Charge(MONDAY, "m", number, 1, 0.1)], user=f"u{number % 2}")
    await store.reserve(ODD, "lost", [Reservation("tenant", MONDAY, 0, 0.5)], 1)
    other = await new_store({"type": "redis"})

    await move(store, other)
    assert await contents(other) == await contents(store)
    await run(other, [Charge(MONDAY, "m", 5, 5)], user="u0")
    await other.reserve(ODD, "next", [Reservation("tenant", MONDAY, 9, 1)], 2)
    await move(other, store)
    assert await contents(store) == await contents(other)
    assert await rows(store, "tenant") == [("acme", 21, 195, 25, 2)]
