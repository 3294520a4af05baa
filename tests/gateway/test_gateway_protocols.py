"""Each adapter, with its maker's own client or models."""

import asyncio
import json
from contextlib import aclosing
from uuid import uuid4

import ag_ui.core as ui
import jsonschema
import mcp
import openai
import pytest
import websockets
from pydantic import TypeAdapter

from hotplug import EventFilter
from tests.gateway.support import data_of, gate, refusal, script, served

HICCUP = {"fail": "now"}


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    async with served(servers, tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet
        assert "Traceback" not in fleet.gateway.log


@pytest.fixture(scope="module")
async def client(fleet):
    async with openai.AsyncOpenAI(base_url=f"{fleet.gateway.url}/v1", api_key="unused") as client:
        yield client


def chat(client, agent, text="Hello", **options):
    return client.chat.completions.create(model=agent, messages=[{"role": "user", "content": text}], **options)


async def pieces(stream):
    async for chunk in await stream:
        if chunk.choices and (text := chunk.choices[0].delta.content):
            yield text


async def test_without_any_token_nobody_may_change_the_registry(fleet):
    assert refusal(await fleet.gateway.http.post("/registry/rollback")) == (403, "permission_denied")


async def test_openai_messages_may_hold_a_file(client):
    def ask(data):
        content = [{"type": "file", "file": {"filename": "a.pdf", "file_data": data}}]
        return chat(client, "adder", content)

    assert (await ask("data:application/pdf;base64,JVBERi0xLjc=")).choices[0].finish_reason == "stop"
    with pytest.raises(openai.APIStatusError, match="not base64"):
        await ask("a.pdf")


async def test_openai_models_are_the_agents(client):
    assert [model.id async for model in client.models.list()] == ["adder", "boss", "puppet", "refunder", "structured"]
    assert (await client.models.retrieve("adder")).id == "adder"
    with pytest.raises(openai.NotFoundError, match="not registered"):
        await chat(client, "absent")


async def test_an_openai_completion_sees_the_whole_conversation(client):
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "one"},
        {"role": "assistant", "content": "…"},
        {"role": "user", "content": [{"type": "text", "text": "two"}]},
    ]

    completion = await client.chat.completions.create(model="puppet", messages=messages, temperature=0)

    assert type(completion).model_validate(completion.to_dict()).choices[0].message.content == "one|two"


async def test_an_openai_stream_has_the_agents_words_and_its_usage(client):
    messages = [{"role": "user", "content": "2 + 3?"}]
    async with client.chat.completions.stream(
        model="adder", messages=messages, stream_options={"include_usage": True}
    ) as stream:
        completion = await stream.get_final_completion()

    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("Adding.\n\nThe sum is 5.", "stop")
    assert completion.usage.completion_tokens == 5


async def test_an_openai_stream_is_live_and_a_retry_adds_only_the_rest(client, tmp_path):
    text = script(["One ", "tw", gate(tmp_path / "go"), HICCUP], ["One", HICCUP], ["One two ", "three."])
    got = []

    async for piece in pieces(chat(client, "puppet", text, stream=True)):
        got.append(piece)
        (tmp_path / "go").touch()

    assert got == ["One ", "tw", "o three."]


async def test_a_retry_with_another_answer_ends_an_openai_stream_with_an_error(client):
    stream = pieces(chat(client, "puppet", script(["Yes", HICCUP], ["No"]), stream=True))

    assert await anext(stream) == "Yes"
    with pytest.raises(openai.APIError, match="does not count") as failed:
        await anext(stream)
    assert (failed.value.code, failed.value.type) == ("incomplete_answer", "invalid_request_error")


async def test_an_answer_that_its_schema_refused_never_reaches_an_openai_stream(client):
    assert [piece async for piece in pieces(chat(client, "structured", stream=True))] == ['{"sum":5}']


async def test_the_openai_client_does_not_run_a_failed_agent_again(client):
    with pytest.raises(openai.APIStatusError) as failed:
        await chat(client, "puppet", script([{"fail": "for good"}], ["A second run would say this."]))

    assert (failed.value.status_code, failed.value.code) == (422, "provider_error")


