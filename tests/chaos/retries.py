"""Runs that fail or are cancelled and are then retried."""

import asyncio
from functools import partial

from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload, for_each

TOOLS = """
import asyncio, pathlib
from hotplug import Context

def note(ctx, what):
    first_run = ctx.idempotency_key.rpartition("-")[0]
    with (pathlib.Path({folder!r}) / f"{{first_run}}.calls").open("a") as file:
        print(what, ctx.idempotency_key, file=file)
    return first_run

async def effect(ctx: Context):
    note(ctx, "effect")
    await asyncio.sleep(0.1)
    return "done"

async def flaky(ctx: Context):
    if note(ctx, "flaky") == ctx.run.root_run_id:
        raise ValueError("It works only in a retry.")
    return "mended"

async def flow(input, ctx):
    return [await ctx.tool("effect"), await ctx.tool("flaky"), await ctx.tool("effect")]
"""
SECTIONS = {
    "tools": {
        "effect": {"type": "python", "target": "retried.py:effect"},
        "flaky": {"type": "python", "target": "retried.py:flaky", "idempotent": True},
    },
    "agents": {"flow": {"type": "python", "target": "retried.py:flow"}},
    "graphs": {
        "retried": {
            "nodes": {"first": {"tool": "effect", "input": {}}, "rest": {"agent": "flow", "after": ["first"]}},
            "output": "=rest",
        }
    },
}


class Retries(Workload):
    promises = (Promise.STEPS_NEVER_REPEAT,)

    async def prepare(self):
        self.fleet.write("retried.py", TOOLS.format(folder=str(self.fleet.folder)))
        return SECTIONS

    async def accompany(self):
        self._asked = {}
        """For each first run, the ids that asking twice for its retry gave."""
        await for_each(self.numbers(), self._fail_and_retry, at_once=4)

    async def _fail_and_retry(self, number):
        run_id = f"retried{number}"
        async with self.in_time(Promise.EVERY_INVOKE_ENDS, run_id):
            run = await self.invoke("graph:retried", "Go", run_id=run_id, thread_id=run_id)
            if self.chance.random() < 0.2:
                await asyncio.sleep(self.chance.random() / 3)
                await retry(run.cancel)
            await retry(run.wait)
            ask = partial(run.retry, latest=self.chance.random() < 0.5)
            retries = await asyncio.gather(retry(ask), retry(ask))
            await retry(retries[0].wait)
            self._asked[run_id] = {each.run_id for each in retries}
        await self.rest(1)

    async def check(self):
        for run_id, retry_ids in self._asked.items():
            record = await self.ask_api("runs.get", run_id=min(retry_ids))
            faults = [fault async for fault in self._faults(run_id, retry_ids, record)]
            self.findings.check(Promise.STEPS_NEVER_REPEAT, "retries", run_id, faults)

    async def _faults(self, run_id, retry_ids, record):
        listed = [each.run_id for each in await self.list_runs(thread_id=run_id)]
        if listed != [*retry_ids, run_id]:
            yield f"asking twice gave {retry_ids}, and its thread has {listed}"
        file = self.fleet.folder / f"{run_id}.calls"
        effects = [line for line in file.read_text().splitlines() if line.startswith("effect")] if file.exists() else []
        if len(set(effects)) < len(effects) or len(effects) > 3:
            yield f"a tool ran again: {effects}"
        if record["status"] == "completed":
            if (record["output"], len(effects)) != (["done", "mended", "done"], 3):
                yield f"its retry gave {record['output']} after {effects}"
        elif record["error"]["code"] != "outcome_unknown":
            yield f"its retry is {record['status']}: {record['error']}"
        roles = [each["role"] for each in (await self.ask_api("threads.messages", thread_id=run_id))["messages"]]
        if roles != ["user", "assistant"][: 1 + (record["status"] == "completed")]:
            yield f"its thread's history is {roles}"
