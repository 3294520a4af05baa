"""An agent that a tool, a guardrail or a node runs counts against the run's usage, limits and budgets."""

import asyncio

import agents
import pydantic_ai
import pytest
from agents.testing import function_call
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from hotplug.plugins.python import ObjectTarget
from tests.plugins.frameworks.apps import hosting_object, langgraph, openai_agents, served
from tests.plugins.frameworks.apps.common import effects
from tests.plugins.frameworks.test_particulars import answering
from tests.plugins.providers.server import Say

TOKENS = 50
"""In the prompt of each model call."""


def pydantic_model():
    def answer(messages, info):
        effects["model"] += 1
        calls = [pydantic_ai.ToolCallPart(each.name) for each in info.function_tools if len(messages) == 1]
        usage = RequestUsage(input_tokens=TOKENS, output_tokens=5)
        return pydantic_ai.ModelResponse(calls or [pydantic_ai.TextPart("Done.")], usage=usage)

    return FunctionModel(answer, model_name="gpt-4o")


def pydantic_tools():
    helper = pydantic_ai.Agent(pydantic_model())

    async def alone() -> str:
        return (await helper.run("Go")).output

    async def sharing_usage(ctx: pydantic_ai.RunContext) -> str:
        return (await helper.run("Go", usage=ctx.usage)).output

    async def made_late(ctx: pydantic_ai.RunContext) -> str:
        return (await pydantic_ai.Agent(pydantic_model()).run("Go", usage=ctx.usage)).output

    return "pydantic_ai", pydantic_ai.Agent(pydantic_model(), tools=[alone, sharing_usage, made_late])


def pydantic_recursion():
    agent = pydantic_ai.Agent(pydantic_model())

    @agent.tool
    async def again(ctx: pydantic_ai.RunContext) -> str:
        return "Deep." if ctx.deps else (await agent.run("Go", deps=True, usage=ctx.usage)).output

    return "pydantic_ai", agent


def pydantic_sync_tool():
    helper = pydantic_ai.Agent(pydantic_model())

    def in_a_thread() -> str:
        return asyncio.run(helper.run("Go")).output

    return "pydantic_ai", pydantic_ai.Agent(pydantic_model(), tools=[in_a_thread])


def ask(name):
    return function_call(name, {"input": "look"}, call_id=name)


def openai_agents_as_tools():
    tools = [openai_agents.make(name).as_tool(name, "") for name in ("one", "two")]
    return "openai_agents", openai_agents.calling(ask("one"), ask("two"), tools=tools)


def openai_agents_guardrail():
    @agents.input_guardrail
    async def polite(context, agent, input):
        await agents.Runner.run(openai_agents.make(), "look", context=context.context)
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    return "openai_agents", openai_agents.make(input_guardrails=[polite])


def langgraph_subgraph():
    builder = StateGraph(MessagesState).add_node("inner", langgraph.make()).add_edge(START, "inner")
    return "langgraph", builder.compile()


def langgraph_in_a_tool():
    @tool(description="A tool.")
    async def look() -> str:
        await langgraph.make().ainvoke({"messages": "look"})
        return (await langgraph.Model().ainvoke("look", {"callbacks": []})).text

    return "langgraph", create_agent(langgraph.Model(), [look])


@pytest.mark.parametrize(
    ("make", "calls"),
    [
        (pydantic_tools, 5),
        (pydantic_recursion, 4),
        (pydantic_sync_tool, 3),
        (openai_agents_as_tools, 6),
        (openai_agents_guardrail, 4),
        (langgraph_subgraph, 2),
        (langgraph_in_a_tool, 5),
    ],
)
async def test_each_token_counts_once(registry, make, calls):
    await registry.apply(hosting_object(*make()))
    record = await (await registry.agent("main").start("look")).wait()
    assert (record.error, effects["model"], record.usage.input_tokens) == (None, calls, calls * TOKENS)

    await registry.apply(hosting_object(*make(), limits={"max_tokens": (calls - 1) * TOKENS}))
    assert (await (await registry.agent("main").start("look")).wait()).error.code == "limit_exceeded"


