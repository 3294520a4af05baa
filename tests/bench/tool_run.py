"""The tool run on a fleet and in process, beside the peers. Passes alternate, so that noise hits all alike."""

import statistics

from redis.asyncio import Redis

from hotplug.stores.redis.keys import SHARDS, Keys
from tests.bench import events, peers
from tests.bench.common import (
    PASSES,
    SECONDS,
    SHORT,
    Row,
    Speed,
    at_least,
    at_most,
    bench_fleet,
    closed_loop,
    cpu_ms,
    cpu_ms_each,
    itemised,
    speed,
    tool_run,
)
from tests.events.collector import Collector
from tests.harness import eventually

RUNTIMES = 2


async def measure():
    passes = {name: [] for name in ("fleet", *filter(peers.python, peers.LIBRARIES))}
    production_rates = []
    async with bench_fleet(runtimes=RUNTIMES, publishers=1) as fleet:
        for _ in range(PASSES):
            for name, results in passes.items():
                results.append(await (speed(tool_run(fleet.client)) if name == "fleet" else peers.in_process(name)))
            production_rates.append(await _production_rate())
        costs = await _costs(fleet)
    found = {name: Speed.median(results) for name, results in passes.items()}
    production_rate = statistics.median(production_rates)
    return [
        *(Row(name, str(each)) for name, each in found.items()),
        Row(f"fleet, with {events.PRODUCTION}", f"{production_rate:.0f} runs/s"),
        *peers.skipped(peers.LIBRARIES, found),
        *_ratios(found, production_rate),
        *costs,
    ]


async def _production_rate():
    async with Collector() as collector:
        rate, _ = await events.one_pass(*events.variants_for(collector)[events.PRODUCTION], runtimes=RUNTIMES)
        assert collector.bodies["traces"], "no span was exported"
    return rate


def _ratios(found, production_rate):
    fleet, langgraph = found["fleet"], found["langgraph"]
    yield at_least("fleet runs/s, over LangGraph's", fleet.runs_per_s / langgraph.runs_per_s, 5)
    yield at_least(f"the same, with {events.PRODUCTION}", production_rate / langgraph.runs_per_s, 4)
    yield at_most("fleet p50, over LangGraph's", fleet.p50_ms / langgraph.p50_ms, 0.7)
    yield at_least("in process runs/s, over LangGraph's", found["hotplug"].runs_per_s / langgraph.runs_per_s, 8)
    if other := found.get("openai_agents"):
        yield at_least("fleet deltas/s, over openai-agents'", fleet.deltas_per_s / other.deltas_per_s, 2)


async def _costs(fleet):
    async with Redis.from_url(fleet.servers.redis_url) as redis:
        memory, before = await _memory_at_rest(redis, fleet), cpu_ms(fleet)
        runs = len((await closed_loop(tool_run(fleet.client), SHORT, 32, SECONDS))[0])
        spent = cpu_ms_each(before, cpu_ms(fleet), runs)
        each = (await _memory_at_rest(redis, fleet) - memory) / runs / 1000
    return [
        Row("CPU ms a run", itemised(spent)),
        Row("Redis memory for a finished run", f"{each:.2f} KB", "4 KB or less", each <= 4),
    ]


async def _memory_at_rest(redis, fleet):
    """For a few seconds after it ends, a run also has an entry in the traffic log."""
    logs = [Keys(fleet.namespace).traffic_log(shard) for shard in range(SHARDS)]

    async def are_folded():
        return max([await redis.xlen(log) for log in logs]) <= 1

    await eventually(are_folded)
    return (await redis.info("memory"))["used_memory"]
