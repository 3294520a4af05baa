import json

import pytest

from hotplug.extensions.functions import FunctionTool
from tests.plugins.providers.server import SUMMARY, Say, is_summary

LONG = "word " * 200


def add(n):
    return Say(LONG, [("add", {"a": n, "b": 0}, "c"), ("add", {"a": n, "b": 1}, "d")])


async def talk(lab, turns):
    for n in turns:
        lab.server.will(add(n), "Done.")
        assert (await lab.run(f"Question {n}.", thread_id="t")).output == "Done."


def transcripts(lab):
    accepted = (body for body in lab.server.requests if len(json.dumps(body)) <= (lab.server.context or 1e9))
    return "".join(json.dumps(body) for body in accepted if is_summary(body))


async def test_a_long_thread_goes_on_and_its_history_stays_whole(lab, api):
    lab.server.context = 12_000
    await talk(lab, range(20))
    last = json.dumps(lab.server.requests[-1])
    assert (SUMMARY in last, "Question 0." in last, "Question 19." in last) == (True, False, True)
    stored = (await lab.runtime.thread_messages("t")).messages
    assert (len(stored), stored[0].text) == (100, "Question 0.")


async def test_each_turn_is_either_summarised_once_or_shown(lab, api):
    lab.server.context = 12_000
    await talk(lab, range(20))
    seen = transcripts(lab) + json.dumps(lab.server.requests[-1])
    assert [seen.count(f"Question {n}.") for n in range(20)] == [1] * 20


async def test_with_a_context_window_no_request_is_too_long(lab, api):
    await lab.provider(api, context_window=2000)
    await talk(lab, range(20))
    assert max(len(json.dumps(body)) for body in lab.server.requests) < 12_000


async def test_a_swap_to_a_far_smaller_model_summarises_in_portions(lab, api):
    await talk(lab, range(15))
    lab.server.requests.clear()
    lab.server.context = 5000
    await talk(lab, [15])
    assert all(f"Question {n}." in transcripts(lab) for n in range(13))


async def test_one_long_turn_keeps_its_task_in_view(lab, api):
    lab.server.context = 8000
    lab.server.will(*map(add, range(15)), "Done.")
    assert (await lab.run("Add them all.")).output == "Done."
    assert all(text in json.dumps(lab.server.requests[-1]) for text in (SUMMARY, "Add them all."))
    assert len(lab.added) == 30


async def test_a_summary_is_counted_but_shown_in_no_event(lab, api):
    lab.server.context = 8000
    lab.server.will(*map(add, range(8)), "Done.")
    run = await lab.run()
    assert lab.payloads("agent.compacted")
    assert not any(SUMMARY in event.encode().decode() for event in lab.events)
    assert run.usage.output_tokens == 10 * len(lab.payloads("model.completed")) > 90


async def test_an_input_that_can_never_fit_fails_and_leaves_the_thread_usable(lab, api):
    lab.server.context = 8000
    run = await lab.run(LONG * 20, thread_id="t")
    assert (run.error.code, len(lab.server.requests)) == ("context_overflow", 1)
    await talk(lab, [1])


@pytest.mark.parametrize("window", [None, 2000])
async def test_a_replay_summarises_nothing_again(lab, window):
    await lab.provider("anthropic", context_window=window)
    lab.extensions.tools.register("pay", FunctionTool(lambda: "paid", "pay", approval=True))
    lab.agent(tools=["add", "pay"])
    lab.server.context = 10_000
    await talk(lab, range(3))
    lab.server.will(*map(add, range(10)), Say(calls=[("pay", {}, "p")]), "Paid.")
    paused = await lab.run(thread_id="t")
    before = len(lab.server.requests)
    await lab.runtime.resume(paused.run_id, {paused.interrupts[0].id: True})
    assert await lab.runtime.run(paused.run_id).result() == "Paid."
    asked, resumed = lab.server.requests[before - 1 :]
    assert json.dumps(resumed).count("Hmm.") == json.dumps(asked).count("Hmm.") + 1


async def test_a_turn_that_resumes_under_a_summary_is_not_lost(lab, api):
    lab.extensions.tools.register("pay", FunctionTool(lambda: "receipt 77", "pay", approval=True))
    lab.agent(tools=["add", "pay"])
    lab.server.context = 12_000
    lab.server.will(Say(calls=[("pay", {}, "p")]))
    paused = await lab.run("Pay.", thread_id="t")
    await talk(lab, range(10))
    lab.server.will("Paid.")
    await lab.runtime.resume(paused.run_id, {paused.interrupts[0].id: True})
    await lab.runtime.run(paused.run_id).result()
    lab.server.requests.clear()
    await talk(lab, [10])
    assert "receipt 77" in json.dumps(lab.server.requests[0])
