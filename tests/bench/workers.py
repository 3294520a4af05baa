"""What workers cost: a change of code, a killed worker, and many swaps. `BENCH_SWAPS` sets how many."""

import asyncio
import os
import statistics
import tempfile
from pathlib import Path
from time import perf_counter

import psutil

from tests.bench.common import PASSES, SHORT, TOOL, Row, bench_fleet, sections, tool_run
from tests.harness import eventually
from tests.harness.bad_code import kill_worker_of, only_worker
from tests.harness.workshop import Workshop

SWAPS = int(os.environ.get("BENCH_SWAPS", 300))
WARM_UP = 3


async def swap(fleet, version):
    """The seconds from `apply` until every replica is on the new code."""
    fleet.write("tools.py", f"{TOOL}\nVERSION = {version}\n")
    began = perf_counter()
    applied = await fleet.apply(sections())

    async def is_everywhere():
        runtimes = [each for each in (await fleet.client.status()).replicas if each.service == "runtime"]
        return all(each.ready and each.revision == applied.revision for each in runtimes)

    await eventually(is_everywhere)
    return perf_counter() - began


async def change_of_code():
    async with bench_fleet(runtimes=3) as fleet:
        done = asyncio.Event()

        async def caller():
            runs = 0
            while not done.is_set():
                await tool_run(fleet.client)(SHORT)
                await asyncio.sleep(0.05)
                runs += 1
            return runs

        calling = asyncio.create_task(caller())
        seconds = statistics.median([await swap(fleet, version) for version in range(2 * PASSES)])
        done.set()
        value = f"{seconds:.2f} s; none of {await calling} runs failed"
    return Row("a change of code, live on three replicas, p50", value, "2 s or less", seconds <= 2)


async def killed_worker():
    seconds = []
    async with bench_fleet() as fleet:
        shop = await Workshop(fleet).install()
        for _ in range(PASSES):
            await shop.at_gate(run := await shop.start("safe_gate"))
            await asyncio.sleep(1)
            kill_worker_of(shop, run)
            killed = perf_counter()
            await shop.at_gate(run, times=2)
            seconds.append(perf_counter() - killed)
            shop.open(run)
            assert await run.result() == "v1"
    value = f"{min(seconds):.1f} to {max(seconds):.1f} s"
    return Row("kill -9 of a worker to its run going on", value, "2 s or less", max(seconds) <= 2)


async def census(fleet, cache):
    worker = await only_worker(fleet)
    supervisor = psutil.Process(fleet.runtimes[0].pid)
    return {
        "processes": 1 + len(supervisor.children(recursive=True)),
        "supervisor MB": supervisor.memory_info().rss / 1e6,
        "worker MB": worker.memory / 1e6,
        "files": sum(path.is_file() for path in Path(cache).rglob("*")),
    }


async def many_swaps():
    with tempfile.TemporaryDirectory() as cache:
        async with bench_fleet(cache_dir=cache) as fleet:
            for version in range(WARM_UP + SWAPS):
                if version == WARM_UP:
                    before = await census(fleet, cache)
                await swap(fleet, version)
                await tool_run(fleet.client)(SHORT)
            after = await census(fleet, cache)
    value = ", ".join(f"{name} {before[name]:.0f} → {after[name]:.0f}" for name in before)
    met = after["supervisor MB"] < 40 and all(after[name] <= 1.1 * before[name] for name in before)
    return Row(f"{SWAPS} swaps of code", value, "level, and the supervisor under 40 MB", met)


async def measure():
    return [await change_of_code(), await killed_worker(), await many_swaps()]
