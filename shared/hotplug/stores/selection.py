"""The stores that a run uses."""

import asyncio
from dataclasses import dataclass, field, fields

from hotplug.extensions import stores
from hotplug.extensions.facade import Extensions
from hotplug.extensions.stores import FencedDataStore, JointStore, JointWriter, offers
from hotplug.stores import memory
from hotplug.types.runs import RunRecord


@dataclass(frozen=True, slots=True, eq=False)
class Stores:
    """One store of each kind. Each field is named after its kind."""

    run: stores.RunStore = field(default_factory=memory.MemoryRunStore)
    snapshot: stores.SnapshotStore = field(default_factory=memory.MemorySnapshotStore)
    runtime_event: stores.RuntimeEventStore = field(default_factory=memory.MemoryEventStore)
    session: stores.SessionStore = field(default_factory=memory.MemorySessionStore)
    execution: stores.ExecutionStore = field(default_factory=memory.MemoryExecutionStore)
    session_data: stores.SessionDataStore = field(default_factory=memory.MemoryFileStore)
    artifact: stores.ArtifactStore = field(default_factory=memory.MemoryFileStore)

    def kinds_in_use(self, *, running: bool) -> list[str]:
        """Of stores in memory, the kinds that hold data. While runs are `running`, any of them may be about to."""
        return [f"{each.name}_store" for each in fields(self) if running or not getattr(self, each.name).is_empty()]

    def overlaid(self, pinned: Extensions) -> "Stores":
        """The stores of a pinned snapshot, with these for the points that it leaves empty."""

        def choose(name: str) -> object:
            registered = pinned.default(f"{name}_store")
            return getattr(self, name) if registered is None else registered

        return pinned.derived(self, lambda: Stores(*(choose(each.name) for each in fields(self))))  # type: ignore[arg-type]

    def joint_writer(self) -> JointWriter | None:
        """What stores a commit in one round trip, if these stores share a server."""
        if offers(self.snapshot, JointStore):
            return self.snapshot.joint_writer(self.runtime_event, self.execution, self.session)
        return None

    async def fence_thread_data(self, record: RunRecord) -> None:
        """Keeps a run's earlier attempts from writing its turn, session data and artifacts."""
        lease = record.thread_lease
        fenced = [store for store in (self.session_data, self.artifact) if offers(store, FencedDataStore)]
        calls = [store.fence(record.data_key, lease) for store in fenced]
        if record.thread_key:
            calls.append(self.session.open(record.thread_key, lease))
        await asyncio.gather(*calls)
