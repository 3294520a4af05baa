"""The workload, and how it is timed.

A tool run: a message, a model call that asks for add(2, 3), the tool, and a model call that streams one-word deltas.
Each run is on a new thread, and each one's deltas and final text are checked.
"""

import asyncio
import os
import statistics
import tempfile
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, process_time
from uuid import uuid4

import psutil
from pydantic_core import from_json

SHORT, LONG = 50, 2000
SECONDS = float(os.environ.get("BENCH_SECONDS", 4))
"""How long each timed phase lasts."""
PASSES = int(os.environ.get("BENCH_PASSES", 3))


@dataclass
class Row:
    measure: str
    value: str
    goal: str = ""
    met: bool | None = None


def words(count):
    return [f"w{index} " for index in range(count)]


TOOL = '''
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''


def sections():
    """The agents `tool-50` and `tool-2000`. `TOOL` goes into tools.py."""
    ask = {"tool_calls": [{"name": "add", "arguments": {"a": 2, "b": 3}}]}
    sizes = (SHORT, LONG)
    return {
        "chat_providers": {f"words-{n}": {"type": "scripted", "replies": [ask, "".join(words(n))]} for n in sizes},
        "tools": {"add": {"type": "python", "target": "tools.py:add"}},
        "agents": {f"tool-{n}": {"model": f"words-{n}", "tools": ["add"]} for n in sizes},
    }


@asynccontextmanager
async def bench_fleet(postgres=False, **options):
    """A fleet on servers of its own, on default settings, with the workload applied."""
    from tests.harness import Fleet, Servers  # The peers import this module too, in venvs without Hotplug.

    with tempfile.TemporaryDirectory() as name:
        async with (
            Servers(Path(name) / "servers", postgres=postgres) as servers,
            Fleet(servers, Path(name), **options) as fleet,
        ):
            fleet.write("tools.py", TOOL)
            await fleet.apply(sections())
            yield fleet


def tool_run(caller):
    """The workload through a `Client` or an `AgentRuntime`."""

    async def run(count):
        handle = await caller.invoke(f"tool-{count}", str(count), thread_id=uuid4().hex)
        deltas = [event.payload["text"] async for event in handle.events() if event.kind == "model.delta"]
        return deltas, await handle.result()

    return run


async def sse(request):
    """The JSON of each message that answers an aiohttp request, read as it arrives."""
    async with request as response:
        response.raise_for_status()
        rest = b""
        async for data in response.content.iter_any():
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and line != b"data: [DONE]":
                    yield from_json(line[5:])


async def closed_loop(run, count, at_once, seconds, most=100_000):
    """The latencies of the runs, and the time that all of them took."""
    expected = (words(count), "".join(words(count)))
    latencies, budget, start = [], iter(range(most)), perf_counter()

    async def loop():
        while perf_counter() - start < seconds and next(budget, None) is not None:
            began = perf_counter()
            assert await run(count) == expected, "a run gave the wrong deltas or text"
            latencies.append(perf_counter() - began)

    await asyncio.wait_for(asyncio.gather(*(loop() for _ in range(at_once))), seconds + 120)
    return latencies, perf_counter() - start


@dataclass
class Speed:
    runs_per_s: float
    p50_ms: float
    deltas_per_s: float

    def __str__(self):
        return f"{self.runs_per_s:.0f} runs/s, p50 {self.p50_ms:.1f} ms, {self.deltas_per_s:,.0f} deltas/s"

    @classmethod
    def median(cls, passes):
        return cls(*(statistics.median(getattr(each, name) for each in passes) for name in cls.__annotations__))


async def speed(run):
    """One pass: 32 at once, one at a time, and one long stream."""
    await closed_loop(run, SHORT, 32, SECONDS / 4)
    loaded, seconds = await closed_loop(run, SHORT, 32, SECONDS)
    single, _ = await closed_loop(run, SHORT, 1, SECONDS / 2, most=500)
    long, _ = await closed_loop(run, LONG, 1, SECONDS / 2, most=15)
    return Speed(len(loaded) / seconds, 1000 * statistics.median(single), LONG / statistics.median(long))


def cpu_ms(fleet):
    """CPU time so far, for this process and for each of the fleet's servers and replicas."""
    servers = {"nats": fleet.servers.nats, "redis": fleet.servers.redis}
    replicas = {service.log_file.stem: service for service in fleet.services if service.alive}
    return {"client": 1000 * process_time()} | tree_cpu_ms(servers | replicas)


def tree_cpu_ms(processes):
    """CPU time so far, by name. A process's time includes that of its children, whether they live or have ended."""
    spent = dict.fromkeys(processes, 0.0)
    for name, process in processes.items():
        root = psutil.Process(process.pid)
        for member in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                spent[name] += 1000 * sum(member.cpu_times()[:4])
    return spent


def cpu_ms_each(before, after, runs):
    """What each process spent on one run, between two readings."""
    return {name: (after[name] - before[name]) / runs for name in after}


def medians(passes):
    """The median of each figure, over passes that are dicts."""
    return {name: statistics.median(each[name] for each in passes) for name in passes[0]}


def itemised(spent):
    return ", ".join(f"{name} {ms:.2f}" for name, ms in spent.items() if ms >= 0.01)


def at_least(measure, ratio, goal):
    return Row(measure, f"{ratio:.2f}", f"{goal} or more", ratio >= goal)


def at_most(measure, ratio, goal):
    return Row(measure, f"{ratio:.2f}", f"{goal:.2g} or less", ratio <= goal)
