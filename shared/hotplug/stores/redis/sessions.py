"""What outlives a run: a thread's turns, and its session data."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from hotplug.stores.large_values import LARGE_IN_TURN
from hotplug.stores.packing import compress, decompress
from hotplug.stores.redis.base import RedisStore
from hotplug.types.messages import Turn
from hotplug.types.runs import Lease, thread_data_key


class RedisSessionStore(RedisStore):
    """A list of turns for each thread, and a hash of each run's fence and place in that list."""

    async def open(self, thread_id: str, lease: Lease) -> None:
        await self._link.run("put_turn", self._keys.thread(thread_id), lease.run_id, lease.attempt)

    async def put(self, thread_id: str, lease: Lease, turn: Turn) -> None:
        await self.send_turn(thread_id, lease, await self.stored_form(thread_id, turn))

    async def stored_form(self, thread_id: str, turn: Turn) -> bytes:
        """Stores the turn's large values, and returns what is left of it for Redis."""
        [line] = await self._values.shrink([turn.encode()], thread_data_key(thread_id), LARGE_IN_TURN)
        return compress(line)

    def send_turn(self, thread_id: str, lease: Lease, stored_form: bytes) -> asyncio.Future[None]:
        """Adds the write to the pipeline at once, behind those that are there."""
        return self._link.run("put_turn", self._keys.thread(thread_id), *lease, stored_form)

    async def turns(self, thread_id: str, start: int = 0, limit: int | None = None) -> list[Turn]:
        end = -1 if limit is None else start + limit - 1
        found = await self._link.call("LRANGE", self._keys.thread(thread_id)[0], start, end)
        return [Turn.model_validate_json(await self._values.expand(decompress(turn))) for turn in found]

    async def truncate(self, thread_id: str, count: int) -> None:
        await self._link.run("truncate_turns", self._keys.thread(thread_id), count, past_limit=True)

    async def delete(self, thread_id: str) -> None:
        await self._link.call("UNLINK", *self._keys.thread(thread_id))

    async def delete_fenced(self, thread_id: str, leases: Sequence[Lease]) -> None:
        fences = {f"fence:{lease.run_id}": lease.attempt for lease in leases}
        await self._delete_fenced(self._keys.thread(thread_id)[::-1], fences)

    def thread_keys(self) -> AsyncIterator[str]:
        return self._scan("turns")

    async def leases(self, thread_id: str) -> list[Lease]:
        flat = await self._link.run("read_hash", self._keys.thread(thread_id)[1:])
        fields = {name.decode(): int(value) for name, value in zip(flat[::2], flat[1::2], strict=True)}
        places = {place: name.removeprefix("place:") for name, place in fields.items() if name.startswith("place:")}
        return [Lease(run, fields.get(f"fence:{run}", 0)) for _, run in sorted(places.items())]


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
        await (self._link.call("HDEL", name, key) if value is None else self._link.call("HSET", name, key, value))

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
