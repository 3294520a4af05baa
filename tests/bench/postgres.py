"""The tool run on PostgreSQL beside Redis, and filtered pages among many runs. BENCH_RUNS sets how many."""

import asyncio
import os
import random
import statistics
import tempfile
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import perf_counter

from hotplug.engine.reports.runs import list_runs
from hotplug.stores.postgres.database import Database
from hotplug.stores.postgres.runs import PostgresRunStore
from hotplug.types.errors import ErrorInfo
from hotplug.types.requests import ListRuns
from hotplug.types.runs import RunRecord
from tests.bench.common import PASSES, Row, Speed, bench_fleet, speed, tool_run
from tests.harness.servers import HAS_POSTGRES, Postgres

RUNS = int(os.environ.get("BENCH_RUNS", 1_000_000))
NOW = datetime(2027, 1, 1, tzinfo=UTC)
FILTERS = [
    {"tenant": "tenant-7"},
    {"tag": "rare"},
    {"status": "failed", "component": "agent-3"},
    {"tenant": "tenant-7", "status": "failed"},
    {"tenant": "tenant-7", "user": "user-3", "since": "3d"},
    {"error": "timeout", "revision": 2, "until": "1h"},
    {"thread_id": "thread-5"},
    {"tenant": "nobody", "status": "completed"},
]


async def measure():
    if not HAS_POSTGRES:
        return [Row("PostgreSQL", "not installed: scripts/install-postgres")]
    return [*await _tool_run(), *await _pages()]


async def _tool_run():
    async with bench_fleet(runtimes=2) as on_redis, bench_fleet(postgres=True, runtimes=2) as on_postgres:
        passes = [[await speed(tool_run(fleet.client)) for fleet in (on_redis, on_postgres)] for _ in range(PASSES)]
    redis, postgres = map(Speed.median, zip(*passes, strict=True))
    ratio = postgres.runs_per_s / redis.runs_per_s
    return [
        Row("tool run on Redis", str(redis)),
        Row("tool run on PostgreSQL", str(postgres)),
        Row("runs/s on PostgreSQL, over Redis's", f"{ratio:.2f}", "0.67 or more", ratio >= 2 / 3),
    ]


def _record(number, chance):
    """A week of runs, of 100 tenants and 10 agents, of which 2% have failed."""
    created = NOW - timedelta(days=7) * (1 - number / RUNS)
    failed = chance.random() < 0.02
    return RunRecord(
        run_id=f"r{number}",
        root_run_id=f"r{number}",
        component=f"agent:agent-{chance.randrange(10)}",
        tenant=f"tenant-{chance.randrange(100)}",
        user=f"user-{chance.randrange(20)}",
        thread_id=f"thread-{number // 4}",
        tags=("rare",) if chance.random() < 0.0001 else (),
        status="failed" if failed else "completed",
        error=ErrorInfo(code=chance.choice(["timeout", "tool_failed"]), message="") if failed else None,
        revision=number * 10 // RUNS,
        created=created,
        updated=created,
    )


async def _pages():
    with tempfile.TemporaryDirectory() as folder:
        async with Postgres(Path(folder)) as server, aclosing(Database(server.url, None, "bench")) as database:
            store, chance = PostgresRunStore(database, "run_store"), random.Random(1)
            for start in range(0, RUNS, 1000):
                numbers = range(start, min(start + 1000, RUNS))
                await asyncio.gather(*(store.swap(None, _record(number, chance)) for number in numbers))
            await database.fetch("VACUUM ANALYZE")  # As autovacuum would have, over a week.
            return [await _page(store, filters) for filters in FILTERS]


async def _page(store, filters):
    seconds = []
    for _ in range(15):
        began = perf_counter()
        page = await list_runs(store, ListRuns(limit=50, **filters), NOW)
        seconds.append(perf_counter() - began)
    ms = 1000 * statistics.median(seconds)
    measure = f"PostgreSQL, a page among {RUNS:,} runs by {', '.join(filters)}"
    return Row(measure, f"{ms:.1f} ms for {len(page.runs)} runs", "20 ms or less", ms <= 20)
