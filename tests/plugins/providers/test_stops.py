"""Answers that end because the model declined, or because its context was full."""

import pytest

from hotplug import ChatRequest, Message, errors
from tests.plugins.providers.responses_api import message_events, stream
from tests.plugins.providers.server import Send, chunk, named_events, sse
from tests.plugins.providers.test_pydantic_ai import START, bridge


def anthropic_stop(reason, **details):
    delta = {"type": "message_delta", "delta": {"stop_reason": reason} | details, "usage": {"output_tokens": 3}}
    return named_events([{"type": "message_start", "message": START}, delta, {"type": "message_stop"}])


def azure_filtered():
    payload = chunk("content_filter")
    payload["choices"][0]["content_filter_results"] = {"hate": {"filtered": False}, "violence": {"filtered": True}}
    return Send(sse(payload))


def refusal_in_pieces():
    return Send(sse(chunk(refusal="I cannot "), chunk("stop", refusal="help."), "[DONE]"))


REFUSALS = [
    ("openai", refusal_in_pieces, "I cannot help."),
    ("openai", azure_filtered, "content_filter (violence)"),
    ("openai", lambda: Send(sse(chunk("content_filter: PROHIBITED_CONTENT"))), "PROHIBITED_CONTENT"),
    ("responses", lambda: named_events(stream(*message_events(0, "I cannot help.", "refusal"))), "I cannot help."),
    (
        "responses",
        lambda: named_events(stream(status="incomplete", incomplete_details={"reason": "content_filter"})),
        "content_filter",
    ),
    ("anthropic", lambda: anthropic_stop("refusal", stop_details={"explanation": "It is malware."}), "It is malware."),
]


@pytest.mark.parametrize(("kind", "answer", "reason"), REFUSALS)
async def test_a_refusal_is_an_error_with_the_providers_reason(lab, kind, answer, reason):
    await lab.provider(kind)
    lab.server.will(answer())
    run = await lab.run()
    assert (run.error.code, lab.payloads("model.delta")) == ("refused", [])
    assert reason in run.error.message


async def test_a_refusals_tokens_are_counted(lab):
    await lab.provider("anthropic")
    lab.server.will(anthropic_stop("refusal"))
    run = await lab.run()
    assert (run.error.code, run.usage.output_tokens) == ("refused", 3)


async def test_a_refusal_through_pydantic_ai_has_its_reason(lab):
    await bridge(lab, "openai-chat")
    lab.server.will(refusal_in_pieces())
    error = (await lab.run()).error
    assert (error.code, "I cannot help" in error.message) == ("refused", True)


@pytest.mark.parametrize("kind", ["openai", "anthropic", "bridge"])
async def test_a_full_context_window_is_an_overflow(lab, kind):
    await (bridge(lab, "anthropic") if kind == "bridge" else lab.provider(kind))
    reason = "model_context_window_exceeded"
    lab.server.will(Send(sse(chunk(reason))) if kind == "openai" else anthropic_stop(reason))
    provider = lab.extensions.get("chat_provider:default")
    with pytest.raises(errors.ContextOverflow):
        async for _ in provider.stream(ChatRequest([Message(role="user", content="Hi.")])):
            pass
