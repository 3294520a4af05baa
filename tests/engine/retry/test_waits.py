"""What a retry makes of sleeps, signals, timeouts and submitted runs."""

from contextlib import suppress
from datetime import timedelta

from hotplug import Context, Graph, errors
from hotplug.testkit import Clock, TestRegistry


async def test_signals_and_a_sleep_carry_over():
    async def flow(input, ctx):
        first = await ctx.signal("go")
        await ctx.sleep("3d")
        return [first, await ctx.signal("go"), await ctx.signal("go")]

    clock = Clock()
    async with TestRegistry(clock=clock).with_agent(flow).build() as registry:
        old = await registry.agent("flow").start(None)
        await old.signal("go", "read", key="1")
        await old.signal("go", "unread", key="2")
        await clock.advance("1d")
        until = (await old.info()).waiting.until
        await old.cancel()

        new = await old.retry()

        await clock.advance(0)
        assert (await new.info()).waiting.until == until
        await new.signal("go", "repeated", key="1")
        await old.signal("go", "sent to the old id", key="3")
        await clock.advance("2d")
        assert await new.result() == ["read", "unread", "sent to the old id"]


async def test_a_timeout_that_ended_the_run_starts_again_and_one_that_was_caught_stands():
    async def flow(input, ctx):
        with suppress(errors.TimedOut):
            await ctx.ask("Caught?", timeout="1h")
        return [await ctx.ask("Sure?", timeout="1h"), await ctx.graph("order", None)]

    clock = Clock()
    order = Graph().node("paid", signal="payment", timeout="1h")
    async with TestRegistry(clock=clock).with_agent(flow).with_graph(order, "order").build() as registry:
        first = await registry.agent("flow").start(None)
        await clock.advance("3h")
        assert (await first.info()).error.code == "timeout"

        second = await first.retry()
        (asked,) = (await second.wait()).interrupts
        assert asked.payload == "Sure?"
        await second.resume({asked.id: "Yes"})
        await clock.advance("2h")
        assert (await second.info()).error.code == "timeout"

        third = await second.retry()
        await clock.advance(timedelta(minutes=59))
        await third.signal("payment", 42)
        assert await third.result() == ["Yes", {"paid": 42}]


async def test_a_tool_that_is_called_again_submits_nothing_twice():
    submitted = []

    async def echo(input, ctx):
        return input

    async def hand_on(ctx: Context):
        submitted.append(await ctx.submit("echo", "Hi"))
        assert len(submitted) > 1

    async def flow(input, ctx):
        await ctx.submit("echo", "Once")
        await ctx.tool("hand_on")

    async with TestRegistry().with_agent(echo).with_agent(flow).with_tool(hand_on).build() as registry:
        old = await registry.agent("flow").start(None)
        assert (await old.wait()).status == "failed"

        await (await old.retry()).result()

        assert submitted[0] == submitted[1]
        assert len((await registry.runtime.runs(component="echo")).runs) == 2
