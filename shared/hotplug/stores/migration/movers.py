"""For each kind of store: what its items are, and how one is read and written through the store's protocol.

A new kind of data needs a `Mover` here, or a line in the one whose store keeps it.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Generic, TypeVar

from hotplug.extensions.stores import (
    MovableDataStore,
    MovableEmbeddingStore,
    MovableSessionStore,
    RunStore,
    offers,
)
from hotplug.stores.jetstream import JetStreamArtifacts
from hotplug.stores.large_values import values_owner
from hotplug.types.errors import DataLoss, Fenced, Unsupported
from hotplug.types.events import Batch
from hotplug.types.ids import Position
from hotplug.types.messages import Turn
from hotplug.types.runs import DELETED, DELETING, Lease, RunRecord, run_data_key, thread_data_key
from hotplug.types.steps import Execution

Key = TypeVar("Key")
Item = TypeVar("Item")

PAGE = 200
TOP_LABELS = ("all", "marker", "schedule", DELETING, DELETED)
"""Every record that is not a child is in one of these lists."""


@dataclass(frozen=True)
class Surroundings:
    """What a mover needs to know of the fleet, besides its two stores."""

    before: Mapping[str, Any]
    """The stores that runs use now, by kind."""
    after: Mapping[str, Any]
    """Those that they are to use."""
    readers: Sequence[str] = ()
    """The publishers, each of which has a cursor in every log."""
    abandon_data: bool = False
    """Whether items that cannot be found may be left behind."""


class Mover(ABC, Generic[Key, Item]):
    """Moves the items of one store to another of its kind. An item that is false is one that the store lacks."""

    unit: str
    """What an item is, for people."""
    source_needs: Any = None
    """The optional protocol without which the source's items cannot be found."""

    def __init__(self, source: Any, target: Any, around: Surroundings) -> None:
        self.source = source
        self.target = target
        self.around = around

    @abstractmethod
    def keys(self, store: Any) -> AsyncIterator[Key]:
        """Those of every item in the source, or in the target as far as it can tell."""

    @abstractmethod
    async def recent_keys(self, records: Sequence[RunRecord]) -> Iterable[Key]:
        """Those of the items that these runs may have written."""

    @abstractmethod
    async def read(self, store: Any, key: Key) -> Item:
        """What is compared between the two stores."""

    @abstractmethod
    async def write(self, key: Key, item: Item) -> None:
        """Stores the source's item in the target, which has none under that key."""

    async def delete(self, key: Key) -> None:
        """Removes an item from the target."""
        await self.target.delete(key)

    async def is_stray(self, key: Key) -> bool:
        """Whether only the target has the item."""
        return not await self.read(self.source, key) and bool(await self.read(self.target, key))

    async def check(self) -> None:
        """Raises unless every item of the source can be found."""
        if self.source_needs and not offers(self.source, self.source_needs):
            raise Unsupported(
                f"{type(self.source).__name__} cannot list its {self.unit}, so they cannot be copied. "
                f"Give it the methods of `{self.source_needs.__name__}`."
            )


async def records_of(store: RunStore, *labels: str) -> AsyncIterator[RunRecord]:
    for label in labels:
        after = None
        while page := await store.page(label, after, PAGE, oldest_first=True):
            for record in page:
                yield record
            after = page[-1].cursor


class RunMover(Mover[str, list[RunRecord]]):
    """An item is a root run's record, followed by those of its children."""

    unit = "runs"

    async def keys(self, store: Any) -> AsyncIterator[str]:
        async for record in records_of(store, *TOP_LABELS):
            yield record.run_id

    async def recent_keys(self, records: Sequence[RunRecord]) -> Iterable[str]:
        return [record.run_id for record in records]

    async def read(self, store: Any, key: str) -> list[RunRecord]:
        run_ids = [key] + [child.run_id async for child in records_of(store, f"root:{key}")]
        return [record for run_id in run_ids if (record := await store.get(run_id))]

    async def write(self, key: str, item: list[RunRecord]) -> None:
        for record in item:
            await self.target.swap(None, record)

    async def delete(self, key: str) -> None:
        for record in reversed(await self.read(self.target, key)):
            await self.target.delete(record)


