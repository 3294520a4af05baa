"""The bridge, through pydantic-ai's real models and the makers' real SDKs."""

import json

import pytest

from hotplug import Registry, Usage, errors
from hotplug.plugins.providers.pydantic_ai import PydanticAISpec
from tests.plugins.providers.server import KEY, ModelServer, Refuse, Say, Send, chunk, sse

ADD = Say(calls=[("add", {"a": 2, "b": 3}, "c1")])


def entry(server, provider, model="m"):
    url = server.url.removesuffix("/v1" if provider == "anthropic" else "")
    return {"model": f"{provider}:{model}", "base_url": url, "api_key": KEY}


async def bridge(lab, provider, model="m"):
    spec = PydanticAISpec(**entry(lab.server, provider, model))
    lab.extensions.chat_providers.register_or_replace("default", await lab.closing.enter_async_context(spec))


async def test_a_tool_run_keeps_its_thinking_and_counts_its_tokens(lab):
    await bridge(lab, "anthropic")
    lab.agent(instructions="Be brief.")
    lab.server.will(ADD, "Five.")
    run = await lab.run()
    assert (run.output, lab.added) == ("Five.", [(2, 3)])
    assert run.usage == Usage(input_tokens=200, output_tokens=20, cached_tokens=120, cache_write_tokens=20)
    assert lab.server.requests[1]["messages"][1]["content"][0]["type"] == "thinking"


async def test_the_responses_api_gets_its_encrypted_reasoning_back(lab):
    await bridge(lab, "openai-responses", "gpt-6.1-sol")
    lab.server.will(ADD, "Five.")
    assert ((await lab.run()).output, lab.added) == ("Five.", [(2, 3)])
    sent = lab.server.requests[1]["input"]
    assert (sent[1]["type"], sent[-1]["call_id"], sent[-1]["output"]) == ("reasoning", "c1", "5")


async def test_a_thread_moves_to_the_bridge_with_its_images(lab):
    await lab.provider("anthropic")
    lab.server.will(ADD, "Five.", "A dot.")
    await lab.run(thread_id="t")
    await bridge(lab, "openai-chat")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    assert (await lab.run({"messages": [{"role": "user", "content": [image]}]}, thread_id="t")).output == "A dot."
    assert "base64,AAAA" in json.dumps(lab.server.requests[-1])


USAGE = {"input_tokens": 1, "output_tokens": 1}
START = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": USAGE}
RESPONSE = {"id": "r", "object": "response", "created_at": 1, "model": "m", "output": [], "status": "in_progress"}
FAILURES = [
    ("openai-chat", Send(sse(chunk(content="The answer is"))), "provider_unavailable", 3),
    (
        "openai-responses",
        Send(sse({"type": "response.created", "response": RESPONSE, "sequence_number": 0})),
        "provider_unavailable",
        3,
    ),
    (
        "anthropic",
        Send(b"event: message_start\n" + sse({"type": "message_start", "message": START})),
        "provider_unavailable",
        3,
    ),
    ("openai-chat", Send(sse(chunk(content="The answer is")), drop=True), "provider_unavailable", 3),
    ("anthropic", Send(b": hello\n\n", drop=True), "provider_unavailable", 3),
    ("openai-chat", Send(sse(chunk(content="The"), {"error": {"message": "Overloaded"}})), "provider_unavailable", 3),
    ("openai-chat", Send(sse(chunk(content="The"), "{broken")), "provider_unavailable", 3),
    ("openai-chat", Send(b""), "provider_unavailable", 3),
    ("openai-chat", Refuse(503), "provider_unavailable", 3),
    ("openai-chat", Refuse(400), "provider_error", 1),
    ("openai-chat", Refuse(400, {"code": "context_length_exceeded"}), "context_overflow", 1),
    ("anthropic", Say("The answer", cut_by_limit=True), "incomplete_answer", 1),
]


@pytest.mark.parametrize(("provider", "answer", "code", "tries"), FAILURES)
async def test_failures_are_the_routers_to_handle(lab, provider, answer, code, tries):
    await bridge(lab, provider)
    lab.server.will(*[answer] * 9)
    assert ((await lab.run()).error.code, len(lab.server.requests)) == (code, tries)


async def register(fields, monkeypatch):
    monkeypatch.setenv("BRIDGE_KEY", fields["api_key"])
    async with Registry() as registry:
        await registry.register("chat_provider:default", fields | {"type": "pydantic_ai", "api_key": "${BRIDGE_KEY}"})


@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses", "anthropic"])
class TestTheHealthCheck:
    @pytest.mark.parametrize("status", [200, 403, 404])
    async def test_passes_a_good_key_and_calls_no_model(self, server, provider, status, monkeypatch):
        server.models_status = status
        await register(entry(server, provider), monkeypatch)
        assert server.requests == []

    async def test_refuses_a_rejected_key(self, server, provider, monkeypatch):
        with pytest.raises(errors.ChangeRefused, match="Check api_key"):
            await register(entry(server, provider) | {"api_key": "sk-another-key"}, monkeypatch)

    async def test_refuses_a_server_that_is_gone(self, provider, monkeypatch):
        async with ModelServer() as gone:
            fields = entry(gone, provider)
        with pytest.raises(errors.ChangeRefused, match="connection"):
            await register(fields, monkeypatch)
