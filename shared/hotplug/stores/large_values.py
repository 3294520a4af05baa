"""Keeps a large value once, in the artifact store, however many records, steps, events and turns hold it.

A store that opts in calls `shrink` on the JSON that it writes, and `expand` on what it reads. So references exist only
inside that store, and its callers see whole values. To copy a run or a thread, read it and write it under the new id:
the copy gets values of its own.

A reference stands between two NUL bytes. JSON never holds one unescaped, so no user's data can pass for a reference.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import Protocol, Self, TypeVar, cast, runtime_checkable

import msgspec
from msgspec import Raw

from hotplug.extensions.stores import ArtifactStore, FencedDataStore, offers
from hotplug.stores.memory import MemoryStore
from hotplug.types.errors import DataLoss, LimitExceeded, Unsupported
from hotplug.types.runs import Lease, RunRecord

T = TypeVar("T")

LARGE = 8 * 1024
"""From this many bytes, a value in a record, a step or an event is kept apart."""
LARGE_IN_TURN = 64 * 1024
"""Every turn reads all the earlier ones, so these keep more in place. Such a value is shared with the turn's run."""
MAX_PIECES = 32
"""A list or an object with more large members than this is kept as one value."""
MAX_TRANSFERS = 4
CACHE_BYTES = 16 * 2**20

_MARK = b"\x00"
_LOST_TEXT = b'"[This value is lost: the artifact store no longer has it.]"'
_STAND_INS = {'"': _LOST_TEXT, "[": b"[]", "{": b'{"lost":%s}' % _LOST_TEXT}
_read_object = msgspec.json.Decoder(dict[str, Raw]).decode
_read_list = msgspec.json.Decoder(list[Raw]).decode


class Reference(msgspec.Struct, frozen=True, array_like=True, tag="v1"):
    """Where a value is kept. The tag is the version of this format."""

    owner: str
    digest: str
    size: int
    opening: str
    """The first character of the value's JSON, which tells its type."""


_read_reference = msgspec.json.Decoder(Reference).decode


@runtime_checkable
class KeepsValuesApart(Protocol):
    """Optional, for a store whose space is dear."""

    def with_large_values(self, values: "LargeValues") -> Self:
        """A store of the same data, which keeps its large values there."""


class _Cache:
    """The values that were used last, by digest."""

    def __init__(self) -> None:
        self._values: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0

    def get(self, digest: str) -> bytes | None:
        if digest in self._values:
            self._values.move_to_end(digest)
        return self._values.get(digest)

    def add(self, digest: str, value: bytes) -> None:
        if digest not in self._values:
            self._values[digest] = value
            self._size += len(value)
        while self._size > CACHE_BYTES:
            self._size -= len(self._values.popitem(last=False)[1])


_cache = _Cache()


def is_message(line: bytes) -> bool:
    """Whether a line is a step that adds a message to the run's turn."""
    return line.startswith(b'{"kind":"message",')