async def test_a_pause_tells_an_openai_caller_how_to_answer(client):
    with pytest.raises(openai.UnprocessableEntityError, match="hotplug resume r"):
        await chat(client, "refunder")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("key", "status"), [(False, "cancelled"), (True, "completed")])
async def test_an_openai_caller_who_hangs_up_cancels_its_run_unless_it_has_a_key(
    fleet, client, tmp_path, stream, key, status
):
    text = script(["One", gate(tmp_path / "go")])
    headers = {"idempotency-key": uuid4().hex} if key else {}

    async def call():
        answer = await chat(client, "puppet", text, stream=stream, extra_headers=headers)
        async with answer:
            await asyncio.Future()

    async with aclosing(fleet.client.events(EventFilter(kinds=("model.delta",)))) as deltas:
        first = asyncio.ensure_future(anext(deltas))
        await fleet.client.status()  # A round trip, after which the subscription is in force.
        calling = asyncio.create_task(call())
        run = fleet.client.run((await first).run.run_id)
    calling.cancel()
    await asyncio.wait([calling])
    if key:
        await client.models.list()  # A round trip, by which the gateway has seen the caller go.
        (tmp_path / "go").touch()

    assert (await run.wait()).status == status


async def test_the_openai_clients_retry_after_its_timeout_starts_no_second_run(fleet, client, tmp_path):
    text = script([gate(tmp_path / "never")], ["A second run would say this."])

    with pytest.raises(openai.UnprocessableEntityError, match="Idempotency-Key") as refused:
        await chat(client.with_options(timeout=1, max_retries=5), "puppet", text)

    assert (await fleet.client.run(refused.value.response.headers["hotplug-run-id"]).wait()).status == "cancelled"


async def test_an_openai_clients_retry_runs_if_its_first_try_started_nothing(client):
    completion = await chat(client, "puppet", "Again", extra_headers={"x-stainless-retry-count": "1"})

    assert completion.choices[0].message.content == "Again"


async def test_a_websocket_refuses_a_query_parameter_that_it_does_not_know(fleet):
    address = f"ws://127.0.0.1:{fleet.gateway.port}/events/stream"
    async with websockets.connect(f"{address}?thread_id=t", proxy=None):
        pass
    with pytest.raises(websockets.InvalidStatus, match="400"):
        await websockets.connect(f"{address}?thread=t", proxy=None)


async def test_a_path_below_a_thread_is_not_taken_for_a_thread_to_delete(fleet):
    http = fleet.gateway.http
    await http.post("/agents/puppet/invoke", json={"input": "Hello", "thread_id": "t/messages"})

    assert refusal(await http.delete("/threads/t/messages")) == (405, "invalid_request")
    assert refusal(await http.delete("/threads/t/messages/1")) == (404, "not_found")
    assert (await http.delete("/threads/t%2Fmessages")).json() == {"runs": 1}


