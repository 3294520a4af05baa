"""The run store's contract."""

import asyncio
from datetime import UTC, datetime, timedelta

from hotplug.engine.reports.runs import list_runs
from hotplug.extensions.stores import RunStore
from hotplug.testkit.contracts.base import ODD_TEXT, StoreContract
from hotplug.types.base import Json
from hotplug.types.errors import ErrorInfo
from hotplug.types.requests import ListRuns
from hotplug.types.runs import Invoke, RunRecord, Tombstone, Waiting

_START = datetime(2027, 1, 1, tzinfo=UTC)


def _record(number: int = 0, **fields: Json) -> RunRecord:
    time = _START + timedelta(seconds=number)
    run_id = f"r{number}"
    return RunRecord(run_id=run_id, root_run_id=run_id, component="agent:a", created=time, updated=time, **fields)


async def _ids(store: RunStore, label: str) -> list[str]:
    return [record.run_id for record in await store.page(label, None, 100)]


async def _found(store: RunStore, **filters: Json) -> list[int]:
    """The numbers of the matching runs, read in small pages, a minute after the first was created."""
    numbers: list[int] = []
    after = None
    while True:
        page = await list_runs(store, ListRuns(after=after, limit=4, **filters), _START + timedelta(minutes=1))
        numbers += [int(run.run_id[1:]) for run in page.runs]
        if (after := page.next) is None:
            return numbers


class RunStoreContract(StoreContract):
    """What a run store must do. Subclass it in your tests, with a fixture named `store`."""

    async def test_a_record_comes_back_whole(self, store: RunStore) -> None:
        new = _record(invoke=Invoke(input={"list": [], "big": 2**62}, context={"user": "é"}))
        ended = new.replace(version=2, status="completed", output=[{}])
        assert await store.get("r0") is None
        assert await store.swap(None, new)
        assert await store.swap(new, ended)
        assert await store.get("r0") == ended

    async def test_of_racing_writers_exactly_one_wins(self, store: RunStore) -> None:
        old = _record()
        await store.swap(None, old)
        rivals = [old.replace(version=2, replica=f"replica-{number}") for number in range(8)]
        won = await asyncio.gather(*(store.swap(old, rival) for rival in rivals))
        assert won.count(True) == 1
        assert await store.get("r0") == rivals[won.index(True)]

    async def test_a_record_is_created_once_and_an_identical_repeat_succeeds(self, store: RunStore) -> None:
        assert await store.swap(None, _record(ticket="a"))
        assert await store.swap(None, _record(ticket="a"))
        assert not await store.swap(None, _record(ticket="b"))

    async def test_a_record_moves_between_lists_with_its_status(self, store: RunStore) -> None:
        old = _record(thread_id=ODD_TEXT)
        await store.swap(None, old)
        await store.swap(old, old.replace(version=2, status="running"))
        assert await _ids(store, "status:queued") == []
        assert await _ids(store, "status:running") == await _ids(store, f"thread:{ODD_TEXT}") == ["r0"]

    async def test_pages_follow_each_other_in_both_directions(self, store: RunStore) -> None:
        for number in range(40):
            await store.swap(None, _record(number, output="large"))
        newest = await store.page("all", None, 25)
        newest += await store.page("all", newest[-1].cursor, 25)
        oldest = await store.page("all", _record(2).cursor, 2, oldest_first=True)
        assert [record.run_id for record in newest] == [f"r{number}" for number in reversed(range(40))]
        assert [(record.run_id, record.output) for record in oldest] == [("r3", None), ("r4", None)]

    async def test_a_deleted_record_leaves_every_list_and_cannot_be_updated(self, store: RunStore) -> None:
        old = _record()
        await store.swap(None, old)
        new = old.replace(version=2, status="running")
        await store.swap(old, new)
        await store.delete(old)
        assert await store.get("r0") is None
        assert await _ids(store, "all") == await _ids(store, "status:running") == []
        assert not await store.swap(new, new.replace(version=3))

    async def test_filters_combine(self, store: RunStore) -> None:
        for number in range(60):
            tags = ("third", "other") if number % 3 == 0 else ()
            record = _record(number, tenant=ODD_TEXT if number % 2 else None, tags=tags, revision=number // 30)
            await store.swap(None, record.replace(thread_id=f"t{number % 5}", user="ada" if number % 4 == 1 else None))
        assert await _found(store, tenant=ODD_TEXT, tag="third") == [57, 51, 45, 39, 33, 27, 21, 15, 9, 3]
        assert await _found(store, tag="third", revision=0, thread_id="t0") == [15, 0]
        assert await _found(store, thread_id="t0", tenant=ODD_TEXT, user="ada") == [45, 25, 5]
        assert await _found(store, component="a", since="20s", until=_START + timedelta(seconds=43)) == [42, 41, 40]
        assert await _found(store, component="agent:a", status="queued", until="58s") == [1, 0]
        assert await _found(store, component="graph:a") == await _found(store, user="ada", tenant="other") == []

    async def test_filters_follow_a_record_until_it_is_deleted(self, store: RunStore) -> None:
        old = _record(waiting=Waiting(reason="signal"))
        await store.swap(None, old)
        await store.swap(None, _record(1, parent_run_id="r0", waiting=old.waiting))
        assert await _found(store, waiting="signal") == await _found(store, waiting=True) == [0]
        assert await _found(store, waiting="sleep") == await _found(store, waiting=False) == []
        error = ErrorInfo(code="timeout", message="Too slow.")
        new = old.replace(version=2, status="failed", error=error, waiting=None)
        await store.swap(old, new)
        assert await _found(store, waiting=True) == []
        assert await _found(store, error="timeout", waiting=False) == [0]
        await store.delete(new)
        assert await _found(store, error="timeout") == []

    async def test_a_tombstone_replaces_all_of_a_record(self, store: RunStore) -> None:
        old = _record(invoke=Invoke(input="secret"), output="secret", thread_id="t")
        await store.swap(None, old)
        marked = _record(version=2, status="cancelled", tombstone=Tombstone(thread="digest"))
        assert await store.swap((await store.page("all", None, 1))[0], marked)
        assert await store.get("r0") == marked
        assert await _ids(store, "all") == await _ids(store, "thread:t") == await _ids(store, "status:cancelled") == []
        assert await _ids(store, "deleting") == await _ids(store, "deleted:digest") == ["r0"]
        assert not await store.swap(None, old)
