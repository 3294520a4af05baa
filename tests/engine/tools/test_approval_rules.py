"""`if`, `timeout` and `editable`."""

import pytest

from hotplug.errors import Denied, InvalidManifest, InvalidRequest
from hotplug.testkit import Clock, TestRegistry


def refund(amount: int = 500, order: str = "a") -> int:
    return amount


async def agent(input, ctx):
    return await ctx.tool("refund", input)


def guarded(approval, clock=None, **options):
    return TestRegistry(clock=clock).with_tool(refund, approval=approval, **options).with_agent(agent).build()


@pytest.mark.parametrize(
    ("condition", "arguments", "status"),
    [
        ("=amount > `100`", {"amount": 100}, "completed"),
        ("=amount > `100`", {"amount": "50"}, "completed"),
        ("=amount > `100`", {"amount": "101"}, "interrupted"),
        ("=amount > `100`", {}, "interrupted"),
        ("=amount < `100`", {}, "completed"),
        ("=amout > `100`", {"amount": 1}, "interrupted"),
        ("=abs(order) > `100`", {"amount": 1}, "interrupted"),
    ],
)
async def test_only_a_plain_false_lets_a_call_through(condition, arguments, status):
    async with guarded({"if": condition}) as registry:
        assert (await (await registry.agent("agent").start(arguments)).wait()).status == status


async def test_a_timeout_is_a_denial():
    clock = Clock()
    async with guarded({"timeout": "24h"}, clock) as registry:
        run = await registry.agent("agent").start({})
        await clock.advance("23h")
        assert (await run.info()).status == "interrupted"
        await clock.advance("1h")
        with pytest.raises(Denied, match="Nobody answered"):
            await run.result()


async def test_an_edit_runs_if_it_fits_and_stays_out_of_events_if_it_is_sensitive():
    async with guarded({"editable": ["amount"]}, sensitive=["arguments.amount"]) as registry:
        run = await registry.agent("agent").start({"amount": 900})
        [question] = (await run.wait()).interrupts
        for edit in ({"amount": "much"}, {"order": "b"}):
            with pytest.raises(InvalidRequest, match="to change amount"):
                await run.resume({question.id: {"approved": True, "arguments": edit}})
        await run.resume({question.id: {"approved": True, "arguments": {"amount": 77}}})
        assert await run.result() == 77
        [answer] = [event.payload["answer"] async for event in run.events() if event.kind == "interrupt.answered"]
        assert answer["arguments"]["amount"] != 77


@pytest.mark.parametrize("rule", [{"if": "amount > 1"}, {"if": "=amount >"}, {"timeout": 0}, {"edit": []}])
async def test_a_bad_rule_is_refused(rule):
    with pytest.raises(InvalidManifest) as refused:
        await guarded(rule)
    assert "boolean" not in refused.value.message
