"""Agents and graphs that a `type: python` entry points at."""

import pytest

from hotplug import Agent, Graph, Registry, errors
from hotplug.engine.models import backoff
from hotplug.testkit import EventRecorder, ScriptedModel, TestRegistry, tool_call

BROKEN_GRAPH = Graph().node("a", tool="absent")
BROKEN_AGENT = Agent(tools=["absent"])


@pytest.mark.parametrize("kind", ["graph", "agent"])
async def test_a_target_that_needs_a_missing_component_is_refused(kind):
    async with Registry() as registry:
        with pytest.raises(errors.MissingDependency, match="It needs tool:absent"):
            await registry.register(f"{kind}:x", {"type": "python", "target": f"{__name__}:BROKEN_{kind.upper()}"})


async def greeter(input, ctx, word="Hello"):
    """Greets a customer."""


async def test_a_function_with_options_is_offered_to_a_model_with_its_own_docstring():
    model, entry = (
        ScriptedModel("Done."),
        {"type": "python", "target": f"{__name__}:greeter", "options": {"word": "Hi"}},
    )
    builder = TestRegistry().with_model("default", model).with_agent(entry, "greeter")
    async with builder.with_agent(Agent(agents=["greeter"]), "top").build() as registry:
        await registry.agent("top").invoke("Go.")

    assert [tool.description for tool in model.requests[0].tools] == ["Greets a customer."]


async def test_a_model_call_is_retried_and_the_function_can_then_fall_back(monkeypatch):
    async def careful(input, ctx):
        try:
            return await ctx.model(input)
        except errors.ProviderError:
            return await ctx.model(input, model="spare")

    monkeypatch.setattr(backoff, "FIRST_PAUSE", 0.001)
    busy = ScriptedModel(*[errors.ProviderUnavailable("Busy.")] * 3)
    busy.retries = 2
    builder = TestRegistry().with_model("default", busy).with_model("spare", ScriptedModel("Hello."))
    async with builder.with_agent(careful).build() as registry:
        assert await registry.agent("careful").invoke("Hi") == "Hello."

    assert len(busy.requests) == 3


PLAIN_AGENT = Agent()


@pytest.mark.parametrize("target", ["greeter", "PLAIN_AGENT"])
async def test_the_entrys_description_reaches_the_model_and_its_tags_the_child_run(target):
    model, recorder = ScriptedModel(tool_call("child", input="Hi"), "Done.", "Done."), EventRecorder()
    entry = {"type": "python", "target": f"{__name__}:{target}", "description": "Says hello.", "tags": ["polite"]}
    builder = TestRegistry().with_model("default", model).with_listener(recorder).with_agent(entry, "child")
    registry = await builder.with_agent(Agent(agents=["child"]), "top").build()
    await registry.agent("top").invoke("Go.")
    await registry.aclose()

    assert model.requests[0].tools[0].description == "Says hello."
    assert recorder.saw("agent.started", "agent:child").event.tags == ("polite",)
