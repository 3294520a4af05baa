"""What users' code reports with `ctx.add_usage` is in the run's usage, wherever it is called."""

import asyncio

import pytest

from hotplug import Agent, Context
from hotplug.testkit import ScriptedModel, TestRegistry, fake_tool, tool_call
from hotplug.types.messages import Usage

REPORTED = 1_000_000
"""Far more than the scripted model uses, so that the run's total shows how often it was counted."""


def reporting(kind):
    """Middleware that reports usage before each call of one kind."""

    async def middleware(call, proceed):
        if call.kind == kind:
            call.ctx.add_usage(Usage(input_tokens=REPORTED))
        return await proceed(call)

    return middleware


async def times_counted(run):
    await run.result()
    return (await run.info()).usage.input_tokens // REPORTED


async def test_by_middleware_after_a_handoff_and_in_the_threads_next_turn():
    builder = TestRegistry().with_model("default", ScriptedModel(tool_call("transfer_to_billing"), "Paid.", "Bye."))
    builder = builder.with_component("middleware:report", reporting("agent"))
    builder = builder.with_agent(Agent(handoffs=["billing"]), "triage")
    async with builder.with_agent(Agent(middleware=["report"]), "billing").build() as registry:
        for text in ("Pay", "Thanks"):
            assert await times_counted(await registry.agent("triage").start(text, thread_id="t")) == 1


async def test_by_a_resolver_in_each_pass_of_middleware():
    async def twice(call, proceed):
        if call.kind == "agent":
            await proceed(call)
        return await proceed(call)

    async def resolver(name, ctx):
        ctx.add_usage(Usage(input_tokens=REPORTED))

    builder = TestRegistry().with_model("default", ScriptedModel("One.", "Two."))
    builder = builder.with_component("middleware:twice", twice).with_component("resolver:report", resolver)
    async with builder.with_agent(Agent(middleware=["twice"]), "chat").build() as registry:
        assert await times_counted(await registry.agent("chat").start("Hi", config={"tools": ["any"]})) == 2


@pytest.mark.parametrize("kind", ["agent", "tool"])
async def test_by_middleware_before_a_pause_and_again_after_it(kind):
    builder = TestRegistry().with_model("default", ScriptedModel(tool_call("refund"), "Done."))
    builder = builder.with_tool(fake_tool("refund", "Refunded.", approval=True))
    builder = builder.with_component("middleware:report", reporting(kind))
    async with builder.with_agent(Agent(tools=["refund"], middleware=["report"]), "chat").build() as registry:
        run = await registry.agent("chat").start("Refund me")
        [approval] = (await run.wait()).interrupts
        await run.resume({approval.id: True})

        assert await times_counted(run) == 2


async def test_by_a_tool_whose_run_is_then_cancelled():
    has_reported = asyncio.Event()

    async def research(ctx: Context):
        ctx.add_usage(Usage(input_tokens=REPORTED))
        has_reported.set()
        await asyncio.Event().wait()

    builder = TestRegistry().with_model("default", ScriptedModel(tool_call("research")))
    builder = builder.with_component("tool:research", research)
    async with builder.with_agent(Agent(tools=["research"]), "chat").build() as registry:
        run = await registry.agent("chat").start("Hi")
        await has_reported.wait()
        await run.cancel()

        assert (await run.wait()).usage.input_tokens // REPORTED == 1


async def test_by_an_agent_in_code_once_however_often_it_is_replayed():
    async def agent(input, ctx):
        tokens = await ctx.step("research", lambda: REPORTED)
        ctx.add_usage(Usage(input_tokens=tokens))
        ctx.add_usage(Usage(input_tokens=tokens))
        await ctx.ask("Go on?")
        await asyncio.to_thread(ctx.add_usage, Usage(input_tokens=tokens))
        await ctx.ask("Really?")

    async with TestRegistry().with_component("agent:coded", agent).build() as registry:
        run = await registry.agent("coded").start("Hi")
        for _ in range(2):
            [question] = (await run.wait()).interrupts
            await run.resume({question.id: True})

        assert await times_counted(run) == 3
