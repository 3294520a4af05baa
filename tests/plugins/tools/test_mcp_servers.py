"""MCP servers as others write them, played by a small HTTP server that says what each test tells it to."""

import json
from base64 import b64encode
from types import SimpleNamespace

import pytest
from aiohttp import web

from hotplug import errors
from tests.harness import free_port
from tests.plugins.tools.calls import call

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
PICTURE = b64encode(bytes(range(256)) * 8).decode()
THUMBNAIL = b64encode(b"\x89PNG and so on").decode()


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}} | fields


def text(said):
    return {"type": "text", "text": said}


@pytest.fixture
async def server():
    """`pages` are by cursor, and `statuses` by method."""
    state = SimpleNamespace(pages={None: {"tools": [tool("read")]}}, result={"content": [text("done")]}, statuses={})

    async def answer(request):
        asked = await request.json()
        if status := state.statuses.get(asked["method"], None if "id" in asked else 202):
            return web.Response(status=status)
        page = state.pages[(asked.get("params") or {}).get("cursor")]
        known = {"initialize": HELLO, "ping": {}, "tools/list": page, "tools/call": state.result}
        if asked["method"] not in known:
            return web.Response(status=400)
        return web.json_response({"jsonrpc": "2.0", "id": asked["id"], "result": known[asked["method"]]})

    app = web.Application()
    app.router.add_post("/mcp", answer)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", port := free_port()).start()
    state.entry = {"type": "mcp", "url": f"http://127.0.0.1:{port}/mcp"}
    yield state
    await runner.cleanup()


async def offered(registry, server):
    await registry.register("tool:it", server.entry)
    return [each["name"] for each in (await registry.component("tool:it")).tools]


async def outcome(registry, server, **result):
    server.result = result
    await offered(registry, server)
    return await call(registry, "it/read")


@pytest.mark.parametrize("last_cursor", [None, ""])
async def test_an_empty_cursor_is_followed_once(server, registry, last_cursor):
    server.pages = {
        None: {"tools": [tool("a")], "nextCursor": ""},
        "": {"tools": [tool("b")], "nextCursor": last_cursor},
    }

    assert await offered(registry, server) == ["a", "b"]


async def test_odd_tools_are_mended_or_left_out_and_the_rest_are_offered(server, registry, caplog):
    server.pages[None]["tools"] = [
        {"name": "no_schema"},
        tool("no_type", inputSchema={"properties": {}, "required": None}, annotations="none"),
        tool("odd_output", outputSchema={"type": "array"}),
        tool("task_optional", execution={"taskSupport": "optional"}),
        tool("task_required", execution={"taskSupport": "required"}),
        tool("bad_type", inputSchema={"properties": {"a": {"type": "thing"}}}),
        tool("bad_reference", inputSchema={"properties": {"a": {"$ref": "#/nowhere"}}}),
        tool("no_object", inputSchema={"type": "string"}),
    ]

    assert await offered(registry, server) == ["no_schema", "no_type", "odd_output", "task_optional"]
    assert all(name in caplog.text for name in ("task_required", "bad_type", "bad_reference", "no_object"))
    with pytest.raises(errors.HotplugError, match="only as an MCP task"):
        await registry.register("tool:only", server.entry | {"only": ["task_required"]})


@pytest.mark.parametrize(
    ("structured", "texts", "added"),
    [
        ({"name": "policy.txt"}, ["Returns take 30 days."], {"_content": "Returns take 30 days."}),
        ({"a": 1, "b": 2}, [json.dumps({"b": 2, "a": 1}, indent=2)], {}),
        ({"result": "5"}, ["5"], {}),
        ({"result": ["a", {"b": 1}]}, ["a", '{"b": 1}'], {}),
    ],
)
async def test_text_beside_structured_content_is_kept_unless_it_repeats_it(server, registry, structured, texts, added):
    found = await outcome(registry, server, content=[text(each) for each in texts], structuredContent=structured)

    assert found["output"] == structured | added


async def test_base64_becomes_an_artifact_wherever_it_is(server, registry):
    image = {"type": "image", "data": THUMBNAIL, "mimeType": "image/png"}
    structured = {"blocks": [image], "file": PICTURE, "gene": "ACGT" * 1000}
    content = [image, text(f"![a chart](data:image/png;base64,{THUMBNAIL})")]

    output = (await outcome(registry, server, content=content, structuredContent=structured))["output"]

    note = output["blocks"][0]["data"]
    assert note.startswith("[image/png, 14 bytes, kept as the artifact mcp-")
    assert output["_content"] == f"{note}\n![a chart]({note})"
    assert output["file"].startswith("[Data, 2,048 bytes")
    assert output["gene"] == structured["gene"]


async def test_an_output_schema_is_read_as_an_input_schema_is(server, registry):
    returns = {"type": "object", "properties": {"price": {"multipleOf": 0.01}, "city": {"pattern": r"^\p{L}+$"}}}
    server.pages[None]["tools"] = [tool("read", outputSchema=returns)]
    right = {"price": 19.99, "city": "Köln"}

    assert (await outcome(registry, server, content=[], structuredContent=right))["output"] == right
    server.result["structuredContent"] = {"price": 0.001}
    assert "$.price" in (await call(registry, "it/read"))["error"]["message"]


@pytest.mark.parametrize(("method", "status"), [("initialize", 401), ("initialize", 404), ("tools/list", 403)])
async def test_a_refused_entry_gives_the_http_status(server, registry, method, status):
    server.statuses[method] = status

    with pytest.raises(errors.HotplugError, match=f"HTTP {status}"):
        await offered(registry, server)


async def test_a_failed_call_gives_the_http_status(server, registry):
    server.statuses["tools/call"] = 429

    assert "HTTP 429 Too Many Requests" in (await outcome(registry, server))["error"]["message"]


async def test_loopback_is_reached_without_the_proxy(server, registry, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")

    assert await offered(registry, server) == ["read"]
