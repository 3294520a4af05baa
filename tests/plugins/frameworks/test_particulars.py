"""What only one of the frameworks has."""

import operator
from typing import Annotated, TypedDict

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import CachePolicy, Command, RetryPolicy, Send, interrupt
from openai.types.responses import ResponseCompletedEvent
from pydantic import BaseModel
from pydantic_ai.models.test import TestModel

from hotplug import Manifest, errors
from hotplug.plugins.python import ObjectTarget
from hotplug.types.messages import Usage
from tests.plugins.frameworks.apps import hosting_object, langgraph, openai_agents
from tests.plugins.frameworks.apps.common import BankError, effects, use


async def answering(run, answer):
    """The result, once each question has had `answer(payload)`."""
    while questions := (await run.wait()).interrupts:
        await run.resume({each.id: answer(each.payload) for each in questions})
    return await run.result()


# pydantic-ai


class Quote(BaseModel):
    price: int


async def test_a_deferred_call_a_model_retry_and_structured_output(registry):
    agent = pydantic_ai.Agent(TestModel(custom_output_args={"price": 7}), output_type=Quote)

    @agent.toolset
    def found_late(ctx):
        def flaky() -> str:
            use("flaky")
            if effects["flaky"] == 1:
                raise pydantic_ai.ModelRetry("Again.")
            raise pydantic_ai.CallDeferred

        return pydantic_ai.FunctionToolset([flaky])

    await registry.apply(hosting_object("pydantic_ai", agent))
    asked = []
    run = await registry.agent("main").start("Quote")
    assert await answering(run, lambda payload: asked.append(payload["type"]) or "fine") == {"price": 7}
    assert (asked, effects["flaky"]) == (["tool_call"], 2)


async def test_deps_travel_in_a_file_of_their_own(registry, tmp_path):
    (tmp_path / "bank.py").write_text("from tests.plugins.frameworks.apps.pydantic_ai import make\nagent = make()\n")
    (tmp_path / "hosting.py").write_text("async def deps(ctx):\n    return ctx.context['name']\n")
    (tmp_path / "hotplug.yaml").write_text(
        "agents:\n  main: {type: pydantic_ai, target: 'bank.py:agent', deps: 'hosting.py:deps'}\n"
    )
    await registry.apply(Manifest.load(tmp_path / "hotplug.yaml"))
    assert await registry.agent("main").invoke("whose", context={"name": "gold"}) == "Turn 1: gold"


async def test_tools_report_through_deps_before_and_after_a_pause(registry):
    def ship(ctx: pydantic_ai.RunContext) -> None:
        ctx.deps.emit("order.shipped")
        ctx.deps.add_usage(Usage(input_tokens=1_000_000))

    tools = [ship, pydantic_ai.Tool(ship, name="ship_abroad", requires_approval=True)]
    agent = pydantic_ai.Agent(TestModel(), tools=tools)
    await registry.apply(hosting_object("pydantic_ai", agent, deps=ObjectTarget(lambda ctx: ctx)))
    run = await registry.agent("main").start("Ship both")
    await answering(run, lambda payload: True)

    assert (await run.info()).usage.input_tokens // 1_000_000 == 2
    assert [event.kind async for event in run.events()].count("order.shipped") == 2


# openai-agents


@pytest.mark.parametrize("wrap", [lambda agent: agent, agents.handoff])
async def test_a_handoff_lasts_across_turns(registry, wrap):
    triage = agents.Agent("triage", model=openai_agents.Model(), handoffs=[wrap(openai_agents.make("billing"))])
    await registry.apply(hosting_object("openai_agents", triage))
    assert "billing" in await registry.agent("main").invoke("transfer_to_billing", thread_id="t")

    await registry.apply(hosting_object("openai_agents", triage, tools={"charge": {"idempotent": True}}))
    assert await registry.agent("main").invoke("charge", thread_id="t") == "Turn 2: charge done"


async def test_an_answer_may_lack_fields_that_the_openai_types_require(registry):
    class Terse(openai_agents.Model):
        async def stream_response(self, *args, **kwargs):
            message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi."}]}
            response = {"id": "r", "output": [message], "usage": {"input_tokens": 3, "output_tokens": 1}}
            yield ResponseCompletedEvent.construct(type="response.completed", response=response)

    await registry.apply(hosting_object("openai_agents", agents.Agent("terse", model=Terse())))
    record = await (await registry.agent("main").start("Hello", thread_id="t")).wait()
    assert (record.error, record.output, record.usage.input_tokens) == (None, "Hi.", 3)


async def test_a_list_of_objects_that_json_cannot_hold_reaches_the_model_as_its_text(registry):
    class Row:
        def __repr__(self):
            return "Row(1)"

    tool = agents.function_tool(lambda: [Row()], name_override="rows")
    await registry.apply(hosting_object("openai_agents", openai_agents.make().clone(tools=[tool])))
    assert await registry.agent("main").invoke("rows") == "Turn 1: [Row(1)]"


