"""The `http` tool against a server on loopback that records what reaches it."""

import json
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hotplug import Registry, errors
from hotplug.events.observers import continuing
from tests.harness import free_port
from tests.plugins.tools.calls import call, schema

AWKWARD = "a/b?c=d&e#f %2F {context.user} ${HOME} é"


@pytest.fixture
async def api():
    api = SimpleNamespace(requests=[], respond=lambda request: web.json_response({"ok": True}))

    async def handle(request):
        body = await request.read()
        seen = {"path": request.rel_url.raw_path, "query": list(request.query.items()), "headers": request.headers}
        api.requests.append(SimpleNamespace(**seen, method=request.method, body=body and json.loads(body)))
        return api.respond(request)

    async with RawTestServer(handle) as server:
        api.url = f"http://127.0.0.1:{server.port}"
        yield api


@pytest.fixture
def send(registry, api):
    async def send(path, arguments=None, context=None, **entry):
        await registry.register("tool:api", {"type": "http", "url": api.url + path} | entry)
        return await call(registry, "api", arguments, context=context or {})

    return send


async def test_a_get_fills_its_path_and_sends_the_other_arguments_as_the_query(send, api):
    parameters = schema(id="integer", tags="array", open="boolean")

    result = await send("/orders/{id}?v=2", {"id": 7, "tags": ["a", "b"], "open": True}, parameters=parameters)

    [request] = api.requests
    assert result["output"] == {"ok": True}
    assert (request.path, request.query) == ("/orders/7", [("v", "2"), ("tags", "a"), ("tags", "b"), ("open", "true")])


async def test_a_request_has_a_traceparent_only_within_a_trace(send, api, registry):
    await send("/")
    with continuing(traceparent := f"00-{'a1' * 16}-{'b2' * 8}-01"):
        await call(registry, "api")

    assert [request.headers.get("traceparent") for request in api.requests] == [None, traceparent]


async def test_a_post_sends_json_with_the_entrys_fields_and_an_idempotency_key(send, api):
    entry = {"method": "POST", "body": {"by": "{context.user.id}"}, "parameters": schema(cents="integer", by="integer")}

    await send("/refunds", {"cents": 5, "by": 1}, {"user": {"id": 9}}, **entry)

    [request] = api.requests
    assert (request.body, request.headers["Content-Type"]) == ({"cents": 5, "by": 9}, "application/json")
    assert request.headers["Idempotency-Key"]


async def test_a_models_value_stays_a_value_in_the_path_the_query_and_a_header(send, api):
    await send("/a/{x}/z?q={x}", {"x": AWKWARD}, {"user": "ada"}, parameters=schema(x="string"), headers={"X": "{x}"})

    [request] = api.requests
    assert request.path == "/a/a%2Fb%3Fc%3Dd%26e%23f%20%252F%20%7Bcontext.user%7D%20%24%7BHOME%7D%20%C3%A9/z"
    assert (request.query, request.headers["X"]) == ([("q", AWKWARD)], AWKWARD)


@pytest.mark.parametrize(
    "arguments", [{"x": ".."}, {"x": "a/../b"}, {"x": ""}, {}, {"x": "a", "h": "1\r\nB: 2"}, {"x": "a", "admin": True}]
)
async def test_a_value_that_would_change_the_request_sends_nothing(send, api, arguments):
    result = await send("/a/{x}", arguments, parameters=schema(x="string", h="string"), headers={"A": "{h}"})

    assert (result["error"]["code"], api.requests) == ("invalid_arguments", [])


async def test_an_optional_argument_that_is_absent_leaves_its_field_out(send, api):
    await send("/?a={x}", parameters=schema(x="string"), query={"b": "{x}", "c": 1}, headers={"X": "{x}"})

    assert (api.requests[0].query, "X" in api.requests[0].headers) == ([("c", "1")], False)


async def test_a_missing_value_of_the_context_sends_nothing(send, api):
    result = await send("/orders", query={"user": "{context.user}"})

    assert "no context.user" in result["error"]["message"]
    assert api.requests == []


async def test_a_secret_is_sent_as_it_is_and_kept_out_of_the_error(send, api, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "k-{odd}-123456")
    api.respond = lambda request: web.Response(status=401, text=f"Bad key: {request.headers['Authorization']}")

    result = await send("/", headers={"Authorization": "Bearer ${SHOP_KEY}"})

    assert api.requests[0].headers["Authorization"] == "Bearer k-{odd}-123456"
    assert result["error"]["message"] == "HTTP 401 Unauthorized. Bad key: Bearer [redacted]"


async def test_a_redirect_is_not_followed(send, api):
    api.respond = lambda request: web.Response(status=302, headers={"Location": "/elsewhere"})

    assert "HTTP 302" in (await send("/"))["error"]["message"]
    assert len(api.requests) == 1


@pytest.mark.parametrize(
    ("response", "output"),
    [({"text": "12"}, "12"), ({"text": "é", "charset": "latin-1"}, "é"), ({"status": 204}, {"status": 204})],
)
async def test_a_response_that_is_not_json_is_text_or_its_status(send, api, response, output):
    api.respond = lambda request: web.Response(**response)

    assert (await send("/"))["output"] == output


async def test_a_put_that_loses_its_connection_is_not_sent_again(send, api):
    api.respond = lambda request: request.transport.abort() or web.Response()

    assert "may still have taken effect" in (await send("/", method="PUT"))["error"]["message"]
    assert len(api.requests) == 1


async def test_a_server_that_is_down_is_a_tool_error(send):
    assert "Nothing was sent" in (await send("", url=f"http://127.0.0.1:{free_port()}/"))["error"]["message"]


async def test_a_response_past_the_limit_is_refused(api, monkeypatch):
    monkeypatch.setenv("HOTPLUG_MAX_VALUE_BYTES", "10000")
    api.respond = lambda request: web.Response(text="x" * 10_001)
    async with Registry() as registry:
        await registry.register("tool:api", {"type": "http", "url": api.url})

        assert "over max_value_bytes" in (await call(registry, "api"))["error"]["message"]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"url": "127.0.0.1/a"}, "must start with http"),
        ({"url": "http://127.0.0.1{x}/"}, "cannot choose the host"),
        ({"url": "${SHOP_URL}{x}"}, "cannot choose the host"),
        ({"url": "http://127.0.0.1/{y}"}, "not in parameters.properties"),
        ({"body": {"a": 1}}, "GET has no body"),
        ({"parameters": {"x": "string"}}, "type: object"),
        ({"parameters": {"type": "thing"}}, "Not a valid JSON Schema"),
        ({"headers": {"Authorization": "Bearer abcdefgh"}}, "Use a reference"),
    ],
)
async def test_a_faulty_entry_is_refused(registry, monkeypatch, entry, words):
    monkeypatch.setenv("SHOP_URL", "http://127.0.0.1:1")
    sound = {"type": "http", "url": "http://127.0.0.1/", "parameters": schema(x="string")}

    with pytest.raises(errors.HotplugError, match=words):
        await registry.register("tool:api", sound | entry)
