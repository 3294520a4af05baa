"""What each kind of store must offer. `hotplug.testkit.contracts` checks an implementation.

Every write may be repeated, so that a caller who is unsure can send it again. A write that takes a `Lease` raises
`Fenced` once the store has seen a later attempt of that run. A store that is away either waits for its server, or
raises `Unavailable`; the run is then taken up again.

Each kind has one protocol that is required. The others are optional additions.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Protocol, TypeAlias, TypeGuard, TypeVar, runtime_checkable

from hotplug.types.base import Json, Record
from hotplug.types.events import Batch
from hotplug.types.ids import Position
from hotplug.types.messages import Turn
from hotplug.types.plans import Balance, Reservation
from hotplug.types.run_filter import Found, Search
from hotplug.types.runs import Lease, RunRecord
from hotplug.types.steps import Commit, Execution
from hotplug.types.threads import ListThreads, StoredThread
from hotplug.types.traffic import Bucket, Ranking, TrafficEntry
from hotplug.types.usage import UsageEntry

T = TypeVar("T")


@runtime_checkable
class Store(Protocol):
    """What every kind of store has."""

    async def identity(self) -> str:
        """A UUID kept inside the data: the same for two entries exactly when they reach the same data."""


@runtime_checkable
class RunStore(Store, Protocol):
    """Each run's record, and the lists that it appears in."""

    async def get(self, run_id: str) -> RunRecord | None: ...

    async def swap(self, old: RunRecord | None, new: RunRecord) -> bool:
        """Stores `new` if the stored record has the version of `old`, or is absent where `old` is None.

        A record with a `tombstone` replaces the stored one whole: its `invoke` and `output` go too.
        """

    async def page(self, label: str, after: str | None, limit: int, *, oldest_first: bool = False) -> list[RunRecord]:
        """Records with the label, beyond the cursor `after`, without their `invoke` and `output`."""

    async def delete(self, record: RunRecord) -> None: ...


@runtime_checkable
class SearchableRunStore(Protocol):
    """Optional, for a run store with indexes. Without it, a filter reads through one of the lists of `page`."""

    async def search(self, search: Search) -> Found:
        """Up to `search.limit` root runs. The store may stop early, and need not apply every field of the filter.

        It can go by the filter's fields, or match its `label_groups` with records' `labels` and `search_labels`.
        """


@runtime_checkable
class ReplicatedRunStore(Protocol):
    """Optional, for a run store whose failover can lose its latest writes. NATS keeps an invoke until this returns."""

    async def replicated(self, run_ids: Sequence[str]) -> list[bool]:
        """Returns once the records would survive a failover, with False for each that one has lost already."""


@runtime_checkable
class Ledger(Protocol):
    """Optional, for a run store that keeps usage and budgets, which outlast the runs.

    Its `swap` also adds `usage_added(old, new)` from `hotplug.types.usage`, if and only if it replaces the record.
    """

    async def usage_days(self) -> list[str]:
        """The days that have usage, in order."""

    def usage_on(self, day: str, tenant: str | None = None) -> AsyncIterator[UsageEntry]:
        """A day's usage, of one tenant or of all. A key may come several times, and its counts then add up."""

    async def anonymize_usage(self, tenant: str | None, user: str | None) -> None:
        """Takes a user's name out of a tenant's usage, or with no `user` every name. The totals stay."""

    async def reserve(self, tenant: str, hold_id: str, reservations: Sequence[Reservation], now: float) -> bool:
        """Holds all the amounts, or none if an account is over its `max_total`. A later period starts at zero."""

    async def settle(
        self, tenant: str, hold_id: str, reservations: Sequence[Reservation], used: Sequence[float]
    ) -> None:
        """Replaces each amount that is held by what was used, once, in the accounts whose period is still the same."""

    async def balances(self, tenant: str, accounts: Sequence[str] | None = None) -> dict[str, Balance]:
        """Of those accounts that have one, or of all."""

    def tenants_with_balances(self) -> AsyncIterator[str]: ...

    async def put_usage(self, day: str, entries: Sequence[UsageEntry]) -> None:
        """Replaces a day's usage, for `hotplug migrate`."""

    async def put_balances(self, tenant: str, balances: Mapping[str, Balance]) -> None:
        """Replaces a tenant's balances, for `hotplug migrate`."""


