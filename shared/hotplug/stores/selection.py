"""The stores that a run uses."""

from dataclasses import dataclass, field, fields

from hotplug.extensions import stores
from hotplug.extensions.facade import Extensions
from hotplug.stores import memory


@dataclass(frozen=True, slots=True, eq=False)
class Stores:
    """Each field is named after its kind."""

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
