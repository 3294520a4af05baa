"""What plans cost, and how well they hold. `BENCH_TENANTS` and `BENCH_BACKLOG` make it smaller."""

import asyncio
import os
import statistics
from functools import partial
from itertools import cycle
from time import perf_counter, time
from types import SimpleNamespace

from tests.bench.common import PASSES, SECONDS, SHORT, Row, bench_fleet, closed_loop, tool_run
from tests.bench.scheduler import _admitted, _store
from tests.harness import metered

TENANTS = int(os.environ.get("BENCH_TENANTS", 10_000))
BACKLOG = int(os.environ.get("BENCH_BACKLOG", 100_000))
STARTS = 30
RUNS = 200


async def measure():
    return [*await _many_tenants(), await _backlog(), await _overshoot()]


def _as_tenants(client, plan):
    """A caller each of whose runs is another tenant's."""
    tenants = cycle(f"tenant{number}" for number in range(TENANTS))

    def invoke(*arguments, **options):
        return client.invoke(*arguments, tenant=next(tenants), plan=plan, **options)

    return SimpleNamespace(invoke=invoke)


async def _many_tenants():
    limited = {"weight": 2, "max_running": 20}
    plans = {"limited": limited, "budgeted": limited | {"budget": {"tokens": 10**9, "per": "month"}}}
    async with bench_fleet(runtimes=2) as fleet:
        await fleet.apply({"plans": plans})
        callers = {None: fleet.client} | {plan: _as_tenants(fleet.client, plan) for plan in plans}
        await closed_loop(tool_run(callers["budgeted"]), SHORT, 32, 600, most=TENANTS)  # Each tenant now has usage.
        speeds = {plan: [] for plan in callers}
        for _ in range(PASSES):
            for plan, caller in callers.items():
                latencies, seconds = await closed_loop(tool_run(caller), SHORT, 32, SECONDS)
                speeds[plan].append(len(latencies) / seconds)
        began = perf_counter()
        report = await fleet.client.usage()
        reporting = perf_counter() - began
    rows = []
    for plan, terms in (("limited", "a weight and max_running"), ("budgeted", "a budget too")):
        cost = 1 - statistics.median(speeds[plan]) / statistics.median(speeds[None])
        rows.append(
            Row(f"what {TENANTS:,} tenants with {terms} cost the tool run", f"{cost:.1%}", "under 10%", cost < 0.1)
        )
    return [*rows, Row(f"usage by tenant, {len(report.rows):,} rows", f"{1000 * reporting:.0f} ms")]


async def _start_ms(client):
    """The median time from a quiet tenant's invoke to its run's first event."""
    waits = []
    for _ in range(STARTS):
        sent = time()
        run = await client.invoke("metered", "quiet 0", tenant="quiet")
        events = [event async for event in run.events()]
        waits.append(1000 * (events[0].time.timestamp() - sent))
    return statistics.median(waits)


async def _backlog():
    """The busy tenant's calls differ in length, as real ones do, or its slots would all free at the same moment."""
    async with bench_fleet(runtimes=2, slots=16, max_queued=2 * BACKLOG) as fleet:
        await metered.install(fleet, default={"max_running": 1})
        alone = await _start_ms(fleet.client)
        await _store(fleet, ["agent.metered"] * BACKLOG, b'{"input": "busy 0.1 0.3", "tenant": "busy"}')
        await _admitted(fleet, timeout=600)
        await fleet.apply({"plans": {"default": {}}})
        while await _running(fleet.client) < 24:
            await asyncio.sleep(0.2)
        added = await _start_ms(fleet.client) - alone
    return Row(
        f"what a backlog of {BACKLOG:,} adds to another tenant's start", f"{added:.1f} ms", "under 50 ms", added < 50
    )


async def _running(client):
    return len((await client.runs(status="running")).runs)


async def _overshoot():
    calls = RUNS // 2
    budget = (calls + 0.5) * metered.CALL_TOKENS
    async with bench_fleet(runtimes=3) as fleet:
        await metered.install(fleet, default={"budget": {"tokens": int(budget), "per": "month"}})
        invoke = partial(fleet.client.invoke, "metered", "acme 0.1", tenant="acme")
        runs = await asyncio.gather(*(invoke() for _ in range(RUNS)))
        await asyncio.gather(*(run.wait() for run in runs))
        used = metered.calls_made(fleet, "acme") * metered.CALL_TOKENS / budget
    return Row(
        f"the share of a budget that {RUNS} runs at once use, three runtimes", f"{used:.1%}", "under 102%", used < 1.02
    )
