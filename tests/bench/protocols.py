"""The tool run through each of the gateway's protocols, beside the plain SSE route."""

from uuid import uuid4

import aiohttp

from tests.bench.common import PASSES, Row, Speed, bench_fleet, speed, sse
from tests.bench.gateway import through_gateway
from tests.gateway.support import launch

GOAL = 0.8


async def measure():
    async with bench_fleet() as fleet, aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await fleet.ready(gateway := launch(fleet))
        runs = {name: front(http, gateway.url) for name, front in FRONTS.items()}
        passes = [{name: await speed(run) for name, run in runs.items()} for _ in range(PASSES)]
    found = {name: Speed.median([each[name] for each in passes]) for name in runs}
    rows = [Row(name, str(each)) for name, each in found.items()]
    plain = found.pop("plain SSE")
    for name, each in found.items():
        ratio = each.runs_per_s / plain.runs_per_s
        rows.append(Row(f"{name} runs/s, over plain SSE's", f"{ratio:.2f}", f"{GOAL} or more", ratio >= GOAL))
    return rows


def _chat(http, url):
    async def run(count):
        body = {"model": f"tool-{count}", "messages": [{"role": "user", "content": str(count)}], "stream": True}
        chunks = [chunk async for chunk in sse(http.post(f"{url}/v1/chat/completions", json=body))]
        deltas = [text for chunk in chunks if (text := chunk["choices"][0]["delta"].get("content"))]
        return deltas, "".join(deltas)

    return run


def _responses(http, url):
    async def run(count):
        body = {"model": f"tool-{count}", "input": str(count), "stream": True}
        events = [event async for event in sse(http.post(f"{url}/v1/responses", json=body))]
        deltas = [event["delta"] for event in events if event["type"] == "response.output_text.delta"]
        return deltas, events[-1]["response"]["output"][0]["content"][0]["text"]

    return run


def _ag_ui(http, url):
    async def run(count):
        message = {"id": "1", "role": "user", "content": str(count)}
        body = {"threadId": uuid4().hex, "runId": "1", "messages": [message], "state": {}}
        events = [event async for event in sse(http.post(f"{url}/agents/tool-{count}/ag-ui", json=body))]
        deltas = [event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT"]
        return deltas, events[-1]["result"]

    return run


def _use_chat(http, url):
    async def run(count):
        message = {"id": "1", "role": "user", "parts": [{"type": "text", "text": str(count)}]}
        body = {"id": uuid4().hex, "messages": [message], "trigger": "submit-message"}
        chunks = [chunk async for chunk in sse(http.post(f"{url}/agents/tool-{count}/chat", json=body))]
        deltas = [chunk["delta"] for chunk in chunks if chunk["type"] == "text-delta"]
        return deltas, "".join(deltas)

    return run


def _mcp(http, url):
    """MCP streams no text, so the whole answer stands in for its pieces."""
    version = "2026-07-28"
    meta = {"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}}
    headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": version}

    async def run(count):
        name = f"tool-{count}"
        params = {"name": name, "arguments": {"input": str(count), "thread_id": uuid4().hex}, "_meta": meta}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        routing = {"mcp-method": "tools/call", "mcp-name": name}
        async with http.post(f"{url}/mcp", json=body, headers=headers | routing, raise_for_status=True) as response:
            text = (await response.json())["result"]["content"][0]["text"]
        return [f"{word} " for word in text.split()], text

    return run


FRONTS = {
    "plain SSE": through_gateway,
    "/v1/chat/completions": _chat,
    "/v1/responses": _responses,
    "AG-UI": _ag_ui,
    "useChat": _use_chat,
    "MCP": _mcp,
}