class Page:
    """Keeps a conversation as an AG-UI client does, and holds each stream to the protocol's order."""

    def __init__(self, fleet, path):
        self.http, self.path, self.thread, self.messages = fleet.gateway.http, path, uuid4().hex, []

    async def say(self, text, **fields):
        self.messages.append(ui.UserMessage(id=uuid4().hex, content=text))
        return await self.run(**fields)

    async def answer(self, paused, status="resolved", payload=None):
        (interrupt,) = paused[-1].outcome.interrupts
        return await self.run(resume=[ui.ResumeEntry(interrupt_id=interrupt.id, status=status, payload=payload)])

    async def run(self, **fields):
        body = ui.RunAgentInput(thread_id=self.thread, run_id=uuid4().hex, messages=self.messages, **fields)
        response = await self.http.post(f"{self.path}/ag-ui", content=body.model_dump_json(by_alias=True))
        assert response.status_code == 200, response.text
        events, unfinished = TypeAdapter(list[ui.Event]).validate_python(data_of(response.text)), set()
        for event in events:
            assert not event.model_extra
            self.apply(event, unfinished)
        assert (events[0].type, events[0].run_id) == ("RUN_STARTED", body.run_id)
        assert events[-1].type in ("RUN_FINISHED", "RUN_ERROR")
        assert not unfinished
        return events

    def apply(self, event, unfinished):
        match event.type:
            case "TEXT_MESSAGE_START":
                unfinished.add(event.message_id)
                self.messages.append(ui.AssistantMessage(id=event.message_id, content=""))
            case "TEXT_MESSAGE_CONTENT":
                assert event.message_id in unfinished
                self.messages[-1].content += event.delta
            case "TOOL_CALL_START":
                unfinished.add(event.tool_call_id)
                if event.parent_message_id not in [message.id for message in self.messages]:
                    self.messages.append(ui.AssistantMessage(id=event.parent_message_id))
                call = ui.ToolCall(id=event.tool_call_id, function={"name": event.tool_call_name, "arguments": ""})
                self.messages[-1].tool_calls = [call]
            case "TOOL_CALL_ARGS":
                self.messages[-1].tool_calls[0].function.arguments += event.delta
            case "TOOL_CALL_RESULT":
                result = ui.ToolMessage(id=event.message_id, tool_call_id=event.tool_call_id, content=event.content)
                self.messages.append(result)
            case "STEP_STARTED":
                unfinished.add(event.step_name)
            case "TEXT_MESSAGE_END":
                unfinished.remove(event.message_id)
            case "TOOL_CALL_END":
                unfinished.remove(event.tool_call_id)
            case "STEP_FINISHED":
                unfinished.remove(event.step_name)
            case "MESSAGES_SNAPSHOT":
                self.messages = event.messages

    @property
    def texts(self):
        return [message.content for message in self.messages if message.content]

    @property
    def calls(self):
        return [call for message in self.messages if message.role == "assistant" for call in message.tool_calls or ()]


async def test_ag_ui_shows_text_a_tool_call_and_its_result(fleet):
    page = Page(fleet, "/agents/adder")

    await page.say("2 + 3?")

    assert page.texts == ["2 + 3?", "Adding.", "5", "The sum is 5."]
    (call,) = page.calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("add", {"a": 2, "b": 3})
    assert page.messages[2].tool_call_id == call.id


async def test_an_ag_ui_document_becomes_a_file_of_the_thread(fleet):
    page = Page(fleet, "/agents/adder")

    await page.say(
        [{"type": "document", "source": {"type": "data", "value": "JVBERg==", "mimeType": "application/pdf"}}]
    )

    (part,) = (await fleet.client.thread_messages(page.thread)).messages[0].parts
    assert (part.file.media_type, part.file.content()) == ("application/pdf", b"%PDF")


async def test_an_ag_ui_document_at_an_address_is_refused_with_the_remedy(fleet):
    page = Page(fleet, "/agents/adder")

    with pytest.raises(AssertionError, match="Send its content"):
        await page.say([{"type": "document", "source": {"type": "url", "value": "https://a.test/a.pdf"}}])


WITHHOLDS = {"type": "python", "target": "json:dumps"}
"""It fails on every event."""


@pytest.mark.parametrize(
    ("redactor", "said"),
    [
        ({"type": "rules", "summary": True}, "The sum is 5."),
        (WITHHOLDS, "The sum is 5."),
        (WITHHOLDS | {"filter": {"kinds": ["model.completed"]}}, "Adding.\n\nThe sum is 5."),
        ({"type": "rules", "keys": ["tool_calls"]}, "Adding.\n\nThe sum is 5."),
    ],
    ids=["summary", "failing", "failing at times", "keys"],
)
async def test_the_adapters_give_the_answer_whatever_a_redactor_takes(fleet, client, redactor, said):
    await fleet.client.register("redactor:strict", redactor)
    try:
        await (page := Page(fleet, "/agents/adder")).say("2 + 3?")
        graph = await Page(fleet, "/graphs/total").run(forwarded_props={"input": {"a": 2}})
        streamed = [piece async for piece in pieces(chat(client, "adder", stream=True))]
    finally:
        await fleet.client.remove("redactor:strict")

    assert (page.texts[-1], graph[-1].result, "".join(streamed)) == ("The sum is 5.", {"sum": 3}, said)


