"""Runs in process that lose their host at a chosen write, and are carried on by a new one."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

from hotplug import AgentRuntime, Registry
from hotplug.stores.memory import MemorySnapshotStore

SHARED = ("run_store", "runtime_event_store", "session_store", "execution_store", "session_data_store")


class FailingSteps(MemorySnapshotStore):
    """Once its fuse has burnt down, a write never returns: with `lands`, it was stored all the same."""

    def __init__(self):
        super().__init__()
        self.fuse = None
        self.lands = False
        self.blown = asyncio.Event()

    async def append(self, *write):
        if self.fuse == 0:
            if self.lands:
                await super().append(*write)
            self.blown.set()
            await asyncio.Future()
        if self.fuse:
            self.fuse -= 1
        await super().append(*write)


@dataclass
class Host:
    registry: Registry
    steps: FailingSteps
    runtime: AgentRuntime

    async def crash(self, run):
        """The same run, on a new runtime."""
        await self.runtime.aclose()
        self.steps.fuse = None
        self.steps.blown.clear()
        self.runtime = AgentRuntime(self.registry.extensions)
        return await self.runtime.recover(run.run_id)

    async def run(self, name, input, crashes=(), answer=None):
        """The record and the log at the end. A crash is (writes before it, whether the last lands)."""
        crashes = list(crashes)
        run = await self.runtime.invoke(name, input)
        while True:
            if crashes and self.steps.fuse is None:
                self.steps.fuse, self.steps.lands = crashes.pop(0)
            resting, blown = asyncio.create_task(run.wait()), asyncio.create_task(self.steps.blown.wait())
            await asyncio.wait([resting, blown], return_when=asyncio.FIRST_COMPLETED)
            resting.cancel()
            blown.cancel()
            if self.steps.blown.is_set():
                run = await self.crash(run)
            elif (info := resting.result()).finished:
                self.steps.fuse = None
                return info, [event async for event in run.events()]
            else:
                await run.resume({info.interrupts[0].id: answer(info.interrupts[0].payload)})


@asynccontextmanager
async def hosted(builder):
    steps = FailingSteps()
    for kind in SHARED:
        builder.with_component(f"{kind}:default", {"type": "memory"})
    async with builder.with_component("snapshot_store:default", steps).build() as registry:
        host = Host(registry, steps, registry.runtime)
        try:
            yield host
        finally:
            await host.runtime.aclose()


class Gate:
    """A tool's body that waits until the test lets it go on."""

    def __init__(self, output="ok"):
        self.reached = asyncio.Event()
        self.opened = asyncio.Event()
        self._output = output

    async def __call__(self, _=None):
        self.reached.set()
        await self.opened.wait()
        return self._output
