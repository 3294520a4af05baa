"""Runs with swaps, cancels and abandoned readers, for `BENCH_MINUTES` (20). What the fleet holds should stay level."""

import asyncio
import os
import random
from contextlib import suppress
from time import monotonic

from redis.asyncio import Redis

from hotplug import errors
from tests.bench.common import Row, bench_fleet
from tests.harness.workshop import Workshop

SECONDS = 60 * float(os.environ.get("BENCH_MINUTES", 20))
COUNT_TASKS = "import asyncio\nasync def tasks():\n    return len(asyncio.all_tasks())\n"
CENSUS = {
    "tools": {"tasks": {"type": "python", "target": "census.py:tasks"}},
    "graphs": {"tasks": {"nodes": {"count": {"tool": "tasks", "input": {}}}, "output": "=count"}},
}


async def caller(shop, chance, until):
    count = 0
    while monotonic() < until:
        run = await shop.start("slow", "keep")
        if (fate := chance.random()) < 0.1:
            await run.cancel()
        if fate > 0.9:
            await anext(run.events())
            continue
        with suppress(errors.Cancelled):
            await run.result()
        (shop.fleet.folder / f"{run.run_id}.effects").unlink(missing_ok=True)
        count += 1
    return count


async def swapper(shop, until):
    while monotonic() < until:
        await shop.install(f"v{monotonic()}")
        await asyncio.sleep(2)


async def period(shop, seconds):
    """Load for that long, and then what is held once the queue is empty."""
    until, fleet = monotonic() + seconds, shop.fleet
    _, *counts = await asyncio.gather(swapper(shop, until), *(caller(shop, random.Random(n), until) for n in range(4)))
    await shop.drained()
    runtime = fleet.runtimes[0].workers[-1]
    async with Redis.from_url(fleet.servers.redis_url) as redis:
        held = {
            "the runtime's memory, MB": runtime.memory_info().rss / 1e6,
            "the runtime's tasks": await (await fleet.client.invoke("tasks", None)).result(),
            "the runtime's open files and sockets": runtime.num_fds(),
            "the client's tasks": len(asyncio.all_tasks()),
            "JetStream consumers": (await fleet.client.nats.jetstream("INFO"))["consumers"],
            "Redis memory, MB": (await redis.info("memory"))["used_memory"] / 1e6,
        }
    return sum(counts), held


async def measure():
    async with bench_fleet(runtimes=1, retention=30, sweep_interval=5) as fleet:
        fleet.write("census.py", COUNT_TASKS)
        await fleet.apply(CENSUS)
        shop = await Workshop(fleet).install()
        (early_runs, early), (late_runs, late) = await period(shop, SECONDS / 4), await period(shop, 3 * SECONDS / 4)
        swaps = (await fleet.client.status()).revision
    rows = [Row(f"a soak of {SECONDS / 60:g} minutes", f"{early_runs + late_runs:,} runs and {swaps} swaps")]
    for name, before in early.items():
        value = f"{before:.0f} after a quarter, {late[name]:.0f} at the end"
        rows.append(Row(name, value, "level", late[name] <= 1.1 * before + 3))
    return rows
