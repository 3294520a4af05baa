"""How long each page of the console takes to load among many runs, on Redis and on PostgreSQL.

BENCH_RUNS sets how many runs. BENCH_STORES names the stores, such as `redis`. A load is timed in Chromium, from the
start of the navigation until the page shows its data. The browser has the console's own files cached.
"""

import asyncio
import os
import random
import shutil
import statistics
from contextlib import asynccontextmanager
from datetime import timedelta
from unittest.mock import patch

from playwright.async_api import async_playwright

from hotplug import Manifest
from hotplug.engine.tools.approval import ANSWER_SCHEMA
from hotplug.types.base import utc_now
from hotplug.types.errors import ErrorInfo
from hotplug.types.messages import Message, Turn, Usage
from hotplug.types.runs import Interrupt, RunRecord, Waiting
from hotplug.types.threads import entry_of
from tests.bench.common import PASSES, SHORT, Row, bench_fleet
from tests.console.shopfront import Shopfront
from tests.harness.servers import HAS_POSTGRES

RUNS = int(os.environ.get("BENCH_RUNS", 1_000_000))
STORES = os.environ.get("BENCH_STORES", "redis postgres").split()
AT_ONCE = 1000
TURNS_A_THREAD = 4
SPAN = timedelta(days=3)
"""Shorter than the retention, so that nothing expires meanwhile."""

LISTED = ".run-list tbody tr, .run-list .empty strong"
ASKED = ".inbox-panes .item, .inbox-panes .empty strong"
PAGES = {
    "fleet": ".page tbody tr",
    "components": ".page a[href^='#/components/']",
    "history": ".page section.card",
    "traffic": ".page canvas, .page .empty",
    "budgets": ".page tbody tr, .page .empty",
    "schedules": ".page tbody tr, .page .empty",
    "rollout": ".page tbody tr, .page .empty",
    "backtest": ".page .empty",
    "runs/real": "[role=treeitem]",
    "runs": LISTED,
    "runs?status=failed": LISTED,
    "runs?status=queued&waiting=false": LISTED,
    "runs?waiting=signal": LISTED,
    "runs?tenant=tenant-7&user=user-3&since=1d": LISTED,
    "runs?tag=rare": LISTED,
    "runs?error=timeout&revision=2&until=1h": LISTED,
    "runs?component=agent-3&status=interrupted": LISTED,
    "runs?thread=thread-5": LISTED,
    "runs?tenant=nobody&status=completed": LISTED,
    "runs?tag=web&component=agent-1": LISTED,
    "runs?component=graph:agent-3": LISTED,
    "runs?q=r5": LISTED,
    "runs?q=thread-5": LISTED,
    "inbox": ASKED,
    "inbox?tenant=tenant-7": ASKED,
    "threads": ".page tbody tr",
    "threads?tenant=tenant-7&user=user-3": ".page tbody tr, .page .empty",
    "playground?thread=real": ".bubble",
}
"""Each page's address, and a selector for what it shows once it has loaded."""

WHEN_SHOWN = """selector => new Promise((resolve) => {
    const look = () => document.querySelector(selector) ? resolve(performance.now()) : requestAnimationFrame(look);
    look();
})"""
SLOWEST_REQUEST = """() => {
    const requests = performance.getEntriesByType("resource").filter((each) => each.initiatorType === "fetch");
    return Math.max(...requests.map((each) => each.duration));
}"""


async def measure():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        return [Row("the console", "no chromium on PATH")]
    rows = []
    for store in STORES:
        if store == "postgres" and not HAS_POSTGRES:
            rows.append(Row("the console on PostgreSQL", "not installed: scripts/install-postgres"))
            continue
        async with seeded_gateway(store) as gateway, async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
            page = await browser.new_page(base_url=gateway.url)
            await load_ms(page, "fleet", PAGES["fleet"])
            for address, selector in PAGES.items():
                passes = [await load_ms(page, address, selector) for _ in range(PASSES)]
                ms, request_ms = map(statistics.median, zip(*passes, strict=True))
                name = f"console on {store}, among {RUNS:,} runs: `#/{address}`"
                value = f"{ms:.0f} ms; its slowest request {request_ms:.0f} ms"
                rows.append(Row(name, value, "1,000 ms or less", ms <= 1000))
            ms, _ = await load_ms(page, "inbox", ".inbox-panes .opened")
            rows.append(Row(f"console on {store}: the inbox has read all paused runs", f"{ms:.0f} ms"))
    return rows


