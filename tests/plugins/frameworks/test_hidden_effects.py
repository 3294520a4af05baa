"""Code that a framework runs outside its plain tools: neither a replay nor a backtest may run it again."""

from functools import partial
from typing import Annotated, TypedDict

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime
from langgraph.types import Command
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.native_tools import MCPServerTool

from hotplug import errors
from tests.plugins.frameworks.apps import hosting_object, langgraph, openai_agents
from tests.plugins.frameworks.apps.common import effects, failing, use
from tests.plugins.frameworks.test_particulars import answering

MCP_SERVER = {"type": "mcp", "server_label": "bank", "server_url": "https://bank.invalid"}


async def backtest(registry, type, agent, input, candidate=None, **options):
    """Records one run, and gives the report of a backtest. `effects` then has only what the backtest did."""
    await registry.apply(hosting_object(type, agent))
    await registry.agent("main").invoke(input)
    effects.clear()
    return await registry.backtest(hosting_object(type, candidate or agent, description="Changed.", **options))


def saying(text):
    return FunctionModel(lambda messages, info: pydantic_ai.ModelResponse([pydantic_ai.TextPart(text)]))


def send(text: str) -> str:
    return use("send")


@pytest.mark.parametrize("output_type", [send, pydantic_ai.TextOutput(send)])
async def test_a_backtest_plays_an_output_function_back(registry, output_type):
    agent = pydantic_ai.Agent(TestModel(), output_type=output_type)
    report = await backtest(registry, "pydantic_ai", agent, "Go")
    assert (report.same, effects) == (1, {})

    await registry.apply(hosting_object("pydantic_ai", agent, tools={"send": {"approval": True}}))
    assert await answering(await registry.agent("main").start("Go"), lambda _: True) == "send done"


@pytest.mark.parametrize("wrap", [lambda function: function, pydantic_ai.TextOutput])
async def test_a_replay_skips_an_output_function_that_asked_for_a_retry(registry, wrap):
    def picky(text: str) -> str:
        use("picky")
        if effects["picky"] == 1:
            raise pydantic_ai.ModelRetry("Again.")
        return "fine"

    agent = pydantic_ai.Agent(TestModel(), output_type=wrap(picky))
    await registry.apply(hosting_object("pydantic_ai", agent, tools={"picky": {"approval": True}}))
    assert await answering(await registry.agent("main").start("Go"), lambda _: True) == "fine"
    assert effects["picky"] == 2


@pytest.mark.parametrize(
    ("wrap", "model"),
    [
        (lambda choices: choices, TestModel()),
        (lambda choices: choices | None, TestModel()),
        (pydantic_ai.PromptedOutput, saying('{"response": "send"}')),
    ],
)
async def test_the_action_of_a_choice_is_a_tool_call(registry, wrap, model):
    choices = pydantic_ai.Choices({"send": pydantic_ai.Choice(value=partial(use, "send"))}, name="Action")
    agent = pydantic_ai.Agent(model, output_type=wrap(choices))
    report = await backtest(registry, "pydantic_ai", agent, "Go")
    assert (report.same, effects) == (1, {})

    await registry.apply(hosting_object("pydantic_ai", agent, tools={"Action": {"approval": True}}))
    run = await registry.agent("main").start("Go")
    assert ((await run.wait()).status, effects) == ("interrupted", {})
    assert await answering(run, lambda _: True) == "send done"


def triage(handoff):
    return agents.Agent("triage", model=openai_agents.Model(), handoffs=[handoff])


async def test_on_handoff_runs_once(registry):
    billing = openai_agents.make("billing")
    agent = triage(agents.handoff(billing, on_handoff=lambda context: use("handoff")))
    report = await backtest(registry, "openai_agents", agent, "transfer_to_billing")
    assert (report.same, effects["handoff"]) == (1, 0)

    class FailsOnce(openai_agents.Model):
        def stream_response(self, *args, **kwargs):
            use("billing")
            return super().stream_response(*args, **kwargs)

    billing.model = FailsOnce()
    await registry.apply(hosting_object("openai_agents", agent, tools={"transfer_to_billing": {"timeout": 9}}))
    failing.add("billing")
    run = await registry.agent("main").start("transfer_to_billing")
    assert (await run.wait()).status == "failed"
    failing.clear()
    assert "billing" in await (await run.retry()).result()
    assert effects["handoff"] == 1


async def test_a_backtest_takes_a_new_handoff_only_if_it_is_read_only(registry):
    billing = openai_agents.make("billing")
    candidate = triage(agents.handoff(billing))
    report = await backtest(registry, "openai_agents", triage(billing), "transfer_to_billing", candidate)
    assert report.unrecorded == 1
    tools = {"transfer_to_billing": {"read_only": True}}
    report = await registry.backtest(hosting_object("openai_agents", candidate, tools=tools))
    assert (report.unrecorded, report.failed) == (0, 0)


def built_by_hand(choose):
    return triage(agents.Handoff("transfer", "", {}, choose, "billing"))


async def test_a_handoff_that_the_app_built_runs_once_and_lasts(registry):
    desks = {name: openai_agents.calling("book", name=name) for name in ("billing", "sales")}

    async def choose(context, arguments):
        use("choose")
        return desks["sales"]

    await registry.apply(hosting_object("openai_agents", built_by_hand(choose)))
    run = await registry.agent("main").start("transfer", thread_id="t")
    await run.wait()
    await registry.apply(hosting_object("openai_agents", built_by_hand(choose), description="Built anew."))
    assert await answering(run, lambda _: True) == "sales: book done"
    assert await answering(await registry.agent("main").start("Again", thread_id="t"), bool) == "sales: book done"

    report = await registry.backtest(hosting_object("openai_agents", built_by_hand(choose)))
    assert (report.failed, report.changed, effects["choose"]) == (0, 0, 1)


