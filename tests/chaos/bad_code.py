"""Beside the storm, tries code that crashes as it loads and tools that misbehave, and kills single workers."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import psutil

from hotplug import errors
from hotplug.nats.connection import retry
from tests.harness.bad_code import CRASHES, MISBEHAVING, OPTIONS

IMPORTS = "import asyncio, time\nfrom hotplug import Context\n"
ERRORS = {"swallow": "timeout", "hang": "timeout", "leave": "tool_error"}
"""What the model is told of each tool, unless a blow cut the call short."""


class BadCode:
    def __init__(self, fleet, seed):
        self.broken, self.seen = [], Counter()
        self._fleet = fleet
        self._chance = random.Random(f"bad-code-{seed}")

    async def install(self, on_load="", **options):
        self._fleet.write("bad.py", IMPORTS + MISBEHAVING + on_load)
        sections = {"tools": {}, "chat_providers": {}, "agents": {}}
        for tool in ERRORS:
            sections["tools"][tool] = {"type": "python", "target": f"bad.py:{tool}", **OPTIONS[tool]}
            replies = [{"tool_calls": [{"name": tool}]}, "{{result}}"]
            sections["chat_providers"][tool] = {"type": "scripted", "replies": replies}
            sections["agents"][tool] = {"model": tool, "tools": [tool]}
        await self._fleet.apply(sections, **options)

    async def run(self, calm):
        while not calm.is_set():
            for blow in (self._apply_crashing_code, self._call_bad_tool, self._kill_worker):
                await blow()
                with suppress(TimeoutError):
                    await asyncio.wait_for(calm.wait(), 8)

    async def _apply_crashing_code(self):
        try:
            await self.install(CRASHES)
        except (errors.ChangeRefused, errors.Unavailable):
            self.seen["crashing changes refused"] += 1
        else:
            self.broken.append("Bad code costs one worker: code that crashes as it loads was committed")

    async def _call_bad_tool(self):
        tool = self._chance.choice(list(ERRORS))
        run_id = f"bad-{self.seen.total()}"
        run = await retry(lambda: self._fleet.client.invoke(tool, "Go", run_id=run_id))
        try:
            said = await asyncio.wait_for(retry(run.result), 180)
        except (TimeoutError, errors.HotplugError) as error:
            said = repr(error)
        if not said.startswith((f"Error ({ERRORS[tool]})", "Error (outcome_unknown)")):
            self.broken.append(f"Bad code costs one worker: run {run_id} of {tool} gave {said}")
        self.seen["bad tools called"] += 1

    async def _kill_worker(self):
        if workers := [worker for runtime in self._fleet.runtimes for worker in runtime.workers]:
            with suppress(psutil.NoSuchProcess):
                self._chance.choice(workers).kill()
                self.seen["workers killed"] += 1