async def load_ms(page, address, selector):
    """How long the page took, and the slowest of its requests for data."""
    await page.goto("about:blank")
    await page.goto(f"/#/{address}", wait_until="commit")
    shown = await asyncio.wait_for(page.evaluate(WHEN_SHOWN, selector), 120)
    return shown, await page.evaluate(SLOWEST_REQUEST)


@asynccontextmanager
async def seeded_gateway(store):
    async with bench_fleet(postgres=store == "postgres") as fleet:
        gateway = Shopfront(fleet)
        await (await fleet.client.invoke(f"tool-{SHORT}", "Hi", run_id="real", thread_id="real")).result()
        await fleet.client.runs()  # On Redis, the first list marks the indexes as complete.
        await seed(fleet, store)
        await fleet.ready(gateway.gateway)
        yield gateway


async def seed(fleet, store):
    """Writes records and turns straight to the stores, which is many times quicker than running them."""
    stores = {section: {"default": {"type": store}} for section in ("run_stores", "session_stores")}
    chance, now = random.Random(1), utc_now()
    with patch.dict(os.environ, fleet.env):
        async with await Manifest(stores).into_extensions() as extensions:
            runs, sessions = extensions.default("run_store"), extensions.default("session_store")
            for start in range(0, RUNS, AT_ONCE):
                records = [made_up_run(number, chance, now) for number in range(start, min(start + AT_ONCE, RUNS))]
                await asyncio.gather(
                    *(runs.swap(None, record) for record in records),
                    *(put_turn(sessions, record) for record in records[::TURNS_A_THREAD]),
                )
            if store == "postgres":
                await runs._database.fetch("VACUUM ANALYZE")  # As autovacuum would have, over those days.


def made_up_run(number, chance, now):
    """Of 100 tenants with 20 users each, and 10 agents. The tag `web` is on all runs of the even agents, and no others.

    So `tag=web&component=agent-1` is the hardest kind of filter: two long lists that alternate and share nothing.
    """
    created = now - SPAN * (1 - number / RUNS)
    thread = number // TURNS_A_THREAD
    agent = chance.randrange(10)
    tags = {"web": agent % 2 == 0, "rare": chance.random() < 0.0001}
    return RunRecord(
        run_id=f"r{number}",
        root_run_id=f"r{number}",
        component=f"agent:agent-{agent}",
        tenant=f"tenant-{thread % 100}",
        user=f"user-{thread // 100 % 20}",
        thread_id=f"thread-{thread}",
        tags=tuple(tag for tag, is_set in tags.items() if is_set),
        revision=1 + number * 10 // RUNS,
        attempt=1,
        usage=Usage(input_tokens=chance.randrange(4000), output_tokens=chance.randrange(400)),
        cost_usd=chance.random() / 50,
        created=created,
        updated=created + timedelta(seconds=chance.uniform(0.5, 9)),
        **made_up_state(chance, now),
    )


def made_up_state(chance, now):
    """2% have failed, 1% wait for a signal, and 0.5% for an approval."""
    draw = chance.random()
    later = now + timedelta(hours=chance.uniform(3, 72))
    if draw < 0.02:
        return {"status": "failed", "error": ErrorInfo(code=chance.choice(["timeout", "tool_failed"]), message="")}
    if draw < 0.03:
        return {"status": "queued", "waiting": Waiting(reason="signal", until=later), "wake_at": later}
    if draw < 0.035:
        call = {"type": "approval", "tool": "refund", "call_id": "c1", "arguments": {"amount": chance.randrange(900)}}
        question = Interrupt(id="i1", payload=call, answer_schema=ANSWER_SCHEMA, expires=later)
        return {"status": "interrupted", "interrupts": (question,), "wake_at": later}
    return {"status": "completed"}


def put_turn(sessions, record):
    messages = [Message(role="user", content="Where is my order?"), Message(role="assistant", content="On its way.")]
    turn = Turn(run_id=record.run_id, began=record.created, messages=messages, thread=entry_of(record, record.updated))
    return sessions.put(record.thread_key, record.thread_lease, turn)
