"""What grows as a run goes on: its steps, its events and its tool calls.

Their keys share the run's hash tag, so one script can write all three, on a cluster too.

A tool call's step holds its execution already. So a commit to all three stores puts the execution into the same
compressed batch, where it takes a few bytes. The steps' hash then has the field `calls`: the first such position.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from hotplug.extensions.stores import JointWriter
from hotplug.stores.large_values import LargeValues
from hotplug.stores.packing import compress, decompress, pack, pack_batch, position_of, score_of, unpack, unpack_batch
from hotplug.stores.redis.base import RedisStore
from hotplug.stores.redis.link import Link
from hotplug.stores.redis.sessions import RedisSessionStore
from hotplug.types.errors import DataLoss
from hotplug.types.events import Batch
from hotplug.types.ids import Position
from hotplug.types.runs import Lease, run_data_key
from hotplug.types.steps import Commit, Execution

READ_BYTES = 2**20
"""A read of events ends with the one that takes it over this size."""
_EXECUTION = b"\x01"
"""Starts the lines of a batch of steps that are executions."""


class Part(NamedTuple):
    """One store's share of a call to `write_run.lua`."""

    name: str
    keys: tuple[str, ...]
    arguments: Sequence[str | bytes | int]


def _write(link: Link, *parts: Part) -> asyncio.Future[Any]:
    keys: list[str] = []
    arguments: list[str | bytes | int] = []
    for part in parts:
        keys += part.keys
        arguments += [part.name, len(part.arguments), *part.arguments]
    return link.run("write_run", tuple(keys), *arguments)


async def _shrunk(values: LargeValues, lease: Lease, batch: Batch) -> Batch:
    return Batch(batch.attempt, batch.first_seq, await values.shrink(batch.lines, run_data_key(lease.run_id)))


