"""A cancel reaches the model's server."""

import asyncio

import pytest

from hotplug import Agent, AgentRuntime, Extensions
from hotplug.plugins.providers.anthropic import AnthropicSpec
from hotplug.plugins.providers.openai import OpenAISpec
from tests.plugins.providers.server import KEY, ModelServer, Say


class Watched(ModelServer):
    def __init__(self):
        super().__init__()
        self.left = asyncio.Event()

    async def _answer(self, request):
        try:
            return await super()._answer(request)
        except asyncio.CancelledError:  # How aiohttp tells a handler that its client has gone.
            self.left.set()
            raise


@pytest.mark.parametrize("spec", [OpenAISpec, AnthropicSpec])
async def test_a_cancel_closes_the_providers_connection(spec):
    async with (
        Watched() as server,
        spec(model="m", base_url=server.url, api_key=KEY) as provider,
        AgentRuntime(Extensions()) as runtime,
    ):
        runtime.extensions().chat_providers.register("default", provider)
        runtime.extensions().agents.register("a", Agent())
        server.will(Say("So far", stall=True))
        run = await runtime.invoke("a", "Go")
        await anext(event async for event in run.events() if event.kind == "model.delta")
        assert not server.left.is_set()

        await run.cancel()

        await asyncio.wait_for(server.left.wait(), 30)