async def test_ag_ui_history_reaches_the_model_once(fleet):
    page = Page(fleet, "/agents/puppet")
    page.messages = [ui.UserMessage(id="1", content="earlier"), ui.AssistantMessage(id="2", content="…")]

    await page.say([ui.TextPart(text="one")])
    await page.say("two")

    assert page.texts[-1] == "earlier|one|two"


async def test_ag_ui_takes_back_the_text_of_a_call_that_is_tried_again(fleet):
    page = Page(fleet, "/agents/puppet")

    await page.say(text := script(["Maybe", HICCUP], ["Surely"]))

    assert page.texts == [text, "Surely"]


@pytest.mark.parametrize(
    ("agent", "status", "says"),
    [("refunder", "resolved", "refunded 42"), ("refunder", "cancelled", "denied"), ("boss", "resolved", "refunded 42")],
)
async def test_an_approval_is_an_ag_ui_interrupt_that_the_next_run_answers(fleet, agent, status, says):
    page = Page(fleet, f"/agents/{agent}")
    paused = await page.say("Refund it.")
    assert paused[-1].outcome.interrupts[0].tool_call_id == page.calls[-1].id

    events = await page.answer(paused, status, True)

    assert (events[-1].outcome.type, says in page.texts[-1]) == ("success", True)
    results = [message.tool_call_id for message in page.messages if message.role == "tool"]
    assert sorted(results) == sorted(call.id for call in page.calls)


@pytest.mark.parametrize(
    ("status", "outcome", "result"), [("resolved", "success", "red"), ("cancelled", "cancelled", None)]
)
async def test_a_graphs_question_is_an_ag_ui_interrupt(fleet, status, outcome, result):
    page = Page(fleet, "/graphs/asker")
    paused = await page.say("Go.")
    assert paused[-1].outcome.interrupts[0].message == "Which colour?"

    ending = (await page.answer(paused, status, "red"))[-1]

    assert (ending.outcome.type, ending.result) == (outcome, result)


async def test_a_graphs_nodes_are_ag_ui_steps(fleet):
    events = await Page(fleet, "/graphs/total").run(forwarded_props={"input": {"a": 2}})

    assert [event.step_name for event in events if event.type == "STEP_STARTED"] == ["sum"]
    assert events[-1].result == {"sum": 3}


async def test_a_failure_is_an_ag_ui_error(fleet):
    events = await Page(fleet, "/agents/puppet").say(script(["Well", {"fail": "for good"}]))

    assert (events[-1].type, events[-1].code) == ("RUN_ERROR", "provider_error")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_mcp_offers_agents_and_graphs_as_tools(fleet, mode):
    async with mcp.Client(f"{fleet.gateway.url}/mcp", mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        agent = await client.call_tool("adder", {"input": "2 + 3?"})
        graph = await client.call_tool("total", {"input": {"a": 1}})
        namesake = await client.call_tool("graph.adder", {"input": None})

    assert (tools["adder"].description, "graph.adder" in tools) == ("Adds numbers.", True)
    schema = jsonschema.Draft202012Validator(tools["total"].input_schema)
    assert [schema.is_valid({"input": {"a": a}}) for a in (1, "one")] == [True, False]
    assert (agent.content[0].text, graph.structured_content, namesake.content[0].text) == (
        "The sum is 5.",
        {"sum": 2},
        "2",
    )


async def test_mcp_calls_share_a_thread_when_asked_to(fleet):
    async with mcp.Client(f"{fleet.gateway.url}/mcp") as client:
        await client.call_tool("puppet", {"input": "one", "thread_id": "mcp"})

        assert (await client.call_tool("puppet", {"input": "two", "thread_id": "mcp"})).content[0].text == "one|two"


async def test_an_mcp_call_without_an_output_is_an_error_result(fleet):
    async with mcp.Client(f"{fleet.gateway.url}/mcp") as client:
        result = await client.call_tool("refunder", {"input": "Hello"})

    assert (result.is_error, result.content[0].text.partition(":")[0]) == (True, "interrupted")
