"""The stores in memory: for tests, scripts, and any point that is left empty."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import islice
from typing import Generic, TypeVar
from uuid import uuid4

from hotplug.stores.memory_traffic import MemoryTrafficLedger
from hotplug.support.paging import page_of
from hotplug.types.errors import Conflict, Fenced
from hotplug.types.events import Batch
from hotplug.types.ids import Position
from hotplug.types.messages import ThreadEntry, Turn
from hotplug.types.runs import Lease, RunRecord
from hotplug.types.steps import Execution
from hotplug.types.threads import ListThreads, StoredThread, cursor_of, entry_for
from hotplug.types.traffic import sample_added
from hotplug.types.usage import usage_added

T = TypeVar("T")


class MemoryStore(Generic[T]):
    """Data by run, thread or owner, with the fences that guard it."""

    def __init__(self) -> None:
        self._identity = str(uuid4())
        self._data: dict[str, T] = {}
        self._fences: dict[str, dict[str, int]] = {}

    async def identity(self) -> str:
        return self._identity

    def is_empty(self) -> bool:
        return not any(self._data.values())

    def _fence(self, key: str, lease: Lease) -> None:
        attempts = self._fences.setdefault(key, {})
        if attempts.get(lease.run_id, 0) > lease.attempt:
            raise Fenced(f"A later attempt owns run {lease.run_id}.")
        attempts[lease.run_id] = lease.attempt

    async def delete(self, key: str) -> None:
        self._data.pop(key, None)
        self._fences.pop(key, None)

    async def delete_fenced(self, key: str, leases: Sequence[Lease]) -> None:
        await self.delete(key)
        self._fences[key] = dict(leases)


class MemoryRunStore(MemoryTrafficLedger):
    """Keeps the runs' records, and the lists that find them, in this process."""

    def __init__(self) -> None:
        super().__init__()
        self._identity = str(uuid4())
        self._records: dict[str, RunRecord] = {}
        self._lists: dict[str, list[str]] = {}

    async def identity(self) -> str:
        return self._identity

    def is_empty(self) -> bool:
        return not self._records

    async def get(self, run_id: str) -> RunRecord | None:
        return self._records.get(run_id)

    async def swap(self, old: RunRecord | None, new: RunRecord) -> bool:
        stored = self._records.get(new.run_id)
        if (stored and stored.version) != (old and old.version):
            return stored == new
        if stored:
            await self.delete(stored)
        self._records[new.run_id] = new
        self._add_usage(usage_added(old, new))
        if sample := sample_added(old, new):
            self._add_sample(sample)
        cursor = new.cursor
        for label in new.labels:
            insort(self._lists.setdefault(label, []), cursor)
        return True

    async def page(self, label: str, after: str | None, limit: int, *, oldest_first: bool = False) -> list[RunRecord]:
        found, _ = page_of(self._lists.get(label, []), after or None, limit, descending=not oldest_first)
        return [self._records[cursor.partition(":")[2]].replace(invoke=None, output=None) for cursor in found]

    async def delete(self, record: RunRecord) -> None:
        if stored := self._records.pop(record.run_id, None):
            cursor = stored.cursor
            for label in stored.labels:
                cursors = self._lists[label]
                del cursors[bisect_left(cursors, cursor)]
                if not cursors:
                    del self._lists[label]


class MemorySnapshotStore(MemoryStore[tuple[list[bytes], Batch | None]]):
    """Keeps each run's steps in this process, with the events that may not be logged yet."""

    async def open(self, lease: Lease) -> tuple[list[bytes], Batch | None]:
        self._fence(lease.run_id, lease)
        steps, unlogged = self._data.get(lease.run_id, ([], None))
        return list(steps), unlogged

    async def append(self, lease: Lease, position: int, steps: Sequence[bytes], unlogged: Batch) -> None:
        self._fence(lease.run_id, lease)
        stored, _ = self._data.get(lease.run_id, ([], None))
        if position > len(stored):
            raise Conflict(f"Steps of run {lease.run_id} are missing from the store.")
        if position == len(stored):
            stored += steps
            self._data[lease.run_id] = stored, unlogged


@dataclass
class _Log:
    batches: list[Batch] = field(default_factory=list)
    cursors: dict[str, Position] = field(default_factory=dict)

    @property
    def end(self) -> Position:
        return self.batches[-1].end if self.batches else Position()


