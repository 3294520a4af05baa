"""`type: memory`."""

from hotplug.extensions.factories import BuildContext, Factory
from hotplug.stores.selection import Stores
from hotplug.stores.vectors import MemoryEmbeddingStore


class MemorySpec(Factory):
    """Lives and dies with the process, so a fleet refuses it."""

    in_memory = True

    async def build(self, build_context: BuildContext) -> object:
        if build_context.kind == "embedding_store":
            return MemoryEmbeddingStore()
        return getattr(Stores(), build_context.kind.removesuffix("_store"))
