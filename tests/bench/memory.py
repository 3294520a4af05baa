"""What runs take of Redis's memory and of a runtime's. `BENCH_PICTURES` sets the size of the backlog."""

import asyncio
import os
import random
from base64 import b64encode
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

import psutil
from redis.asyncio import Redis

from tests.bench.common import SHORT, Row, bench_fleet, tool_run, words
from tests.bench.growth import agent

KB, MB = 1000, 1000_000
POD_LIMIT = 2 * 2**30
"""A runtime's memory limit in deploy/kubernetes/base/services.yaml."""
PICTURES = int(os.environ.get("BENCH_PICTURES", 200))
RANDOM = random.Random(1)
VOCABULARY = ["".join(RANDOM.choices("etaoinshrdlcumwfgyp", k=RANDOM.randint(2, 9))) for _ in range(5000)]
FREQUENCIES = [1 / rank for rank in range(1, 5001)]

AGENTS = """
import asyncio

async def recall(input, ctx):
    return len(await ctx.history())

async def glance(input, ctx):
    return "A cat."

async def ponder(input, ctx):
    await ctx.step("wait", lambda: asyncio.sleep(2))
    return "A cat."
"""


def prose(size):
    """Words as frequent as a language's. It shrinks to two fifths, about as English does."""
    return " ".join(RANDOM.choices(VOCABULARY, FREQUENCIES, k=size // 3))[:size]


def picture():
    url = "data:image/png;base64," + b64encode(RANDOM.randbytes(2 * MB)).decode()
    parts = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": url}}]
    return {"messages": [{"role": "user", "content": parts}]}


@asynccontextmanager
async def fleet_with_agents():
    async with bench_fleet(runtimes=1) as fleet:
        fleet.write("agents.py", AGENTS)
        await fleet.apply(agent("chat", ["A cat."]))
        await fleet.apply(agent("long", ["".join(words(5000))]))
        in_code = {name: {"type": "python", "target": f"agents.py:{name}"} for name in ("recall", "glance", "ponder")}
        await fleet.apply({"agents": in_code})
        await turn(fleet, "chat", "Hello")
        yield fleet


async def turn(fleet, name, input, thread_id=None, **options):
    run = await fleet.client.submit(name, input, thread_id=thread_id or uuid4().hex, **options)
    return await run.result()


async def stored_bytes(fleet):
    """What Redis's keys take, and what the artifact store does. The traffic log holds a run for seconds only."""
    async with Redis.from_url(fleet.servers.redis_url) as redis:
        keys = [key for key in await redis.keys() if b":traffic_log:" not in key]
        in_redis = sum([await redis.memory_usage(key, samples=0) or 0 for key in keys])
    streams = (await fleet.client.nats.jetstream("STREAM.LIST", {}))["streams"]
    return in_redis, sum(each["state"]["bytes"] for each in streams if each["config"]["name"].startswith("OBJ_"))


async def storage_row(fleet, name, work, times, goal=None):
    before = await stored_bytes(fleet)
    for _ in range(times):
        await work()
    after = await stored_bytes(fleet)
    in_redis, in_artifacts = ((now - then) / times for now, then in zip(after, before, strict=True))
    value = f"{in_redis / KB:,.2f} KB, and {in_artifacts / KB:,.0f} KB of artifacts"
    if goal is None:
        return Row(f"Redis, for {name}", value)
    return Row(f"Redis, for {name}", value, f"{goal / KB:.0f} KB", in_redis <= goal)


async def history_row(fleet):
    totals = [sum(await stored_bytes(fleet))]
    for _ in range(2):
        for _ in range(80):
            await turn(fleet, "recall", prose(20 * KB), "recalled")
        totals.append(sum(await stored_bytes(fleet)))
    half, whole = totals[1] - totals[0], totals[2] - totals[0]
    value = f"{whole / MB:.1f} MB with artifacts, {whole / half:.2f} times that of 80"
    return Row("`ctx.history()` over 160 turns of 20 KB", value, "linear", whole / half < 2.2)


async def runtime_row(fleet, name, work, goal=None):
    """`goal` is the most that the runtime may grow. Without one, it must stay below its pod's limit."""
    process = psutil.Process(fleet.runtimes[0].pid)

    def resident():
        """By process, since a worker of older code may leave meanwhile, and must not hide the others' growth."""
        sizes = {}
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                sizes[each.pid] = each.memory_info().rss
        return sizes

    before, peak = resident(), 0
    task = asyncio.ensure_future(work)
    while not task.done():
        await asyncio.wait([task], timeout=0.02)
        peak = max(peak, sum(max(0, size - before.get(pid, 0)) for pid, size in resident().items()))
    task.result()
    if goal is None:
        total = sum(before.values()) + peak
        value = f"+{peak / MB:.0f} MB, {total / MB:.0f} MB in all"
        return Row(f"a runtime, {name}", value, f"below the pod's {POD_LIMIT / 2**30:g} GiB", total < POD_LIMIT)
    return Row(f"a runtime, {name}", f"+{peak / MB:.0f} MB", f"+{goal / MB:.0f} MB", peak <= goal)


async def large_metadata():
    async with fleet_with_agents() as fleet:
        work = turn(fleet, "long", "Go", metadata={"notes": prose(60 * KB)})
        return await runtime_row(fleet, "with 60 KB of metadata on an answer of 5,000 deltas", work, 30 * MB)


async def backlog():
    async with fleet_with_agents() as fleet:
        fleet.runtimes[0].freeze()
        runs = [await fleet.client.submit("agent:ponder", picture(), thread_id=uuid4().hex) for _ in range(PICTURES)]

        async def work():
            fleet.runtimes[0].thaw()
            for run in runs:
                assert await run.result() == "A cat."

        return await runtime_row(fleet, f"under a backlog of {PICTURES} pictures", work())


async def page():
    async with fleet_with_agents() as fleet:
        for _ in range(30):
            await turn(fleet, "glance", picture(), "album")
        fleet.runtimes[0].kill()
        await fleet.add("runtime")

        async def work():
            after, count = 0, 0
            while after is not None:
                found = await fleet.client.thread_messages("album", after=after)
                after, count = found.next, count + len(found.messages)
            assert count == 60

        return await runtime_row(fleet, "reading a thread of 30 pictures", work(), 100 * MB)


async def measure():
    async with fleet_with_agents() as fleet:
        jobs = [
            ("the tool run", lambda: tool_run(fleet.client)(SHORT), 200, 4 * KB),
            ("a turn of 2 KB of prose", lambda: turn(fleet, "chat", prose(2 * KB)), 50, None),
            ("a turn of 20 KB of prose", lambda: turn(fleet, "chat", prose(20 * KB)), 50, 20 * KB),
            ("an answer of 5,000 deltas", lambda: turn(fleet, "long", "Go"), 5, None),
            ("a 2 MB picture on a thread", lambda: turn(fleet, "chat", picture()), 10, 50 * KB),
        ]
        rows = [await storage_row(fleet, *job) for job in jobs]
        rows.append(await history_row(fleet))
    return [*rows, await large_metadata(), await backlog(), await page()]
