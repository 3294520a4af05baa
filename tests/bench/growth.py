"""Each job at one size and at ten times that. Ten times the work should take at most twelve times as long.

`BENCH_BACKLOG` and `BENCH_RUNS` set the larger size of their jobs.
"""

import asyncio
import os
import statistics
import subprocess
from datetime import timedelta
from functools import partial
from time import perf_counter
from unittest.mock import patch

from hotplug import Manifest
from hotplug.types.base import utc_now
from hotplug.types.runs import RunRecord
from tests.bench.common import Row, bench_fleet, words
from tests.harness import eventually
from tests.harness.fleet import HOTPLUG

TOOLS = '''
async def pad(size: int) -> str:
    """Gives that many characters."""
    return "é" * (size // 2)
'''


async def timed(work):
    began = perf_counter()
    await work
    return perf_counter() - began


async def typical(work, times=9):
    return statistics.median([await timed(work()) for _ in range(times)])


async def run(fleet, name, **options):
    return await (await fleet.client.invoke(name, "Hvor er pakken min? 📦", **options)).result()


def agent(name, replies, tools=()):
    return {
        "chat_providers": {name: {"type": "scripted", "replies": replies}},
        "agents": {name: {"model": name, "tools": list(tools)}},
    }


async def one_more_turn(fleet, turns):
    await fleet.apply(agent("chat", ["Den er på vei. 🚚"]))
    for _ in range(turns):
        await run(fleet, "chat", thread_id=f"long-{turns}")
    return await typical(lambda: run(fleet, "chat", thread_id=f"long-{turns}"))


async def run_among_tools(fleet, count):
    tools = {f"pad-{n}": {"type": "python", "target": "pad.py:pad"} for n in range(count)}
    call = {"tool_calls": [{"name": "pad-0", "arguments": {"size": 10}}]}
    await fleet.apply({"tools": tools, **agent("many", [call, "Done"], tools)})
    return await typical(lambda: run(fleet, "many"))


async def large_result(fleet, size):
    call = {"tool_calls": [{"name": "pad-0", "arguments": {"size": size}}]}
    await fleet.apply(agent("large", [call, "Done"], ["pad-0"]))
    return await typical(lambda: run(fleet, "large"))


async def replay(fleet, events):
    await fleet.apply(agent("long", ["".join(words(events))]))
    await (started := await fleet.client.submit("long", "Go")).result()

    async def read():
        assert sum([1 async for _ in fleet.client.run(started.run_id).events()]) > events

    return await typical(read, 3)


async def backlog(fleet, invokes):
    """From the runtimes' thaw to the queue being empty."""
    await fleet.apply(agent("queued", ["Den er på vei. 🚚"]))
    for runtime in fleet.runtimes:
        runtime.freeze()
    for number in range(invokes):
        send = fleet.nats.publish if (invokes - 1 - number) % 1000 else partial(fleet.nats.request, timeout=30)
        await send(f"{fleet.namespace}.invoke.agent.queued.b{invokes}-{number}", b'{"input": "Hei"}')

    async def is_empty():
        await asyncio.sleep(0.1)
        return not (await fleet.client.nats.jetstream(f"STREAM.INFO.{fleet.namespace}_invoke"))["state"]["messages"]

    for runtime in fleet.runtimes:
        runtime.thaw()
    seconds = await timed(eventually(is_empty, timeout=120 + invokes / 50))
    threads, after = set(), None
    for _ in range(0, invokes, 1000):
        page = await fleet.client.runs("completed", after=after, limit=1000)
        threads, after = threads | {each.thread_id for each in page.runs}, page.next
    assert threads >= {f"b{invokes}-{number}" for number in range(invokes)}, "an invoke did not complete"
    return seconds


async def list_runs(fleet, runs):
    """Records alone, written to the store. Those that the smaller size left are kept, and count."""
    manifest = Manifest({"run_stores": {"default": {"type": "redis", "url": fleet.servers.redis_url}}})
    with patch.dict(os.environ, HOTPLUG_NAMESPACE=fleet.namespace):
        extensions = await manifest.into_extensions()
    async with extensions:
        store, now = extensions.run_stores.get("default"), utc_now()
        first = RunRecord(
            run_id="x", root_run_id="x", component="agent:chat", status="completed", created=now, updated=now
        )
        for start in range(0, runs, 1000):
            numbers = range(start, min(start + 1000, runs))
            records = (first.replace(run_id=f"s{n}", created=now + timedelta(microseconds=n)) for n in numbers)
            await asyncio.gather(*(store.swap(None, record) for record in records))

    async def read():
        page = await fleet.client.runs("completed")
        assert [each.run_id for each in page.runs] == [f"s{n}" for n in reversed(range(runs)[-50:])]

    return await typical(read)


JOBS = [
    ("a turn after {:,} turns", one_more_turn, 200),
    ("a run of an agent with {:,} tools", run_among_tools, 20),
    ("a run with a tool result of {:,} bytes", large_result, 100_000),
    ("a replay of {:,} events", replay, 10_000),
    ("a backlog of {:,} invokes", backlog, int(os.environ.get("BENCH_BACKLOG", 20_000)) // 10),
    ("a page among {:,} runs", list_runs, int(os.environ.get("BENCH_RUNS", 100_000)) // 10),
]


async def measure():
    rows = []
    async with bench_fleet(runtimes=2) as fleet:
        fleet.write("pad.py", TOOLS)
        for name, job, size in JOBS:
            small, large = await job(fleet, size), await job(fleet, 10 * size)
            value = f"{1000 * large:,.0f} ms, {large / small:.1f} times that of {size:,}"
            rows.append(Row(name.format(10 * size), value, "12 times or less", large / small <= 12))
    seconds = await typical(lambda: asyncio.to_thread(subprocess.run, [*HOTPLUG, "--help"], capture_output=True))
    return [*rows, Row("`hotplug --help`", f"{1000 * seconds:.0f} ms", "200 ms or less", seconds <= 0.2)]
