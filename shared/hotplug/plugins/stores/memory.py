"""`type: memory`."""

from pkgutil import resolve_name

from hotplug.extensions.factories import Factory, Site

_STORES = {
    "run_store": "hotplug.engine.memory:MemoryRunStore",
    "snapshot_store": "hotplug.engine.memory:MemorySnapshotStore",
    "runtime_event_store": "hotplug.engine.memory:MemoryEventStore",
    "session_store": "hotplug.engine.memory:MemorySessionStore",
    "execution_store": "hotplug.engine.memory:MemoryExecutionStore",
    "session_data_store": "hotplug.engine.memory:MemoryFileStore",
    "artifact_store": "hotplug.engine.memory:MemoryFileStore",
    "embedding_store": "hotplug.plugins.stores.vectors:MemoryEmbeddingStore",
}


class MemorySpec(Factory):
    """Lives and dies with the process, so a fleet refuses it."""

    in_memory = True

    async def build(self, site: Site) -> object:
        return resolve_name(_STORES[site.kind])()
