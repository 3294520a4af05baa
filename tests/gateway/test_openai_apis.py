"""Callers' functions and schemas on Chat Completions, and the Responses API, with OpenAI's own client."""

import asyncio
import json
from pathlib import Path
from time import time
from uuid import uuid4

import jwt
import openai
import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from hotplug import Manifest
from hotplug_gateway.idempotency import STREAM
from tests.gateway.support import TOKENS, bearer, script, served

SECRET = "a-secret-for-tests-that-is-long-enough"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER, CLOCK = ({"type": "function", "name": name, "parameters": CITY} for name in ("weather", "clock"))
BUY = {"role": "user", "content": "buy"}


class Place(BaseModel):
    city: str


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    sign_in = {"jwt_issuer": "shop", "jwt_audience": "agents"}
    folder = tmp_path_factory.mktemp("fleet")
    (secret := folder / "secret").write_text(SECRET)
    settings = {"invoke_tokens": TOKENS["invoke"], "jwt_secret_file": secret, "max_body_bytes": 100_000}
    async with served(servers, folder, **sign_in, **settings) as fleet:
        await fleet.client.apply(Manifest.load(Path(__file__).parent / "sample" / "shop.yaml"))
        yield fleet
        assert "Traceback" not in fleet.gateway.log


@pytest.fixture(scope="module")
async def client(fleet):
    async with openai.AsyncOpenAI(base_url=f"{fleet.gateway.url}/v1", api_key=TOKENS["invoke"]) as client:
        yield client


def signed_in(client, user):
    claims = {"sub": user, "iss": "shop", "aud": "agents", "exp": int(time()) + 600}
    return client.with_options(api_key=jwt.encode(claims, SECRET))


async def complete(client, messages, *tools, stream=False, **options):
    tools = [{"type": "function", "function": {"name": tool["name"], "parameters": CITY}} for tool in tools]
    request = {"model": "shopper", "messages": messages, "tools": tools, **options}
    if not stream:
        return await client.chat.completions.create(**request)
    async with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as chunks:
        return await chunks.get_final_completion()


def answered(completion):
    """The completion's message, and a result for each of its calls."""
    message = completion.choices[0].message
    results = [{"role": "tool", "tool_call_id": call.id, "content": call.function.name} for call in message.tool_calls]
    return [message.to_dict(), *results]


async def respond(client, input, *, stream=False, model="shopper", **options):
    if not stream:
        return await client.responses.create(model=model, input=input, **options)
    async with client.responses.stream(model=model, input=input, **options) as events:
        return await events.get_final_response()


def outputs(response):
    calls = [item for item in response.output if item.type == "function_call"]
    return [{"type": "function_call_output", "call_id": call.call_id, "output": call.name} for call in calls]


async def receipt_of(fleet, run_id):
    events = (await fleet.client.read_events(run_id)).events
    return next(event.payload["output"] for event in events if event.kind == "tool.completed")


@pytest.mark.parametrize("stream", [False, True])
async def test_function_results_go_to_the_run_that_asked_for_them(fleet, client, stream):
    first = await complete(client, [BUY], WEATHER, CLOCK, stream=stream)
    assert first.choices[0].finish_reason == "tool_calls"
    assert json.loads(first.choices[0].message.tool_calls[0].function.arguments) == {"city": "Oslo"}

    second = await complete(client, [BUY, *answered(first)], WEATHER, CLOCK, stream=stream)

    assert second.id == first.id
    assert second.choices[0].message.content == f"buy|{await receipt_of(fleet, first.id)}|weather|clock"
    assert (first.usage.total_tokens, second.usage.total_tokens) == (22, 11)


@pytest.mark.parametrize("user", [None, "ada"])
async def test_a_changed_request_is_honoured_and_the_agents_own_tool_does_not_run_again(fleet, client, user):
    client = signed_in(client, user) if user else client
    first = await complete(client, [BUY], WEATHER)

    second = await complete(client, [BUY, *answered(first), {"role": "user", "content": "thanks"}], WEATHER)

    assert second.choices[0].message.content == f"buy|{await receipt_of(fleet, first.id)}|weather|thanks"
    assert (await fleet.client.run(first.id).wait()).status == "cancelled"


