"""What outlives a run: a thread's turns, and its session data."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress

from hotplug.stores.large_values import LARGE_IN_TURN
from hotplug.stores.packing import compress, decompress
from hotplug.stores.redis.base import RedisStore
from hotplug.stores.redis.runs import RedisRunStore
from hotplug.stores.redis.thread_index import ThreadIndex
from hotplug.types.errors import DataLoss, Fenced, PermissionDenied, StoreFull
from hotplug.types.messages import ThreadEntry, Turn
from hotplug.types.runs import Lease, thread_data_key
from hotplug.types.threads import ListThreads, StoredThread, entry_for, key_of

log = logging.getLogger(__name__)

INDEX_SECONDS = 1
"""How long a list waits for the threads of version 0.1 to be added."""
_ALL_INDEXED = b"all"
_RECENT_INDEXED = b"recent"
_NAME_MARK = b"\x04"


def _split_name(stored: bytes) -> tuple[str | None, bytes]:
    """The name of the run that stands before a thread's first turn, between two marks; and the turn."""
    if not stored.startswith(_NAME_MARK):
        return None, stored
    _, name, turn = stored.split(_NAME_MARK, 2)
    return name.decode(), turn


class RedisSessionStore(RedisStore):
    """A list of turns for each thread, and a hash of each run's fence and place in that list.

    The first turn has its run's name before it in place of that, so the many threads of one turn need no hash.
    """

    @property
    def _index(self) -> ThreadIndex:
        return ThreadIndex(self._link, self._keys)

    async def open(self, thread_id: str, lease: Lease) -> None:
        await self._link.run("put_turn", self._keys.thread(thread_id), lease.run_id, lease.attempt)

    async def put(self, thread_id: str, lease: Lease, turn: Turn) -> None:
        await self.send_turn(thread_id, lease, turn, await self.stored_form(thread_id, turn))

    async def put_many(self, thread_id: str, turns: Mapping[Lease, Turn]) -> None:
        arguments: list[str | int | bytes] = []
        for lease, turn in turns.items():
            arguments += [*lease, await self.stored_form(thread_id, turn)]
        await self._send(thread_id, arguments, entry_for(thread_id, [*turns.values()][-1]))

    async def stored_form(self, thread_id: str, turn: Turn) -> bytes:
        """Stores the turn's large values, and returns what is left of it for Redis."""
        [line] = await self._values.shrink([turn.encode()], thread_data_key(thread_id), LARGE_IN_TURN)
        return compress(line)

    async def send_turn(self, thread_id: str, lease: Lease, turn: Turn, stored_form: bytes) -> None:
        await self._send(thread_id, (*lease, stored_form), entry_for(thread_id, turn))

    async def _send(self, thread_id: str, arguments: Sequence[str | int | bytes], entry: ThreadEntry | None) -> None:
        """The lists have another hash tag, so the thread's entry follows the turns in the same pipeline."""
        written = self._link.run("put_turn", self._keys.thread(thread_id), *arguments)
        if entry is None:
            await written
            return
        try:
            await asyncio.gather(written, self._index.add(entry))
        except Fenced:
            await self._unlist_if_empty(thread_id, entry)
            raise

    async def turns(self, thread_id: str, start: int = 0, limit: int | None = None) -> list[Turn]:
        end = -1 if limit is None else start + limit - 1
        found = await self._link.call("LRANGE", self._keys.thread(thread_id)[0], start, end)
        lines = [decompress(turn) for _, turn in map(_split_name, found)]
        return [Turn.model_validate_json(await self._values.expand(line)) for line in lines]

    async def truncate(self, thread_id: str, count: int) -> None:
        await self._link.run("truncate_turns", self._keys.thread(thread_id), count, past_limit=True)

    async def delete(self, thread_id: str) -> None:
        await self._link.call("UNLINK", *self._keys.thread(thread_id))
        await self._index.remove_thread(thread_id)

    async def delete_fenced(self, thread_id: str, leases: Sequence[Lease]) -> None:
        fences = {f"fence:{lease.run_id}": lease.attempt for lease in leases}
        await self._delete_fenced(self._keys.thread(thread_id)[::-1], fences)
        await self._index.remove_thread(thread_id)

    async def threads(self, request: ListThreads) -> list[StoredThread]:
        if request.tenant is None and request.user is None:  # No other list has threads of version 0.1.
            with suppress(TimeoutError, StoreFull):
                await asyncio.wait_for(self.index_old_threads(), INDEX_SECONDS)
        entries = await self._index.page(request)
        counts = await asyncio.gather(*(self._count(key_of(entry)) for entry in entries))
        return list(map(StoredThread, entries, counts))

    def _count(self, thread_id: str) -> asyncio.Future[int]:
        return self._link.call("LLEN", self._keys.thread(thread_id)[0])

    async def index_old_threads(self) -> None:
        """Adds the threads of version 0.1 to the lists. Without leave to SCAN, only their runs can lead to them."""
        key = self._keys.thread_index_progress()
        progress = await self._link.call("GET", key)
        if progress == _ALL_INDEXED:
            return
        try:
            await self._index_each(self.thread_keys())
        except PermissionDenied:
            if progress != _RECENT_INDEXED and await self._index_each(self._threads_with_runs()):
                log.warning("Older threads whose runs have expired are listed only once this Redis user may SCAN.")
            await self._link.call("SET", key, _RECENT_INDEXED)
        else:
            await self._link.call("SET", key, _ALL_INDEXED)

    async def _threads_with_runs(self) -> AsyncIterator[str]:
        runs = RedisRunStore(self._link, self._keys, "run_store")
        after = None
        while records := await runs.page("all", after, 500):
            for thread in {record.thread_key for record in records if record.thread_key}:
                yield thread
            after = records[-1].cursor

    async def _index_each(self, threads: AsyncIterator[str]) -> int:
        """Returns how many were not listed before."""
        added = 0
        async for thread in threads:
            if await self._index.get(thread):
                continue
            with suppress(DataLoss):  # A turn with values that are kept apart is of a later version.
                last = await self.turns(thread, -1)
                if last and (entry := entry_for(thread, last[0])):
                    await self._index.add(entry)
                    await self._unlist_if_empty(thread, entry)
                    added += 1
        return added

    async def _unlist_if_empty(self, thread_id: str, entry: ThreadEntry) -> None:
        """Takes back an entry that was added just after its thread was deleted."""
        if not await self._count(thread_id):
            await self._index.remove(entry)

    def thread_keys(self) -> AsyncIterator[str]:
        return self._scan("turns")

    async def leases(self, thread_id: str) -> list[Lease]:
        flat = await self._link.run("read_hash", self._keys.thread(thread_id)[1:])
        fields = {name.decode(): int(value) for name, value in zip(flat[::2], flat[1::2], strict=True)}
        places = {place: name.removeprefix("place:") for name, place in fields.items() if name.startswith("place:")}
        first_run, _ = _split_name(await self._link.call("LINDEX", self._keys.thread(thread_id)[0], 0) or b"")
        if first_run:
            places[0] = first_run
        return [Lease(run, fields.get(f"fence:{run}", 1)) for _, run in sorted(places.items())]


