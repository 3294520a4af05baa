"""Promise 17: beside the storm, backtests a few runs over and over, and checks that nothing came of it."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial

from hotplug import Manifest, errors
from hotplug.nats.connection import retry
from tests.harness.processes import eventually

TENANT = "backtested"
RUNS = 8
CODE = """
import pathlib

def note(what):
    with pathlib.Path({log!r}).open("a") as file:
        print(what, file=file)

async def charge(amount: int):
    note("charge")
    return amount

def listen(event):
    if "backtested" in event.tags:
        note("event")

async def billing(input, ctx):
    await ctx.session.set("version", {version!r})
    await ctx.artifacts.put({version!r}, "A receipt")
    await ctx.step("mail", lambda: note("mail"))
    if {version!r} == "trial":
        await ctx.submit("billing", 1)
    await ctx.model("Thank them", model="billing")
    return await ctx.tool("charge", {{"amount": {amount}}})
"""
SECTIONS = {
    "chat_providers": {"billing": {"type": "scripted", "replies": ["Thanks"]}},
    "tools": {"charge": {"type": "python", "target": "billing.py:charge"}},
    "agents": {"billing": {"type": "python", "target": "billing.py:billing"}},
    "listeners": {"billing": {"type": "python", "target": "billing.py:listen", "filter": {"kinds": ["run.started"]}}},
}


class Backtests:
    def __init__(self, fleet):
        self._fleet, self._client = fleet, fleet.client
        self._log = fleet.folder / "backtested.log"
        self._broken, self._seen = [], Counter()

    def _manifest(self, version, amount):
        self._fleet.write("billing.py", CODE.format(log=str(self._log), version=version, amount=amount))
        return Manifest(SECTIONS, self._fleet.folder)

    async def install(self):
        await self._client.apply(self._manifest("live", "input"))
        for number in range(RUNS):
            options = {"run_id": f"billed{number}", "thread_id": "bills", "tenant": TENANT, "tags": [TENANT]}
            await (await self._client.invoke("billing", number, **options)).result()
        await eventually(lambda: self._log.read_text().count("event") == RUNS, "the listener")
        self._before = await self._state()

    async def run(self, calm):
        """It goes back and forth between the live code and other code, which charges half of the runs otherwise."""
        trials = [(None, (RUNS, 0)), (self._manifest("trial", "input - input % 2"), (RUNS // 2, RUNS // 2))]
        while not calm.is_set():
            for manifest, expected in trials:
                await self._backtest(manifest, expected)
                with suppress(TimeoutError):
                    await asyncio.wait_for(calm.wait(), 5)

    async def _backtest(self, manifest, expected):
        try:
            report = await self._client.backtest(manifest, tenant=TENANT)
        except (errors.Unavailable, errors.ChangeRefused):  # The storm has killed its workers too often.
            self._seen["backtests given up"] += 1
            return
        self._seen["backtests"] += 1
        if (report.same, report.unrecorded) != expected:
            self._broken.append(f"A backtest has no effects: one found {report.encode()[:2000]}")

    async def _state(self):
        client = self._client
        reads = {
            "runs": partial(client.runs, tenant=TENANT),
            "thread": partial(client.thread_messages, "bills", tenant=TENANT),
            "artifacts": partial(client.artifacts, "billed0"),
            "events": partial(client.read_events, "billed0"),
            "usage": partial(client.usage, "component", tenant=TENANT),
        }
        state = {name: await retry(read) for name, read in reads.items()}
        return state | {"calls of tools, steps and listeners": self._log.read_text()}

    async def check(self):
        """The broken promises, and counts of the backtests."""
        after = await self._state()
        changed = [name for name in after if after[name] != self._before[name]]
        faults = [f"A backtest has no effects: its {name} became {after[name]}" for name in changed]
        return self._broken + faults, self._seen