class _LogMover(Mover[Lease, Item]):
    """An item belongs to a root run, so the run store lists them. It is written under the run's latest attempt."""

    unit = "runs"

    async def keys(self, store: Any) -> AsyncIterator[Lease]:
        stores = self.around.before if store is self.source else self.around.after
        async for record in records_of(stores["run_store"], "all"):
            # A run is still `running` only if its host is dead or frozen. This fences it in the source too.
            yield Lease(record.run_id, record.attempt + (record.status == "running"))

    async def recent_keys(self, records: Sequence[RunRecord]) -> Iterable[Lease]:
        return [Lease(record.run_id, record.attempt) for record in records]

    async def delete(self, key: Lease) -> None:
        await self.target.delete(key.run_id)

    async def is_stray(self, key: Lease) -> bool:
        record = await self.around.before["run_store"].get(key.run_id)
        return record is None or record.tombstone is not None


class SnapshotMover(_LogMover[tuple[list[bytes], Batch | None] | None]):
    """An item is a run's steps, with the events that its log may still lack."""

    async def read(self, store: Any, key: Lease) -> tuple[list[bytes], Batch | None] | None:
        try:
            steps, unlogged = await store.open(key)
        except Fenced:
            if store is self.source:  # A migration that was given up has fenced it, and its host has since let go.
                return await self.read(store, Lease(key.run_id, key.attempt + 1))
            return [], None  # They are those of an earlier run with this id, and must be replaced.
        if not steps:
            return None
        return steps, (unlogged if unlogged and unlogged.lines else None)

    async def write(self, key: Lease, item: tuple[list[bytes], Batch | None] | None) -> None:
        assert item
        steps, unlogged = item
        await self.target.append(key, 0, steps, unlogged or Batch(key.attempt, 1, ()))


@dataclass
class _Log:
    """Equal to another with the same events, however a store has cut them into batches."""

    lines: list[tuple[Position, bytes]] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list, compare=False)

    def __bool__(self) -> bool:
        return bool(self.lines)


class EventMover(_LogMover[_Log]):
    """An item is a run's log. Publishers' cursors go with it, and are not compared, since they move meanwhile."""

    async def read(self, store: Any, key: Lease) -> _Log:
        log = _Log()
        after = Position()
        while batches := await store.read(key.run_id, after, 1000):
            log.batches += batches
            after = batches[-1].end
        for batch in log.batches:
            log.lines += [(Position(batch.attempt, seq), line) for seq, line in enumerate(batch.lines, batch.first_seq)]
        return log

    async def write(self, key: Lease, item: _Log) -> None:
        # The cursors go first, since a log that has all its events is not written again.
        await self.target.open(key)
        for reader in self.around.readers:
            await self.target.advance(key.run_id, reader, await self.source.cursor(key.run_id, reader))
        for batch in item.batches:
            await self.target.append(key, batch)


class ExecutionMover(_LogMover[list[Execution]]):
    """An item is a run's tool calls."""

    async def read(self, store: Any, key: Lease) -> list[Execution]:
        return list(await store.executions(key.run_id))

    async def write(self, key: Lease, item: list[Execution]) -> None:
        await self.target.put(key, item)


class SessionMover(Mover[str, list[Turn]]):
    """An item is a thread's turns. Each keeps its lease, so that a paused run still replaces its own turn."""

    unit = "threads"
    source_needs = MovableSessionStore

    async def keys(self, store: Any) -> AsyncIterator[str]:
        if offers(store, MovableSessionStore):
            async for thread in store.thread_keys():
                yield thread

    async def recent_keys(self, records: Sequence[RunRecord]) -> Iterable[str]:
        return {record.thread_key for record in records if record.thread_key}

    async def read(self, store: Any, key: str) -> list[Turn]:
        try:
            return list(await store.turns(key))
        except DataLoss:
            if store is self.source:
                raise
            return [Turn(run_id="", messages=[])]  # An outdated copy, whose large values have been deleted.

    async def write(self, key: str, item: list[Turn]) -> None:
        for lease, turn in zip(await self.source.leases(key), item, strict=True):
            await self.target.put(key, lease, turn)