@dataclass(frozen=True, slots=True)
class LargeValues:
    """Takes large values out of JSON, and puts them back. With no artifact store, it leaves them where they are."""

    artifacts: ArtifactStore | None = None
    thread: str | None = None
    """The data key of the thread that the writing run is on."""
    stored: set[Reference] | None = None
    """What one attempt has stored. Nobody remembers that for longer, since another replica may then delete it."""
    transfers: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MAX_TRANSFERS))
    lease: Lease | None = None
    """The writing run's `thread_lease`. A delete fences the earlier attempts of a run that was taken over."""

    def for_run(self, record: RunRecord, *, fenced: bool = False) -> "LargeValues":
        thread = record.data_key if record.thread_id else None
        lease = record.thread_lease if fenced else None
        return LargeValues(self.artifacts, thread, set(), self.transfers, lease)

    def attached_to(self, store: T) -> T:
        """A store of the same data that keeps its large values here, if it can. Any other keeps them whole."""
        if self.artifacts is not None and offers(store, KeepsValuesApart):
            return cast(T, store.with_large_values(self))
        return store

    async def shrink(
        self,
        lines: Sequence[bytes],
        owner: str,
        large: int = LARGE,
        *,
        is_of_turn: Callable[[bytes], bool] = is_message,
    ) -> Sequence[bytes]:
        """Stores the large values in lines of JSON, and returns the lines with references in their place.

        `owner` is the data key with which they are deleted. Those that the run's turn holds too go under the
        thread instead, and so outlive the run. `is_of_turn` tells the lines whose values the turn will hold.
        """
        if self.artifacts is None or max(map(len, lines), default=0) < large:
            return lines
        found: dict[Reference, bytes] = {}

        def refer(value: bytes, *, of_turn: bool) -> bytes:
            reference = Reference(owner, sha256(value).hexdigest()[:40], len(value), chr(value[0]))
            if self.thread and len(value) >= LARGE_IN_TURN:
                shared = msgspec.structs.replace(reference, owner=self.thread)
                if of_turn or shared in found or shared in (self.stored or ()):
                    reference = shared
            found[reference] = value
            return _MARK + msgspec.json.encode(reference) + _MARK

        shrunk = list(lines)
        for of_turn in (True, False):  # The turn's lines go first, so that the others find what they share with it.
            for index, line in enumerate(lines):
                if len(line) >= large and is_of_turn(line) == of_turn:
                    shrunk[index] = _with_references(line, large, partial(refer, of_turn=of_turn))
        try:
            await asyncio.gather(*(self._store(*each) for each in found.items()))
        except LimitExceeded:  # The artifact store is full, and the run must still be able to end.
            return lines
        return shrunk

    @property
    def _artifacts(self) -> ArtifactStore:
        if self.artifacts is None:
            raise Unsupported(
                "This data refers to values in the artifact store. Read it through a runtime or a client."
            )
        return self.artifacts

    async def _store(self, reference: Reference, value: bytes) -> None:
        if self.stored and reference in self.stored:
            return
        owner = values_owner(reference.owner)
        async with self.transfers:
            if await self._artifacts.get(owner, reference.digest) != value:  # To replace it would disturb its readers.
                await self._put(owner, reference.digest, value)
        _cache.add(reference.digest, value)
        if self.stored is not None:
            self.stored.add(reference)

    async def _put(self, owner: str, name: str, value: bytes) -> None:
        if self.lease and offers(self._artifacts, FencedDataStore):
            await self._artifacts.put_fenced(owner, self.lease, name, value)
        else:
            await self._artifacts.put(owner, name, value)

    async def expand(self, line: bytes, *, or_stand_in: bool = False) -> bytes:
        """The line as it was before `shrink`. A value that is gone raises `DataLoss`, or else gets a stand-in."""
        if _MARK not in line:
            return line
        pieces = line.split(_MARK)
        for index in range(1, len(pieces), 2):
            reference = _read_reference(pieces[index])
            value = await self._load(reference)
            if value is None and not or_stand_in:
                raise DataLoss(
                    f"A stored value of {reference.size:,} bytes is not in the artifact store. "
                    "Use the artifact store that it was written to, or restore that from a backup."
                )
            pieces[index] = value or _STAND_INS[reference.opening]
        return b"".join(pieces)

    async def _load(self, reference: Reference) -> bytes | None:
        value = _cache.get(reference.digest)
        if value is None:
            async with self.transfers:
                value = await self._artifacts.get(values_owner(reference.owner), reference.digest)
            if value is not None:
                _cache.add(reference.digest, value)
        return value


def large_values_in(artifacts: ArtifactStore | None) -> LargeValues:
    """An artifact store in memory gets none, since they would be lost with this process."""
    return LargeValues(None if isinstance(artifacts, MemoryStore) else artifacts)


def values_owner(owner: str) -> str:
    """The values' owner in the artifact store. No data key starts so, which keeps them out of `ctx.artifacts`."""
    return f"values:{owner}"


def _with_references(value: bytes, large: int, refer: Callable[[bytes], bytes]) -> bytes:
    """Refers to the innermost large parts of a large value, since those are what other lines hold too."""
    members: dict[str, Raw] | list[Raw]
    if value.startswith(b"{"):
        members = _read_object(value)
        sizes = [len(member) for member in members.values()]
    elif value.startswith(b"["):
        members = _read_list(value)
        sizes = [len(member) for member in members]
    else:
        return refer(value) if value.startswith(b'"') else value

    large_sizes = [size for size in sizes if size >= large]
    if not 0 < len(large_sizes) <= MAX_PIECES or len(value) - sum(large_sizes) >= LARGE_IN_TURN:
        return refer(value)

    def shrunk(member: Raw) -> Raw:
        return Raw(_with_references(bytes(member), large, refer)) if len(member) >= large else member

    if isinstance(members, dict):
        return msgspec.json.encode({key: shrunk(member) for key, member in members.items()})
    return msgspec.json.encode([shrunk(member) for member in members])
