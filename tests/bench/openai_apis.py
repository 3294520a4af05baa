"""The tool run through Chat Completions and Responses, beside the plain SSE route."""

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


FRONTS = {"plain SSE": through_gateway, "/v1/chat/completions": _chat, "/v1/responses": _responses}
