"""Sleeps, signals, delayed starts and submitted runs, on a clock that jumps."""

import asyncio
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest

from hotplug import Context, Graph, Registry, errors
from hotplug.errors import Cancelled, Conflict, InvalidManifest, InvalidRequest, LimitExceeded, TimedOut
from hotplug.scheduler import signals
from hotplug.testkit import Clock, TestRegistry


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def built(clock):
    @asynccontextmanager
    async def built(*components, **graphs):
        builder = TestRegistry(clock=clock)
        for component in components:
            is_tool = component.__name__.endswith("_tool")
            builder.with_tool(component) if is_tool else builder.with_agent(component)
        for name, graph in graphs.items():
            builder.with_graph(graph, name)
        async with builder.build() as registry:
            yield registry

    return built


async def reason(run):
    info = await run.info()
    return info.waiting.reason if info.waiting else info.status


async def napper(input, ctx):
    await ctx.sleep(input)
    return "awake"


async def listener(input, ctx):
    return [await ctx.signal("paid", timeout="1d") for _ in range(input)]


async def test_a_sleep_of_three_days_ends_on_time_and_counts_toward_no_timeout(built, clock):
    async with built(napper) as registry:
        run = await registry.agent("napper").start("3d", config={"run_timeout": 5})
        await clock.advance("71h")
        assert await reason(run) == "sleep"
        await clock.advance("1h")
        assert await run.result() == "awake"
        kinds = [event.kind async for event in run.events() if event.kind.startswith("run.")]
        assert kinds == ["run.started", "run.waiting", "run.resumed", "run.completed"]


async def test_a_sleeping_run_can_be_cancelled(built, clock):
    async with built(napper) as registry:
        run = await registry.agent("napper").start("3d")
        await clock.advance(1)
        await run.cancel()
        with pytest.raises(Cancelled):
            await run.result()


@pytest.mark.parametrize("bad", [-1, "soon", None, float("nan")])
async def test_a_bad_duration_is_named(built, bad):
    async with built(napper) as registry:
        with pytest.raises(InvalidRequest, match="duration"):
            await registry.agent("napper").invoke(bad)


async def test_sleep_until_takes_only_a_time_with_its_zone(built, clock):
    async def waker(input, ctx):
        await ctx.sleep_until(input)

    async with built(waker) as registry:
        with pytest.raises(InvalidRequest, match="zone"):
            await registry.agent("waker").invoke("2000-01-02T00:00:00")
        run = await registry.agent("waker").start("2000-01-02T01:00:00+01:00")
        await clock.advance(1)
        assert (await run.info()).waiting.until == datetime(2000, 1, 2, tzinfo=UTC)


async def test_a_sleep_and_a_signal_end_in_place_beside_a_long_tool():
    started, released = asyncio.Event(), asyncio.Event()

    async def long_tool() -> str:
        started.set()
        await released.wait()
        return "done"

    async def agent(input, ctx):
        async def release():
            await ctx.sleep(0.05)
            await ctx.signal("go")
            released.set()

        return (await asyncio.gather(ctx.tool("long_tool"), release()))[0]

    async with Registry() as registry:
        await registry.register_tool(long_tool)
        await registry.register_agent("agent", agent)
        run = await registry.agent("agent").start(None)
        await started.wait()
        await run.signal("go")
        assert await run.result() == "done"
        assert (await run.info()).attempt == 1


async def test_a_signal_reaches_a_branch_between_the_steps_of_another_on_a_busy_loop():
    working = asyncio.Event()

    async def agent(input, ctx):
        stop = asyncio.ensure_future(ctx.signal("stop"))
        for round in range(30):
            await asyncio.gather(ctx.history(), ctx.history())
            if round == 2:
                working.set()
            if stop.done():
                return "stopped"
        return "never told"

    async def keep_busy():
        while not working.is_set():
            time.sleep(0.006)
            await asyncio.sleep(0)

    async with Registry() as registry:
        await registry.register_agent("agent", agent)
        run = await registry.agent("agent").start(None)
        await keep_busy()
        await run.signal("stop")
        assert await run.result() == "stopped"


async def test_a_sleep_beside_a_question_ends_while_that_stays_open(built, clock):
    graph = Graph().node("question", ask="Well?").node("nap", sleep="1h").node("next", sleep=0, after="nap")
    async with built(both=graph) as registry:
        run = await registry.graph("both").start(None)
        [question] = (await run.wait()).interrupts
        await clock.advance("1h")
        done = [event.payload["node"] async for event in run.events() if event.kind == "graph.node_completed"]
        assert (done, run.status) == (["nap", "next"], "interrupted")
        await run.resume({question.id: "Yes"})
        assert (await run.result())["question"] == "Yes"


async def test_waiting_in_place_does_not_count_toward_a_nodes_timeout():
    released = asyncio.Event()

    async def long_tool() -> None:
        await released.wait()

    async def release(input, ctx):
        await ctx.sleep(1.2)
        released.set()

    async with Registry() as registry:
        await registry.register_tool(long_tool)
        await registry.register_agent("release", release)
        await registry.register_graph("g", Graph().node("a", tool="long_tool").node("b", agent="release", timeout=1))
        assert await registry.graph("g").invoke(None) == {"a": None, "b": None}


