"""What grows as a run goes on: its steps, its events and its tool calls. One function writes all three."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from hotplug.extensions.stores import JointWriter
from hotplug.stores.packing import pack, pack_batch, position_of, score_of, unpack, unpack_batch
from hotplug.stores.postgres.base import PostgresStore, digest
from hotplug.stores.postgres.sessions import PostgresSessionStore
from hotplug.types.events import Batch
from hotplug.types.ids import Position
from hotplug.types.runs import Lease
from hotplug.types.steps import Commit, Execution

_READ_STEPS = """
    SELECT ARRAY(SELECT lines FROM {schema}.steps WHERE run_id = $1 ORDER BY position),
        (SELECT unlogged FROM {schema}.logs WHERE run_id = $1)
"""
_READ_EVENTS = """
    SELECT batch FROM (
        SELECT batch, last_position, sum(count) OVER earlier AS events, sum(length(batch)) OVER earlier AS bytes
        FROM {schema}.events WHERE run_id = $1 AND last_position > $2
        WINDOW earlier AS (ORDER BY last_position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        ORDER BY last_position LIMIT $3
    ) AS next
    WHERE events IS NULL OR (events < $3 AND bytes < 262144)
    ORDER BY last_position
"""


class _Steps(NamedTuple):
    """The snapshot store's fields of the argument of `write_log`."""

    attempt: int | None = None
    position: int | None = None
    length: int | None = None
    packed: bytes | None = None
    unlogged: bytes | None = None


class _Events(NamedTuple):
    """The event store's fields."""

    attempt: int | None = None
    follows: int | None = None
    end: int | None = None
    length: int | None = None
    packed: bytes | None = None

    @classmethod
    def of(cls, lease: Lease, batch: Batch) -> "_Events":
        if not batch.lines:
            return cls(lease.attempt)
        follows = score_of(Position(batch.attempt, batch.first_seq - 1)) if batch.first_seq > 1 else None
        return cls(lease.attempt, follows, score_of(batch.end), len(batch.lines), pack_batch(batch))


class _Executions(NamedTuple):
    """The execution store's fields."""

    attempt: int | None = None
    keys: list[bytes] | None = None
    encoded: list[bytes] | None = None

    @classmethod
    def of(cls, lease: Lease, executions: Sequence[Execution]) -> "_Executions":
        by_key = {digest(execution.key): execution.encode() for execution in executions}
        return cls(lease.attempt, list(by_key), list(by_key.values()))


_NO_STEPS = _Steps()
_NO_EVENTS = _Events()
_NO_EXECUTIONS = _Executions()


class _LogStore(PostgresStore):
    async def _write(
        self,
        lease: Lease,
        steps: _Steps = _NO_STEPS,
        events: _Events = _NO_EVENTS,
        executions: _Executions = _NO_EXECUTIONS,
    ) -> int:
        return await self._database.write("write_log", lease.run_id.encode(), *steps, *events, *executions)

    async def delete(self, run_id: str) -> None:
        await self._database.write("delete_log", run_id.encode(), self._kind, None)

    async def delete_fenced(self, run_id: str, leases: Sequence[Lease]) -> None:
        await self._database.write("delete_log", run_id.encode(), self._kind, leases[0].attempt)


class PostgresSnapshotStore(_LogStore):
    """A row for each batch of steps. See `SnapshotStore` and `JointStore`."""

    async def open(self, lease: Lease) -> tuple[list[bytes], Batch | None]:
        await self._write(lease, steps=_Steps(lease.attempt))
        ((batches, unlogged),) = await self._database.fetch(_READ_STEPS, lease.run_id.encode())
        steps = [step for batch in batches for step in unpack(batch)]
        return steps, unpack_batch(unlogged) if unlogged else None

    async def append(self, lease: Lease, position: int, steps: Sequence[bytes], unlogged: Batch) -> None:
        await self._write(lease, steps=_Steps(lease.attempt, position, len(steps), pack(steps), pack_batch(unlogged)))

    def joint_writer(self, events: Any, executions: Any, sessions: Any) -> JointWriter | None:
        stores = (self, events, executions, sessions)
        built_in = (PostgresSnapshotStore, PostgresEventStore, PostgresExecutionStore, PostgresSessionStore)
        if tuple(map(type, stores)) == built_in and all(store._database is self._database for store in stores):
            return partial(self._commit, sessions)
        return None

    async def _commit(self, sessions: PostgresSessionStore, commit: Commit) -> None:
        """The turn is a write of its own in the same statement. Should it alone get through, the next replaces it."""
        lease = commit.lease
        written = self._write(
            lease,
            _Steps(lease.attempt, commit.position, len(commit.steps), pack(commit.steps)),
            _Events.of(lease, commit.events),
            _Executions.of(lease, commit.executions) if commit.executions else _NO_EXECUTIONS,
        )
        if commit.turn:
            await asyncio.gather(written, sessions.put(*commit.turn))
        else:
            await written


class PostgresEventStore(_LogStore):
    """A row for each batch of events. See `RuntimeEventStore`."""

    async def open(self, lease: Lease) -> Position:
        return position_of(await self._write(lease, events=_Events(lease.attempt)))

    async def append(self, lease: Lease, batch: Batch) -> None:
        await self._write(lease, events=_Events.of(lease, batch))

    async def read(self, run_id: str, after: Position, limit: int) -> list[Batch]:
        rows = await self._database.fetch(_READ_EVENTS, run_id.encode(), min(score_of(after), 2**63 - 1), limit)
        return Batch.window((unpack_batch(row["batch"], after, limit) for row in rows), after, limit)

    async def cursor(self, run_id: str, reader: str) -> Position:
        rows = await self._database.fetch(
            "SELECT position FROM {schema}.event_cursors WHERE run_id = $1 AND reader = $2",
            run_id.encode(),
            reader.encode(),
        )
        return position_of(rows[0]["position"]) if rows else Position()

    async def advance(self, run_id: str, reader: str, position: Position) -> None:
        await self._database.write("advance_cursor", run_id.encode(), reader.encode(), score_of(position))


class PostgresExecutionStore(_LogStore):
    """A row for each tool call. See `ExecutionStore`."""

    async def put(self, lease: Lease, executions: Sequence[Execution]) -> None:
        await self._write(lease, executions=_Executions.of(lease, executions))

    async def executions(self, run_id: str) -> list[Execution]:
        rows = await self._database.fetch(
            "SELECT execution FROM {schema}.executions WHERE run_id = $1", run_id.encode()
        )
        found = [Execution.decode(row["execution"]) for row in rows]
        return sorted(found, key=lambda execution: (execution.started, execution.key))