def _fields(flat: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _lines_from(start: int, fields: dict[bytes, bytes]) -> list[bytes]:
    """The steps and executions in the hash of a run's steps, from a position on."""
    positions = sorted(int(name) for name in fields if name.isdigit())
    return [line for position in positions if position >= start for line in unpack(fields[b"%d" % position])]


async def _executions_among_steps(link: Link, steps_key: str) -> list[Execution]:
    start = await link.call("HGET", steps_key, "calls")
    if start is None:
        return []
    lines = _lines_from(int(start), _fields(await link.run("read_hash", (steps_key,))))
    return [Execution.decode(line.removeprefix(_EXECUTION)) for line in lines if line.startswith(_EXECUTION)]


class RedisSnapshotStore(RedisStore):
    """A hash for each run, with each batch of steps under the position at which it starts."""

    async def open(self, lease: Lease) -> tuple[list[bytes], Batch | None]:
        fields = _fields(await self._link.run("open_steps", (self._keys.steps(lease.run_id),), lease.attempt))
        steps = [line for line in _lines_from(0, fields) if not line.startswith(_EXECUTION)]
        try:
            steps = [await self._values.expand(step) for step in steps]
        except DataLoss:  # The attempt finds its steps missing, and ends the run.
            return [], None
        if b"unlogged" not in fields:
            return steps, None
        unlogged = unpack_batch(fields[b"unlogged"])
        lines = [await self._values.expand(line, or_stand_in=True) for line in unlogged.lines]
        return steps, unlogged._replace(lines=lines)

    async def append(self, lease: Lease, position: int, steps: Sequence[bytes], unlogged: Batch) -> None:
        steps = await self._values.shrink(steps, run_data_key(lease.run_id))
        unlogged = await _shrunk(self._values, lease, unlogged)
        await _write(self._link, self._part(lease, position, steps, (), pack_batch(unlogged)))

    def _part(
        self, lease: Lease, position: int, steps: Sequence[bytes], executions: Sequence[Execution], *unlogged: bytes
    ) -> Part:
        packed = pack([*steps, *(_EXECUTION + execution.encode() for execution in executions)])
        arguments: list[int | bytes] = [lease.attempt, position, len(steps), packed, int(bool(executions)), *unlogged]
        return Part("steps", (self._keys.steps(lease.run_id),), arguments)

    def joint_writer(self, events: Any, executions: Any, sessions: Any) -> JointWriter | None:
        stores = (self, events, executions, sessions)
        built_in = (RedisSnapshotStore, RedisEventStore, RedisExecutionStore, RedisSessionStore)
        if tuple(map(type, stores)) == built_in and all(store._link is self._link for store in stores):
            return partial(self._commit, events, executions, sessions)
        return None

    async def _commit(
        self, events: "RedisEventStore", executions: "RedisExecutionStore", sessions: RedisSessionStore, commit: Commit
    ) -> None:
        """The turn has another hash tag, so it follows in the same pipeline.

        Should it alone get through, the attempt that goes on replaces it where it stands.
        """
        steps = await self._values.shrink(commit.steps, run_data_key(commit.lease.run_id))
        batch = await _shrunk(self._values, commit.lease, commit.events)
        turn = await sessions.stored_form(commit.turn.thread_key, commit.turn.turn) if commit.turn else b""
        # An execution store with another prefix does not look among these steps.
        among_steps = commit.executions if executions._keys == self._keys else ()
        parts = [self._part(commit.lease, commit.position, steps, among_steps), events.part(commit.lease, batch)]
        if among_steps:
            parts.append(executions.part(commit.lease, None))
        else:
            parts += [executions.part(commit.lease, each) for each in commit.executions]
        written = _write(self._link, *parts)
        if commit.turn:
            await asyncio.gather(written, sessions.send_turn(*commit.turn, turn))
        else:
            await written

    async def delete(self, run_id: str) -> None:
        await self._leave_executions(run_id)
        await self._link.call("UNLINK", self._keys.steps(run_id))

    async def delete_fenced(self, run_id: str, leases: Sequence[Lease]) -> None:
        await self._leave_executions(run_id)
        await self._delete_fenced((self._keys.steps(run_id),), {"fence": leases[0].attempt})

    async def _leave_executions(self, run_id: str) -> None:
        """Moves the executions out from among the steps, unless their own store has deleted them."""
        for execution in await _executions_among_steps(self._link, self._keys.steps(run_id)):
            await self._link.run("add_field", (self._keys.executions(run_id),), *_field_of(execution), past_limit=True)


class RedisEventStore(RedisStore):
    """A list for each run, with each batch behind its last position. A stream would take far more memory."""

    async def open(self, lease: Lease) -> Position:
        return position_of(await _write(self._link, self.part(lease, None)))

    async def append(self, lease: Lease, batch: Batch) -> None:
        await _write(self._link, self.part(lease, await _shrunk(self._values, lease, batch)))

    def part(self, lease: Lease, batch: Batch | None) -> Part:
        """With no events, it only fences."""
        keys = self._keys.events(lease.run_id)
        if batch is None or not batch.lines:
            return Part("events", keys, [lease.attempt])
        follows = score_of(Position(batch.attempt, batch.first_seq - 1)) if batch.first_seq > 1 else ""
        return Part("events", keys, [lease.attempt, follows, score_of(batch.end), pack_batch(batch)])

    async def read(self, run_id: str, after: Position, limit: int) -> list[Batch]:
        found = await self._link.run("read_events", self._keys.events(run_id)[:1], score_of(after), limit)
        batches = []
        room = READ_BYTES
        for batch in Batch.window((unpack_batch(each, after, limit) for each in found), after, limit):
            lines = []
            for line in batch.lines:
                lines.append(await self._values.expand(line, or_stand_in=True))
                room -= len(lines[-1])
                if room <= 0:
                    break
            batches.append(batch._replace(lines=lines))
            if room <= 0:
                break
        return batches

    async def cursor(self, run_id: str, reader: str) -> Position:
        return position_of(await self._link.call("HGET", self._keys.events(run_id)[1], f"cursor:{reader}"))

    async def advance(self, run_id: str, reader: str, position: Position) -> None:
        await self._link.run("advance", self._keys.events(run_id), f"cursor:{reader}", score_of(position))

    async def delete(self, run_id: str) -> None:
        await self._link.call("UNLINK", *self._keys.events(run_id))

    async def delete_fenced(self, run_id: str, leases: Sequence[Lease]) -> None:
        await self._delete_fenced(self._keys.events(run_id)[::-1], {"fence": leases[0].attempt})


def _field_of(execution: Execution) -> tuple[str, bytes]:
    return f"call:{execution.key}", compress(execution.encode())


class RedisExecutionStore(RedisStore):
    """A hash for each run, with a field for each tool call that is not kept among the run's steps."""

    async def put(self, lease: Lease, executions: Sequence[Execution]) -> None:
        parts = [self.part(lease, each) for each in executions]
        await _write(self._link, *parts or [self.part(lease, None)])

    def part(self, lease: Lease, execution: Execution | None) -> Part:
        """With no execution, it only fences."""
        entry = _field_of(execution) if execution else ()
        return Part("execution", (self._keys.executions(lease.run_id),), (lease.attempt, *entry))

    async def executions(self, run_id: str) -> list[Execution]:
        found = await _executions_among_steps(self._link, self._keys.steps(run_id))
        values = await self._link.call("HVALS", self._keys.executions(run_id))
        found += [Execution.decode(decompress(value)) for value in values if not value.isdigit()]
        by_key = {execution.key: execution for execution in found}
        return sorted(by_key.values(), key=lambda execution: (execution.started, execution.key))

    async def delete(self, run_id: str) -> None:
        await self._link.call("HDEL", self._keys.steps(run_id), "calls")
        await self._link.call("UNLINK", self._keys.executions(run_id))

    async def delete_fenced(self, run_id: str, leases: Sequence[Lease]) -> None:
        await self._delete_fenced((self._keys.executions(run_id),), {"fence": leases[0].attempt})
        await self._link.call("HDEL", self._keys.steps(run_id), "calls")
