import asyncio
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotplug import Context, Graph, errors
from hotplug.testkit import TestRegistry, fake_tool
from tests.engine.graphs.crashes import Gate, hosted

CRASHES = st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=4)
BODIES = (
    {"tool": "mix"},
    {"tool": "mix"},
    {"tool": "picky", "retry": 1, "backoff": 0, "on_error": "=length(error.code)"},
    {"tool": "picky", "timeout": 60, "on_error": -1},
    {"agent": "coder"},
    {"graph": "inner", "retry": 1, "backoff": 0, "on_error": -2},
    {"ask": None},
)
INNER = (
    Graph()
    .node("a", tool="mix", input="=input")
    .node("b", tool="picky", input={"parts": ["=a"]})
    .node("c", tool="mix", input={"parts": ["=a", 1]})
    .returns("=sum([b, c])")
)


@st.composite
def graphs(draw):
    graph = Graph()
    for number in range(draw(st.integers(1, 6))):
        earlier = list(graph.nodes)
        parts = [f"={name}" for name in draw(st.lists(st.sampled_from(["input", *earlier]), max_size=3))]
        options = dict(draw(st.sampled_from(BODIES)))
        if draw(st.booleans()):
            options |= {"each": draw(st.lists(st.integers(0, 9), max_size=3)), "limit": draw(st.integers(1, 3))}
            parts.append("=item")
        if draw(st.integers(0, 3)) == 0:
            options |= {"until": "=result > `50`", "max": draw(st.integers(1, 3))}
            parts.append("=result")
        if earlier and draw(st.integers(0, 3)) == 0:
            options["if_"] = f"={draw(st.sampled_from(earlier))} > `40`"
        options["ask" if "ask" in options else "input"] = {"parts": [number, *parts]}
        graph = graph.node(f"n{number}", **options)
    return graph


def mixed(parts):
    return sum(str(parts).encode()) % 100


async def mix(parts: list):
    for _ in range(mixed(parts) % 7):
        await asyncio.sleep(0)
    return mixed(parts)


async def picky(parts: list):
    if (value := await mix(parts)) % 3 == 0:
        raise ValueError("a multiple of three")
    return value


async def coder(input, ctx):
    finished = []

    async def branch(n):
        finished.append(await ctx.tool("mix", {"parts": [await ctx.tool("mix", {"parts": [n, input]})]}))

    await asyncio.gather(branch(0), branch(1))
    await ctx.tool("mix", {"parts": finished})  # Its arguments depend on which branch came first.
    return sum(finished)


async def outcome(graph, crashes):
    builder = TestRegistry().with_tool(mix, idempotent=True).with_tool(picky, idempotent=True).with_agent(coder)
    async with hosted(builder.with_graph(INNER, "inner").with_graph(graph, "g")) as host:
        return await host.run("g", 5, crashes, answer=mixed)


@settings(derandomize=True, max_examples=40)
@given(graphs(), CRASHES)
async def test_crashes_change_no_output_and_repeat_no_finished_step(graph, crashes):
    calm, _ = await outcome(graph, ())
    crashed, events = await outcome(graph, crashes)
    assert (calm.status, crashed.status, crashed.output) == ("completed", "completed", calm.output)
    closed = set()
    for event in events:
        assert event.run.span_id not in closed or event.kind == "graph.checkpoint_saved", event
        if event.kind.endswith("completed"):
            closed.add(event.run.span_id)


@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("writes", range(6))
async def test_no_crash_makes_a_retry_repeat_an_effect(writes, lands):
    effects = Counter()

    async def pay(to: str, ctx: Context):
        effects[to] += 1
        return "paid"

    inner = Graph().node("pay", tool="pay", input={"to": "=input"}).returns("=pay")
    options = {"retry": 2, "backoff": 0, "on_error": "=error.code"}
    graph = Graph().node("a", tool="pay", input={"to": "a"}, **options)
    graph = graph.node("b", graph="inner", input="b", after="a", **options)
    async with hosted(TestRegistry().with_tool(pay).with_graph(inner, "inner").with_graph(graph, "g")) as host:
        info, _ = await host.run("g", None, [(writes, lands)])
    assert set(info.output.values()) <= {"paid", "outcome_unknown"}
    assert max(effects.values()) == 1


async def test_a_timeout_that_was_recorded_stands_after_a_crash():
    slow, later = Gate("late"), Gate()
    graph = Graph().node("m", tool="wait", each=[{"slow": True}, {}], limit=1, timeout=0.1, on_error="=error.code")
    tool = fake_tool("wait", lambda arguments: slow() if arguments else later(), idempotent=True)
    async with hosted(TestRegistry().with_tool(tool).with_graph(graph, "g")) as host:
        run = await host.runtime.invoke("g", None)
        await later.reached.wait()
        run = await host.crash(run)
        slow.opened.set()
        later.opened.set()
        assert await run.result() == {"m": ["timeout", "ok"]}


async def test_a_crash_gives_a_node_no_extra_tries():
    gate = Gate(ValueError("third"))
    outcomes = iter([ValueError("first"), ValueError("second")])

    async def body(_):
        raise next(outcomes, None) or await gate()

    tool = fake_tool("flaky", body, idempotent=True)
    builder = TestRegistry().with_tool(tool).with_graph(Graph().node("a", tool="flaky", retry=2, backoff=0), "g")
    async with hosted(builder) as host:
        run = await host.runtime.invoke("g", None)
        await gate.reached.wait()
        run = await host.crash(run)
        gate.opened.set()
        with pytest.raises(errors.ToolError, match="third"):
            await run.result()
    assert len(tool.calls) == 4