async def test_signals_are_read_in_order_and_once_for_each_key_even_before_the_invoke(built, clock):
    async with built(listener) as registry:
        await registry.runtime.signal("order-1", "paid", 1, key="a")
        run = await registry.agent("listener").start(3, run_id="order-1", delay="1h")
        await run.signal("paid", "again", key="a")
        await run.signal("other", "unread")
        await run.signal("paid", 2)
        assert await reason(run) == "start"
        await clock.advance("2h")
        assert await reason(run) == "signal"
        await run.signal("paid", "again", key="a")
        await run.signal("paid", 3, key="b")
        assert await run.result() == [1, 2, 3]
        await run.signal("paid", 3, key="b")
        with pytest.raises(Conflict):
            await run.signal("paid", 4)


async def test_a_signal_that_comes_after_the_timeout_does_not_count(built, clock):
    async with built(listener) as registry:
        run = await registry.agent("listener").start(1)
        await clock.advance(1)
        clock.time += timedelta(days=2)
        await run.signal("paid", "late")
        with pytest.raises(TimedOut):
            await run.result()


async def test_a_retry_keeps_the_signals_that_were_read_and_waits_afresh(built, clock):
    async with built(listener) as registry:
        run = await registry.agent("listener").start(2)
        await run.signal("paid", 1, key="a")
        await clock.advance("2d")
        retry = await run.retry()
        await clock.advance("1h")
        await retry.signal("paid", "again", key="a")
        await retry.signal("paid", 2)
        assert await retry.result() == [1, 2]


async def test_a_retry_asks_a_question_that_timed_out_again(built, clock):
    async with built(g=Graph().node("asked", ask="Well?", timeout="1d")) as registry:
        run = await registry.graph("g").start(None)
        await clock.advance("2d")
        retry = await run.retry()
        [question] = (await retry.wait()).interrupts
        await retry.resume({question.id: "Yes"})
        assert await retry.result() == {"asked": "Yes"}


async def test_too_many_unread_signals_are_refused_and_none_is_lost(built, clock, monkeypatch):
    monkeypatch.setattr(signals, "MAX_UNREAD", 2)
    async with built(listener) as registry:
        run = await registry.agent("listener").start(3, delay=60)
        await run.signal("paid", 1)
        await run.signal("paid", 2)
        with pytest.raises(LimitExceeded, match="unread"):
            await run.signal("paid", 3, key="c")
        await clock.advance(61)
        await run.signal("paid", 3, key="c")
        assert await run.result() == [1, 2, 3]


async def test_a_cancel_after_an_early_signal_still_ends_the_run(built):
    async with built(listener) as registry:
        await registry.runtime.signal("early", "paid", 1)
        await registry.runtime.cancel("early")
        with pytest.raises(Cancelled):
            await registry.agent("listener").invoke(1, run_id="early")


async def test_signal_and_ask_nodes_time_out_into_on_error(built, clock):
    graph = (
        Graph()
        .node("paid", signal="payment", timeout="3d", on_error="=error.code")
        .node("asked", ask="Well?", timeout="1d", on_error="=error.code")
        .node("pause", sleep="=input", after="paid")
    )
    async with built(order=graph) as registry:
        run = await registry.graph("order").start("1h")
        [question] = (await run.wait()).interrupts
        clock.time = question.expires
        with pytest.raises(Conflict, match="expired"):
            await run.resume({question.id: "Too late"})
        await clock.advance("50h")
        assert await run.result() == {"paid": "timeout", "asked": "timeout", "pause": None}


@pytest.mark.parametrize("node", [{"sleep": "-1h"}, {"sleep": 1, "timeout": 1}, {"signal": "a", "retry": 1}])
async def test_a_bad_waiting_node_is_refused(node):
    async with Registry() as registry:
        with pytest.raises(InvalidManifest):
            await registry.register_graph("g", {"nodes": {"n": node}})


async def test_a_delayed_run_says_that_it_waits_and_takes_the_revision_of_its_start(built, clock):
    async def old(input, ctx):
        return "old"

    async def new(input, ctx):
        return "new"

    async with built(old) as registry:
        run = await registry.agent("old").start(None, delay="1h")
        first = await anext(run.events())
        assert (first.kind, first.payload["reason"], (await run.info()).revision) == ("run.waiting", "start", None)
        await registry.replace("agent:old", new)
        await clock.advance("1h")
        assert await run.result() == "new"
        assert (await anext(run.events(first.id))).kind == "run.started"


async def test_a_submitted_run_starts_once_for_the_same_owner_however_often_the_caller_is_replayed(built, clock):
    seen = []

    async def follow_up(input, ctx):
        seen.append((input, ctx.tenant))

    async def remind_tool(ctx: Context) -> str:
        await ctx.submit("follow_up", "tool", delay="1h")
        raise OSError("It fails after submitting.")

    async def caller(input, ctx):
        await ctx.submit("follow_up", "agent")
        await ctx.sleep(1)
        await ctx.graph("thrice", None)

    thrice = Graph().node("remind", tool="remind_tool", retry=2, backoff=0, on_error=None)
    async with built(follow_up, remind_tool, caller, thrice=thrice) as registry:
        run = await registry.agent("caller").start(None, tenant="acme")
        await clock.advance("2h")
        await run.result()
    assert seen == [("agent", "acme"), ("tool", "acme")]


@pytest.mark.parametrize("delay", [float("inf"), float("nan")])
async def test_a_delay_that_is_no_number_is_refused(delay):
    async def job(input, ctx):
        return input

    async with TestRegistry().with_agent(job).build() as registry:
        with pytest.raises(errors.InvalidRequest, match="not a duration"):
            await registry.runtime.invoke("job", None, delay=delay)
