"""Runs that fail or are cancelled and are then retried, beside the storm's own."""

import asyncio
import json
import random
from collections import Counter
from functools import partial
from itertools import count

from hotplug.nats.connection import retry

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


class Retries:
    def __init__(self, fleet, seed):
        self._fleet, self._client, self._seed = fleet, fleet.client, seed
        self._asked = {}
        """For each first run, the ids that asking twice for its retry gave."""

    async def install(self):
        self._fleet.write("retried.py", TOOLS.format(folder=str(self._fleet.folder)))
        await self._fleet.apply(SECTIONS)

    async def run(self, calm, at_once=4):
        numbers = count()
        await asyncio.gather(*(self._caller(numbers, calm) for _ in range(at_once)))

    async def _caller(self, numbers, calm):
        while not calm.is_set():
            run_id = f"retried{next(numbers)}"
            chance = random.Random(f"{self._seed}-{run_id}")
            run = await retry(partial(self._client.invoke, "graph:retried", "Go", run_id=run_id, thread_id=run_id))
            if chance.random() < 0.2:
                await asyncio.sleep(chance.random() / 3)
                await retry(run.cancel)
            await retry(run.wait)
            ask = partial(run.retry, latest=chance.random() < 0.5)
            retries = await asyncio.gather(retry(ask), retry(ask))
            await retry(retries[0].wait)
            self._asked[run_id] = {each.run_id for each in retries}

    async def check(self):
        """The broken promises, and counts of how the retries ended."""
        broken, seen = [], Counter()
        for run_id, retry_ids in self._asked.items():
            record = await self._ask("runs.get", run_id=min(retry_ids))
            broken += [f"{run_id}: {fault}" async for fault in self._faults(run_id, retry_ids, record)]
            seen[f"retry {record['error']['code'] if record['error'] else record['status']}"] += 1
        return broken, seen

    async def _ask(self, request, **body):
        subject = f"{self._fleet.namespace}.api.{request}"
        return json.loads((await self._fleet.nats.request(subject, json.dumps(body).encode(), 30)).data)

    async def _faults(self, run_id, retry_ids, record):
        listed = [each["run_id"] for each in (await self._ask("runs.list", thread_id=run_id))["runs"]]
        if listed != [*retry_ids, run_id]:
            yield f"asking twice gave {retry_ids}, and its thread has {listed}"
        file = self._fleet.folder / f"{run_id}.calls"
        effects = [line for line in file.read_text().splitlines() if line.startswith("effect")] if file.exists() else []
        if len(set(effects)) < len(effects) or len(effects) > 3:
            yield f"a tool ran again: {effects}"
        if record["status"] == "completed":
            if (record["output"], len(effects)) != (["done", "mended", "done"], 3):
                yield f"its retry gave {record['output']} after {effects}"
        elif record["error"]["code"] != "outcome_unknown":
            yield f"its retry is {record['status']}: {record['error']}"
        roles = [each["role"] for each in (await self._ask("threads.messages", thread_id=run_id))["messages"]]
        if roles != ["user", "assistant"][: 1 + (record["status"] == "completed")]:
            yield f"its thread's history is {roles}"
