"""What is particular to the Responses API. The mock holds every request and event to the `openai` package's types."""

import json

import pytest

from hotplug.plugins.providers.openai import OpenAISpec
from tests.plugins.providers.responses_api import check_responses, item_events, message_events, stream
from tests.plugins.providers.server import Refuse, Say, Send, named_events

ADD = Say("Adding.", [("add", {"a": 2, "b": 3}, "c1"), ("add", {"a": 1, "b": 1}, "c2")])


@pytest.fixture(autouse=True)
async def provider(lab):
    await lab.provider("responses", max_tokens=500)


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({}, "responses"),
        ({"base_url": "https://eu.api.openai.com/v1/"}, "responses"),
        ({"options": {"reasoning_effort": "low"}}, "chat/completions"),
        ({"options": {"reasoning": {"effort": "low"}}, "api": "responses"}, "responses"),
        ({"api": "chat"}, "chat/completions"),
        ({"base_url": "http://127.0.0.1:11434/v1"}, "chat/completions"),
    ],
)
def test_it_is_the_default_at_openai_without_options(fields, path):
    assert OpenAISpec(model="m", **fields).path == path


async def test_a_tool_run_sends_its_items_back_in_order_and_stores_nothing(lab):
    lab.agent(instructions="Be brief.")
    lab.server.will(ADD, "Five and two.")
    assert ((await lab.run()).output, lab.added) == ("Five and two.", [(2, 3), (1, 1)])
    body = lab.server.requests[1]
    kinds = [item.get("role") or item["type"] for item in body["input"]]
    assert kinds == ["system", "user", "reasoning", "assistant", *["function_call"] * 2, *["function_call_output"] * 2]
    assert body["input"][3] == {"role": "assistant", "content": "Adding.", "phase": "commentary"}
    assert (body["store"], body["max_output_tokens"], body["tools"][0]["strict"]) == (False, 500, False)


async def test_an_output_schema_is_sent_as_the_text_format(lab):
    schema = {"type": "object", "properties": {"age": {"type": "integer"}}}
    lab.agent(tools=[], output_schema=schema)
    lab.server.will('{"age": 36}')
    assert (await lab.run()).output == {"age": 36}
    assert lab.server.requests[0]["text"]["format"]["schema"] == schema


async def test_two_messages_of_one_answer_are_two_paragraphs(lab):
    lab.server.will(named_events(stream(*message_events(0, "One."), *message_events(1, "Two."))))
    assert (await lab.run()).output == "One.\n\nTwo."


async def test_a_server_that_does_not_stream_is_read(lab):
    response = stream(*message_events(0, "Hi."))[-1]["response"]
    lab.server.will(Send(json.dumps(response).encode(), "application/json"))
    run = await lab.run()
    assert (run.output, run.usage.output_tokens) == ("Hi.", 10)


async def test_reasoning_that_came_unencrypted_is_not_sent_back_by_its_id(lab):
    thought = item_events(0, {"type": "reasoning", "id": "rs_0", "summary": []}, {})
    lab.server.will(named_events(stream(*thought, *message_events(1, "Hi."))), "Bye.")
    await lab.run(thread_id="t")
    await lab.run(thread_id="t")
    assert [item["role"] for item in lab.server.requests[1]["input"]] == ["user", "assistant", "user"]


async def test_an_account_that_may_not_have_summaries_is_asked_only_once(lab):
    unverified = Refuse(400, {"message": "Your organization must be verified to generate reasoning summaries."})
    lab.server.will(unverified, "Hi.", "Bye.")
    assert [(await lab.run()).output for _ in range(2)] == ["Hi.", "Bye."]
    assert ["reasoning" in body for body in lab.server.requests] == [True, False, False]


async def test_a_thread_goes_on_when_its_old_reasoning_can_no_longer_be_decrypted(lab):
    undecryptable = Refuse(400, {"message": "The encrypted content for item rs_0 could not be verified."})
    lab.server.will("Hi.", undecryptable, "Bye.", ADD, "Five.")
    await lab.run(thread_id="t")
    assert (await lab.run(thread_id="t")).output == "Bye."
    await lab.run(thread_id="another")
    assert ["Hmm." in json.dumps(body) for body in lab.server.requests] == [False, True, False, False, True]


def failed(code):
    return stream(status="failed", error={"code": code, "message": "No."})


def error_event(code):
    return stream({"type": "error", "code": code, "message": "No."}, status=None)


@pytest.mark.parametrize(
    ("events", "code", "tries"),
    [
        (lambda: stream(*message_events(0, "The answer is"), status=None), "provider_unavailable", 3),
        (lambda: failed("server_error"), "provider_unavailable", 3),
        (lambda: failed("rate_limit_exceeded"), "provider_unavailable", 3),
        (lambda: failed("data_residency_mismatch"), "provider_error", 1),
        (lambda: failed("bio_policy"), "refused", 1),
        (lambda: error_event("server_error"), "provider_unavailable", 3),
        (lambda: error_event("insufficient_quota"), "provider_error", 1),
        (lambda: error_event("context_length_exceeded"), "context_overflow", 1),
        (lambda: stream(status="incomplete"), "incomplete_answer", 1),
    ],
)
async def test_a_response_that_does_not_complete_fails_by_its_cause(lab, events, code, tries):
    lab.server.will(*[named_events(events())] * 3)
    assert ((await lab.run()).error.code, len(lab.server.requests)) == (code, tries)


@pytest.mark.parametrize(
    "spoilt",
    [
        {"max_tokens": 5},
        {"input": [{"role": "tool", "content": "5"}]},
        {"tools": [{"type": "function", "function": {}}]},
    ],
)
def test_the_mock_refuses_the_forms_of_chat_completions(spoilt):
    body = {"model": "m", "stream": True, "input": [{"role": "user", "content": "Hi."}]}
    check_responses(body)
    with pytest.raises((AssertionError, ValueError)):
        check_responses(body | spoilt)
