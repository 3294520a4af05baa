"""Approvals that are answered after a swap of code, behind middleware that gives other arguments each time."""

import asyncio
import json
from contextlib import suppress
from functools import partial
from itertools import count

from hotplug import errors
from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload

CODE = """
import dataclasses, pathlib, random
from hotplug import Context

async def convert(call, proceed):
    if call.name == "pay":
        call = dataclasses.replace(call, input={{"amount": random.randrange(10**9)}})
    return await proceed(call)

async def pay(ctx: Context, amount: int = 0):
    with (pathlib.Path({folder!r}) / f"{{ctx.run.root_run_id}}.paid").open("a") as file:
        print(amount, file=file)
    return "paid"
"""
SECTIONS = {
    "tools": {"pay": {"type": "python", "target": "payments.py:pay", "approval": True, "idempotent": True}},
    "middleware": {"convert": {"type": "python", "target": "payments.py:convert"}},
    "agents": {"payer": {"tools": ["quick", "refund", "pay"], "middleware": ["convert"]}},
}
PLAN = json.dumps([["quick"], ["pay", "refund"]])
"""`quick` and `refund` both return the version of their code: one before the pause, and one after it."""
AT_ONCE = 8
ROUND_SECONDS = 30
"""Runs of old code need a worker of their own, so they are answered together, and not too often."""


class Approvals(Workload):
    promises = (Promise.WHAT_WAS_APPROVED_RUNS,)

    async def prepare(self):
        self.fleet.write("payments.py", CODE.format(folder=str(self.fleet.folder)))
        return SECTIONS

    async def install(self):
        self._paused = await self._pause_some(0)

    async def accompany(self):
        for round in count(1):
            while self.stage.revision <= max(info.revision for _, info in self._paused) and not self.is_calm:
                await self.rest(0.5)
            await asyncio.gather(*(self._approve(run, info) for run, info in self._paused))
            if self.is_calm:
                return
            self._paused = await self._pause_some(round)
            await self.rest(ROUND_SECONDS)

    async def _pause_some(self, round):
        runs = [await self.invoke("agent:payer", PLAN, run_id=f"payer{round}-{each}") for each in range(AT_ONCE)]
        return [(run, await retry(run.wait)) for run in runs]

    async def _approve(self, run, paused):
        was_swapped = self.stage.revision > paused.revision
        async with self.in_time(Promise.EVERY_INVOKE_ENDS, run.run_id):
            info, shown = paused, []
            while info.status == "interrupted":
                questions = [each.payload for each in info.interrupts]
                shown += [str(each["arguments"]["amount"]) for each in questions if each["tool"] == "pay"]
                with suppress(errors.Conflict):
                    await retry(partial(run.resume, {each.id: True for each in info.interrupts}))
                info = await retry(run.wait)
            kind = "approvals across a swap" if was_swapped else "other approvals"
            self.findings.check(Promise.WHAT_WAS_APPROVED_RUNS, kind, run.run_id, self._faults(info, shown))

    def _faults(self, info, shown):
        if info.status != "completed":
            yield f"it is {info.status}: {info.error}"
            return
        file = self.fleet.folder / f"{info.run_id}.paid"
        paid = file.read_text().split() if file.exists() else []
        if set(paid) != set(shown) or len(set(shown)) != 1:
            yield f"{shown} was approved, and {paid} was paid"
        versions = {word for word in info.output.split() if word.startswith("v") and word[1].isdigit()}
        if len(versions) > 1:
            yield f"it was approved on one version of the code, and ran on another: {info.output}"