async def test_a_sync_call_in_an_async_node_counts(registry):
    async def think(state):
        return {"messages": [langgraph.Model().invoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_edge(START, "think").compile()
    await registry.apply(hosting_object("langgraph", graph))
    assert (await (await registry.agent("main").start("look")).wait()).usage.input_tokens == TOKENS


async def test_a_limit_stops_a_nested_agent_between_its_calls(registry, server):
    async with served.client_of(server) as client:
        helper = served.make("openai_agents", client)
        streaming = helper.as_tool("helper", "", on_stream=lambda event: None)
        agent = openai_agents.calling(ask("helper"), tools=[streaming])
        await registry.apply(hosting_object("openai_agents", agent, limits={"max_model_calls": 3}))
        server.will(*[Say(calls=[("charge", {}, f"c{n}")]) for n in range(5)])
        record = await (await registry.agent("main").start("Go")).wait()
    assert (record.error.code, len(server.requests), record.usage.input_tokens) == ("limit_exceeded", 2, TOKENS + 200)


@pytest.mark.parametrize("type", served.TYPES)
async def test_a_task_that_a_tool_leaves_running_is_not_held_to_that_runs_limits(registry, server, type):
    async with served.client_of(server) as client:
        helper = served.make(type, client)
        tasks, run_is_over = [], asyncio.Event()

        async def work_for_others():
            await run_is_over.wait()
            if type == "pydantic_ai":
                async with helper.run_stream("Go") as stream:
                    return await stream.get_output()
            if type == "openai_agents":
                result = agents.Runner.run_streamed(helper, "Go")
                async for _ in result.stream_events():
                    pass
                return result.final_output
            return (await helper.ainvoke({"messages": "Go"}))["messages"][-1].text

        async def look() -> str:
            """A tool."""
            tasks.append(asyncio.create_task(work_for_others()))
            return "Started."

        agent = {
            "pydantic_ai": pydantic_ai.Agent(pydantic_model(), tools=[look]),
            "openai_agents": openai_agents.make().clone(tools=[agents.function_tool(look)]),
            "langgraph": create_agent(langgraph.Model(), [look]),
        }[type]
        await registry.apply(hosting_object(type, agent, limits={"max_model_calls": 2}))
        await registry.agent("main").invoke("look")
        server.will("Done.")
        run_is_over.set()
        assert await asyncio.gather(*tasks, return_exceptions=True) == ["Done."]


async def test_calls_inside_steps_count_after_a_pause(registry):
    tools = [openai_agents.make().as_tool("one", ""), *openai_agents.make().tools]
    agent = openai_agents.calling(ask("one"), "book", tools=tools)
    await registry.apply(hosting_object("openai_agents", agent, limits={"max_model_calls": 2}))
    run = await registry.agent("main").start("Go")
    await run.resume({(await run.wait()).interrupts[0].id: True})
    assert (await run.wait()).error.code == "limit_exceeded"


@pytest.mark.parametrize("answer", [True, False])
async def test_an_agent_as_a_tool_pauses_for_its_own_tools_approval(registry, answer):
    helper = openai_agents.calling("charge", "book", "whose", name="helper")
    agent = openai_agents.calling(ask("helper"), tools=[helper.as_tool("helper", "")])
    await registry.apply(hosting_object("openai_agents", agent, deps=ObjectTarget(lambda ctx: "mine")))
    asked = []
    run = await registry.agent("main").start("Go")
    output = await answering(run, lambda question: asked.append(question["tool"]) or answer)

    assert output.startswith("bank: helper: charge done")
    assert ("book done" if answer else "denied") in output
    assert (asked, effects["charge"], effects["book"], effects["model"]) == (["book"], 1, answer, 4)
    assert (await run.wait()).usage.input_tokens == 4 * TOKENS
