"""Sleeps, signals, submitted runs and a schedule in the storm: each must take effect once, and never early."""

import asyncio
import json
from collections import Counter
from contextlib import suppress
from datetime import datetime
from functools import partial

from hotplug import errors
from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload, for_each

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
PROMISE = Promise.TIME_IS_DURABLE
CALLERS = 8


class Timers(Workload):
    promises = (PROMISE,)

    async def prepare(self):
        self._notes = self.fleet.write("timers.notes", "")
        self.fleet.write("timers.py", CODE.format(notes=str(self._notes)))
        return SECTIONS

    async def accompany(self):
        self._orders = {}
        await for_each(self.numbers(), self._order, CALLERS)

    async def _order(self, number):
        """Sends each of an order's two payments twice, the first of them before the invoke."""
        run_id, seconds = f"order{number}", self.chance.uniform(0.1, 2)
        pay = partial(self.client.signal, run_id, "payment")
        async with self.in_time(PROMISE, run_id):
            await retry(partial(pay, 1, key="first"))
            run = await self.invoke("order", seconds, run_id=run_id)
            await asyncio.sleep(self.chance.uniform(0, 3))
            for value, key in ((1, "first"), (2, "second"), (2, "second")):
                with suppress(errors.Conflict):  # It has ended too soon, which its output will show.
                    await retry(partial(pay, value, key=key))
            self._orders[run_id] = seconds, await retry(run.wait)

    async def check(self):
        await retry(partial(self.client.remove, "schedule:pulse"))
        for listed in await self.list_runs(component="noted"):
            run = listed if listed.finished else await self.client.run(listed.run_id).wait()
            faults = [] if run.status == "completed" else [f"it is {run.status}: {run.error}"]
            self.findings.check(PROMISE, "runs that were started", run.run_id, faults, exercised=False)
        notes = [json.loads(line) for line in self._notes.read_text().splitlines()]
        submitted = Counter(what for what, _ in {(note["what"], note["run"]) for note in notes})
        for run_id, (seconds, info) in self._orders.items():
            self.findings.check(
                PROMISE, "runs with timers and signals", run_id, _faults(seconds, info, submitted[run_id])
            )
        ticks = [note for note in notes if note["what"] == "tick"]
        if not ticks:
            self.findings.check(PROMISE, "ticks", "pulse", ["it never fired"])
        for note in ticks:
            due = datetime.fromisoformat(note["run"].removeprefix("pulse-")).timestamp()
            self.findings.expect(PROMISE, "ticks", note["run"], note["time"] >= due, f"it fired at {note['time']}")


def _faults(seconds, info, submitted):
    if info.status != "completed":
        yield f"it is {info.status}: {info.error}"
        return
    if info.output["slept"] < seconds:
        yield f"it slept {info.output['slept']} s of {seconds}"
    if info.output["payments"] != [1, 2, "timeout"]:
        yield f"its signals were {info.output['payments']}"
    if submitted != 1:
        yield f"it submitted {submitted} runs"
