"""`hotplug backtest` of many tool runs, on the live code and on other code. BENCH_BACKTEST sets how many."""

import asyncio
import json
import os
from time import perf_counter

from tests.bench.common import SHORT, TOOL, Row, bench_fleet, sections

RUNS = int(os.environ.get("BENCH_BACKTEST", 1000))
GOAL_SECONDS = 10


async def fill(client):
    numbers = iter(range(RUNS))

    async def caller():
        for number in numbers:
            await (await client.invoke(f"tool-{SHORT}", "Add 2 and 3", thread_id=f"t{number}")).result()

    await asyncio.gather(*(caller() for _ in range(32)))


async def measure():
    rows = []
    async with bench_fleet(runtimes=1) as fleet:
        await fill(fleet.client)
        fleet.write("next.json", json.dumps(sections()))
        for name, code in (("the live code", TOOL), ("other code", f"{TOOL}\nVERSION = 2\n")):
            fleet.write("tools.py", code)
            began = perf_counter()
            done = await fleet.cli("backtest", "next.json", "--json")
            seconds = perf_counter() - began
            assert json.loads(done.stdout)["same"] == RUNS, done.stderr
            met = seconds < GOAL_SECONDS if RUNS >= 1000 else None
            rows.append(Row(f"`hotplug backtest` of {RUNS:,} runs, on {name}", f"{seconds:.1f} s", "under 10 s", met))
    return rows
