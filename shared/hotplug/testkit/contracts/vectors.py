"""The embedding store's contract."""

from random import Random

import pytest

from hotplug.extensions.stores import EmbeddingStore, Passage
from hotplug.testkit.contracts.base import ODD_TEXT, StoreContract


async def _put(store: EmbeddingStore, source: str, model: str = "m", **vectors: list[float]) -> None:
    passages = [Passage(text=text, source=source, metadata={"of": source}) for text in vectors]
    await store.put(model, source, "-".join(vectors), passages, list(vectors.values()))


class EmbeddingStoreContract(StoreContract):
    """The tests that an embedding store must pass."""

    async def test_search_ranks_by_cosine_similarity(self, store: EmbeddingStore) -> None:
        await _put(store, "a", east=[9, 0], north=[0, 1], between=[0.1, 0.1])
        found = await store.search("m", [0, 5], 2)
        assert [passage.text for passage in found] == ["north", "between"]
        assert [passage.score for passage in found] == pytest.approx([1, 0.7071], abs=1e-3)

    async def test_the_filter_applies_before_the_limit(self, store: EmbeddingStore) -> None:
        await _put(store, "a", near=[1, 0])
        await _put(store, ODD_TEXT, far=[0, 1])
        assert [passage.text for passage in await store.search("m", [1, 0], 1, {"of": ODD_TEXT})] == ["far"]

    async def test_a_source_is_replaced_whole_also_after_a_search(self, store: EmbeddingStore) -> None:
        await _put(store, "a", one=[1, 0], two=[1, 0])
        await store.search("m", [1, 0], 5)
        await _put(store, "a", three=[1, 0])
        assert [passage.text for passage in await store.search("m", [1, 0], 5)] == ["three"]
        assert await store.digests("m") == {"a": "three"}

    async def test_a_source_and_its_digest_may_be_of_any_length(self, store: EmbeddingStore) -> None:
        text = Random(1).randbytes(20_000).hex() + "\0"
        for source in (text + "a", text + "b"):
            await store.put("m", source, text, [Passage(text="one", source=source)], [[1, 0]])
        assert await store.digests("m") == {text + "a": text, text + "b": text}

    async def test_each_model_has_a_space_of_its_own_while_it_has_vectors(self, store: EmbeddingStore) -> None:
        await _put(store, "a", "m", one=[1, 0])
        await _put(store, "a", "other", two=[1, 0, 0])
        await _put(store, "a", "m")
        assert (await store.models(), await store.search("m", [1, 0], 5)) == (["other"], [])
