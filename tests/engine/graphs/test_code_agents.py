import asyncio
import sys
import time
from contextlib import suppress
from itertools import count

import pytest

from hotplug import Completion, Usage, errors
from hotplug.engine.code import calls as code_calls
from hotplug.engine.code import replay
from hotplug.testkit import EventRecorder, ScriptedModel, TestRegistry, fake_tool
from tests.engine.graphs.crashes import Gate, hosted


def builder_of(agent, *tools):
    builder = TestRegistry().with_agent(agent, "a").with_tool(fake_tool("echo", lambda arguments: arguments))
    for tool in tools:
        builder.with_tool(tool)
    return builder


async def finished(builder, input=None):
    """The record and the log, with each question answered by its own payload."""
    async with hosted(builder) as host:
        return await host.run("a", input, answer=lambda payload: payload)


async def test_calls_before_a_pause_are_not_made_again():
    tool, model, ticks = fake_tool("lookup", {"tier": "gold"}), ScriptedModel("Hello there", {"ok": True}), count(1)

    async def agent(input, ctx):
        user = await ctx.tool("lookup", {"id": input})
        greeting = await ctx.model("Greet them.", instructions="Be brief.")
        tick = await ctx.step("tick", lambda: next(ticks))
        ctx.emit("greeting.ready", {"text": greeting})
        answers = [await ctx.ask(n) for n in range(2)]
        return [user, greeting, tick, answers, await ctx.model("Well?", output_schema={"type": "object"})]

    info, events = await finished(builder_of(agent, tool).with_model("default", model), 7)
    assert info.output == [{"tier": "gold"}, "Hello there", 1, [0, 1], {"ok": True}]
    assert tool.calls == [{"id": 7}]
    assert [event.kind for event in events].count("greeting.ready") == 1


async def test_the_same_call_twice_is_two_calls():
    ticks = count()

    async def agent(input, ctx):
        return [[await ctx.tool("tick") for _ in range(3)], await ctx.ask("?")]

    info, _ = await finished(builder_of(agent, fake_tool("tick", lambda _: next(ticks))))
    assert info.output[0] == [0, 1, 2]


async def gathered(*branches):
    return await asyncio.gather(*branches, return_exceptions=True)


async def grouped(*branches):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(branch) for branch in branches]
    return [task.result() for task in tasks]


@pytest.mark.parametrize("together", [asyncio.gather, gathered, grouped])
async def test_a_pause_waits_for_the_other_branches_and_reports_every_question(together):
    tool = fake_tool("work")

    async def agent(input, ctx):
        async def long():
            for n in range(3):
                await ctx.tool("work", {"n": n})
            return await ctx.ask("last")

        return await together(ctx.ask("first"), long())

    async with builder_of(agent, tool).build() as registry:
        run = await registry.agent("a").start(None)
        interrupts = (await run.wait()).interrupts
        await run.resume({each.id: each.payload.upper() for each in interrupts})
        assert await run.result() == ["FIRST", "LAST"]
    assert len(tool.calls) == 3


async def test_branches_finish_in_the_same_order_on_replay():
    slow, orders = Gate("slow"), []

    async def agent(input, ctx):
        order = []

        async def branch(name):
            order.append(await ctx.tool(name))
            slow.opened.set()

        await asyncio.gather(branch("slow"), branch("fast"))
        orders.append(order)
        return await ctx.ask(order)

    await finished(builder_of(agent, fake_tool("slow", slow), fake_tool("fast", "fast")))
    assert orders == [["fast", "slow"]] * 2


async def test_branches_may_make_their_calls_in_another_order_on_replay():
    delays = iter([0, 0.02, 0.02, 0])

    async def agent(input, ctx):
        async def branch(n):
            await asyncio.sleep(next(delays))
            return await ctx.tool("echo", {"n": n})

        return [await asyncio.gather(branch(1), branch(2)), await ctx.ask("?")]

    info, _ = await finished(builder_of(agent))
    assert info.output == [[{"n": 1}, {"n": 2}], "?"]


