"""The contracts of the stores that grow as a run goes on."""

from datetime import UTC, datetime

import pytest

from hotplug.extensions.stores import ExecutionStore, RuntimeEventStore, SnapshotStore
from hotplug.testkit.contracts.base import FIRST, SECOND, StoreContract
from hotplug.types.errors import Conflict, Fenced
from hotplug.types.events import Batch
from hotplug.types.ids import Position
from hotplug.types.steps import Execution


def _batch(attempt: int, first: int, last: int) -> Batch:
    return Batch(attempt, first, [b'"%d.%d"' % (attempt, seq) for seq in range(first, last + 1)])


async def _read(store: RuntimeEventStore, after: Position, limit: int = 100) -> list[bytes]:
    lines: list[bytes] = []
    while len(lines) < limit and (batches := await store.read("r1", after, limit - len(lines))):
        lines += [line.strip(b'"') for batch in batches for line in batch.lines]
        after = batches[-1].end
    return lines


class SnapshotStoreContract(StoreContract):
    """The tests that a snapshot store must pass."""

    async def test_a_successor_gets_every_step_in_order_and_the_last_unlogged_events(
        self, store: SnapshotStore
    ) -> None:
        assert await store.open(FIRST) == ([], None)
        for position in range(12):
            await store.append(FIRST, position, [b"%d" % position], _batch(1, position + 1, position + 2))
        assert await store.open(SECOND) == ([b"%d" % position for position in range(12)], _batch(1, 12, 13))

    async def test_a_repeated_append_is_stored_once(self, store: SnapshotStore) -> None:
        for position, steps in ((0, [b"1", b"2"]), (2, [b"3"]), (0, [b"1", b"2"])):
            await store.append(FIRST, position, steps, _batch(1, position + 1, position + 1))
        assert await store.open(SECOND) == ([b"1", b"2", b"3"], _batch(1, 3, 3))

    async def test_an_append_of_no_steps_replaces_only_the_unlogged_events(self, store: SnapshotStore) -> None:
        await store.append(FIRST, 0, [b"1"], _batch(1, 1, 5))
        await store.append(FIRST, 1, [], _batch(1, 6, 5))
        assert await store.open(SECOND) == ([b"1"], _batch(1, 6, 5))

    async def test_an_append_that_would_leave_a_gap_is_refused(self, store: SnapshotStore) -> None:
        with pytest.raises(Conflict):
            await store.append(FIRST, 1, [b"2"], _batch(1, 1, 0))

    async def test_opening_fences_the_earlier_attempt_before_any_write(self, store: SnapshotStore) -> None:
        await store.open(SECOND)
        with pytest.raises(Fenced):
            await store.append(FIRST, 0, [b"1"], _batch(1, 1, 1))
        with pytest.raises(Fenced):
            await store.open(FIRST)

    async def test_delete_removes_the_steps_and_the_fence(self, store: SnapshotStore) -> None:
        await store.append(SECOND, 0, [b"1"], _batch(2, 1, 1))
        await store.delete("r1")
        assert await store.open(FIRST) == ([], None)


class EventStoreContract(StoreContract):
    """The tests that an event store must pass."""

    async def test_it_reads_from_any_position_across_batches_and_attempts(self, store: RuntimeEventStore) -> None:
        await store.append(FIRST, _batch(1, 1, 3))
        await store.append(FIRST, _batch(1, 4, 4))
        await store.append(SECOND, _batch(2, 1, 2))
        assert await _read(store, Position(1, 2)) == [b"1.3", b"1.4", b"2.1", b"2.2"]
        assert await _read(store, Position(), 2) == [b"1.1", b"1.2"]
        assert await _read(store, Position(1, 99)) == [b"2.1", b"2.2"]
        assert await store.read("r1", Position(2, 2), 10) == await store.read("other", Position(), 10) == []

    async def test_a_repeated_append_is_stored_once(self, store: RuntimeEventStore) -> None:
        for first in (1, 2, 1):
            await store.append(FIRST, _batch(1, first, first))
        assert await _read(store, Position()) == [b"1.1", b"1.2"]

    async def test_an_append_that_would_leave_a_gap_is_refused(self, store: RuntimeEventStore) -> None:
        await store.append(FIRST, _batch(1, 1, 1))
        with pytest.raises(Conflict):
            await store.append(FIRST, _batch(1, 3, 3))

    async def test_only_the_successor_may_finish_an_earlier_attempts_events(self, store: RuntimeEventStore) -> None:
        await store.append(FIRST, _batch(1, 1, 2))
        assert await store.open(SECOND) == Position(1, 2)
        with pytest.raises(Fenced):
            await store.append(FIRST, _batch(1, 3, 3))
        await store.append(SECOND, _batch(1, 3, 3))
        assert await _read(store, Position(1, 2)) == [b"1.3"]

    async def test_each_readers_cursor_moves_only_forward(self, store: RuntimeEventStore) -> None:
        await store.append(FIRST, _batch(1, 1, 5))
        await store.advance("r1", "audit", Position(1, 4))
        await store.advance("r1", "audit", Position(1, 2))
        assert (await store.cursor("r1", "audit"), await store.cursor("r1", "other")) == (Position(1, 4), Position())

    async def test_a_deleted_log_stays_deleted_when_a_late_reader_advances(self, store: RuntimeEventStore) -> None:
        await store.append(FIRST, _batch(1, 1, 5))
        await store.delete("r1")
        await store.advance("r1", "audit", Position(1, 5))
        assert (await _read(store, Position()), await store.cursor("r1", "audit")) == ([], Position())


def _execution(second: int, seconds: float = 1) -> Execution:
    started = datetime(2027, 1, 1, second=second, tzinfo=UTC)
    return Execution(key=f"/call.{second}", run_id="r1", call_id="c", tool="add", started=started, seconds=seconds)


class ExecutionStoreContract(StoreContract):
    """The tests that an execution store must pass."""

    async def test_each_call_is_kept_once_in_the_order_of_starting(self, store: ExecutionStore) -> None:
        await store.put(FIRST, [_execution(2), _execution(1)])
        await store.put(SECOND, [_execution(2, seconds=5)])
        assert await store.executions("r1") == [_execution(1), _execution(2, seconds=5)]

    async def test_an_empty_put_fences_the_earlier_attempt(self, store: ExecutionStore) -> None:
        await store.put(SECOND, [])
        with pytest.raises(Fenced):
            await store.put(FIRST, [_execution(1)])

    async def test_delete_removes_a_runs_calls(self, store: ExecutionStore) -> None:
        await store.put(FIRST, [_execution(1)])
        await store.delete("r1")
        assert await store.executions("r1") == []
