"""The run store's contract."""

import asyncio
from datetime import UTC, datetime, timedelta

from hotplug.extensions.stores import RunStore
from hotplug.testkit.contracts.base import ODD_TEXT, StoreContract
from hotplug.types.base import Json
from hotplug.types.runs import Invoke, RunRecord


def _record(number: int = 0, **fields: Json) -> RunRecord:
    time = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=number)
    run_id = f"r{number}"
    return RunRecord(run_id=run_id, root_run_id=run_id, component="agent:a", created=time, updated=time, **fields)


async def _ids(store: RunStore, label: str) -> list[str]:
    return [record.run_id for record in await store.page(label, None, 100)]


class RunStoreContract(StoreContract):
    async def test_a_record_comes_back_whole(self, store: RunStore) -> None:
        new = _record(invoke=Invoke(input={"list": [], "big": 2**62}, context={"user": "é"}))
        ended = new.replace(version=2, status="completed", output=[{}])
        assert await store.get("r0") is None
        assert await store.swap(None, new)
        assert await store.swap(new, ended)
        assert await store.get("r0") == ended

    async def test_of_racing_writers_exactly_one_wins(self, store: RunStore) -> None:
        await store.swap(None, old := _record())
        rivals = [old.replace(version=2, replica=f"replica-{number}") for number in range(8)]
        won = await asyncio.gather(*(store.swap(old, rival) for rival in rivals))
        assert won.count(True) == 1
        assert await store.get("r0") == rivals[won.index(True)]

    async def test_a_record_is_created_once_and_an_identical_repeat_succeeds(self, store: RunStore) -> None:
        assert await store.swap(None, _record(ticket="a"))
        assert await store.swap(None, _record(ticket="a"))
        assert not await store.swap(None, _record(ticket="b"))

    async def test_a_record_moves_between_lists_with_its_status(self, store: RunStore) -> None:
        await store.swap(None, old := _record(thread_id=ODD_TEXT))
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
        await store.swap(None, old := _record())
        await store.swap(old, new := old.replace(version=2, status="running"))
        await store.delete(old)
        assert await store.get("r0") is None
        assert await _ids(store, "all") == await _ids(store, "status:running") == []
        assert not await store.swap(new, new.replace(version=3))
