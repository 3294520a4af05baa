"""What the HTTP providers send, held against the makers' own SDK types."""

import json

import pytest
from pydantic import TypeAdapter

from hotplug import Agent, Registry, ToolDescriptor, Usage, errors
from hotplug.extensions.functions import FunctionTool
from hotplug.plugins.providers.anthropic import VERSION
from hotplug.plugins.providers.embeddings import OpenAIEmbeddingsSpec
from tests.events.support import logged, payloads
from tests.plugins.providers import strict
from tests.plugins.providers.server import KEY, Refuse, Say, Send, anthropic_events, chunk, openai_events, sse
from tests.plugins.providers.strict import drained

IMAGES = [
    {"type": "image_url", "image_url": {"url": url}} for url in ("data:image/png;base64,AAAA", "https://a.test/b.png")
]
WITH_IMAGES = {"messages": [{"role": "user", "content": [{"type": "text", "text": "What is this?"}, *IMAGES]}]}
ADD = Say("Adding.", [("add", {"a": 2, "b": 3}, "c1")])


def without(value, *keys):
    return json.loads(json.dumps(value), object_hook=lambda item: {k: v for k, v in item.items() if k not in keys})


async def test_openai_requests_and_the_mock_streams_fit_the_sdk_types(lab):
    from openai.types.chat import ChatCompletionChunk
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    await lab.provider("openai", max_tokens=50, temperature=0)
    lab.agent(instructions="Be brief.")
    lab.server.will(ADD, "Five.", "{}")
    await lab.run(WITH_IMAGES)
    lab.agent(tools=[], output_schema={"type": "object"})
    await lab.run()
    assert lab.server.requests[2]["response_format"]["json_schema"]["schema"] == {"type": "object"}
    for body in without(lab.server.requests, "reasoning_content", "extra_content"):
        assert drained(TypeAdapter(CompletionCreateParamsStreaming).validate_python(body)) == body
        assert all(map(ChatCompletionChunk.model_validate, openai_events(body, ADD)))


async def test_anthropic_requests_and_the_mock_streams_fit_the_sdk_types(lab):
    from anthropic import Anthropic
    from anthropic.types import RawMessageStreamEvent
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    await lab.provider("anthropic", thinking={"type": "adaptive"})
    lab.agent(instructions="Be brief.")
    lab.server.will(ADD, "Five.")
    await lab.run(WITH_IMAGES)
    requests, events = TypeAdapter(MessageCreateParamsStreaming), TypeAdapter(RawMessageStreamEvent)
    for body in lab.server.requests:
        assert drained(requests.validate_python(body)) == body
        assert all(map(events.validate_python, anthropic_events(body, ADD)))
    assert Anthropic(api_key=KEY).default_headers["anthropic-version"] == VERSION


async def test_anthropic_caches_the_tools_the_prompt_and_the_conversation(lab):
    await lab.provider("anthropic")
    lab.agent(instructions="Be brief.")
    lab.server.will("Hi.")
    await lab.run()
    body = lab.server.requests[0]
    assert all("cache_control" in each[-1] for each in (body["tools"], body["system"], body["messages"][-1]["content"]))


async def test_usage_counts_cached_tokens_within_the_input(lab, any_api):
    lab.server.will("Hi.")
    assert (await lab.run()).usage == Usage(input_tokens=100, output_tokens=10, cached_tokens=60, cache_write_tokens=10)


async def test_reasoning_is_streamed_apart_from_the_answer(lab, any_api):
    lab.server.will("Hi.")
    await lab.run()
    assert [[each["text"] for each in lab.payloads(kind)] for kind in ("model.reasoning", "model.delta")] == [
        ["Hmm."],
        ["Hi."],
    ]


async def test_options_add_and_remove_fields(lab):
    await lab.provider(options={"seed": 7, "stream_options": None})
    lab.server.will("Hi.")
    await lab.run()
    assert lab.server.requests[0].keys() == {"model", "messages", "tools", "stream", "seed"}


