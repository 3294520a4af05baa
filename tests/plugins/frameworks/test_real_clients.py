"""Outages and attachments, with the real OpenAI client and a server on loopback."""

import json
import socket
from base64 import b64encode
from types import SimpleNamespace

import agents
import pydantic_ai
import pytest
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.providers.openai import OpenAIProvider

from hotplug.engine.models import waiter
from tests.plugins.frameworks.apps import hosting_object, served
from tests.plugins.frameworks.apps.common import effects, use
from tests.plugins.providers.server import Refuse, Send, chunk, sse

PATIENT = {"outage_wait": 60}
every_framework = pytest.mark.parametrize("type", served.TYPES)


def answer(**fields):
    """With none of the thinking that the server would want back."""
    return Send(sse(chunk("stop", role="assistant", **fields), "[DONE]"))


@pytest.fixture
async def client(server, monkeypatch):
    monkeypatch.setattr(waiter, "MIN_BACKOFF", 0.02)
    async with served.client_of(server) as client:
        yield client


@every_framework
async def test_a_run_waits_out_an_outage_and_repeats_nothing(registry, server, client, type):
    limits = PATIENT | {"max_model_calls": 2}
    await registry.apply(hosting_object(type, served.make(type, client), limits=limits))
    call = {"index": 0, "id": "c1", "type": "function", "function": {"name": "charge", "arguments": "{}"}}
    server.will(answer(tool_calls=[call]), Refuse(503), Refuse(429), "Done.")
    run = await registry.agent("main").start("Go")
    events = [event async for event in run.events()]

    assert (await run.result(), effects) == ("Done.", {"charge": 1})
    assert {event.payload["reason"] for event in events if event.kind == "run.waiting"} == {"provider"}
    failures = [event.payload["error"]["code"] for event in events if event.kind == "model.failed"]
    assert failures == ["provider_unavailable"] * 2


@pytest.mark.parametrize("type", ["openai_agents", "langgraph"])
async def test_one_runs_retry_after_holds_the_others_back(registry, server, client, type):
    await registry.apply(hosting_object(type, served.make(type, client), limits={"outage_wait": 600}))
    server.will(Refuse(429, headers={"retry-after": "100"}))
    for _ in range(2):
        run = await registry.agent("main").start("Go")
        async for event in run.events():
            if event.kind == "run.waiting":
                break
        assert (event.kind, event.payload["reason"], len(server.requests)) == ("run.waiting", "provider", 1)


@every_framework
async def test_a_refused_connection_is_waited_for_until_outage_wait_is_over(registry, client, type):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with served.client_of(SimpleNamespace(url=f"http://127.0.0.1:{closed.getsockname()[1]}")) as away:
            await registry.apply(hosting_object(type, served.make(type, away), limits={"outage_wait": 0.1}))
            run = await registry.agent("main").start("Go")
            kinds = [event.kind async for event in run.events()]
    assert (await run.wait()).error.code == "provider_unavailable"
    assert kinds.count("model.failed") > 1


@every_framework
@pytest.mark.parametrize("refusal", [Refuse(400), Refuse(429, {"code": "insufficient_quota"})], ids=["400", "quota"])
async def test_what_no_wait_mends_fails_at_once(registry, server, client, type, refusal):
    await registry.apply(hosting_object(type, served.make(type, client), limits=PATIENT))
    server.will(refusal)
    record = await (await registry.agent("main").start("Go")).wait()
    assert (record.status, len(server.requests)) == ("failed", 1)


@pytest.mark.parametrize(("options", "tries"), [({}, 1), ({"idempotent": True}, 2), ({"read_only": True}, 2)])
async def test_a_node_starts_again_in_an_outage_only_if_the_entry_allows_it(registry, server, client, options, tries):
    async def think(state):
        use("think")
        return {"messages": [await served.LangChainModel(client=client).ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_edge(START, "think").compile()
    await registry.apply(hosting_object("langgraph", graph, nodes={"think": options}, limits=PATIENT))
    server.will(Refuse(503), "Done.")
    record = await (await registry.agent("main").start("Go")).wait()
    assert (record.status, effects["think"]) == ("completed" if options else "failed", tries)


async def test_a_fallback_goes_before_a_wait(registry, server, client):
    fallback = ModelFallback(TestModel(custom_output_text="Spare."))
    agent = pydantic_ai.Agent(served.make("pydantic_ai", client).model, capabilities=[fallback])
    await registry.apply(hosting_object("pydantic_ai", agent, limits=PATIENT))
    server.will(Refuse(503))
    assert await registry.agent("main").invoke("Go") == "Spare."


async def test_a_model_that_answers_under_an_unlisted_name_has_the_price_of_the_one_asked_for(registry, server, client):
    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))
    await registry.apply(hosting_object("pydantic_ai", pydantic_ai.Agent(model)))
    server.will("Done.")
    record = await (await registry.agent("main").start("Go")).wait()
    assert record.cost_usd > 0


@pytest.mark.parametrize(("setting", "sent"), [(None, True), (False, False)])
async def test_any_server_is_asked_for_the_usage_of_a_stream(registry, server, client, setting, sent):
    agent = served.make("openai_agents", client).clone(model_settings=agents.ModelSettings(include_usage=setting))
    await registry.apply(hosting_object("openai_agents", agent))
    server.will("Done.")
    await registry.agent("main").invoke("Go")
    assert server.requests[0]["stream_options"] == {"include_usage": sent}


@every_framework
async def test_images_and_files_reach_the_model_in_this_turn_and_the_next(registry, server, client, type):
    image = f"data:image/png;base64,{b64encode(bytes(range(256)) * 1000).decode()}"
    pdf = f"data:application/pdf;base64,{b64encode(b'%PDF-1.7').decode()}"
    content = [
        {"type": "text", "text": "Look."},
        {"type": "image_url", "image_url": {"url": image}},
        {"type": "file", "file": {"file_data": pdf, "filename": "bill.pdf"}},
    ]
    budget = {"plans": {"default": {"budget": {"tokens": 20_000, "per": "day"}}}}  # Far less than the base64.
    await registry.apply(hosting_object(type, served.make(type, client)) | budget)
    server.will(answer(content="Seen."), answer(content="Still there."))
    for input in ({"messages": [{"role": "user", "content": content}]}, "And now?"):
        await registry.agent("main").invoke(input, thread_id="t", tenant="acme")

    for request in server.requests:
        sent = request["messages"][0]["content"]
        assert [part["type"] for part in sent] == ["text", "image_url", "file"]
        assert image in json.dumps(sent)
        assert pdf in json.dumps(sent)
