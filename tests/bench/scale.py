"""Throughput against the number of runtimes, where slots are the limit and the model only waits."""

import asyncio
from collections import Counter

from tests.bench.common import Row, bench_fleet

SLOTS, WAIT, ROUNDS = 4, 1.0, 6
MODEL = f"""
import asyncio

class Waits:
    async def stream(self, request):
        await asyncio.sleep({WAIT})
        yield "done"
"""


async def install(fleet):
    fleet.write("model.py", MODEL)
    model = {"type": "python", "target": "model.py:Waits"}
    await fleet.apply({"chat_providers": {"waits": model}, "agents": {"waiter": {"model": "waits"}}})


async def backlog(fleet):
    """Enough runs to fill each slot `ROUNDS` times."""
    count = len(fleet.runtimes) * SLOTS * ROUNDS
    return await asyncio.gather(*(fleet.client.invoke("waiter", "Hi") for _ in range(count)))


async def steps(fleet):
    """By the number of runtimes: runs a second, and the busiest runtime's share over an even one."""
    found, clock = {}, asyncio.get_running_loop().time
    await install(fleet)
    for size in (1, 2, 4, 8):
        await fleet.ready(*(fleet.start("runtime") for _ in range(size - len(fleet.runtimes))))
        began = clock()
        runs = await backlog(fleet)
        assert await asyncio.gather(*(run.result() for run in runs)) == ["done"] * len(runs)
        rate = len(runs) / (clock() - began)
        shares = Counter([(await fleet.client.get_run(run.run_id)).replica for run in runs])
        found[size] = rate, max(shares.values()) * size / len(runs)
    return found


async def measure():
    async with bench_fleet(slots=SLOTS) as fleet:
        found = await steps(fleet)
    return [
        Row(
            f"runtimes: {size}",
            f"{rate:.1f} runs/s, {rate / found[1][0]:.2f} times one's; the busiest took {share:.2f} even shares",
            f"{0.85 * size:.2f} times or more",
            rate / found[1][0] >= 0.85 * size,
        )
        for size, (rate, share) in found.items()
    ]
