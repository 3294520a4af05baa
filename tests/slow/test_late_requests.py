"""A request that a frozen replica holds, begun or not, is dropped there, since its caller has moved on."""

import asyncio

from hotplug import Client
from hotplug.nats.pulse import MAX_SILENCE
from tests.harness import Fleet, eventually

PROVIDER = {"type": "scripted", "replies": ["Hello"]}
RETRIEVAL = {
    "embedding_providers": {"default": {"type": "python", "target": "embedder.py:Embedder"}},
    "embedding_stores": {"default": {"type": "redis"}},
    "context_adapters": {"docs": {"type": "rag"}},
}
EMBEDDER = """
class Embedder:
    model = "flat"

    async def embed(self, texts):
        return [[1.0, 0.0] for _ in texts]
"""
BLOCKING_EMBEDDER = f"""
import time

class Embedder:
    model = "flat"

    async def embed(self, texts):
        if "Slow" in texts[0]:
            time.sleep({MAX_SILENCE})
        return [[1.0, 0.0] for _ in texts]
"""
GATED_TOOL = """
import pathlib, time

pathlib.Path({folder!r}, "loading").touch()
while not pathlib.Path({folder!r}, "open").exists():
    time.sleep(0.02)

def late() -> str:
    return "late"
"""


async def freeze_in_mid_prepare(fleet, registry):
    """Returns the task that is applying a change, for which the registry has asked the runtime to prepare."""
    fleet.write("gated.py", GATED_TOOL.format(folder=str(fleet.folder)))
    applying = asyncio.create_task(fleet.apply({"tools": {"late": {"type": "python", "target": "gated.py:late"}}}))
    await eventually((fleet.folder / "loading").exists, "the runtime to load the code")
    registry.freeze()
    (fleet.folder / "open").touch()
    answered, _ = await asyncio.wait([applying], timeout=MAX_SILENCE)  # The freeze's length is what is under test.
    assert not answered
    return applying


async def give_up_during_a_freeze(replica, request):
    replica.freeze()
    asking = asyncio.create_task(request)
    answered, _ = await asyncio.wait([asking], timeout=MAX_SILENCE)  # The freeze's length is what is under test.
    asking.cancel()
    replica.thaw()
    assert not answered


async def test_a_registry_that_wakes_makes_no_change_that_was_given_up(servers, tmp_path):
    async with Fleet(servers, tmp_path) as fleet:
        (registry,) = fleet.live("registry")
        await give_up_during_a_freeze(registry, fleet.client.register("chat_provider:late", PROVIDER))

        await fleet.client.register("chat_provider:next", PROVIDER)

        assert [each.id for each in await fleet.client.components("chat_provider")] == ["chat_provider:next"]


async def test_a_registry_that_wakes_in_mid_prepare_commits_no_change_that_was_given_up(servers, tmp_path):
    async with Fleet(servers, tmp_path) as fleet:
        (registry,) = fleet.live("registry")
        applying = await freeze_in_mid_prepare(fleet, registry)
        applying.cancel()
        registry.thaw()

        assert (await fleet.client.register("chat_provider:next", PROVIDER)).revision == 1
        assert await fleet.client.components("tool") == []


async def test_a_registry_that_wakes_in_mid_prepare_commits_for_a_caller_that_asks_again(servers, tmp_path):
    async with Fleet(servers, tmp_path) as fleet:
        (registry,) = fleet.live("registry")
        applying = await freeze_in_mid_prepare(fleet, registry)
        registry.thaw()

        assert (await applying).revision == 1
        assert [each.id for each in await fleet.client.components("tool")] == ["tool:late"]


async def test_a_runtime_that_wakes_deletes_no_documents_for_a_request_that_was_given_up(servers, tmp_path):
    async with Fleet(servers, tmp_path, ack_wait=10) as fleet:
        fleet.write("embedder.py", EMBEDDER)
        await fleet.apply(RETRIEVAL)
        await fleet.client.put_document("kept", "Some text.")
        await give_up_during_a_freeze(fleet.runtimes[0], fleet.client.delete_documents(id="kept"))

        await fleet.client.put_document("next", "More text.")

        assert await fleet.client.delete_documents(id="kept") == 1


async def test_an_upload_is_stored_though_its_embedder_blocks_for_as_long_as_a_freeze(servers, tmp_path):
    async with Fleet(servers, tmp_path) as fleet:
        fleet.write("embedder.py", BLOCKING_EMBEDDER)
        await fleet.apply(RETRIEVAL)

        await fleet.client.put_document("slow", "Slow text.")

        assert await fleet.client.delete_documents(id="slow") == 1


async def test_a_caller_with_little_patience_asks_again_when_its_request_is_dropped(servers, tmp_path):
    async with Fleet(servers, tmp_path) as fleet, Client(settings=fleet.client.settings, patience=1) as client:
        (registry,) = fleet.live("registry")
        registry.freeze()
        asking = asyncio.create_task(client.register("chat_provider:late", PROVIDER))
        await asyncio.wait([asking], timeout=MAX_SILENCE + 1.5)  # The second try outlasts the patience.
        registry.thaw()

        assert (await asking).revision == 1