class RedisSessionDataStore(RedisStore):
    """A hash of values for each owner, and one of fences."""

    def owners(self) -> AsyncIterator[str]:
        return self._scan("data")

    async def names(self, owner: str) -> list[str]:
        return sorted(name.decode() for name in await self._link.call("HKEYS", self._keys.session_data(owner)))

    async def get(self, owner: str, key: str) -> bytes | None:
        value: bytes | None = await self._link.call("HGET", self._keys.session_data(owner), key)
        return value

    async def put(self, owner: str, key: str, value: bytes | None) -> None:
        name = self._keys.session_data(owner)
        if value is None:
            await self._link.call("HDEL", name, key)
        else:
            await self._link.call("HSET", name, key, value)

    async def fence(self, owner: str, lease: Lease) -> None:
        await self._link.run("put_session_data", self._keys_of(owner), *lease)

    async def put_fenced(self, owner: str, lease: Lease, key: str, value: bytes | None) -> None:
        entry: list[str | bytes] = [key] if value is None else [key, value]
        await self._link.run("put_session_data", self._keys_of(owner), *lease, *entry)

    async def delete(self, owner: str) -> None:
        await self._link.call("UNLINK", *self._keys_of(owner))

    async def delete_fenced(self, owner: str, leases: Sequence[Lease]) -> None:
        await self._delete_fenced(self._keys_of(owner)[::-1], dict(leases))

    def _keys_of(self, owner: str) -> tuple[str, str]:
        return self._keys.session_data(owner), self._keys.session_data_fences(owner)
