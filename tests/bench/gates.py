"""A batch through a provider's outage, and against its rate limit. BENCH_BATCH makes the batch smaller."""

import asyncio
import os
import statistics
from time import monotonic

from tests.bench.common import SECONDS, Row, bench_fleet
from tests.harness import eventually
from tests.harness.moody_provider import MoodyProvider

BATCH = int(os.environ.get("BENCH_BATCH", 5000))
LIMIT = 100
"""Requests a second."""
PATIENCE = 300


async def measure():
    return [await _outage(), await _rate_limit()]


async def _submit(fleet):
    return [await fleet.client.submit("batch", str(number)) for number in range(BATCH)]


async def _count_failures(runs):
    failures = 0
    for number, run in enumerate(runs):
        failures += (await run.wait()).output != str(number)
    return failures


async def _outage():
    async with MoodyProvider() as provider, bench_fleet(runtimes=3) as fleet:
        await fleet.apply(provider.sections())
        provider.is_down = True
        runs = await _submit(fleet)

        async def state():
            return (await fleet.client.status()).providers["moody"]

        async def all_wait():
            await asyncio.sleep(0.5)
            return (await state()).waiting >= BATCH - 1

        await eventually(all_wait, PATIENCE)
        calls_before, began = len(provider.calls), monotonic()
        await asyncio.sleep(2.5 * SECONDS)
        probes = (len(provider.calls) - calls_before) / (monotonic() - began)

        provider.is_down, returned = False, monotonic()
        while (await state()).state != "open" or not provider.statuses[200]:
            await asyncio.sleep(0.25)
        unthrottled = monotonic() - returned
        await eventually(lambda: len(provider.calls) >= BATCH and provider.statuses[200] >= BATCH, PATIENCE)
        finished = provider.calls[-1].time - returned
        failures = await _count_failures(runs)
    return Row(
        f"{BATCH:,} runs through an outage",
        f"{failures} failed; {probes:.1f} calls/s while shut; no throttle after {unthrottled:.1f} s, "
        f"all answered after {finished:.1f} s",
        "none fails; under 2 calls/s; full speed within 15 s",
        not failures and probes < 2 and unthrottled <= 15,
    )


async def _rate_limit():
    async with MoodyProvider(LIMIT) as provider, bench_fleet(runtimes=3) as fleet:
        await fleet.apply(provider.sections(rate_limit={"requests": 60 * LIMIT}))
        runs = await _submit(fleet)
        sent = {}
        async with asyncio.timeout(PATIENCE):
            while provider.statuses[200] < BATCH + len(sent):
                text = f"chat {len(sent)}"
                sent[text] = monotonic()
                assert await (await fleet.client.invoke("chat", text)).result() == text
                await asyncio.sleep(0.5)
        calls = provider.calls
        last_of_batch = max(index for index, call in enumerate(calls) if call.text not in sent)
        used = last_of_batch / (calls[last_of_batch].time - calls[0].time) / LIMIT
        waits = [1000 * (call.time - sent[call.text]) for call in calls if call.text in sent]
        median, worst = statistics.median(waits), max(waits)
        failures, refusals = await _count_failures(runs), provider.statuses[429]
    return Row(
        f"a batch of {BATCH:,} at a limit of {LIMIT} requests/s, three runtimes",
        f"{failures} failed; {refusals} 429s; {used:.0%} of the limit; {len(waits)} chats started after "
        f"{median:.0f} ms (median), {sum(wait > 200 for wait in waits)} after over 200 ms, worst {worst:.0f} ms",
        "no 429; 95% or more; a chat within 200 ms",
        not failures and not refusals and used >= 0.95 and worst <= 200,
    )
