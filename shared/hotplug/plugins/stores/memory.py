"""`type: memory`."""

from hotplug.engine.stores import Stores
from hotplug.extensions.factories import Factory, Site
from hotplug.plugins.stores.vectors import MemoryEmbeddingStore


class MemorySpec(Factory):
    """Lives and dies with the process, so a fleet refuses it."""

    in_memory = True

    async def build(self, site: Site) -> object:
        if site.kind == "embedding_store":
            return MemoryEmbeddingStore()
        return getattr(Stores(), site.kind.removesuffix("_store"))
