"""A suspended branch parks its run."""

from datetime import UTC, datetime, timedelta

import pytest

from hotplug import Registry
from hotplug.types.gates import Gate, GateWait


async def until_parked(run):
    async for event in run.events():
        if event.kind == "run.waiting":
            return event
    raise AssertionError("The run ended without waiting.")


@pytest.mark.parametrize(("reason", "order"), [("provider", ["first", "second"]), ("sleep", ["second", "first"])])
async def test_only_a_wait_at_a_gate_keeps_the_thread(reason, order):
    ended = []
    until = datetime.now(UTC) + timedelta(hours=1)
    clock = [until - timedelta(hours=1)]

    async def agent(input, ctx):
        async def pass_gate():
            if input == "first" and clock[0] < until:
                gates = (GateWait(Gate("model"), "backoff"),) if reason == "provider" else ()
                ctx.scope.suspend(reason, until, gates=gates)

        await ctx.step("gate", pass_gate, idempotent=True)
        ended.append(input)

    async with Registry(now=lambda: clock[0]) as registry:
        await registry.register_agent("agent", agent)
        first = await registry.agent("agent").start("first", thread_id="t")
        event = await until_parked(first)
        info = await first.info()
        assert (info.status, info.waiting.reason, info.waiting.until) == ("queued", reason, until)
        assert event.payload == info.waiting.model_dump(mode="json")

        second = await registry.agent("agent").start("second", thread_id="t")
        if reason == "sleep":
            await second.result()
        clock[0] = until
        registry.runtime.worker.look_for_work()
        await first.result()
        await second.result()
    assert ended == order
