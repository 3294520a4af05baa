"""The tool run on a fleet and in process, beside the peers. Passes alternate, so that noise hits all alike."""

from redis.asyncio import Redis

from tests.bench import peers
from tests.bench.common import PASSES, SECONDS, SHORT, Row, Speed, bench_fleet, closed_loop, cpu_ms, speed, tool_run


async def measure():
    passes = {name: [] for name in ("fleet", *filter(peers.python, peers.LIBRARIES))}
    async with bench_fleet(runtimes=2, publishers=1) as fleet:
        for _ in range(PASSES):
            for name, results in passes.items():
                results.append(await (speed(tool_run(fleet.client)) if name == "fleet" else peers.in_process(name)))
        costs = await _costs(fleet)
    found = {name: Speed.median(results) for name, results in passes.items()}
    rows = [Row(name, str(each)) for name, each in found.items()]
    return [*rows, *peers.skipped(peers.LIBRARIES, found), *_ratios(found), *costs]


def _ratios(found):
    fleet, langgraph = found["fleet"], found["langgraph"]
    for measure, ratio, goal in (
        ("fleet runs/s, over LangGraph's", fleet.runs_per_s / langgraph.runs_per_s, 2.5),
        ("LangGraph's p50, over the fleet's", langgraph.p50_ms / fleet.p50_ms, 1),
        ("in process runs/s, over LangGraph's", found["hotplug"].runs_per_s / langgraph.runs_per_s, 5),
    ):
        yield Row(measure, f"{ratio:.2f}", f"{goal} or more", ratio >= goal)
    if other := found.get("openai_agents"):
        ratio = fleet.deltas_per_s / other.deltas_per_s
        yield Row("fleet deltas/s, over openai-agents'", f"{ratio:.2f}", "1 or more", ratio >= 1)


async def _costs(fleet):
    async with Redis.from_url(fleet.servers.redis_url) as redis:
        memory, cpu = (await redis.info("memory"))["used_memory"], cpu_ms(fleet)
        runs = len((await closed_loop(tool_run(fleet.client), SHORT, 32, SECONDS))[0])
        spent = {name: (now - cpu[name]) / runs for name, now in cpu_ms(fleet).items()}
        each = ((await redis.info("memory"))["used_memory"] - memory) / runs / 1000
    return [
        Row("CPU ms a run", ", ".join(f"{name} {ms:.2f}" for name, ms in spent.items() if ms >= 0.01)),
        Row("Redis memory for a finished run", f"{each:.1f} KB", "4 KB or less", each <= 4),
    ]
