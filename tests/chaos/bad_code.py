"""Tries code that crashes as it loads and tools that misbehave, and kills single workers."""

from contextlib import suppress

import psutil

from hotplug import errors
from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload
from tests.harness.bad_code import CRASHES, MISBEHAVING, OPTIONS

PROMISE = Promise.BAD_CODE_COSTS_ONE_WORKER
IMPORTS = "import asyncio, time\nfrom hotplug import Context\n"
ERRORS = {"swallow": "timeout", "hang": "timeout", "leave": "tool_error"}
"""What the model is told of each tool, unless a blow cut the call short."""


class BadCode(Workload):
    promises = (PROMISE,)

    async def install(self, on_load=""):
        self.fleet.write("bad.py", IMPORTS + MISBEHAVING + on_load)
        sections = {"tools": {}, "chat_providers": {}, "agents": {}}
        for tool in ERRORS:
            sections["tools"][tool] = {"type": "python", "target": f"bad.py:{tool}", **OPTIONS[tool]}
            replies = [{"tool_calls": [{"name": tool}]}, "{{result}}"]
            sections["chat_providers"][tool] = {"type": "scripted", "replies": replies}
            sections["agents"][tool] = {"model": tool, "tools": [tool]}
        await self.fleet.apply(sections)

    async def accompany(self):
        for number in self.numbers():
            await self._apply_crashing_code(f"crash{number}")
            await self.rest(10 * self.options.pace)
            await self._call_bad_tool(f"bad{number}")
            await self.rest(10 * self.options.pace)
            await self._kill_worker()
            await self.rest(10 * self.options.pace)

    async def _apply_crashing_code(self, name):
        """The code notes the process that it is about to kill, which must not be one that takes runs."""
        notes = self.fleet.write(f"{name}.pids", "")
        note_pid = f"import os\nprint(os.getpid(), file=open({str(notes)!r}, 'a'), flush=True)\n"
        at_work = {worker.pid for worker in await retry(self.fleet.workers) if worker.role == "live"}
        faults = []
        async with self.in_time(PROMISE, name):
            with suppress(errors.ChangeRefused, errors.Unavailable):
                await self.install(note_pid + CRASHES)
                faults.append("code that crashes as it loads was committed")
        killed = set(map(int, notes.read_text().split()))
        faults += [f"it killed the live worker {pid}" for pid in killed & at_work]
        self.findings.check(PROMISE, "changes that crash", name, faults, exercised=bool(killed))

    async def _call_bad_tool(self, run_id):
        tool = self.chance.choice(list(ERRORS))
        async with self.in_time(PROMISE, f"run {run_id} of {tool}"):
            run = await self.invoke(tool, "Go", run_id=run_id)
            info = await retry(run.wait)
            was_told = str(info.output).startswith((f"Error ({ERRORS[tool]})", "Error (outcome_unknown)"))
            self.findings.expect(PROMISE, "bad tools", run_id, was_told, f"{tool} gave {info.error or info.output}")

    async def _kill_worker(self):
        """One that has reported, since a runtime exits if its very first worker dies before that."""
        reported = {worker.pid for worker in await retry(self.fleet.workers)}
        if workers := [each for runtime in self.fleet.runtimes for each in runtime.workers if each.pid in reported]:
            with suppress(psutil.NoSuchProcess):
                self.chance.choice(workers).kill()
                self.findings.blows["kill worker"] += 1
