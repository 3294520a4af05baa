"""Good and broken candidates, rolled out under load."""

from functools import partial
from secrets import token_hex

from hotplug import Manifest, errors
from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload, for_each
from tests.harness import eventually

CALLERS = 6
STUCK_SECONDS = 300
TOOLS = """
import asyncio

async def version():
    await asyncio.sleep(0.05)
    {ending}
"""
NODES = {"first": {"tool": "version", "input": {}}, "second": {"tool": "version", "input": {}, "after": ["first"]}}
SECTIONS = {
    "tools": {"version": {"type": "python", "target": "versioned.py:version", "idempotent": True}},
    "graphs": {"versioned": {"nodes": NODES, "output": "=[first, second]"}},
}


class Rollouts(Workload):
    """Nobody promotes or aborts: each good candidate must become live by itself, and each broken one must go."""

    promises = (Promise.TOGETHER, Promise.ONE_REVISION_A_RUN)

    async def install(self):
        self._versions = {}
        """By revision, what its tool returns; or None if that raises."""
        self._gone = frozenset()
        """The revisions that no new run may get."""
        self._ended = []
        await self._apply("v0")

    async def _apply(self, version, **fields):
        ending = f"return {version!r}" if version else f"raise ValueError({token_hex(4)!r})"
        self.fleet.write("versioned.py", TOOLS.format(ending=ending))
        send = partial(Manifest(SECTIONS, self.fleet.folder).send, self.client.change, id=token_hex(8), **fields)

        async def committed():
            try:
                return await send()
            except errors.ChangeRefused:  # No runtime was up, or one was frozen for too long.
                return None

        applied = await eventually(committed, timeout=STUCK_SECONDS)
        self._versions[applied.revision] = version

    async def lead(self):
        for number in range(self.options.rollouts):
            await self._roll_out(number)

    async def _roll_out(self, number):
        is_good = number % 2 == 0
        canary = {"percent": 20, "auto": {"runs": 10 if is_good else 200, "time": 1}}
        await self._apply(f"v{number + 1}" if is_good else None, canary=canary)

        async def ended():
            report = await self.client.rollout()
            return report if report.state != "running" else None

        report = await eventually(ended, timeout=STUCK_SECONDS)
        was_promoted = report.state == "promoted"
        self._gone |= {report.live_revision if was_promoted else report.candidate_revision}
        self.findings.seen[f"rollouts {report.state}"] += 1
        name, fault = f"revision {report.candidate_revision}", f"it was {report.state}. {report.reason}"
        self.findings.expect(Promise.TOGETHER, "rollouts", name, was_promoted == is_good, fault)

    async def accompany(self):
        await for_each(self.numbers(), self._call, CALLERS)

    async def _call(self, number):
        gone = self._gone
        async with self.in_time(Promise.EVERY_INVOKE_ENDS, f"r{number}"):
            run = await self.invoke("graph:versioned", "Go", run_id=f"r{number}")
            self._ended.append((await retry(run.wait), gone))

    async def check(self):
        kind = "runs in rollouts"
        for info, gone in self._ended:
            fault = f"it got revision {info.revision}, which had been replaced or withdrawn"
            self.findings.expect(Promise.TOGETHER, kind, info.run_id, info.revision not in gone, fault)
            version = self._versions.get(info.revision, "no version")
            ran_its_code = info.output == [version, version] if version else info.status == "failed"
            fault = f"on revision {info.revision} it is {info.status}, with {info.error or info.output}"
            self.findings.expect(Promise.ONE_REVISION_A_RUN, kind, info.run_id, ran_its_code, fault)