async def test_results_that_come_again_are_answered_anew_unless_they_have_a_key(fleet, client):
    first = await complete(client, [BUY], WEATHER)
    messages, key = [BUY, *answered(first)], {"idempotency-key": uuid4().hex}

    answers = [await complete(client, messages, WEATHER, extra_headers=headers) for headers in (key, key, {})]

    assert [answer.id == first.id for answer in answers] == [True, True, False]
    assert len({answer.choices[0].message.content for answer in answers}) == 1


async def test_tool_choice_and_parallel_tool_calls_are_honoured(client):
    def called(completion):
        return [call.function.name for call in completion.choices[0].message.tool_calls or ()]

    clock = {"type": "function", "function": {"name": "clock"}}
    assert called(await complete(client, [BUY], WEATHER, CLOCK, tool_choice="none")) == []
    assert called(await complete(client, [BUY], WEATHER, CLOCK, tool_choice=clock)) == ["clock"]

    first = await complete(client, [BUY], WEATHER, CLOCK, parallel_tool_calls=False)
    second = await complete(client, [BUY, *answered(first)], WEATHER, CLOCK, parallel_tool_calls=False)
    assert (called(first), called(second)) == (["weather"], ["clock"])


async def test_both_apis_answer_in_the_callers_schema(client):
    completion = await client.chat.completions.parse(model="shopper", messages=[BUY], response_format=Place)
    response = await client.responses.parse(model="shopper", input="Where?", text_format=Place)

    assert completion.choices[0].message.parsed == response.output_parsed == Place(city="Oslo")


async def test_a_token_limit_cuts_the_answer_short(client):
    [choice] = (await complete(client, [{"role": "user", "content": "abcdef"}], max_tokens=3)).choices
    response = await respond(client, "abcdef", max_output_tokens=3)

    assert (choice.message.content, choice.finish_reason) == ("abc", "length")
    assert (response.output_text, response.incomplete_details.reason) == ("abc", "max_output_tokens")
    assert (await respond(client, "repeat", previous_response_id=response.id)).output_text == "abc"


async def test_an_answer_that_a_handoffs_target_refused_never_reaches_a_stream(client):
    assert (await respond(client, "2 + 3?", model="reception", stream=True)).output_text == '{"sum":5}'


@pytest.mark.parametrize("stream", [False, True])
async def test_responses_form_a_chain_in_which_instructions_count_once(fleet, client, stream):
    first = await respond(client, "buy", tools=[WEATHER], instructions="Be brief.", stream=stream)
    options = {"tools": [WEATHER], "instructions": "Be brief.", "stream": stream}
    second = await respond(client, outputs(first), previous_response_id=first.id, **options)
    third = await respond(client, "thanks", previous_response_id=second.id, stream=stream)

    receipt = await receipt_of(fleet, first.id.split("_")[1])
    assert second.output_text == f"Be brief.|buy|{receipt}|weather"
    assert third.output_text == f"buy|{receipt}|weather|thanks"
    with pytest.raises(openai.BadRequestError, match="have their results already"):
        await respond(client, outputs(first), previous_response_id=first.id, **options)


async def test_results_may_come_without_the_tools_that_they_are_from(fleet, client):
    first = await respond(client, "buy", tools=[WEATHER])

    second = await respond(client, outputs(first), previous_response_id=first.id)

    assert second.output_text == f"buy|{await receipt_of(fleet, first.id.split('_')[1])}|weather"


async def test_follow_ups_to_one_response_do_not_see_each_other(client):
    root = await respond(client, "root")

    branches = await asyncio.gather(*(respond(client, text, previous_response_id=root.id) for text in "abc"))
    leaf = await respond(client, "leaf", previous_response_id=branches[1].id)

    assert [each.output_text for each in (*branches, leaf)] == ["root|a", "root|b", "root|c", "root|b|leaf"]


async def test_a_follow_up_forks_after_nats_has_forgotten_the_first_one(fleet, client):
    root = await respond(client, "root")
    first = await respond(client, "a", previous_response_id=root.id)
    await respond(client, "leaf", previous_response_id=first.id)
    nats = fleet.client.nats
    await nats.driver.jetstream().purge_stream(nats.names.stream(STREAM))

    assert (await respond(client, "b", previous_response_id=root.id)).output_text == "root|b"


