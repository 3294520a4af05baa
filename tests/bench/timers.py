"""How late timers fire. `BENCH_TIMERS` sets how many there are; 100,000 are due over ten minutes."""

import asyncio
import os
from time import time

from hotplug.types.base import encode
from tests.bench.common import Row, bench_fleet
from tests.harness import eventually

TIMERS = int(os.environ.get("BENCH_TIMERS", 100_000))
RATE = 100_000 / 600
"""Timers that fall due each second."""
PARKING_RATE = 200
"""Runs a second that the fleet is taken to start and park, so that all are asleep before the first is due."""

CODE = """
import time
from datetime import UTC, datetime

async def sleeper(due, ctx):
    await ctx.sleep_until(datetime.fromtimestamp(due, UTC))
    with open({file!r}, "a") as file:
        print(time.time() - due, file=file)
"""


async def measure():
    async with bench_fleet(runtimes=2) as fleet:
        file = fleet.folder / "lateness"
        file.touch()
        fleet.write("sleeper.py", CODE.format(file=str(file)))
        await fleet.apply({"agents": {"sleeper": {"type": "python", "target": "sleeper.py:sleeper"}}})
        first_due = time() + 5 + TIMERS / PARKING_RATE
        subject = f"{fleet.namespace}.invoke.agent.sleeper"
        for number in range(TIMERS):
            await fleet.nats.request(subject, encode({"input": first_due + number / RATE}), 60)
        await asyncio.sleep(first_due + TIMERS / RATE - time())
        await eventually(lambda: file.read_text().count("\n") >= TIMERS, "every timer to fire", timeout=120)
        lateness = sorted(1000 * float(line) for line in file.read_text().split())

    early = sum(each < 0 for each in lateness)
    p50, p99 = lateness[len(lateness) // 2], lateness[len(lateness) * 99 // 100]
    measured = f"{TIMERS:,} timers due over {TIMERS / RATE:.0f} s"
    value = f"{early} early; late by {p50:.0f} ms at p50, {p99:.0f} ms at p99"
    return [Row(measured, value, "none early; p99 under 250 ms late", not early and p99 < 250)]
