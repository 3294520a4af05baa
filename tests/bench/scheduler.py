"""The scheduler under a burst, a long thread and many parked runs. `BENCH_PARKED` sets how many of those."""

import asyncio
import os
from time import perf_counter

from redis.asyncio import Redis

from hotplug.nats import jetstream
from hotplug.types.base import utc_now
from tests.bench.common import Row, bench_fleet, cpu_ms
from tests.harness import eventually
from tests.harness.workshop import Workshop

BURST = 20_000
TURNS = 5_000
PARKED = int(os.environ.get("BENCH_PARKED", 100_000))


async def measure():
    return [*await _burst(), await _long_thread(), *await _parked()]


async def _store(fleet, subjects, body):
    """Stores invokes with plain NATS, a few hundred at a time."""
    for number, subject in enumerate(subjects):
        if number % 500 == 499:
            await fleet.nats.request(f"{fleet.namespace}.invoke.{subject}", body, 60)
        else:
            await fleet.nats.publish(f"{fleet.namespace}.invoke.{subject}", body)
    await fleet.nats.flush()


async def _admitted(fleet, timeout=120):
    async def is_empty():
        return not (await jetstream.stream_state(fleet.client.nats, "invoke"))["messages"]

    await eventually(is_empty, timeout=timeout)


async def _burst():
    """One runtime whose only slot is taken, so that all its time goes into admitting."""
    async with bench_fleet(slots=1) as fleet:
        shop = await Workshop(fleet).install()
        await shop.at_gate(gate := await shop.start("gate"))
        began = perf_counter()
        await _store(fleet, (f"agent.worker.t{number}" for number in range(BURST)), b'{"input": "Hello"}')
        await _admitted(fleet)
        rate = BURST / (perf_counter() - began)

        chat = await fleet.client.invoke("child", "Hello")
        await eventually(chat.info)
        freed = utc_now()
        shop.open(gate)
        started = (await anext(chat.events())).time
        ended = (await shop.log(gate))[-1].time
        wait = 1000 * (started - max(freed, ended)).total_seconds()
    return [
        Row("admitting a burst, one runtime", f"{rate:,.0f} invokes/s", "5,000 or more", rate >= 5000),
        Row(f"a chat behind {BURST:,} runs starts, after a slot frees", f"{wait:.1f} ms", "at once", wait < 50),
    ]


async def _long_thread():
    """The agent reads no history, so that the figure is the scheduler's and not that of ever longer prompts."""
    async with bench_fleet(runtimes=2) as fleet:
        fleet.write("echo.py", "async def echo(input, ctx):\n    return input")
        await fleet.apply({"agents": {"echo": {"type": "python", "target": "echo.py:echo"}}})
        began = perf_counter()
        for _ in range(TURNS // 5):
            await (await fleet.client.invoke("echo", "Hello", thread_id="lone")).result()
        lone = 5 * (perf_counter() - began)
        began = perf_counter()
        await _store(fleet, ["agent.echo.long"] * (TURNS - 1), b'{"input": "Hello"}')
        await (await fleet.client.invoke("echo", "Hello", thread_id="long")).result()
        queued = perf_counter() - began
    value = f"{queued:.1f} s; as lone runs in a row, {lone:.1f} s"
    return Row(f"{TURNS:,} turns queued on one thread", value, "no slower", queued <= 1.1 * lone)


async def _parked():
    async with bench_fleet() as fleet, Redis.from_url(fleet.servers.redis_url) as redis:
        idle = await _idle_cpu(fleet)
        before = (await redis.info("memory"))["used_memory"]
        await _store(fleet, ["agent.tool-50"] * PARKED, b'{"input": "Hello", "delay": "3d"}')
        await _admitted(fleet, timeout=PARKED / 200)

        async def are_parked():
            return (await fleet.client.status()).waiting == PARKED

        await eventually(are_parked, timeout=PARKED / 200)
        each = ((await redis.info("memory"))["used_memory"] - before) / PARKED / 1000
        waiting = await _idle_cpu(fleet, seconds=35)  # Long enough for a routine repair.
    cpu = f"{waiting:.1%} of a core; with none, {idle:.1%}"
    return [
        Row(f"Redis memory for each of {PARKED:,} parked runs", f"{each:.2f} KB", "under 2 KB", each < 2),
        Row("CPU of the whole fleet while they wait", cpu, "no more than idle", waiting < idle + 0.01),
    ]


async def _idle_cpu(fleet, seconds=10):
    before = sum(cpu_ms(fleet).values())
    await asyncio.sleep(seconds)
    return (sum(cpu_ms(fleet).values()) - before) / 1000 / seconds