async def test_a_stalled_event_loop_does_not_make_a_replay_diverge():
    attempts = count()

    async def agent(input, ctx):
        replaying = next(attempts)

        async def late():
            if replaying:
                await asyncio.sleep(0.01)
                asyncio.get_running_loop().call_soon(time.sleep, 4)
                for _ in range(3):
                    await asyncio.sleep(0.01)
            return await ctx.tool("echo", {"n": 1})

        return [await asyncio.gather(late(), ctx.tool("echo", {"n": 2})), await ctx.ask("?")]

    info, _ = await finished(builder_of(agent))
    assert (info.error, info.output) == (None, [[{"n": 1}, {"n": 2}], "?"])


async def test_the_loser_of_a_race_does_not_run_again_on_replay():
    loser = fake_tool("slow", Gate(), idempotent=True)

    async def agent(input, ctx):
        racers = [asyncio.create_task(ctx.tool("slow")), asyncio.create_task(ctx.tool("echo", {"won": True}))]
        (winner,), (other,) = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        other.cancel()
        return await ctx.ask(winner.result())

    info, _ = await finished(builder_of(agent, loser))
    assert (info.output, len(loser.calls)) == ({"won": True}, 1)


async def test_a_pause_is_no_exception_to_the_agent():
    cleanup = fake_tool("cleanup")

    async def agent(input, ctx):
        try:
            return await ctx.ask("?")
        except Exception:
            return "swallowed"
        finally:
            await ctx.tool("cleanup")

    info, _ = await finished(builder_of(agent, cleanup))
    assert (info.output, len(cleanup.calls)) == ("?", 1)


async def test_code_that_swallows_every_cancel_cannot_hold_up_a_pause(monkeypatch):
    monkeypatch.setattr(code_calls, "CLEAN_UP", 0.05)
    stubborn, tasks = True, []

    async def agent(input, ctx):
        tasks.append(asyncio.current_task())
        while stubborn:
            with suppress(BaseException):
                return await ctx.ask("?")
        return None

    info, _ = await finished(builder_of(agent))
    stubborn = False
    tasks[0].cancel()
    assert info.output == "?"


async def test_a_failed_call_fails_the_same_way_on_replay():
    tool = fake_tool("broken", ValueError("no"))

    async def agent(input, ctx):
        try:
            await ctx.tool("broken")
        except errors.ToolError as error:
            return await ctx.ask(error.message)

    info, _ = await finished(builder_of(agent, tool))
    assert (info.output, len(tool.calls)) == ("ValueError: no", 1)


async def test_changing_the_input_or_a_result_does_not_change_the_record():
    async def agent(input, ctx):
        input.append(1)
        (result := await ctx.tool("echo", {"seen": input}))["seen"].append(2)
        return await ctx.ask(result)

    info, _ = await finished(builder_of(agent), [])
    assert info.output == {"seen": [1, 2]}


@pytest.mark.parametrize(
    ("again", "complaint"),
    [
        (lambda ctx: ctx.tool("pay"), "called ctx.tool('pay') instead"),
        (lambda ctx: ctx.tool("echo", {"n": 2}), "made it with other arguments"),
        (lambda ctx: asyncio.gather(ctx.tool("pay")), "called ctx.tool('pay') instead"),
        (None, "made no such call"),
    ],
)
async def test_a_replay_that_diverges_fails_clearly_and_does_nothing_new(again, complaint, monkeypatch):
    monkeypatch.setattr(replay, "GRACE", 0.05)
    pay, attempts = fake_tool("pay"), count()

    async def agent(input, ctx):
        if next(attempts) == 0:
            await ctx.tool("echo", {"n": 1})
            await ctx.ask("?")
        try:
            return again and await again(ctx)
        except Exception:
            return "swallowed"

    info, _ = await finished(builder_of(agent, pay))
    assert (info.error.code, pay.calls) == ("replay_diverged", [])
    assert f"agent:a called ctx.tool('echo') in an earlier attempt, but on replay it {complaint}" in info.error.message


