"""Stored vectors mean nothing to another embedding model, so a change may not give them one."""

from typing import NamedTuple

from hotplug.data.errors import DataLoss
from hotplug.extensions.stores import EmbeddingStore

BEAR_ON_VECTORS = ("embedding_provider", "context_adapter", "alias")


class VectorUse(NamedTuple):
    models: dict[str, str]
    """By embedding provider."""
    needs: list[set[str]]
    """Each component's dependencies. One that needs both a store and a provider pairs them."""

    def paired_with(self, store: str) -> set[str]:
        return {self.models[each] for needs in self.needs if store in needs for each in needs if each in self.models}


async def check_vectors(component: str, store: EmbeddingStore, before: VectorUse, after: VectorUse) -> None:
    stored = set(await store.models())
    newly_paired = after.paired_with(component) - before.paired_with(component)
    swapped_in = {model for provider, model in after.models.items() if before.models.get(provider) in stored}
    if stored and (foreign := (newly_paired | swapped_in) - stored):
        raise DataLoss(
            f"Its vectors come from {', '.join(sorted(stored))}, and would be searched with {min(foreign)}. "
            "Keep the model, or pass --abandon-data and ingest again."
        )
