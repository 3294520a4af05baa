"""Backtests of runs that handed the conversation on, called their caller's tools, or were rewound."""

import pytest

from hotplug import Agent, Registry
from hotplug.testkit import TestRegistry
from tests.backtest.test_backtest import calling, counts, scripted, with_model

LOCATE = {"name": "locate", "parameters": {"type": "object", "properties": {"exact": {"type": "boolean"}}}}


def billing_says(*replies):
    return {"chat_providers": {"billing": scripted(*replies)}}


@pytest.fixture
async def desk():
    """Triage has handed a thread to billing, which made a refund in each of two turns."""
    refunds = []

    def refund(amount: int):
        refunds.append(amount)
        return f"Refunded {amount}"

    async with Registry() as registry:
        await registry.register_tool(refund)
        await registry.apply(with_model(calling("transfer_to_billing"), "Triage."))
        await registry.apply(billing_says(*[calling("refund", amount=10)] * 2, "{{result}}."))
        await registry.register_agent("billing", Agent(model="billing", tools=["refund"]))
        await registry.register_agent("triage", Agent(handoffs=["billing"]))
        for run_id in ("first", "second"):
            assert await registry.agent("triage").invoke("Refund me", run_id=run_id, thread_id="t") == "Refunded 10."
        refunds.clear()
        yield registry
        assert refunds == []


async def test_a_handoff_is_made_again_and_the_targets_calls_are_played_back(desk):
    assert counts(await desk.backtest()) == {"same": 2}
    assert counts(await desk.backtest(billing_says(calling("refund", amount=99)))) == {"unrecorded": 2}


async def test_a_later_turn_starts_with_the_agent_that_had_the_thread(desk):
    results = {result.run_id: result for result in (await desk.backtest(with_model("Triage."))).results}

    assert (results["first"].new.output, results["second"].verdict) == ("Triage.", "same")
    assert {call.name for call in results["first"].calls_dropped} == {"transfer_to_billing", "refund"}


@pytest.mark.parametrize(
    ("answer", "replies", "verdict"),
    [
        ("Oslo", [calling("locate", exact=True), "In {{result}}."], "same"),
        ({"error": "No signal."}, [calling("locate", exact=True), "In {{result}}."], "same"),
        ("Oslo", [calling("locate", exact=False), "In {{result}}."], "unrecorded"),
        ("Oslo", ["In Oslo."], "changed"),
    ],
)
async def test_a_callers_tool_gets_the_result_that_the_caller_sent(answer, replies, verdict):
    async with Registry() as registry:
        await registry.apply(with_model(calling("locate", exact=True), "In {{result}}."))
        await registry.register_agent("guide", Agent())
        run = await registry.agent("guide").start("Where?", config={"caller_tools": [LOCATE]})
        [call] = (await run.wait()).interrupts
        await run.resume({call.id: answer})
        await run.result()

        assert counts(await registry.backtest(with_model(*replies))) == {verdict: 1}


async def test_a_run_whose_history_was_rewound_away_is_skipped():
    class Echo:
        async def stream(self, request):
            yield " ".join(message.text for message in request.messages if message.role == "user")

    async def say(*words):
        for word in words:
            await registry.agent("chat").invoke(word, run_id=word, thread_id="t")

    async with TestRegistry().with_model("default", Echo()).with_agent(Agent(), "chat").build() as registry:
        await say("one", "two", "three")
        await registry.runtime.rewind_thread("t", "two")
        await say("edited")
        await registry.runtime.rewind_thread("t", "edited")
        await say("final")
        report = await registry.backtest()

    assert (counts(report), report.skipped) == ({"same": 4}, 1)
    assert "three" not in {result.run_id for result in report.results}
