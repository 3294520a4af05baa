"""What counting traffic costs, and how soon a report comes. `BENCH_RUNS` and `BENCH_TENANTS` make it smaller.

The runs are spread evenly over the tenants, 20 agents and 30 days, with a tenth of them in the last hour.
"""

import asyncio
import os
import random
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter, process_time

from hotplug import Manifest
from hotplug.engine.reports.traffic import report_traffic
from hotplug.types.runs import RunRecord
from hotplug.types.traffic import RANGES, TrafficRequest
from tests.bench.common import Row
from tests.harness import Servers

RUNS = int(os.environ.get("BENCH_RUNS", 1_000_000))
TENANTS = int(os.environ.get("BENCH_TENANTS", 10_000))
AGENTS = 20
BATCH = 500


async def measure():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        async with Servers(Path(folder), postgres=True) as servers:
            urls = {"redis": servers.redis_url, "postgres": servers.postgres.url}
            for kind, url in urls.items():
                manifest = Manifest({"run_stores": {"it": {"type": kind, "url": url}}})
                async with await manifest.into_extensions() as extensions:
                    rows += await _measure_store(kind, extensions.default("run_store"))
    return rows


async def _end_run(store, number, now, chance):
    age = chance.uniform(0, 3600 if number % 10 == 0 else 30 * 86400)
    created = datetime.fromtimestamp(now.timestamp() - age, UTC)
    queued = RunRecord(
        run_id=f"r{number}",
        root_run_id=f"r{number}",
        component=f"agent:a{chance.randrange(AGENTS)}",
        tenant=f"tenant{chance.randrange(TENANTS)}",
        created=created,
        updated=created,
    )
    await store.swap(None, queued)
    await store.swap(queued, queued.replace(version=2, status="completed", active_seconds=chance.lognormvariate(1, 1)))


async def _measure_store(kind, store):
    now, chance = datetime.now(UTC), random.Random(1)
    folding = 0
    for first in range(0, RUNS, BATCH):
        await asyncio.gather(*(_end_run(store, number, now, chance) for number in range(first, first + BATCH)))
        began = process_time()
        while await store.fold_traffic(now.timestamp()):
            pass
        folding += process_time() - began

    rows = [Row(f"Traffic on {kind}: a runtime's CPU to fold one run", f"{folding / RUNS * 1e6:.0f} µs")]
    for by in ("component", "tenant"):
        slowest = 0
        for name in RANGES:
            began = perf_counter()
            await report_traffic(store, TrafficRequest(range=name, by=by), now)
            slowest = max(slowest, perf_counter() - began)
        measure = f"Traffic on {kind} by {by}, among {RUNS:,} runs of {TENANTS:,} tenants: the slowest range"
        rows.append(Row(measure, f"{slowest:.2f} s", "under 1 s", slowest < 1))
    return rows
