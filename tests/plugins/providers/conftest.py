from contextlib import AsyncExitStack
from functools import partial

import pytest

from hotplug import Agent, AgentRuntime, Extensions
from hotplug.engine.models import backoff
from hotplug.plugins.providers.anthropic import AnthropicSpec
from hotplug.plugins.providers.openai import OpenAISpec
from tests.plugins.providers.server import KEY, ModelServer

SPECS = {"openai": OpenAISpec, "anthropic": AnthropicSpec, "responses": partial(OpenAISpec, api="responses")}


class Lab:
    """A runtime in process, with one agent and the tool `add`."""

    def __init__(self, server, closing):
        self.server, self.closing = server, closing
        self.extensions = Extensions()
        self.runtime = AgentRuntime(self.extensions)
        self.added = []
        self.events = []
        self.extensions.tools.register("add", self._add)
        self.agent()

    async def _add(self, a: int, b: int) -> int:
        self.added.append((a, b))
        return a + b

    async def provider(self, api="openai", name="default", **fields):
        provider = SPECS[api](**{"model": "m", "base_url": self.server.url, "api_key": KEY} | fields)
        self.extensions.chat_providers.register_or_replace(name, await self.closing.enter_async_context(provider))
        return provider

    def agent(self, name="main", **fields):
        self.extensions.agents.register_or_replace(name, Agent(**{"tools": ["add"]} | fields))

    async def run(self, input="Hello", **options):
        """The run's record, once it has ended or paused."""
        return await self.follow(await self.runtime.invoke("main", input, **options))

    async def follow(self, run):
        self.events = [event async for event in run.events()]
        return await self.runtime.get_run(run.run_id)

    def payloads(self, kind):
        return [event.payload for event in self.events if event.kind == kind]


@pytest.fixture
async def server():
    async with ModelServer() as server:
        yield server
    assert server.rejections == []


@pytest.fixture
async def lab(server, monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_PAUSE", 0.001)
    async with AsyncExitStack() as closing:
        lab = Lab(server, closing)
        async with lab.runtime:
            yield lab


@pytest.fixture(params=["openai", "anthropic"])
async def api(request, lab):
    """Makes the default provider one of each `type` in turn."""
    await lab.provider(request.param)
    return request.param


@pytest.fixture(params=list(SPECS))
async def any_api(request, lab):
    """As `api`, with the Responses API as well."""
    await lab.provider(request.param)
    return request.param
