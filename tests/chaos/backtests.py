"""Backtests a few runs over and over, and checks that nothing came of it."""

from collections import Counter
from functools import partial

from hotplug import Manifest, errors
from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload
from tests.harness.processes import eventually

PROMISE = Promise.A_BACKTEST_HAS_NO_EFFECTS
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


class Backtests(Workload):
    promises = (PROMISE,)

    def _manifest(self, version, amount):
        self.fleet.write("billing.py", CODE.format(log=str(self._log), version=version, amount=amount))
        return Manifest(SECTIONS, self.fleet.folder)

    async def install(self):
        self._log = self.fleet.folder / "backtested.log"
        await self.client.apply(self._manifest("live", "input"))
        for number in range(RUNS):
            options = {"run_id": f"billed{number}", "thread_id": "bills", "tenant": TENANT, "tags": [TENANT]}
            await (await self.client.invoke("billing", number, **options)).result()
        await eventually(lambda: self._log.read_text().count("event") == RUNS, "the listener")
        self._before = await self._state()

    async def accompany(self):
        """It goes back and forth between other code, which charges half of the runs otherwise, and the live code."""
        trial = self._manifest("trial", "input - input % 2")
        for _ in self.numbers():
            await self._backtest(trial, unrecorded=RUNS // 2)
            await self.rest(10)
            await self._backtest(None, unrecorded=0)
            await self.rest(10)

    async def _backtest(self, manifest, unrecorded):
        try:
            report = await self.client.backtest(manifest, tenant=TENANT)
        except (errors.Unavailable, errors.ChangeRefused):  # The storm has killed its workers too often.
            self.findings.seen["backtests given up"] += 1
            return
        faults = await self._effects()
        if (report.same, report.unrecorded) != (RUNS - unrecorded, unrecorded):
            faults.append(f"it found {report.encode()}")
        self.findings.check(PROMISE, "backtests", "a backtest", faults)

    async def _state(self):
        client = self.client
        reads = {
            "runs": partial(self.list_runs, tenant=TENANT),
            "thread": partial(client.thread_messages, "bills", tenant=TENANT),
            "artifacts": partial(client.artifacts, "billed0"),
            "events": partial(client.read_events, "billed0"),
            "usage": partial(client.usage, "component", tenant=TENANT),
        }
        state = {name: await retry(read) for name, read in reads.items()}
        return state | {"calls of tools, steps and listeners": Counter(self._log.read_text().split())}

    async def _effects(self):
        """What has changed since the last look."""
        before, self._before = self._before, await self._state()
        return [f"the {name} became {now}" for name, now in self._before.items() if now != before[name]]

    async def check(self):
        self.findings.check(PROMISE, "late effects", "after the storm", await self._effects(), exercised=False)
