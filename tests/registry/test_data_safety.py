import asyncio

import pytest

from hotplug.extensions.stores import Passage
from hotplug.stores.memory import MemorySessionStore
from hotplug.types.errors import DataLoss

MEMORY = {"type": "memory"}


class Embedder:
    def __init__(self, model):
        self.model = model

    async def embed(self, texts):
        return [[1.0] for _ in texts]


@pytest.mark.parametrize(
    "act",
    [
        lambda registry, **flag: registry.replace("session_store:main", MemorySessionStore(), **flag),
        lambda registry, **flag: registry.apply({"session_stores": {"default": MEMORY}}, **flag),
        lambda registry, **flag: registry.apply(
            {"session_stores": {"other": MEMORY}, "aliases": {"default": "session_store:other"}}, **flag
        ),
        lambda registry, **flag: registry.remove("session_store:main", **flag),
        lambda registry, **flag: registry.reload("session_store:main", **flag),
        lambda registry, **flag: registry.apply({}, prune=True, **flag),
        lambda registry, **flag: registry.rollback(**flag),
    ],
    ids=["swap", "a new default", "an aliased default", "remove", "reload", "prune", "rollback"],
)
async def test_leaving_a_store_behind_takes_abandon_data(registry, act):
    await registry.register("session_store:main", MEMORY)

    with pytest.raises(DataLoss, match=r"session_store:main.*--abandon-data"):
        await act(registry)

    assert (await act(registry, abandon_data=True)).committed


async def test_a_store_may_be_renamed_while_it_reaches_the_same_data(registry):
    await registry.register("session_store:main", store := MemorySessionStore())
    await registry.register("session_store:default", store)

    assert (await registry.remove("session_store:main")).committed


@pytest.fixture
async def library(registry):
    await registry.register("embedding_provider:small", Embedder("small-1"))
    await registry.register("embedding_provider:large", Embedder("large-1"))
    await registry.register("alias:default", "embedding_provider:small")
    await registry.register("context_adapter:docs", {"type": "rag"})
    return registry


NEW_MODEL = {
    "the provider's model": lambda registry: registry.replace("embedding_provider:small", Embedder("small-2")),
    "the alias": lambda registry: registry.replace("alias:default", "embedding_provider:large"),
    "the adapter": lambda registry: registry.replace(
        "context_adapter:docs", {"type": "rag", "embedding_provider": "large"}
    ),
}


async def fill(registry):
    store = registry.extensions.embedding_stores.get("default")
    await store.put("small-1", "a.md", "digest", [Passage(text="a", source="a.md")], [[1.0]])


@pytest.mark.parametrize("way", NEW_MODEL)
async def test_stored_vectors_may_not_get_another_model(library, way):
    await fill(library)

    with pytest.raises(DataLoss, match="vectors come from small-1"):
        await NEW_MODEL[way](library)


@pytest.mark.parametrize("way", NEW_MODEL)
async def test_an_empty_store_may_get_another_model(library, way):
    assert (await NEW_MODEL[way](library)).committed


async def test_the_same_model_or_an_unused_one_may_change_beside_stored_vectors(library):
    await fill(library)

    assert (await library.replace("embedding_provider:small", Embedder("small-1"))).committed
    assert (await library.replace("embedding_provider:large", Embedder("large-2"))).committed


async def test_vectors_that_were_abandoned_do_not_block_later_changes(library):
    await fill(library)
    await library.replace("embedding_provider:small", Embedder("small-2"), abandon_data=True)

    assert (await library.replace("context_adapter:docs", {"type": "rag", "top_k": 2})).committed


@pytest.fixture
async def chat(registry):
    await registry.register_model("default", {"type": "scripted", "replies": ["Hi"]})
    await registry.register_agent("chat", {})
    return registry.agent("chat")


@pytest.mark.parametrize("section", ["run_stores", "runtime_event_stores", "session_stores"])
async def test_a_store_may_not_take_the_place_of_an_implicit_one_that_holds_data(registry, chat, section):
    await chat.invoke("Hello", thread_id="t")

    with pytest.raises(DataLoss, match="before the first run"):
        await registry.apply({section: {"main": MEMORY}})

    assert len((await registry.runtime.thread_messages("t")).messages) == 2
    assert (await registry.apply({section: {"main": MEMORY}}, abandon_data=True)).committed


async def test_a_store_may_take_the_place_of_an_implicit_one_that_no_run_wrote_to(registry, chat):
    await chat.invoke("Hello")

    assert (await registry.register("session_store:main", MEMORY)).committed


async def test_a_store_may_not_take_the_place_of_an_implicit_one_under_a_running_run(registry):
    started = asyncio.Event()

    async def slow(input, ctx):
        started.set()
        await asyncio.Event().wait()

    await registry.register_agent("slow", slow)
    await registry.agent("slow").start("Go", thread_id="t")
    await started.wait()

    with pytest.raises(DataLoss, match="artifact_store:main"):
        await registry.register("artifact_store:main", MEMORY)