@runtime_checkable
class TrafficLedger(Protocol):
    """Optional, for a run store that counts runs in buckets of time. See `hotplug.types.traffic`.

    Its `swap` also logs `sample_added(old, new)`, if and only if it replaces the record.
    """

    async def fold_traffic(self, now: float) -> bool:
        """Replaces a page of the log by what `folded` makes of it, once, and drops the buckets that have expired.

        Returns whether the log may have more.
        """

    async def traffic(self, buckets: Sequence[Bucket], tenant: str | None) -> list[TrafficEntry]:
        """The entries of one tenant, or those for all runs. The buckets are of one range."""

    async def top_tenants(self, buckets: Sequence[Bucket], ranking: Ranking, limit: int) -> list[str]:
        """Those with the most of a count, the highest first. It may go by each bucket's first few hundred alone."""

    async def traffic_in(self, bucket: Bucket) -> list[TrafficEntry]:
        """All of a bucket's entries, for `hotplug migrate`."""

    async def put_traffic(self, bucket: Bucket, entries: Sequence[TrafficEntry]) -> None:
        """Replaces a bucket's entries, for `hotplug migrate`."""


@runtime_checkable
class SnapshotStore(Store, Protocol):
    """A run's steps, each a line of JSON."""

    async def open(self, lease: Lease) -> tuple[list[bytes], Batch | None]:
        """Fences earlier attempts. Returns every step, and the last `unlogged`."""

    async def append(self, lease: Lease, position: int, steps: Sequence[bytes], unlogged: Batch) -> None:
        """Adds steps, if any, after the first `position`, and replaces the events that the log may still lack."""

    async def delete(self, run_id: str) -> None: ...


@runtime_checkable
class RuntimeEventStore(Store, Protocol):
    """One log for each root run."""

    async def open(self, lease: Lease) -> Position:
        """Fences earlier attempts. Returns the position of the last event."""

    async def append(self, lease: Lease, batch: Batch) -> None:
        """Raises `Conflict` if the batch would leave a gap."""

    async def read(self, run_id: str, after: Position, limit: int) -> list[Batch]:
        """The next events: none only at the log's end, and never more than `limit`."""

    async def cursor(self, run_id: str, reader: str) -> Position: ...

    async def advance(self, run_id: str, reader: str, position: Position) -> None:
        """Moves a reader's cursor, and only forward."""

    async def delete(self, run_id: str) -> None: ...


@runtime_checkable
class SessionStore(Store, Protocol):
    """Each thread's turns, in the order in which they began."""

    async def open(self, thread_id: str, lease: Lease) -> None:
        """Fences earlier attempts."""

    async def put(self, thread_id: str, lease: Lease, turn: Turn) -> None:
        """Appends a turn, or replaces the one that was put under that lease's `run_id`, where it stands."""

    async def turns(self, thread_id: str, start: int = 0, limit: int | None = None) -> list[Turn]: ...

    async def delete(self, thread_id: str) -> None: ...


@runtime_checkable
class RewindableSessionStore(Protocol):
    """Optional, for `threads.rewind`."""

    async def truncate(self, thread_id: str, count: int) -> None:
        """Drops all but the first `count` turns, at once. The fences stay."""


@runtime_checkable
class BulkSessionStore(Protocol):
    """Optional, for a `threads.fork` that does not wait for the store once for each turn."""

    async def put_many(self, thread_id: str, turns: Mapping[Lease, Turn]) -> None:
        """Does what `put` would for each, in order. The turns all have the same `thread`, and there is one at least."""


@runtime_checkable
class ListableSessionStore(Protocol):
    """Optional, for `threads.list`.

    Each `put` gives its thread the entry `entry_for(thread_id, turn)`, unless that is None or the thread has a later
    one. A `delete` removes the entry. The functions are in `hotplug.types.threads`.
    """

    async def threads(self, request: ListThreads) -> list[StoredThread]:
        """Up to `request.limit` matching threads whose `cursor_of` is below `request.after`, the highest first."""


@runtime_checkable
class ExecutionStore(Store, Protocol):
    """The tool calls of each root run."""

    async def put(self, lease: Lease, executions: Sequence[Execution]) -> None:
        """Stores each under its key. With none, it only fences earlier attempts."""

    async def executions(self, run_id: str) -> list[Execution]:
        """In the order in which they started."""

    async def delete(self, run_id: str) -> None: ...


