"""Sleeps, signals, submitted runs and a schedule in the storm: each must take effect once, and never early."""

import asyncio
import json
import random
from collections import Counter
from datetime import datetime
from functools import partial
from itertools import count

from hotplug.nats.connection import retry

CODE = """
import json, pathlib, time

def note(ctx, what):
    with pathlib.Path({notes!r}).open("a") as file:
        print(json.dumps({{"run": ctx.run.run_id, "what": what, "time": time.time()}}), file=file)

async def order(seconds, ctx):
    before = await ctx.step("before", time.time, idempotent=True)
    await ctx.sleep(seconds)
    slept = await ctx.step("after", time.time, idempotent=True) - before
    payments = [await ctx.signal("payment"), await ctx.signal("payment")]
    await ctx.submit("noted", ctx.run.run_id, delay=0.5)
    try:
        payments.append(await ctx.signal("payment", timeout=0.5))
    except Exception as error:
        payments.append(error.code)
    return {{"slept": slept, "payments": payments}}

async def noted(what, ctx):
    await ctx.step("note", lambda: note(ctx, what), idempotent=True)
"""
SECTIONS = {
    "agents": {name: {"type": "python", "target": f"timers.py:{name}"} for name in ("order", "noted")},
    "schedules": {"pulse": {"every": 1, "agent": "noted", "input": "tick", "overlap": "allow"}},
}
CALLERS = 8


class Timers:
    """A workload that goes on beside the storm's own, until that is calm."""

    def __init__(self, fleet, seed):
        self._fleet, self._client = fleet, fleet.client
        self._chance = random.Random(f"{seed}-timers")
        self._notes = fleet.folder / "timers.notes"
        self._orders = {}

    async def install(self):
        self._fleet.write("timers.py", CODE.format(notes=str(self._notes)))
        await self._fleet.apply(SECTIONS)

    async def run(self, calm):
        numbers = count()
        await asyncio.gather(*(self._caller(numbers, calm) for _ in range(CALLERS)))

    async def _caller(self, numbers, calm):
        """Sends each of an order's two payments twice, the first of them before the invoke."""
        while not calm.is_set():
            run_id, seconds = f"order{next(numbers)}", self._chance.uniform(0.1, 2)
            pay = partial(self._client.signal, run_id, "payment")
            await retry(partial(pay, 1, key="first"))
            run = await retry(partial(self._client.invoke, "order", seconds, run_id=run_id))
            await asyncio.sleep(self._chance.uniform(0, 3))
            for value, key in ((1, "first"), (2, "second"), (2, "second")):
                await retry(partial(pay, value, key=key))
            self._orders[run_id] = seconds, await run.wait()

    async def check(self):
        """Stops the schedule. Returns the broken promises, as sentences, and counts of what was checked."""
        await retry(partial(self._client.remove, "schedule:pulse"))
        runs, after = [], None
        while True:
            page = await self._client.runs(component="noted", after=after, limit=1000)
            runs += [await self._client.run(each.run_id).wait() for each in page.runs]
            if (after := page.next) is None:
                break
        notes = [json.loads(line) for line in self._notes.read_text().splitlines()]
        ticks = [note for note in notes if note["what"] == "tick"]
        broken = [f"{run.run_id}: it is {run.status}: {run.error}" for run in runs if run.status != "completed"]
        broken += [*self._order_faults(notes), *_tick_faults(ticks)]
        return broken, Counter(orders=len(self._orders), ticks=len({note["run"] for note in ticks}))

    def _order_faults(self, notes):
        submitted = Counter(what for what, _ in {(note["what"], note["run"]) for note in notes})
        for run_id, (seconds, info) in self._orders.items():
            if info.status != "completed":
                yield f"{run_id}: it is {info.status}: {info.error}"
                continue
            if info.output["slept"] < seconds:
                yield f"{run_id}: it slept {info.output['slept']} s of {seconds}"
            if info.output["payments"] != [1, 2, "timeout"]:
                yield f"{run_id}: its signals were {info.output['payments']}"
            if submitted[run_id] != 1:
                yield f"{run_id}: it submitted {submitted[run_id]} runs"


def _tick_faults(ticks):
    if not ticks:
        yield "pulse: it never fired"
    for note in ticks:
        if note["time"] < datetime.fromisoformat(note["run"].removeprefix("pulse-")).timestamp():
            yield f"{note['run']}: it fired early, at {note['time']}"