@pytest.mark.parametrize("raw", [False, True])
async def test_raw_payloads_are_opt_in(lab, api, raw):
    await lab.provider(api, raw=raw)
    lab.server.will("Hi.")
    await lab.run()
    assert ("raw" in lab.payloads("model.completed")[0]) == raw


async def test_a_name_that_the_apis_refuse_is_mapped_there_and_back(lab, any_api):
    class Files:
        descriptor = ToolDescriptor(name="files.read." + "x" * 100)

        def tools(self):
            return [type("Read", (), {"descriptor": self.descriptor, "call": self._read})()]

        async def _read(self, arguments, ctx):
            return "contents"

    lab.extensions.tools.register("files", Files())
    lab.agent(tools=["files"])
    lab.server.will("Hi.")
    await lab.run()
    offered = lab.server.requests[0]["tools"][0]
    lab.server.will(Say(calls=[(offered.get("function", offered)["name"], {}, "c"), ("no such!", {}, "d")]), "Read.")
    assert (await lab.run()).output == "Read."
    assert [each["output"] for each in lab.payloads("tool.completed")] == ["contents"]


async def test_a_callers_untidy_history_is_accepted(lab, any_api):
    def call(id):
        return {"role": "assistant", "tool_calls": [{"id": id, "function": {"name": "a.b", "arguments": "{"}}]}

    def result(text):
        return {"role": "tool", "tool_call_id": "f.x:0", "content": text}

    messages = [{"role": "user", "content": ""}, call("f.x:0"), result("first"), call("f.x:0"), result("second")]
    messages += [call("y" * 99), {"role": "assistant", "content": " "}, {"role": "system", "content": "Go on."}]
    lab.server.will("Fine.")
    assert (await lab.run({"messages": messages})).output == "Fine."
    sent = json.dumps(lab.server.requests[0])
    assert sent.index("first") < sent.index("second")


async def test_signatures_on_calls_and_reasoning_details_go_back_whole(lab):
    await lab.provider()
    pieces = [{"text": "Let me "}, {"text": "add."}, {"signature": "abc"}]
    thinking = [chunk(reasoning_details=[{"type": "reasoning.text", "index": 0} | piece]) for piece in pieces]
    call = {"function": {"name": "add", "arguments": '{"a": 1, "b": 1}'}, "extra_content": {"google": "xyz"}}
    lab.server.will(Send(sse(*thinking, chunk("stop", tool_calls=[call]))), "Two.")
    await lab.run()
    sent = lab.server.requests[1]["messages"][1]
    whole = {"type": "reasoning.text", "index": 0, "text": "Let me add.", "signature": "abc"}
    assert (sent["reasoning_details"], sent["tool_calls"][0]["extra_content"]) == ([whole], {"google": "xyz"})


async def test_thinking_goes_back_within_a_turn_and_in_later_ones(lab, any_api):
    lab.server.will(ADD, "Five.", "Bye.")
    await lab.run(thread_id="t")
    await lab.run(thread_id="t")
    assert [json.dumps(body).count("Hmm.") for body in lab.server.requests] == [0, 1, 2]


@pytest.mark.parametrize("swap", ["model", "api", "prompt", "tools"])
async def test_thinking_is_left_out_after_a_swap_of_what_it_depends_on(lab, any_api, swap):
    lab.server.will(ADD, "Five.", ADD, "Again five.")
    await lab.run(thread_id="t")
    if swap == "api":
        await lab.provider("anthropic" if any_api == "openai" else "openai")
    elif swap == "model":
        await lab.provider(any_api, model="another")
    lab.agent(**{"prompt": {"instructions": "Be brief."}, "tools": {"tools": []}}.get(swap, {}))
    assert (await lab.run(thread_id="t")).output == "Again five."
    is_kept = swap in ("prompt", "tools") and any_api != "anthropic"
    assert [json.dumps(body).count("Hmm.") for body in lab.server.requests[2:]] == ([2, 3] if is_kept else [0, 1])


