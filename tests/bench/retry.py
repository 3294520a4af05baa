"""Filters among many runs, what their indexes take in Redis, and retrying a batch. BENCH_RUNS sets the size."""

import asyncio
import os
from datetime import timedelta
from time import perf_counter
from unittest.mock import patch

from redis.asyncio import Redis

from hotplug import Manifest
from hotplug.types.base import utc_now
from hotplug.types.errors import ErrorInfo
from hotplug.types.runs import RunRecord
from tests.bench.common import Row, bench_fleet

RUNS = int(os.environ.get("BENCH_RUNS", 100_000))
FILTERS = {
    "a rare error": {"error": "timeout"},
    "a tenant, a component and a status": {"tenant": "t7", "component": "a1", "status": "completed"},
    "two common values that never meet": {"component": "a0", "revision": 1},
}
FAILS_AT_FIRST = """
from hotplug import Context

async def flaky(ctx: Context):
    assert not ctx.idempotency_key.startswith(ctx.run.root_run_id)
"""


def record(number, start):
    time = start + timedelta(milliseconds=number)
    error = ErrorInfo(code="timeout", message="Too slow.") if number % 1000 == 0 else None
    run_id = f"r{number:024}"
    return RunRecord(
        run_id=run_id,
        root_run_id=run_id,
        component=f"agent:a{number % 2}",
        revision=number % 2,
        tenant=f"t{number % 50}",
        status="failed" if error else "completed",
        error=error,
        created=time,
        updated=time,
    )


async def fill(fleet):
    """Writes the records alone. Returns the bytes that each takes in the indexes of the filters."""
    manifest = Manifest({"run_stores": {"default": {"type": "redis", "url": fleet.servers.redis_url}}})
    with patch.dict(os.environ, HOTPLUG_NAMESPACE=fleet.namespace):
        extensions = await manifest.into_extensions()
    async with extensions:
        store, start = extensions.run_stores.get("default"), utc_now() - timedelta(hours=1)
        for first in range(0, RUNS, 1000):
            numbers = range(first, min(first + 1000, RUNS))
            await asyncio.gather(*(store.swap(None, record(number, start)) for number in numbers))
    async with Redis.from_url(fleet.servers.redis_url) as redis:
        patterns = [f"*:runs:*:{kind}:*" for kind in ("component", "revision", "tenant", "error")]
        keys = [key for pattern in patterns async for key in redis.scan_iter(pattern, 10_000)]
        return sum([await redis.memory_usage(key, samples=0) for key in keys]) / RUNS


async def seconds_for_a_page(fleet, filters):
    began, found, after = perf_counter(), 0, None
    while True:
        page = await fleet.client.runs(after=after, **filters)
        found, after = found + len(page.runs), page.next
        if found >= 50 or after is None:
            return perf_counter() - began


async def retries_a_second(fleet, count):
    fleet.write("flaky.py", FAILS_AT_FIRST)
    tools = {"flaky": {"type": "python", "target": "flaky.py:flaky"}}
    await fleet.apply({"tools": tools, "graphs": {"flaky": {"nodes": {"a": {"tool": "flaky", "input": {}}}}}})
    for run in [await fleet.client.invoke("flaky", None) for _ in range(count)]:
        await run.wait()
    began = perf_counter()
    done = await fleet.cli("retry", "--error", "tool_error", "--since", "1h")
    assert done.stdout == f"Retried {count:,} runs.\n", done
    return count / (perf_counter() - began)


async def measure():
    async with bench_fleet(runtimes=1) as fleet:
        rows = [Row("Redis memory of three indexes", f"{await fill(fleet):,.0f} bytes a run")]
        for name, filters in FILTERS.items():
            seconds = await seconds_for_a_page(fleet, filters)
            rows.append(Row(f"a page among {RUNS:,} runs, by {name}", f"{1000 * seconds:,.0f} ms"))
        count = RUNS // 20
        rows.append(Row(f"`hotplug retry` of {count:,} runs", f"{await retries_a_second(fleet, count):,.0f} a second"))
    return rows
