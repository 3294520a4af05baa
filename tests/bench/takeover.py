"""From `kill -9` to the run's tool starting again on another replica, on default settings."""

import asyncio
import random
from time import perf_counter

from tests.bench.common import Row, bench_fleet
from tests.harness.workshop import Workshop


async def measure():
    seconds = []
    async with bench_fleet(runtimes=2) as fleet:
        shop = await Workshop(fleet).install()
        for _ in range(5):
            owner = await shop.at_gate(run := await shop.start("safe_gate"))
            await asyncio.sleep(random.uniform(0, 2))  # Anywhere between two heartbeats.
            owner.kill()
            killed = perf_counter()
            await shop.at_gate(run, times=2)
            seconds.append(perf_counter() - killed)
            shop.open(run)
            assert await run.result() == "v1"
            await fleet.add("runtime")
    value = f"{min(seconds):.1f} to {max(seconds):.1f} s"
    return [Row("kill -9 to the run going on elsewhere, 5 kills", value, "6 s or less", max(seconds) <= 6)]