@pytest.mark.parametrize(("idempotent", "outcome"), [(True, "ok"), (False, "outcome_unknown")])
async def test_a_step_that_a_crash_cut_short_runs_again_only_if_idempotent(idempotent, outcome):
    gate, keys = Gate(), []

    async def agent(input, ctx):
        async def work():
            keys.append(ctx.idempotency_key)
            return await gate()

        try:
            return await ctx.step("send", work, idempotent=idempotent)
        except errors.OutcomeUnknown as error:
            return error.code

    async with hosted(builder_of(agent)) as host:
        run = await host.runtime.invoke("a", None)
        await gate.reached.wait()
        run = await host.crash(run)
        gate.opened.set()
        assert await run.result() == outcome
    assert keys == keys[:1] * (1 + idempotent)


async def test_each_step_has_an_idempotency_key_of_its_own():
    async def agent(input, ctx):
        return [await ctx.step("key", lambda: ctx.idempotency_key) for _ in range(2)]

    info, _ = await finished(builder_of(agent))
    assert len(set(info.output)) == 2


async def test_a_stream_goes_out_as_deltas_once_and_its_usage_counts():
    async def chunks():
        yield "Hello "
        yield "world"
        yield Completion(usage=Usage(output_tokens=2))

    async def agent(input, ctx):
        return await ctx.ask(await ctx.stream("other", chunks))

    info, events = await finished(builder_of(agent))
    assert (info.output, info.usage.output_tokens) == ("Hello world", 2)
    assert [event.payload["text"] for event in events if event.kind == "model.delta"] == ["Hello ", "world"]


async def test_a_cancel_stops_every_branch():
    first, second, recorder = Gate(), Gate(), EventRecorder()

    async def agent(input, ctx):
        await gathered(ctx.tool("first"), ctx.tool("second"), ctx.ask("?"))

    builder = builder_of(agent, fake_tool("first", first), fake_tool("second", second)).with_listener(recorder)
    async with builder.build() as registry:
        run = await registry.agent("a").start(None)
        await second.reached.wait()
        await run.cancel()
        assert (await run.wait()).status == "cancelled"
    recorder.saw("tool.failed").saw("tool.failed").saw("agent.failed").saw("run.cancelled")


async def test_an_agent_on_a_thread_sees_its_history_and_adds_to_it():
    async def agent(input, ctx):
        return [message.text for message in await ctx.history()]

    async with builder_of(agent).build() as registry:
        await registry.agent("a").invoke("first", thread_id="t")
        assert await registry.agent("a").invoke("second", thread_id="t") == ["first", "[]"]


async def raises(input, ctx):
    raise KeyError("missing")


async def exits(input, ctx):
    sys.exit(3)


async def gives_an_object(input, ctx):
    return object()


async def nests(input, ctx):
    return await ctx.step("outer", lambda: ctx.tool("echo"))


async def recurses(input, ctx):
    return await ctx.agent("a", input)


async def misnames(input, ctx):
    return await ctx.tool("ecko")


@pytest.mark.parametrize(
    ("agent", "code", "complaint"),
    [
        (raises, "agent_error", "KeyError: 'missing'"),
        (exits, "agent_error", "SystemExit"),
        (gives_an_object, "component_type_mismatch", "is not JSON"),
        (nests, "invalid_request", "inside a step"),
        (recurses, "limit_exceeded", "max_depth"),
        (misnames, "component_not_found", "echo"),
        (lambda input, ctx: "sync", "component_type_mismatch", "async def"),
    ],
)
async def test_a_mistake_in_the_code_fails_the_run_with_its_cause(agent, code, complaint):
    info, _ = await finished(builder_of(agent))
    assert info.error.code == code
    assert complaint in info.error.message