@runtime_checkable
class SessionDataStore(Store, Protocol):
    """The values of `ctx.session` and `ctx.memory`. Their owner is a thread, a run that has none, or a user."""

    async def get(self, owner: str, key: str) -> bytes | None: ...

    async def put(self, owner: str, key: str, value: bytes | None) -> None:
        """None removes the key."""

    async def delete(self, owner: str) -> None: ...


@runtime_checkable
class ArtifactStore(Store, Protocol):
    """The files of `ctx.artifacts`. Their owner is a thread, or a run that has none."""

    async def get(self, owner: str, name: str) -> bytes | None: ...
    async def put(self, owner: str, name: str, data: bytes) -> None: ...
    async def names(self, owner: str) -> list[str]: ...
    async def delete(self, owner: str) -> None: ...


@runtime_checkable
class ListableDataStore(SessionDataStore, Protocol):
    """Optional, for `forget`, `ctx.memory.all()` and what is built on that."""

    async def names(self, owner: str) -> list[str]:
        """The owner's keys, sorted."""


@runtime_checkable
class FencedDataStore(Protocol):
    """A session data store or an artifact store that refuses the writes of a replica which has lost its run.

    Without these methods, a run checks its lease just before it calls `put`. A replica that freezes in between can then
    overwrite what its successor wrote.
    """

    async def fence(self, owner: str, lease: Lease) -> None:
        """Refuses that run's earlier attempts from now on, until the owner is deleted."""

    async def put_fenced(self, owner: str, lease: Lease, key: str, value: bytes | None, /) -> None:
        """As `put`, or raises `Fenced`. An artifact is never None."""


@runtime_checkable
class FencedDeleteStore(Protocol):
    """A store with fences that can delete data and keep them, in one step.

    Without this method, a delete is followed by a new fence. A replica that thaws in between can write once more.
    """

    async def delete_fenced(self, key: str, leases: Sequence[Lease], /) -> None:
        """As `delete`, but each lease's earlier attempts stay refused, until a plain `delete` of that key."""


JointWriter: TypeAlias = Callable[[Commit], Awaitable[None]]


@runtime_checkable
class JointStore(Protocol):
    """A snapshot store that can take a whole commit in one round trip, for the stores that share its server."""

    def joint_writer(
        self, events: RuntimeEventStore, executions: ExecutionStore, sessions: SessionStore
    ) -> JointWriter | None:
        """None unless it can write for these stores.

        The writer stores a commit's steps, events and executions, all or none, and its turn. It refuses what the single
        stores would refuse. It is never given a commit that has children.
        """


def offers(store: object, addition: Callable[..., T]) -> TypeGuard[T]:
    """Whether a store's class has an addition's methods. A wrapper that only forwards them would be bypassed."""
    return issubclass(type(store), addition)  # type: ignore[arg-type]


class Passage(Record):
    """A piece of a document, as an embedding store keeps and finds it."""

    text: str
    source: str
    metadata: dict[str, Json] = {}
    score: float = 0
    """Cosine similarity to the query, in a search's results."""


@runtime_checkable
class EmbeddingStore(Store, Protocol):
    """Passages with their vectors. Each embedding model has a space of its own."""

    async def put(
        self, model: str, source: str, digest: str, passages: Sequence[Passage], vectors: Sequence[Sequence[float]]
    ) -> None:
        """Replaces all that came from `source`, at once. With no passages, it removes the source."""

    async def digests(self, model: str) -> dict[str, str]:
        """By source."""

    async def search(
        self, model: str, vector: Sequence[float], limit: int, where: Mapping[str, Json] | None = None
    ) -> list[Passage]:
        """The nearest passages whose metadata has every value in `where`."""

    async def models(self) -> list[str]:
        """The models that have vectors here."""


@runtime_checkable
class MovableSessionStore(Protocol):
    """Optional, so that `hotplug migrate` can move a session store's data out of it."""

    def thread_keys(self) -> AsyncIterator[str]:
        """Every thread that has turns."""

    async def leases(self, thread_id: str) -> list[Lease]:
        """For each of the thread's turns, in order, the latest lease of the run that put it."""


@runtime_checkable
class MovableDataStore(Protocol):
    """The same for a session data store or an artifact store."""

    def owners(self) -> AsyncIterator[str]: ...
    async def names(self, owner: str) -> list[str]: ...


@runtime_checkable
class MovableEmbeddingStore(Protocol):
    """The same for an embedding store."""

    async def passages(self, model: str, source: str) -> tuple[Sequence[Passage], Sequence[Sequence[float]]]:
        """All that came from the source, and a vector for each."""