async def test_only_its_owner_can_go_on_from_a_response_or_refer_to_it(fleet, client):
    ada, bob = signed_in(client, "ada"), signed_in(client, "bob")
    said = await respond(ada, "secret", instructions="Not hers to give.")
    reference = [{"type": "item_reference", "id": said.output[0].id}, {"role": "user", "content": "repeat"}]
    assert (await respond(ada, reference)).output_text == "secret"

    for stranger in (bob, client):
        with pytest.raises(openai.NotFoundError):
            await respond(stranger, "repeat", previous_response_id=said.id)
        with pytest.raises(openai.NotFoundError):
            await respond(stranger, reference)

    paused = await complete(ada, [BUY], WEATHER)
    stolen = await complete(bob, [BUY, *answered(paused)], WEATHER)
    assert await receipt_of(fleet, paused.id) not in stolen.choices[0].message.content
    assert (await fleet.client.get_run(paused.id)).status == "interrupted"


@pytest.mark.parametrize(
    ("fields", "last"),
    [
        ({"model": "shopper", "input": "buy", "tools": [WEATHER]}, "response.completed"),
        ({"model": "puppet", "input": script([])}, "response.completed"),
        ({"model": "refunder", "input": "Refund me"}, "response.failed"),
    ],
)
async def test_each_streamed_event_is_named_numbered_and_whole(fleet, fields, last):
    answer = await fleet.gateway.http.post("/v1/responses", json=fields | {"stream": True}, headers=bearer("invoke"))
    *messages, done, _ = answer.text.split("\n\n")
    names, events = zip(*(message.removeprefix("event: ").split("\ndata: ") for message in messages), strict=True)
    events = [json.loads(event) for event in events]

    assert (names[0], names[-1], done) == ("response.created", last, "data: [DONE]")
    assert [(event["sequence_number"], event["type"]) for event in events] == list(enumerate(names))
    # OpenAI's type for a failed response allows only its own error codes.
    TypeAdapter(list[ResponseStreamEvent]).validate_python(
        [each for each in events if each["type"] != "response.failed"]
    )


CHAT = {"model": "shopper", "messages": [BUY]}
RESPONSE = {"model": "shopper", "input": "buy"}


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("chat/completions", CHAT | {"stop": ["."]}, 400, "`stop` may change the answer"),
        ("chat/completions", CHAT | {"n": 2}, 400, "`n` may change"),
        ("chat/completions", CHAT | {"tool_choice": "required"}, 400, "no `tools`"),
        ("chat/completions", CHAT | {"response_format": {"type": "json_schema"}}, 400, "needs a `schema`"),
        ("chat/completions", CHAT | {"temperature": 9}, 400, "temperature"),
        ("chat/completions", "{", 400, "not valid JSON"),
        ("responses", RESPONSE | {"tools": [{"type": "web_search"}]}, 400, "tools"),
        ("responses", RESPONSE | {"tools": [WEATHER | {"name": "charge"}]}, 400, "of its own"),
        ("responses", RESPONSE | {"tools": [WEATHER], "tool_choice": CLOCK}, 400, "not in `tools`"),
        ("responses", RESPONSE | {"background": True}, 400, "`background`"),
        ("responses", RESPONSE | {"reasoning": {"effort": "high"}}, 400, "reasoning.effort"),
        ("responses", RESPONSE | {"input": [{"type": "function_call"}]}, 400, "input.0"),
        ("responses", RESPONSE | {"input": [{"role": "user", "content": [7]}]}, 400, "A part must be"),
        (
            "responses",
            RESPONSE | {"input": [{"type": "function_call_output", "call_id": "a", "output": ""}]},
            400,
            "no such call",
        ),
        ("responses", RESPONSE | {"previous_response_id": "resp_1"}, 404, "not an id"),
        ("responses", RESPONSE | {"input": "a" * 100_000}, 413, "The body is over"),
    ],
)
async def test_a_bad_request_gets_openais_form_of_error(fleet, path, body, status, cause):
    content = body if isinstance(body, str) else json.dumps(body)
    answer = await fleet.gateway.http.post(f"/v1/{path}", content=content, headers=bearer("invoke"))

    error = answer.json()["error"]
    assert (answer.status_code, error["type"], error["param"]) == (status, "invalid_request_error", None)
    assert cause in error["message"]
