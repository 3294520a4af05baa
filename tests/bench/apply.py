"""One change among 1,000 components on three runtimes: its time, its cost to runs, and how both grow."""

import asyncio
import statistics
from itertools import count
from time import perf_counter

import yaml

from tests.bench.common import PASSES, SECONDS, SHORT, Row, bench_fleet, closed_loop, cpu_ms, tool_run

COMPONENTS, CHANGES = 1000, 10 * PASSES
TOOLS_A_FILE = 100
VERSIONS = count()


class Crowd:
    """A manifest file of `size` components: a tenth providers, four tenths Python tools, and half agents."""

    def __init__(self, fleet, size):
        self.fleet = fleet
        providers, tools = size // 10, 4 * size // 10
        code = "".join(f"def tool{n}(text: str, limit: int = 5) -> str: ...\n" for n in range(TOOLS_A_FILE))
        for file in range(0, tools, TOOLS_A_FILE):
            fleet.write(f"tools{file // TOOLS_A_FILE}.py", f"# {file}\n{code}")
        targets = (f"tools{n // TOOLS_A_FILE}.py:tool{n % TOOLS_A_FILE}" for n in range(tools))
        sections = {
            "chat_providers": {f"p{n}": {"type": "scripted", "replies": ["Hello"]} for n in range(providers)},
            "tools": {f"t{n}": {"type": "python", "target": target} for n, target in enumerate(targets)},
            "agents": {
                f"a{n}": {"model": f"p{n % providers}", "tools": [f"t{n % tools}"], "instructions": "Be brief."}
                for n in range(size - providers - tools)
            },
        }
        self.text = yaml.dump(sections, Dumper=yaml.CSafeDumper)

    def edited(self):
        """The file, with one provider changed."""
        return self.fleet.write("crowd.yaml", self.text.replace("Hello", f"Hello {next(VERSIONS)}", 1))

    async def apply(self):
        """Applies the whole file after an edit. Returns the seconds that took, reading the file included."""
        return await _timed(self.fleet.client.apply(self.edited()))

    async def replace(self):
        """The same change, with no other entry sent."""
        entry = {"type": "scripted", "replies": [f"Hello {next(VERSIONS)}"]}
        return await _timed(self.fleet.client.replace("chat_provider:p0", entry))


async def _timed(change):
    began = perf_counter()
    assert (await change).committed
    return perf_counter() - began


async def _p50_ms(change, times=CHANGES):
    return 1000 * statistics.median([await change() for _ in range(times)])


async def _runs_per_s(fleet, change=None):
    """Every run is checked. With `change`, that is made once a second meanwhile."""
    load = asyncio.create_task(closed_loop(tool_run(fleet.client), SHORT, 32, SECONDS))
    while change and not load.done():
        await asyncio.gather(change(), asyncio.wait([load], timeout=1))
    latencies, seconds = await load
    return len(latencies) / seconds


async def measure():
    async with bench_fleet(runtimes=3, publishers=1, max_components=20 * COMPONENTS) as fleet:
        crowd = Crowd(fleet, COMPONENTS)
        first = await crowd.apply()
        await closed_loop(tool_run(fleet.client), SHORT, 32, SECONDS / 4)
        run = 1000 * statistics.median((await closed_loop(tool_run(fleet.client), SHORT, 1, SECONDS / 2, 500))[0])
        cpu, whole = cpu_ms(fleet), await _p50_ms(crowd.apply)
        spent = {name: (now - cpu[name]) / CHANGES for name, now in cpu_ms(fleet).items()}
        alone = await _p50_ms(crowd.replace)
        rates = [[await _runs_per_s(fleet, each) for each in (None, crowd.apply, crowd.replace)] for _ in range(PASSES)]
        dip, dip_alone = (100 * (1 - statistics.median(each[at] / each[0] for each in rates)) for at in (1, 2))

        await fleet.client.rollback(1)
        throng = Crowd(fleet, 10 * COMPONENTS)
        first_growth = await throng.apply() / first
        growth = await _p50_ms(throng.apply, CHANGES // 2) / whole
    times = f"{whole:.0f} ms, or {whole / run:.1f} tool runs"
    return [
        Row("apply of one change among 1,000 components, p50", times, "15 tool runs or less", whole <= 15 * run),
        Row("the same change with `replace`, p50", f"{alone:.0f} ms"),
        Row("CPU ms an apply", ", ".join(f"{name} {ms:.0f}" for name, ms in spent.items() if ms >= 1)),
        Row("dip in runs/s at one apply a second; no run failed", f"{dip:.1f}%", "under 10%", dip < 10),
        Row("the same with `replace`, which parses no file beside the load", f"{dip_alone:.1f}%"),
        Row("one change among 10,000, over one among 1,000", f"{growth:.1f}", "12 or less", growth <= 12),
        Row("first apply of 10,000, over that of 1,000", f"{first_growth:.1f}", "12 or less", first_growth <= 12),
    ]
