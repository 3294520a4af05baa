"""What grows as a run goes on: its steps, its events and its tool calls."""

from collections.abc import Sequence

from hotplug.stores.redis.base import RedisStore, pack, pack_batch, unpack, unpack_batch
from hotplug.types.events import Batch
from hotplug.types.ids import Position
from hotplug.types.runs import Lease
from hotplug.types.steps import Execution

_SEQS = 2**32
"""A position is one number, `attempt * _SEQS + seq`, which a double holds exactly."""


def _score(position: Position) -> int:
    return position.attempt * _SEQS + position.seq


def _position(score: bytes | int | None) -> Position:
    return Position(*divmod(int(score or 0), _SEQS))


class RedisSnapshotStore(RedisStore):
    """A hash for each run, with each batch of steps under the position at which it starts."""

    async def open(self, lease: Lease) -> tuple[list[bytes], Batch | None]:
        flat = await self._link.run("open_steps", (self._keys.steps(lease.run_id),), lease.attempt)
        fields = dict(zip(flat[::2], flat[1::2], strict=True))
        steps = [
            step for position in sorted(filter(bytes.isdigit, fields), key=int) for step in unpack(fields[position])
        ]
        return steps, unpack_batch(fields[b"unlogged"]) if b"unlogged" in fields else None

    async def append(self, lease: Lease, position: int, steps: Sequence[bytes], unlogged: Batch) -> None:
        key = (self._keys.steps(lease.run_id),)
        await self._link.run(
            "append_steps", key, lease.attempt, position, len(steps), pack(steps), pack_batch(unlogged)
        )

    async def delete(self, run_id: str) -> None:
        await self._link.call("UNLINK", self._keys.steps(run_id))


class RedisEventStore(RedisStore):
    """A list for each run, with each batch behind its last position. A stream would take far more memory."""

    async def open(self, lease: Lease) -> Position:
        return _position(await self._link.run("append_events", self._keys.events(lease.run_id), lease.attempt))

    async def append(self, lease: Lease, batch: Batch) -> None:
        follows = _score(Position(batch.attempt, batch.first_seq - 1)) if batch.first_seq > 1 else ""
        keys = self._keys.events(lease.run_id)
        await self._link.run("append_events", keys, lease.attempt, follows, _score(batch.end), pack_batch(batch))

    async def read(self, run_id: str, after: Position, limit: int) -> list[Batch]:
        found = await self._link.run("read_events", self._keys.events(run_id)[:1], _score(after), limit)
        return Batch.window(map(unpack_batch, found), after, limit)

    async def cursor(self, run_id: str, reader: str) -> Position:
        return _position(await self._link.call("HGET", self._keys.events(run_id)[1], f"cursor:{reader}"))

    async def advance(self, run_id: str, reader: str, position: Position) -> None:
        await self._link.run("advance", self._keys.events(run_id)[1:], f"cursor:{reader}", _score(position))

    async def delete(self, run_id: str) -> None:
        await self._link.call("UNLINK", *self._keys.events(run_id))


class RedisExecutionStore(RedisStore):
    async def put(self, lease: Lease, executions: Sequence[Execution]) -> None:
        fields = [part for each in executions for part in (f"call:{each.key}", each.encode())]
        await self._link.run("put_fenced", (self._keys.executions(lease.run_id),), lease.attempt, *fields)

    async def executions(self, run_id: str) -> list[Execution]:
        values = await self._link.call("HVALS", self._keys.executions(run_id))
        found = [Execution.decode(value) for value in values if value.startswith(b"{")]
        return sorted(found, key=lambda execution: (execution.started, execution.key))

    async def delete(self, run_id: str) -> None:
        await self._link.call("UNLINK", self._keys.executions(run_id))