class DataMover(Mover[str, dict[str, bytes]]):
    """An item is an owner's session data or artifacts. It holds their digests, so that one file is read at a time."""

    unit = "owners"
    source_needs = MovableDataStore

    async def keys(self, store: Any) -> AsyncIterator[str]:
        if offers(store, MovableDataStore):
            async for owner in store.owners():
                yield owner
        elif isinstance(store, JetStreamArtifacts):
            named, _ = await store.owners_among(self._possible_owners(store))
            for owner in named:
                yield owner

    async def check(self) -> None:
        if not isinstance(self.source, JetStreamArtifacts):
            await super().check()
            return
        _, unnamed = await self.source.owners_among(self._possible_owners(self.source))
        if unnamed and not self.around.abandon_data:
            raise DataLoss(
                f"The bucket has artifacts of {unnamed:,} threads of which no run, turn or session data is left. "
                "It knows them by digest alone, so they cannot be copied. Pass --abandon-data to go on without them."
            )

    async def _possible_owners(self, artifacts: Any) -> AsyncIterator[str]:
        """JetStream keeps only a digest of each owner, so the other stores must supply the names."""
        sides = [self.around.before] if artifacts is self.source else [self.around.before, self.around.after]
        for stores in sides:
            async for record in records_of(stores["run_store"], "all"):
                yield record.data_key
                yield values_owner(run_data_key(record.run_id))
                if record.thread_id:
                    yield values_owner(record.data_key)
            sessions = stores["session_store"]
            if offers(sessions, MovableSessionStore):
                async for thread in sessions.thread_keys():
                    yield thread_data_key(thread)
                    yield values_owner(thread_data_key(thread))
            data = stores["session_data_store"]
            if offers(data, MovableDataStore):
                async for owner in data.owners():
                    yield owner

    async def recent_keys(self, records: Sequence[RunRecord]) -> Iterable[str]:
        return {record.data_key for record in records}

    async def read(self, store: Any, key: str) -> dict[str, bytes]:
        lister = store if hasattr(store, "names") else self.source  # A session data store need not have it.
        digests = {}
        for name in await lister.names(key):
            if (data := await store.get(key, name)) is not None:
                digests[name] = sha256(data).digest()
        return digests

    async def write(self, key: str, item: dict[str, bytes]) -> None:
        for name in item:
            await self.target.put(key, name, await self.source.get(key, name))


class EmbeddingMover(Mover[tuple[str, str], str | None]):
    """An item is the digest of one source under one model. Its passages and vectors are stored at once with it."""

    unit = "documents"
    source_needs = MovableEmbeddingStore

    def __init__(self, source: Any, target: Any, around: Surroundings) -> None:
        super().__init__(source, target, around)
        self._digests: dict[tuple[bool, str], dict[str, str]] = {}
        """By side and model. They are read anew with each listing of keys."""

    async def keys(self, store: Any) -> AsyncIterator[tuple[str, str]]:
        self._digests = {
            (side is self.source, model): await side.digests(model)
            for side in (self.source, self.target)
            for model in await side.models()
        }
        for (in_source, model), digests in self._digests.items():
            if in_source == (store is self.source):
                for source in digests:
                    yield model, source

    async def recent_keys(self, records: Sequence[RunRecord]) -> Iterable[tuple[str, str]]:
        return [key async for key in self.keys(self.source)]

    async def read(self, store: Any, key: tuple[str, str]) -> str | None:
        model, source = key
        digest = self._digests.get((store is self.source, model), {}).get(source)
        return None if digest is None else f"digest {digest}"  # An empty digest is still an item.

    async def write(self, key: tuple[str, str], item: str | None) -> None:
        model, source = key
        passages, vectors = await self.source.passages(model, source)
        await self.target.put(model, source, self._digests[True, model][source], passages, vectors)

    async def delete(self, key: tuple[str, str]) -> None:
        await self.target.put(*key, "", [], [])


MOVERS: dict[str, type[Mover[Any, Any]]] = {
    "run_store": RunMover,
    "snapshot_store": SnapshotMover,
    "runtime_event_store": EventMover,
    "execution_store": ExecutionMover,
    "session_store": SessionMover,
    "session_data_store": DataMover,
    "artifact_store": DataMover,
    "embedding_store": EmbeddingMover,
}
"""In the order of copying. What lists another store's items comes before it, and is cleared after it."""
