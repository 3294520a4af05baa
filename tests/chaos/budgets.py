"""Tenants who spend until their budgets are used up."""

import asyncio
from functools import partial
from itertools import count

from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload
from tests.harness import metered

PROMISE = Promise.A_BUDGET_HOLDS
BUDGET = 30 * metered.CALL_TOKENS
AT_ONCE = 6


class Budgets(Workload):
    promises = (PROMISE,)

    async def install(self):
        self._runs = {}
        """By tenant."""
        await metered.install(self.fleet, metered={"max_running": 4, "budget": {"tokens": BUDGET, "per": "month"}})

    async def accompany(self):
        for number in self.numbers():
            tenant = f"spender{number}"
            self._runs[tenant] = []
            async with self.in_time(PROMISE, f"using up the budget of {tenant}"):
                await asyncio.gather(*(self._spend(tenant, caller) for caller in range(AT_ONCE)))
            await self.rest(4)

    async def _spend(self, tenant, caller):
        """Until it is refused."""
        for number in count():
            options = {"run_id": f"{tenant}-{caller}-{number}", "tenant": tenant, "plan": "metered"}
            run = await self.invoke("agent:metered", f"{tenant} 0.5", **options)
            self._runs[tenant].append(run)
            if (await retry(run.wait)).error:
                return

    async def check(self):
        rows = {row.key: row for row in (await retry(self.client.usage)).rows}
        for tenant in self._runs:
            faults = [fault async for fault in self._faults(tenant, rows.get(tenant))]
            self.findings.check(PROMISE, "budgets used up", tenant, faults)

    async def _faults(self, tenant, row):
        runs, told = self._runs[tenant], 0
        for run in runs:
            events = (await retry(partial(self.client.read_events, run.run_id))).events
            usages = [each.payload.get("usage") for each in events if each.kind.startswith("model.")]
            told += sum(usage["input_tokens"] + usage["output_tokens"] for usage in usages if usage)
            error = (await retry(run.info)).error
            if error and error.code != "budget_exceeded":
                yield f"{run.run_id} failed with {error}"
        spent = metered.calls_made(self.fleet, tenant) * metered.CALL_TOKENS
        self.findings.seen["budgeted calls that were lost"] += (spent - told) // metered.CALL_TOKENS
        if spent >= BUDGET + metered.CALL_TOKENS:  # The last call may use more than its estimate.
            yield f"it has spent {spent} of {BUDGET} tokens"
        counted = (row.runs, row.input_tokens + row.output_tokens) if row else (0, 0)
        if counted != (len(runs), told):
            yield f"its usage is {counted}, and its {len(runs)} runs' events say {told} tokens"
