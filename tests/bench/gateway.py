"""The tool run through the gateway's SSE, and what an open stream costs.

Agno's AgentOS is measured beside it where `BENCH_AGNO_PYTHON` names an interpreter that has `agno[os]`,
`sqlalchemy[asyncio]`, `psycopg[binary]`, `uvloop` and `httptools`. It gets a new PostgreSQL on default settings,
unless `BENCH_POSTGRES_URL` names an empty database, such as `postgresql://postgres@127.0.0.1:5432/postgres`.
"""

import asyncio
import os
import resource
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from uuid import uuid4

import aiohttp
import psutil
from pydantic_core import from_json

from tests.bench.common import PASSES, Row, Speed, bench_fleet, speed
from tests.bench.gateway_postgres import postgres
from tests.bench.peers import QUIET
from tests.gateway.support import ASYNC, SSE, launch
from tests.harness import Process, eventually, free_port
from tests.harness.processes import listening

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
        async with _agno(http, fleet.folder) as peers:
            runs = {"gateway": _through_gateway(http, gateway.url), **peers}
            passes = [{name: await speed(run) for name, run in runs.items()} for _ in range(PASSES)]
        gateway.kill()
        memory = await _open_streams(fleet, http)
    found = {name: Speed.median([each[name] for each in passes]) for name in runs}
    rows = [
        Row(
            f"{name}, SSE", f"{each.runs_per_s:.0f} runs/s, p50 {each.p50_ms:.1f} ms, {each.deltas_per_s:,.0f} deltas/s"
        )
        for name, each in found.items()
    ]
    ratio = found["gateway"].runs_per_s / found["agno"].runs_per_s if peers else None
    value, met = (f"{ratio:.2f}", ratio >= GOAL) if ratio else ("Agno was not run", None)
    return [*rows, Row("gateway runs/s, over Agno's without its queue", value, f"{GOAL} or more", met), memory]


async def _messages(response):
    """The JSON of each message, read as it arrives."""
    response.raise_for_status()
    rest = b""
    async for data in response.content.iter_any():
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                yield from_json(line[5:])


def _through_gateway(http, url):
    async def run(count):
        body = {"input": str(count), "thread_id": uuid4().hex}
        async with http.post(f"{url}/agents/tool-{count}/invoke", json=body, headers=SSE) as response:
            events = [event async for event in _messages(response)]
        deltas = [event["payload"]["text"] for event in events if event["kind"] == "model.delta"]
        return deltas, events[-1]["payload"]["output"]

    return run


@asynccontextmanager
async def _agno(http, folder):
    """Two servers, one for each core."""
    if not (python := os.environ.get("BENCH_AGNO_PYTHON")):
        yield {}
        return
    ports, here = [free_port(), free_port()], Path(__file__).parent

    async def run(count):
        session = uuid4()
        form = {"message": str(count), "stream": "true", "session_id": session.hex}
        async with http.post(f"http://127.0.0.1:{ports[session.int % 2]}/agents/tool/runs", data=form) as response:
            events = [event async for event in _messages(response)]
        deltas = [event["content"] for event in events if event["event"] == "RunContent" and event.get("content")]
        return deltas, events[-1]["content"]

    command = [python, "-m", "uvicorn", "gateway_agno:app", "--app-dir", here, "--log-level", "warning", "--port"]
    async with AsyncExitStack() as stack:
        database = os.environ.get("BENCH_POSTGRES_URL") or stack.enter_context(postgres())
        for port in ports:
            agno = Process([*command, str(port)], folder / f"{port}.log", QUIET | {"DATABASE_URL": database}, folder)
            stack.callback(agno.kill)
            await eventually(lambda port=port, agno=agno: listening(port) or not agno.alive, "Agno", timeout=120)
            assert agno.alive, agno.log
        yield {"agno": run}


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