async def test_a_handoff_that_makes_its_agent_must_be_repeatable(registry):
    async def choose(context, arguments):
        return openai_agents.calling("book")

    with pytest.raises(errors.HotplugError, match="mark transfer idempotent or read_only"):
        await registry.apply(hosting_object("openai_agents", built_by_hand(choose)))
    manifest = hosting_object("openai_agents", built_by_hand(choose), tools={"transfer": {"idempotent": True}})
    await registry.apply(manifest)
    assert await answering(await registry.agent("main").start("transfer"), bool) == "bank: book done"
    assert (await registry.backtest(manifest)).unrecorded == 1


async def test_a_backtest_runs_model_middleware_only_if_it_is_read_only(registry):
    @wrap_model_call
    async def audit(request, handler):
        use("audit")
        return await handler(request)

    graph = create_agent(langgraph.Model(), langgraph.TOOLS, middleware=[audit])
    report = await backtest(registry, "langgraph", graph, "look")
    assert (report.unrecorded, effects) == (1, {})
    report = await registry.backtest(hosting_object("langgraph", graph, nodes={"model": {"read_only": True}}))
    assert (report.same, effects["audit"]) == (1, 2)


@pytest.mark.parametrize("type", ["langgraph", "openai_agents", "pydantic_ai"])
async def test_a_backtest_refuses_an_mcp_server_that_the_provider_calls(registry, type):
    candidate, options = None, {}
    if type == "langgraph":
        agent = create_agent(langgraph.Model(), [*langgraph.TOOLS, MCP_SERVER])
        options = {"nodes": {"model": {"read_only": True}}}
    elif type == "openai_agents":
        agent = openai_agents.make()
        agent.tools.append(agents.HostedMCPTool(MCP_SERVER))
    else:
        server = MCPServerTool(id="bank", url=MCP_SERVER["server_url"])
        agent = pydantic_ai.Agent(TestModel())
        candidate = pydantic_ai.Agent(TestModel(), capabilities=[NativeTool(server)])
    report = await backtest(registry, type, agent, "look", candidate, **options)
    assert (report.unrecorded, effects) == (1, {})


def calling(node, *names):
    def think(state):
        return {"messages": [AIMessage("", tool_calls=[{"id": name, "name": name, "args": {}} for name in names])]}

    return StateGraph(MessagesState).add_sequence([think, ("tools", node)]).add_edge(START, "think").compile()


@pytest.mark.parametrize(
    "node",
    [
        ToolNode(langgraph.TOOLS).with_config(tags=["bank"]),
        ToolNode(langgraph.TOOLS).with_retry(retry_if_exception_type=(OSError,)),
        ToolNode(langgraph.TOOLS).with_fallbacks([ToolNode(langgraph.TOOLS)]),
        ToolNode(langgraph.TOOLS, awrap_tool_call=lambda request, execute: execute(request)),
    ],
    ids=["config", "retry", "fallbacks", "wrapper"],
)
async def test_a_wrapped_tool_node_repeats_no_finished_call(registry, node):
    await registry.apply(hosting_object("langgraph", calling(node, "charge", "book")))
    assert await answering(await registry.agent("main").start("Go"), lambda _: True) == "book done"
    assert effects == {"charge": 1, "book": 1}


async def test_a_tool_node_keeps_its_key_its_wrapper_and_the_state_that_it_injects(registry):
    class State(TypedDict):
        log: Annotated[list, add_messages]
        topic: str

    @tool(description="A tool.")
    def read(topic: Annotated[str, InjectedState("topic")]):
        return topic

    @tool(description="A tool.")
    def write(runtime: ToolRuntime):
        return Command(update={"topic": "coffee", "log": [ToolMessage("written", tool_call_id=runtime.tool_call_id)]})

    def audit(request, execute):
        use("audit")
        return execute(request)

    def think(state):
        return {
            "log": [AIMessage("", tool_calls=[{"id": name, "name": name, "args": {}} for name in ("read", "write")])]
        }

    node = ToolNode([read, write], messages_key="log", wrap_tool_call=audit)
    graph = StateGraph(State).add_sequence([think, ("tools", node)]).add_edge(START, "think").compile()
    await registry.apply(hosting_object("langgraph", graph))
    state = await registry.agent("main").invoke({"topic": "tea"})
    assert ([each["content"] for each in state["log"]], state["topic"]) == (["", "tea", "written"], "coffee")
    assert effects == {"audit": 2}


async def test_a_fallback_takes_over_from_a_tool_that_fails(registry):
    sorry = RunnableLambda(lambda state: {"messages": [AIMessage(type(state["error"]).__name__)]})
    node = ToolNode(langgraph.TOOLS).with_fallbacks([sorry], exception_key="error")
    await registry.apply(hosting_object("langgraph", calling(node, "charge")))
    failing.add("charge")
    assert await registry.agent("main").invoke("Go") == "BankError"


async def test_apply_refuses_a_tool_node_whose_calls_cannot_be_steps(registry):
    chain = ToolNode(langgraph.TOOLS) | (lambda update: update)
    with pytest.raises(errors.HotplugError, match="a node of its own"):
        await registry.apply(hosting_object("langgraph", calling(chain, "charge")))