class MemoryEventStore(MemoryStore[_Log]):
    """Keeps each run's event log in this process."""

    async def open(self, lease: Lease) -> Position:
        self._fence(lease.run_id, lease)
        return self._data.setdefault(lease.run_id, _Log()).end

    async def append(self, lease: Lease, batch: Batch) -> None:
        end = await self.open(lease)
        if batch.end <= end:
            return
        if batch.first_seq != (end.seq + 1 if batch.attempt == end.attempt else 1):
            raise Conflict(f"Events of run {lease.run_id} are missing from the store.")
        self._data[lease.run_id].batches.append(batch)

    async def read(self, run_id: str, after: Position, limit: int) -> list[Batch]:
        batches = self._data[run_id].batches if run_id in self._data else []
        start = bisect_right(batches, after, key=lambda batch: batch.end)
        return Batch.window(islice(batches, start, None), after, limit)

    async def cursor(self, run_id: str, reader: str) -> Position:
        return self._data.get(run_id, _Log()).cursors.get(reader, Position())

    async def advance(self, run_id: str, reader: str, position: Position) -> None:
        if log := self._data.get(run_id):
            log.cursors[reader] = max(position, log.cursors.get(reader, position))


class MemorySessionStore(MemoryStore[dict[str, bytes]]):
    """Threads are kept for good, so their turns are kept as JSON, which the garbage collector need not search."""

    def __init__(self) -> None:
        super().__init__()
        self._entries: dict[str, ThreadEntry] = {}

    async def open(self, thread_id: str, lease: Lease) -> None:
        self._fence(thread_id, lease)

    async def put(self, thread_id: str, lease: Lease, turn: Turn) -> None:
        self._fence(thread_id, lease)
        self._data.setdefault(thread_id, {})[lease.run_id] = turn.encode()
        if entry := entry_for(thread_id, turn):
            self._entries[thread_id] = max(self._entries.get(thread_id, entry), entry, key=lambda each: each.updated)

    async def threads(self, request: ListThreads) -> list[StoredThread]:
        matching = {
            cursor_of(entry): StoredThread(entry, len(self._data[thread]))
            for thread, entry in self._entries.items()
            if request.tenant in (None, entry.tenant) and request.user in (None, entry.user)
        }
        cursors = (cursor for cursor in matching if request.after is None or cursor < request.after)
        return [matching[cursor] for cursor in nlargest(request.limit, cursors)]

    async def delete(self, key: str) -> None:
        self._entries.pop(key, None)
        await super().delete(key)

    async def turns(self, thread_id: str, start: int = 0, limit: int | None = None) -> list[Turn]:
        found = islice(self._data.get(thread_id, {}).values(), start, None if limit is None else start + limit)
        return list(map(Turn.model_validate_json, found))

    async def truncate(self, thread_id: str, count: int) -> None:
        if turns := self._data.get(thread_id):
            self._data[thread_id] = dict(islice(turns.items(), count))


class MemoryExecutionStore(MemoryStore[dict[str, Execution]]):
    """Keeps the record of each run's calls in this process."""

    async def put(self, lease: Lease, executions: Sequence[Execution]) -> None:
        self._fence(lease.run_id, lease)
        self._data.setdefault(lease.run_id, {}).update((execution.key, execution) for execution in executions)

    async def executions(self, run_id: str) -> list[Execution]:
        return sorted(self._data.get(run_id, {}).values(), key=lambda execution: (execution.started, execution.key))


class MemoryFileStore(MemoryStore[dict[str, bytes]]):
    """Serves as a session data store and as an artifact store."""

    async def get(self, owner: str, name: str) -> bytes | None:
        return self._data.get(owner, {}).get(name)

    async def put(self, owner: str, name: str, data: bytes | None) -> None:
        if data is None:
            self._data.get(owner, {}).pop(name, None)
        else:
            self._data.setdefault(owner, {})[name] = data

    async def fence(self, owner: str, lease: Lease) -> None:
        self._fence(owner, lease)

    async def put_fenced(self, owner: str, lease: Lease, name: str, data: bytes | None) -> None:
        self._fence(owner, lease)
        await self.put(owner, name, data)

    async def names(self, owner: str) -> list[str]:
        return sorted(self._data.get(owner, {}))
