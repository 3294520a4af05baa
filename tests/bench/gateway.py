"""The tool run through the gateway's SSE, beside the peers that are servers; and what an open stream costs."""

import asyncio
import os
import resource
from contextlib import AsyncExitStack
from uuid import uuid4

import aiohttp
import psutil

from tests.bench.common import PASSES, Row, Speed, bench_fleet, speed, sse
from tests.bench.peers import served, skipped
from tests.gateway.support import ASYNC, SSE, launch

STREAMS = int(os.environ.get("BENCH_STREAMS", 2000))
GOAL = 4
WAITING = {
    "chat_providers": {"slow": {"type": "scripted", "replies": ["Late."], "delay": 100}},
    "agents": {"waiting": {"model": "slow"}},
}


async def measure():
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard := resource.getrlimit(resource.RLIMIT_NOFILE)[1], hard))
    async with bench_fleet() as fleet, aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await fleet.ready(gateway := launch(fleet))
        async with AsyncExitStack() as stack:
            peers = {peer: await stack.enter_async_context(served.serving(peer, http)) for peer in served.installed()}
            runs = {"gateway": through_gateway(http, gateway.url), **peers}
            passes = [{name: await speed(run) for name, run in runs.items()} for _ in range(PASSES)]
        gateway.kill()
        memory = await _open_streams(fleet, http)
    found = {name: Speed.median([each[name] for each in passes]) for name in runs}
    rows = [Row(f"{name}, SSE", str(each)) for name, each in found.items()]
    rows += [
        Row(f"{name}, wrong deltas or text", f"{each.wrong} of {each.runs:,} runs") for name, each in peers.items()
    ]
    return [*rows, *skipped(served.SERVERS, found), *_ratios(found), memory]


def _ratios(found):
    ratios = {name: found["gateway"].runs_per_s / each.runs_per_s for name, each in found.items()}
    if ratio := ratios.get("agno"):
        yield Row("gateway runs/s, over Agno's without its queue", f"{ratio:.2f}", f"{GOAL} or more", ratio >= GOAL)
    if ratio := ratios.get("aegra"):
        yield Row("gateway runs/s, over Aegra's", f"{ratio:.2f}")


def through_gateway(http, url):
    async def run(count):
        body = {"input": str(count), "thread_id": uuid4().hex}
        events = [event async for event in sse(http.post(f"{url}/agents/tool-{count}/invoke", json=body, headers=SSE))]
        deltas = [event["payload"]["text"] for event in events if event["kind"] == "model.delta"]
        return deltas, events[-1]["payload"]["output"]

    return run


async def _open_streams(fleet, http):
    """On a new gateway, each stream watches a run of its own that waits on its model."""
    await fleet.apply(WAITING)
    await fleet.ready(gateway := launch(fleet))
    memory, opening = psutil.Process(gateway.pid).memory_info, asyncio.Semaphore(32)

    async def watch():
        async with opening:
            async with http.post(f"{gateway.url}/agents/waiting/invoke", json={"input": ""}, headers=ASYNC) as stored:
                query = {"run_id": (await stored.json())["run_id"], "wait": "true"}
            response = await http.get(f"{gateway.url}/events/stream", params=query, raise_for_status=True)
            await response.content.readuntil(b"model.started")
            return response

    (await watch()).close()
    idle = memory().rss
    responses = await asyncio.gather(*(watch() for _ in range(STREAMS)))
    loaded = memory().rss
    assert not any(response.content.at_eof() for response in responses), "a stream ended before it was measured"
    for response in responses:
        response.close()
    value = f"{loaded / 1e6:.0f} MB: {idle / 1e6:.0f} MB idle, and {(loaded - idle) / STREAMS / 1000:.0f} KB a stream"
    return Row(f"gateway memory with {STREAMS:,} open streams", value)
