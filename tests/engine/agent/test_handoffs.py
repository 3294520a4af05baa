"""An agent hands the conversation to another."""

import pytest

from hotplug import Agent
from hotplug.errors import Denied, LimitExceeded, MissingDependency
from hotplug.testkit import ScriptedModel, TestRegistry, fake_tool, tool_call

TO_BILLING, TO_TRIAGE = tool_call("transfer_to_billing"), tool_call("transfer_to_triage")


def desk(model, *, triage=None, billing=None):
    builder = TestRegistry().with_model("default", model).with_tool(fake_tool("refund", "Refunded.", approval=True))
    builder = builder.with_agent(Agent(instructions="Triage.", handoffs=["billing"], **triage or {}), "triage")
    billing = Agent(instructions="Billing.", tools=["refund"], handoffs=["triage"], **billing or {})
    return builder.with_agent(billing, "billing")


def speakers(model):
    return [request.messages[0].text for request in model.requests]


async def test_the_target_goes_on_with_the_history_and_keeps_the_thread_until_it_hands_back():
    model = ScriptedModel("Hello.", TO_BILLING, "Which order?", "Found it.", TO_TRIAGE, "Yes?", "Bye.")
    async with desk(model).build() as registry:
        answers = [await registry.agent("triage").invoke(text, thread_id="t") for text in "abcde"]

    assert answers == ["Hello.", "Which order?", "Found it.", "Yes?", "Bye."]
    assert speakers(model) == ["Triage.", "Triage.", "Billing.", "Billing.", "Billing.", "Triage.", "Triage."]
    assert [tool.name for tool in model.requests[2].tools] == ["refund", "transfer_to_triage"]
    assert [message.text for message in model.requests[-1].messages if message.role == "user"] == list("abcde")


async def test_a_pause_after_a_handoff_goes_on_under_the_target():
    model = ScriptedModel([TO_BILLING, TO_BILLING], tool_call("refund"), "{{result}}")
    async with desk(model).build() as registry:
        run = await registry.agent("triage").start("Refund me", thread_id="t")
        [approval] = (await run.wait()).interrupts
        await run.resume({approval.id: True})

        assert await run.result() == "Refunded."
        handoffs = [(event.component, event.payload) async for event in run.events() if event.kind == "agent.handoff"]
        assert handoffs == [("agent:triage", {"target": "agent:billing"})]
    assert [message.is_error for message in model.requests[1].messages if message.role == "tool"] == [False, True]


async def test_the_targets_middleware_wraps_it_and_the_sources_can_forbid_the_handoff():
    async def shout(call, proceed):
        result = await proceed(call)
        return result.upper() if call.kind == "agent" else result

    async def forbid(call, proceed):
        if call.name == "transfer_to_billing":
            raise Denied("Not now.")
        return await proceed(call)

    builder = desk(ScriptedModel(TO_BILLING, "paid"), billing={"middleware": ["shout"]})
    async with builder.with_component("middleware:shout", shout).build() as registry:
        assert await registry.agent("triage").invoke("Hello") == "PAID"

    model = ScriptedModel(TO_BILLING, "Later.")
    async with desk(model, triage={"middleware": ["no"]}).with_component("middleware:no", forbid).build() as registry:
        await registry.agent("triage").invoke("Hello")
    assert speakers(model) == ["Triage.", "Triage."]


async def test_agents_that_pass_a_turn_to_and_fro_run_out_of_model_calls():
    async with desk(ScriptedModel(*[TO_BILLING, TO_TRIAGE] * 25)).build() as registry:
        with pytest.raises(LimitExceeded, match="max_model_calls"):
            await registry.agent("triage").invoke("Hello")


async def test_the_current_agent_follows_a_fork_and_a_rewind():
    model = ScriptedModel(TO_BILLING, "Which order?", "Found it.", "In the fork.", "From the start.")
    async with desk(model).build() as registry:
        triage = registry.agent("triage")
        first, second = [await triage.start(text, thread_id="t") for text in "ab"]
        await second.wait()
        await registry.runtime.fork_thread("t", second.run_id, "copy")
        await registry.runtime.rewind_thread("t", first.run_id)

        await triage.invoke("c", thread_id="copy")
        await triage.invoke("d", thread_id="t")

    assert speakers(model)[-2:] == ["Billing.", "Triage."]


async def test_a_handoff_needs_its_target():
    builder = TestRegistry().with_model("default", ScriptedModel()).with_agent(Agent(handoffs=["gone"]), "triage")
    with pytest.raises(MissingDependency, match="agent:gone"):
        await builder.build()