async def test_a_paused_turn_keeps_its_thinking_though_others_came_after_it(lab, api):
    lab.extensions.tools.replace("add", FunctionTool(lambda a, b: a + b, "add", approval=True))
    lab.server.will(ADD, "Waiting.", "Five.", "Bye.")
    paused = await lab.run(thread_id="t")
    await lab.run(thread_id="t")
    await lab.runtime.resume(paused.run_id, {paused.interrupts[0].id: True})
    assert await lab.runtime.run(paused.run_id).result() == "Five."
    assert "Hmm." in json.dumps(lab.server.requests[2])
    assert (await lab.run(thread_id="t")).output == "Bye."


@pytest.mark.parametrize("status", [200, 403, 404, 405])
async def test_the_health_check_needs_no_model_list_and_spends_nothing(lab, api, status):
    lab.server.models_status = status
    await (await lab.provider(api)).check()
    assert lab.server.requests == []


async def test_the_health_check_refuses_a_rejected_key(lab, api):
    with pytest.raises(errors.ProviderError, match="Check api_key"):
        await (await lab.provider(api, api_key="sk-another-key")).check()


async def test_the_health_check_refuses_a_server_that_is_gone(lab):
    async with type(lab.server)() as gone:
        provider = await lab.provider(base_url=gone.url)
    with pytest.raises(errors.ProviderUnavailable, match="connection"):
        await provider.check()


async def test_a_key_written_in_python_is_masked_in_errors(lab, api):
    lab.server.will(Refuse(400, {"message": f"Bad key {KEY}"}))
    assert "Bad key [redacted]" in (await lab.run()).error.message


def vectors(*numbers):
    data = [{"index": index, "embedding": [number]} for index, number in enumerate(numbers)]
    answer = {"data": data[::-1], "usage": {"prompt_tokens": 7 * len(data)}}
    return Send(json.dumps(answer).encode(), "application/json")


async def test_embeddings_come_in_order_through_batches_and_retries(lab):
    lab.server.will(vectors(1, 2), Refuse(503), vectors(3))
    async with OpenAIEmbeddingsSpec(model="m", base_url=lab.server.url, api_key=KEY, batch_size=2) as provider:
        embedded = await provider.embed(["a", "b", "c"])
    assert (embedded, embedded.usage) == ([[1], [2], [3]], Usage(input_tokens=21))


async def test_too_few_embeddings_are_an_error(lab):
    lab.server.will(vectors(1))
    async with OpenAIEmbeddingsSpec(model="m", base_url=lab.server.url, api_key=KEY) as provider:
        with pytest.raises(errors.ProviderError, match="one vector for each text"):
            await provider.embed(["a", "b"])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda text: text.replace("Hmm.", "Hm."), "a changed signature"),
        (lambda text: text.replace('"name": "add"', '"name": "a.b"'), "bad tool name"),
        (lambda text: json.dumps((body := json.loads(text)) | {"messages": body["messages"][:-1]}), "unanswered call"),
    ],
)
async def test_the_mock_refuses_what_the_real_apis_do(lab, api, spoil, reason):
    lab.server.will(ADD, "Five.")
    await lab.run()
    with pytest.raises(AssertionError, match=reason):
        getattr(strict, f"check_{api}")(json.loads(spoil(json.dumps(lab.server.requests[1]))))


async def test_the_tokens_of_a_search_count_in_the_runs_usage_and_cost(server, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", KEY)
    entry = server.entry("openai", api_key="${MODEL_KEY}", prices={"input": 1_000_000})
    async with Registry() as registry:
        await registry.register("chat_provider:default", entry)
        await registry.register("embedding_provider:default", entry)
        await registry.register("embedding_store:default", {"type": "memory"})
        await registry.register("context_adapter:docs", {"type": "rag"})
        await registry.register("transformer:usage", {"type": "usage"})
        await registry.register_agent("main", Agent(context_adapters=["docs"]))
        server.will(vectors(1), "Hi.")
        _, events = await logged(registry, "main")
    total = payloads(events, "view.usage")[-1]
    assert (total["usage"]["input_tokens"], total["cost"]) == (107, 107)
    assert events[-1].payload["usage"] == total["usage"]
