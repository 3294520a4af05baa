"""What outlives a run: a thread's turns, its session data and its artifacts."""

from collections.abc import AsyncIterator, Mapping, Sequence

from hotplug.stores.postgres.base import PostgresStore
from hotplug.stores.reserve import may_use_reserve, reserve
from hotplug.types.base import encode
from hotplug.types.messages import ThreadEntry, Turn
from hotplug.types.runs import Lease
from hotplug.types.threads import ListThreads, StoredThread, cursor_of, entry_for

LARGE_FILE_BYTES = 64 * 1024

_TURNS = "FROM {schema}.turns WHERE thread = $1 AND place IS NOT NULL ORDER BY place"
_TURN_COUNT = "SELECT count(place) FROM {schema}.turns WHERE turns.thread = threads.thread"


class PostgresSessionStore(PostgresStore):
    """A row for each turn. See `SessionStore` and `MovableSessionStore`."""

    async def open(self, thread_id: str, lease: Lease) -> None:
        await self._database.write("put_turn", *_put_turn_argument(thread_id, lease, None))

    async def put(self, thread_id: str, lease: Lease, turn: Turn) -> None:
        await self._database.write("put_turn", *_put_turn_argument(thread_id, lease, turn))

    async def put_many(self, thread_id: str, turns: Mapping[Lease, Turn]) -> None:
        arguments = [_put_turn_argument(thread_id, lease, turn) for lease, turn in turns.items()]
        await self._database.write_in_order("put_turn", arguments)

    async def threads(self, request: ListThreads) -> list[StoredThread]:
        names = {"tenant": _name(request.tenant), "user_name": _name(request.user)}
        wanted = {column: name for column, name in names.items() if name}
        conditions = "".join(f" AND {column} = ${number}" for number, column in enumerate(wanted, 3))
        rows = await self._database.fetch(
            f"SELECT entry, ({_TURN_COUNT}) FROM {{schema}}.threads WHERE cursor < $1{conditions} "
            "ORDER BY cursor DESC LIMIT $2",
            request.after.encode() if request.after else b"\xff",
            request.limit,
            *wanted.values(),
        )
        return [StoredThread(ThreadEntry.model_validate_json(entry), count) for entry, count in rows]

    async def turns(self, thread_id: str, start: int = 0, limit: int | None = None) -> list[Turn]:
        rows = await self._database.fetch(f"SELECT turn {_TURNS} OFFSET $2 LIMIT $3", thread_id.encode(), start, limit)
        return [Turn.model_validate_json(row["turn"]) for row in rows]

    async def truncate(self, thread_id: str, count: int) -> None:
        await self._database.write("truncate_turns", thread_id.encode(), count)

    async def delete(self, thread_id: str) -> None:
        await self.delete_fenced(thread_id, ())

    async def delete_fenced(self, thread_id: str, leases: Sequence[Lease]) -> None:
        await self._database.write("delete_thread", thread_id.encode(), *_columns(leases))

    def thread_keys(self) -> AsyncIterator[str]:
        return self._distinct("thread", "turns", "place IS NOT NULL")

    async def leases(self, thread_id: str) -> list[Lease]:
        rows = await self._database.fetch(f"SELECT run, fence {_TURNS}", thread_id.encode())
        return [Lease(run.decode(), fence) for run, fence in rows]


class PostgresFileStore(PostgresStore):
    """Serves as a session data store and as an artifact store. See `FencedDataStore` and `MovableDataStore` too."""

    async def get(self, owner: str, name: str) -> bytes | None:
        rows = await self._database.fetch(
            "SELECT data FROM {schema}.files WHERE kind = $1 AND owner = $2 AND name_digest = sha256($3)",
            self._kind,
            owner.encode(),
            name.encode(),
        )
        return rows[0]["data"] if rows else None

    async def put(self, owner: str, name: str, data: bytes | None) -> None:
        await self._put(owner, None, None, name.encode(), data)

    async def fence(self, owner: str, lease: Lease) -> None:
        await self._put(owner, lease.run_id.encode(), lease.attempt, None, None)

    async def put_fenced(self, owner: str, lease: Lease, name: str, data: bytes | None) -> None:
        await self._put(owner, lease.run_id.encode(), lease.attempt, name.encode(), data)

    async def _put(
        self, owner: str, run: bytes | None, attempt: int | None, name: bytes | None, data: bytes | None
    ) -> None:
        write = self._database.write_alone if data and len(data) > LARGE_FILE_BYTES else self._database.write
        with reserve(allowed=may_use_reserve() or data is None):
            await write("put_file", owner.encode(), self._kind, run, attempt, name, data)

    async def names(self, owner: str) -> list[str]:
        rows = await self._database.fetch(
            "SELECT name FROM {schema}.files WHERE kind = $1 AND owner = $2", self._kind, owner.encode()
        )
        return sorted(row["name"].decode() for row in rows)

    async def delete(self, owner: str) -> None:
        await self.delete_fenced(owner, ())

    async def delete_fenced(self, owner: str, leases: Sequence[Lease]) -> None:
        await self._database.write("delete_files", owner.encode(), self._kind, *_columns(leases))

    def owners(self) -> AsyncIterator[str]:
        return self._distinct("owner", "files", "kind = $2", self._kind)


def _put_turn_argument(thread_id: str, lease: Lease, turn: Turn | None) -> tuple[object, ...]:
    """With no turn, it only fences."""
    listed: tuple[bytes | None, ...] = (None, None, None, None)
    if turn and (entry := entry_for(thread_id, turn)):
        listed = (cursor_of(entry).encode(), _name(entry.tenant), _name(entry.user), encode(entry))
    return thread_id.encode(), lease.run_id.encode(), lease.attempt, turn and turn.encode(), *listed


def _name(name: str | None) -> bytes | None:
    return name.encode() if name else None


def _columns(leases: Sequence[Lease]) -> tuple[list[bytes], list[int]]:
    """The runs, and their attempts."""
    return [lease.run_id.encode() for lease in leases], [lease.attempt for lease in leases]