async def test_a_guardrail_is_not_asked_again_after_a_pause(registry):
    @agents.input_guardrail
    def polite(context, agent, input):
        return agents.GuardrailFunctionOutput(use("guardrail"), tripwire_triggered="rude" in str(input))

    await registry.apply(hosting_object("openai_agents", openai_agents.make(input_guardrails=[polite])))
    assert await answering(await registry.agent("main").start("book"), lambda _: True) == "Turn 1: book done"
    assert effects["guardrail"] == 1


@pytest.mark.parametrize(("output_type", "expected"), [(Quote, {"price": 7}), (None, "price=7")])
async def test_an_agent_that_stops_at_a_tool_gives_its_object(registry, output_type, expected):
    @agents.function_tool(needs_approval=True)
    def quote():
        return Quote(price=7)

    options = {"output_type": output_type, "tool_use_behavior": "stop_on_first_tool"}
    agent = agents.Agent("shop", model=openai_agents.Model(), tools=[quote], **options)
    await registry.apply(hosting_object("openai_agents", agent))
    assert await answering(await registry.agent("main").start("quote", thread_id="t"), lambda _: True) == expected


# LangGraph


class Notes(TypedDict, total=False):
    notes: Annotated[list[str], operator.add]
    topic: str


def chain(*nodes, **options):
    builder = StateGraph(Notes).add_sequence(nodes)
    return builder.add_edge(START, nodes[0].__name__).compile(**options)


def pay(state):
    return {"notes": [use("pay")]}


def confirm(state):
    return {"notes": [interrupt("first?"), interrupt("second?")]}


async def calls_a_graph(state):
    return await chain(pay, confirm).ainvoke({})


@pytest.mark.parametrize(
    "graph",
    [
        chain(pay, confirm),
        StateGraph(Notes).add_node("inner", chain(pay, confirm)).add_edge(START, "inner").compile(),
        chain(calls_a_graph),
    ],
    ids=["plain", "subgraph", "inside a node"],
)
async def test_interrupts_follow_each_other_and_repeat_no_finished_node(registry, graph):
    await registry.apply(hosting_object("langgraph", graph))
    run = await registry.agent("main").start({"topic": "tea"})
    assert await answering(run, str.upper) == {"topic": "tea", "notes": ["pay done", "FIRST?", "SECOND?"]}
    assert effects["pay"] == 1


async def test_parallel_branches_each_get_their_own_answer(registry):
    def fan_out(state):
        return Command(goto=[Send("ask", {"topic": topic}) for topic in "abc"])

    def ask(state):
        return {"notes": [state["topic"] + interrupt(state["topic"])]}

    graph = StateGraph(Notes).add_node(fan_out).add_node(ask).add_edge(START, "fan_out").compile()
    await registry.apply(hosting_object("langgraph", graph))
    assert await answering(await registry.agent("main").start({}), str.upper) == {"notes": ["aA", "bB", "cC"]}


async def test_a_breakpoint_pauses_and_the_state_lasts_across_turns(registry):
    await registry.apply(hosting_object("langgraph", chain(pay, interrupt_before=["pay"])))
    run = await registry.agent("main").start({"topic": "tea"}, thread_id="t")
    assert (await run.wait()).interrupts[0].payload == {"type": "breakpoint", "next": ["pay"]}
    await answering(run, bool)
    run = await registry.agent("main").start({}, thread_id="t")
    assert await answering(run, bool) == {"topic": "tea", "notes": ["pay done"] * 2}


async def test_a_retry_policy_sees_the_nodes_own_exception_on_replay_too(registry):
    seen = []

    def flaky(state):
        use("flaky")
        if effects["flaky"] == 1:
            raise BankError("Busy.", 503)

    def is_worth_retrying(error):
        seen.append((type(error), error.args))
        return True

    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=is_worth_retrying)
    builder = StateGraph(Notes).add_node(flaky, retry_policy=policy).add_node(confirm)
    await registry.apply(
        hosting_object("langgraph", builder.add_edge(START, "flaky").add_edge("flaky", "confirm").compile())
    )
    await answering(await registry.agent("main").start({}), str)
    assert (seen, effects["flaky"]) == ([(BankError, ("Busy.", 503))] * 3, 2)


async def test_a_tool_that_has_paused_says_so_in_its_event(registry):
    await registry.apply(hosting_object("langgraph", langgraph.make()))
    run = await registry.agent("main").start("book")
    outputs = [event.payload["output"] async for event in run.events() if event.kind == "tool.completed"]
    assert outputs == ["Paused for an answer."]


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_subgraph_with_a_checkpointer_keeps_its_own_state_across_turns(registry, depth):
    class Shared(TypedDict):
        amount: int
        total: int

    class Private(Shared):
        seen: Annotated[list, operator.add]

    def note(state: Private):
        return {"seen": [state["amount"]]}

    def add_up(state: Private):
        interrupt("Go on?")
        return {"total": sum(state["seen"])}

    graph = StateGraph(Private).add_sequence([note, add_up]).add_edge(START, "note").compile(checkpointer=True)
    for _ in range(depth):
        graph = StateGraph(Shared).add_node("inner", graph).add_edge(START, "inner").compile()
    await registry.apply(hosting_object("langgraph", graph))
    totals = []
    for thread, amount in [("a", 1), ("a", 2), ("b", 10), ("a", 3)]:
        run = await registry.agent("main").start({"amount": amount}, thread_id=thread)
        totals.append((await answering(run, lambda question: True))["total"])
    assert totals == [1, 3, 10, 6]


