"""The stores that a run uses."""

import asyncio
from dataclasses import dataclass, field, replace

from hotplug.extensions import stores
from hotplug.extensions.facade import Extensions
from hotplug.extensions.stores import FencedDataStore, JointStore, JointWriter, offers
from hotplug.stores import memory
from hotplug.stores.large_values import LargeValues, large_values_in
from hotplug.types.runs import RunRecord, memory_key

KINDS = ("run", "snapshot", "runtime_event", "session", "execution", "session_data", "artifact")


@dataclass(frozen=True, slots=True, eq=False)
class Stores:
    """One store of each kind. Each of those fields is named after its kind."""

    run: stores.RunStore = field(default_factory=memory.MemoryRunStore)
    snapshot: stores.SnapshotStore = field(default_factory=memory.MemorySnapshotStore)
    runtime_event: stores.RuntimeEventStore = field(default_factory=memory.MemoryEventStore)
    session: stores.SessionStore = field(default_factory=memory.MemorySessionStore)
    execution: stores.ExecutionStore = field(default_factory=memory.MemoryExecutionStore)
    session_data: stores.SessionDataStore = field(default_factory=memory.MemoryFileStore)
    artifact: stores.ArtifactStore = field(default_factory=memory.MemoryFileStore)
    large_values: LargeValues = field(default_factory=LargeValues)

    def kinds_in_use(self, *, running: bool) -> list[str]:
        """Of stores in memory, the kinds that hold data. While runs are `running`, any of them may be about to."""
        return [f"{kind}_store" for kind in KINDS if running or not getattr(self, kind).is_empty()]

    def overlaid(self, pinned: Extensions) -> "Stores":
        """The stores of a pinned snapshot, with these for the points that it leaves empty."""

        def choose(name: str) -> object:
            registered = pinned.default(f"{name}_store")
            return getattr(self, name) if registered is None else registered

        return pinned.derived(self, lambda: Stores(*map(choose, KINDS)).keeping_values_apart())  # type: ignore[arg-type]

    def keeping_values_apart(self) -> "Stores":
        """These stores, with large values in the artifact store."""
        values = large_values_in(self.artifact)
        return replace(self._logs_with(values), run=values.attached_to(self.run))

    def for_run(self, record: RunRecord) -> "Stores":
        """For a run's writes, such as one attempt's. Its steps, events and turn then share each large value."""
        if self.large_values.artifacts is None:
            return self
        return self._logs_with(self.large_values.for_run(record, fenced=record.attempt > 0))

    def _logs_with(self, values: LargeValues) -> "Stores":
        return replace(
            self,
            snapshot=values.attached_to(self.snapshot),
            runtime_event=values.attached_to(self.runtime_event),
            session=values.attached_to(self.session),
            large_values=values,
        )

    def joint_writer(self) -> JointWriter | None:
        """What stores a commit in one round trip, if these stores share a server."""
        if offers(self.snapshot, JointStore):
            return self.snapshot.joint_writer(self.runtime_event, self.execution, self.session)
        return None

    async def fence_thread_data(self, record: RunRecord) -> None:
        """Keeps a run's earlier attempts from writing its turn, session data, artifacts and its user's memory."""
        lease = record.thread_lease
        fenced = [store for store in (self.session_data, self.artifact) if offers(store, FencedDataStore)]
        calls = [store.fence(record.data_key, lease) for store in fenced]
        if record.thread_key:
            calls.append(self.session.open(record.thread_key, lease))
        # A memory's fences are kept for good, so only a run that can have a writer left gets one.
        if record.user and record.crashes and offers(self.session_data, FencedDataStore):
            calls.append(self.session_data.fence(memory_key(record.tenant, record.user), lease))
        await asyncio.gather(*calls)
