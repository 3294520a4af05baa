"""One runtime against a model server on HTTP: how late its tokens arrive, and what a waiting run costs.

Run as a script, this file is that server. BENCH_STREAMS and BENCH_WAITING make the load smaller.
"""

import asyncio
import json
import os
import resource
import statistics
import sys
from array import array
from contextlib import asynccontextmanager
from time import monotonic

import aiohttp
import uvloop
from aiohttp import web

from tests.bench.common import SECONDS, Row, bench_fleet
from tests.harness import Process, eventually, free_port
from tests.harness.processes import listening

STREAMS = int(os.environ.get("BENCH_STREAMS", 500))
WAITING = int(os.environ.get("BENCH_WAITING", 5000))
TOKENS_A_SECOND = 30
RAMP = 2
"""Seconds over which the streams start. Only tokens written while all of them run are measured."""
STEADY = 5 * SECONDS
"""Long enough to hold a fair share of each process's garbage collections."""


async def measure():
    return [*await _waiting(), await _streaming()]


@asynccontextmanager
async def _fleet():
    """Its agents are `paced` and `held`, after the server's two models."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    async with bench_fleet() as fleet:
        port = free_port()
        server = Process([sys.executable, "-m", __name__, str(port)], fleet.folder / "models.log")
        try:
            await eventually(lambda: listening(port))
            url, names = f"http://127.0.0.1:{port}", ("paced", "held")
            providers = {name: {"type": "openai", "model": name, "base_url": url} for name in names}
            await fleet.apply({"chat_providers": providers, "agents": {name: {"model": name} for name in names}})
            yield fleet, url
        finally:
            server.kill()


async def _streaming():
    count = round((RAMP + STEADY) * TOKENS_A_SECOND)
    steady = array("d")  # An object for each token would set off this process's garbage collector.

    async def stream(client, start):
        await asyncio.sleep(start)
        seen = 0
        async for event in (await client.invoke("paced", str(count))).events():
            if event.kind == "model.delta":
                seen += 1
                if RAMP <= (written := float(event.payload["text"])) - began <= RAMP + STEADY:
                    steady.append(1000 * (monotonic() - written))
        assert seen == count, "a stream lost or repeated tokens"

    async with _fleet() as (fleet, _):
        began = monotonic()
        streams = (stream(fleet.client, RAMP * n / STREAMS) for n in range(STREAMS))
        await asyncio.wait_for(asyncio.gather(*streams), RAMP + STEADY + 120)
    p50, p99 = statistics.median(steady), statistics.quantiles(steady, n=100)[98]
    return Row(
        f"{STREAMS:,} streams at {TOKENS_A_SECOND} tokens/s, from the provider's write to the client's read",
        f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, at {len(steady) / STEADY:,.0f} tokens/s",
        "p99 25 ms or less",
        p99 <= 25,
    )


async def _waiting():
    async with _fleet() as (fleet, url), aiohttp.ClientSession(url) as server:
        memory = fleet.runtimes[0].workers[-1].memory_info
        await (await fleet.client.invoke("paced", "1")).result()
        idle = memory().rss

        async def all_held():
            async with server.get("/held") as response:
                return await response.json() == WAITING

        async def all_completed():
            return not any([(await fleet.client.runs(status)).runs for status in ("queued", "running", "failed")])

        for n in range(WAITING):
            await fleet.nats.request(f"{fleet.namespace}.invoke.agent.held.t{n}", b'{"input": "1"}', 10)
        await eventually(all_held, "every run to reach the provider", 100)
        each = (memory().rss - idle) / WAITING / 1000
        await server.delete("/held")
        await eventually(all_completed, "every run to complete", 100)
    return [
        Row("an idle runtime", f"{idle / 1e6:.0f} MB", "100 MB or less", idle <= 100e6),
        Row(f"each of {WAITING:,} runs waiting on a provider", f"{each:.1f} KB", "64 KB or less", each <= 64),
    ]


def _event(**choice):
    return f"data: {json.dumps({'id': 'c', 'model': 'm', 'choices': [{'index': 0, **choice}]})}\n\n".encode()


def _server():
    """Each token is the time of its writing, on the clock that all processes of a machine share."""
    held, released = [], asyncio.Event()

    async def complete(request):
        body = await request.json()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        if body["model"] == "held":
            held.append(None)
            await released.wait()
        began = monotonic()
        for n in range(int(body["messages"][-1]["content"])):
            await asyncio.sleep(began + n / TOKENS_A_SECOND - monotonic())
            await response.write(_event(delta={"content": f"{monotonic():.6f} "}))
        await response.write_eof(_event(delta={}, finish_reason="stop") + b"data: [DONE]\n\n")
        return response

    async def count(request):
        if request.method == "DELETE":
            released.set()
        return web.json_response(len(held))

    app = web.Application()
    app.add_routes([web.post("/chat/completions", complete), web.route("*", "/held", count)])
    return app


if __name__ == "__main__":
    options = {"backlog": 4096, "access_log": None, "loop": uvloop.new_event_loop()}
    web.run_app(_server(), host="127.0.0.1", port=int(sys.argv[1]), **options)