async def test_a_cached_node_before_a_pause_is_replayed(registry):
    builder = StateGraph(MessagesState)
    policy = CachePolicy(key_func=lambda state: "key")
    builder.add_node("look", lambda state: {"messages": [use("look")]}, cache_policy=policy)
    builder.add_node("ask", lambda state: {"messages": [interrupt("Well?")]})
    graph = builder.add_edge(START, "look").add_edge("look", "ask").compile(cache=InMemoryCache())
    await registry.apply(hosting_object("langgraph", graph))
    assert await answering(await registry.agent("main").start("Go"), lambda question: "Yes.") == "Yes."
    assert effects["look"] == 1


async def test_state_that_cannot_be_stored_fails_the_run_with_the_remedy(registry):
    builder = StateGraph(MessagesState).add_node("connect", lambda state: {"connection": object()})
    await registry.apply(hosting_object("langgraph", builder.add_edge(START, "connect").compile()))
    with pytest.raises(errors.AgentError, match=r"cannot be stored.*object.*`deps`"):
        await registry.agent("main").invoke("Go")


async def test_a_graphs_models_ask_for_the_usage_of_a_stream_unless_the_app_has_said_no(registry):
    class Model(langgraph.Model):
        stream_usage: bool | None = None

    in_agent, in_node, refusing = Model(), Model(), Model(stream_usage=False)
    chain = in_node.bind_tools([]).with_fallbacks([refusing])
    builder = StateGraph(MessagesState).add_node("agent", create_agent(in_agent, []))
    builder.add_node("think", lambda state: {"messages": [chain.invoke(state["messages"])]})
    await registry.apply(hosting_object("langgraph", builder.add_edge(START, "agent").compile()))
    assert [each.stream_usage for each in (in_agent, in_node, refusing)] == [True, True, False]


async def test_a_misspelt_node_is_refused(registry):
    with pytest.raises(errors.HotplugError, match="no such node"):
        await registry.apply(hosting_object("langgraph", chain(pay), nodes={"pya": {"read_only": True}}))


async def test_a_node_sees_a_thread_id_that_no_other_conversation_has(registry):
    def note_thread(state, config):
        return {"topic": config["configurable"]["thread_id"]}

    async def seen(**options):
        return (await registry.agent("main").invoke({}, **options))["topic"]

    await registry.apply(hosting_object("langgraph", chain(note_thread)))
    first = await seen(thread_id="a")
    assert await seen(thread_id="a") == first
    others = [await seen(thread_id="b"), await seen(thread_id="a", tenant="acme"), await seen(), await seen()]
    assert len({first, *others}) == 5


async def test_tool_calls_that_share_an_id_each_run_once(registry):
    def think(state):
        calls = [{"id": "", "name": name, "args": {}} for name in ("look", "charge", "book")]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    builder = StateGraph(MessagesState).add_sequence([think, ("tools", ToolNode(langgraph.TOOLS))])
    await registry.apply(hosting_object("langgraph", builder.add_edge(START, "think").compile()))
    assert await answering(await registry.agent("main").start("Go"), lambda _: True) == "book done"
    assert effects == {"look": 1, "charge": 1, "book": 1}


@pytest.mark.parametrize(
    "update",
    [
        {"messages": [{"role": "assistant", "content": "Hi."}]},
        {"messages": ("assistant", "Hi.")},
        Command(update={"messages": "Hi."}),
    ],
)
async def test_a_message_in_any_form_keeps_its_id_on_replay(registry, update):
    def greet(state):
        return update

    def clear(state):
        return {"messages": [RemoveMessage(id=each.id) for each in state["messages"]]}

    def ask(state):
        return {"messages": [AIMessage(interrupt("?"))]}

    graph = StateGraph(MessagesState).add_sequence([greet, clear, ask]).add_edge(START, "greet").compile()
    await registry.apply(hosting_object("langgraph", graph))
    run = await registry.agent("main").start({"messages": [{"role": "user", "content": "Go"}], "topic": "tea"})
    assert [each["content"] for each in (await answering(run, str))["messages"]] == ["?"]


@pytest.mark.parametrize("is_subgraph", [False, True])
async def test_a_structured_response_is_the_output_only_of_the_turn_that_set_it(registry, is_subgraph):
    class State(MessagesState):
        structured_response: dict

    def reply(state):
        if state["messages"][-1].text == "quote":
            return {"structured_response": {"price": 7}}
        return {"messages": [AIMessage("Bye.")]}

    graph = StateGraph(State).add_node(reply).add_edge(START, "reply").compile()
    if is_subgraph:
        graph = StateGraph(State).add_node("inner", graph).add_edge(START, "inner").compile()
    await registry.apply(hosting_object("langgraph", graph))
    outputs = [await registry.agent("main").invoke(text, thread_id="t") for text in ("quote", "quote", "thanks")]
    assert outputs == [{"price": 7}, {"price": 7}, "Bye."]
