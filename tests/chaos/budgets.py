"""Tenants who spend until their budgets are used up, beside the storm's own runs."""

import asyncio
from collections import Counter
from functools import partial
from itertools import count

from hotplug.nats.connection import retry
from tests.harness import metered

BUDGET = 30 * metered.CALL_TOKENS
AT_ONCE = 6


class Budgets:
    def __init__(self, fleet):
        self._fleet, self._client = fleet, fleet.client
        self._runs = {}
        """By tenant."""

    async def install(self):
        await metered.install(self._fleet, metered={"max_running": 4, "budget": {"tokens": BUDGET, "per": "month"}})

    async def run(self, calm):
        while not calm.is_set():
            tenant, numbers = f"spender{len(self._runs)}", count()
            self._runs[tenant] = []
            await asyncio.gather(*(self._spend(tenant, numbers, calm) for _ in range(AT_ONCE)))

    async def _spend(self, tenant, numbers, calm):
        while not calm.is_set():
            options = {"run_id": f"{tenant}-{next(numbers)}", "tenant": tenant, "plan": "metered"}
            run = await retry(partial(self._client.invoke, "agent:metered", f"{tenant} 0.5", **options))
            self._runs[tenant].append(run)
            if (await retry(run.wait)).error:
                return

    async def check(self):
        """The broken promises, and counts of what happened."""
        broken, seen = [], Counter()
        rows = {row.key: row for row in (await retry(self._client.usage)).rows}
        for tenant, runs in self._runs.items():
            told = 0
            for run in runs:
                events = (await retry(partial(self._client.read_events, run.run_id))).events
                usages = [each.payload.get("usage") for each in events if each.kind.startswith("model.")]
                told += sum(usage["input_tokens"] + usage["output_tokens"] for usage in usages if usage)
                if error := (await retry(run.info)).error:
                    seen[error.code] += 1
                    broken += [f"{run.run_id}: it failed with {error}"] if error.code != "budget_exceeded" else []
            spent = metered.calls_made(self._fleet, tenant) * metered.CALL_TOKENS
            seen["budgeted calls that were lost"] += (spent - told) // metered.CALL_TOKENS
            if spent >= BUDGET + metered.CALL_TOKENS:  # The last call may use more than its estimate.
                broken.append(f"A budget holds: {tenant} has spent {spent} of {BUDGET} tokens")
            row = rows.get(tenant)
            counted = (row.runs, row.input_tokens + row.output_tokens) if row else (0, 0)
            if counted != (len(runs), told):
                broken.append(f"Usage: {tenant} has {counted}, and its {len(runs)} runs' events say {told} tokens")
        return broken, seen
