"""Runs with swaps, cancels and abandoned readers, for `BENCH_MINUTES` (20). What the fleet holds should stay level.

The first half swaps code and packages, so workers come and go, and a leak would be in the supervisor or on disk. The
second half swaps only settings, so one worker lives through it, and a leak of its own has time to show.
"""

import asyncio
import os
import random
import tempfile
from contextlib import suppress
from pathlib import Path
from time import monotonic

import psutil
from redis.asyncio import Redis

from hotplug import errors
from tests.bench.common import Row, bench_fleet
from tests.harness import eventually
from tests.harness.index import Index
from tests.harness.workshop import SECTIONS, TOOLS, Workshop

SECONDS = 60 * float(os.environ.get("BENCH_MINUTES", 20))
CALLERS = 4
SWAP_PAUSE = 2
SWAPS_FOR_EACH_PACKAGE = 4
RETENTION = 5
BALLAST = "#" * 10**6
"""In the package and in the code, so that a copy that is left on disk shows."""
CENSUS = """
async def census():
    import tiny
    return {"code": VERSION, "package": tiny.VERSION, "tasks": len(asyncio.all_tasks())}
"""


class Soak:
    """The load, the swaps, and what the fleet holds between them."""

    def __init__(self, fleet, index, cache):
        self._fleet, self._index, self._cache = fleet, index, cache
        self._shop = Workshop(fleet)
        self.runs = self.code_swaps = self.package_swaps = self.settings_swaps = 0

    async def swap_code(self):
        """Now and then it takes a new version of its package too. The next run must have both."""
        if self.code_swaps % SWAPS_FOR_EACH_PACKAGE == 0:
            self.package_swaps += 1
            self._index.add("tiny", f"{self.package_swaps}.0", source=f"VERSION = {self.package_swaps}\n{BALLAST}")
        self.code_swaps += 1
        source = TOOLS.format(version=self.code_swaps, folder=str(self._fleet.folder))
        self._fleet.write("tools.py", source + CENSUS + BALLAST[: 10**5])
        census = {
            "code": {"requirements": [f"tiny=={self.package_swaps}.0"]},
            "tools": SECTIONS["tools"] | {"census": {"type": "python", "target": "tools.py:census"}},
            "graphs": {"census": {"nodes": {"count": {"tool": "census", "input": {}}}, "output": "=count"}},
        }
        await self._fleet.apply(SECTIONS | census, prune=True)
        found = await self._census()
        assert (found["code"], found["package"]) == (self.code_swaps, self.package_swaps), found

    async def swap_settings(self):
        self.settings_swaps += 1
        agent = SECTIONS["agents"]["worker"] | {"instructions": f"This is version {self.settings_swaps}."}
        await self._fleet.apply({"agents": {"worker": agent}})

    async def _census(self):
        return await (await self._fleet.client.invoke("graph:census", None)).result()

    async def load(self, seconds, swap):
        until = monotonic() + seconds

        async def keep_swapping():
            while monotonic() < until:
                await swap()
                await asyncio.sleep(SWAP_PAUSE)

        await asyncio.gather(keep_swapping(), *(self._call(random.Random(seed), until) for seed in range(CALLERS)))

    async def _call(self, chance, until):
        while monotonic() < until:
            run, fate = await self._shop.start("slow", "keep"), chance.random()
            self.runs += 1
            if fate < 0.1:
                await run.cancel()
            if fate > 0.9:
                await anext(run.events())
                continue
            with suppress(errors.Cancelled):
                await run.result()
            (self._fleet.folder / f"{run.run_id}.effects").unlink(missing_ok=True)

    async def held(self):
        """What is held once the runs have expired, and the workers of old code have gone."""
        fleet, runtime = self._fleet, self._fleet.runtimes[0]

        async def is_at_rest():
            return len(runtime.workers) == 1 and not (await fleet.client.runs(limit=1)).runs

        await self._shop.drained()
        await eventually(is_at_rest, "the runs to expire, and one worker to be left", timeout=120)
        supervisor, worker = runtime.processes
        processes = {
            "supervisor": supervisor,
            "worker": worker,
            "registry": psutil.Process(fleet.live("registry")[0].pid),
        }
        held = {}
        for name, process in processes.items():
            held[f"the {name}'s memory, MB"] = process.memory_info().rss / 1e6
            held[f"the {name}'s open files and sockets"] = process.num_fds()
            held[f"the {name}'s threads"] = process.num_threads()
        async with Redis.from_url(fleet.servers.redis_url) as redis:
            held["Redis's memory, MB"] = (await redis.info("memory"))["used_memory"] / 1e6
            held["Redis's keys"] = await redis.dbsize()
            held["Redis's connections"] = (await redis.info("clients"))["connected_clients"]
        return held | {
            "processes below the supervisor": len(supervisor.children(recursive=True)),
            "folders of code": len(list((self._cache / "scratch").iterdir())),
            "environments": len(list((self._cache / "environments").iterdir())),
            "disk for code and environments, MB": _megabytes_in(self._cache),
            "JetStream consumers": (await fleet.client.nats.jetstream("INFO"))["consumers"],
            "the client's tasks": len(asyncio.all_tasks()),
            "the worker's tasks": (await self._census())["tasks"],
        }


def _megabytes_in(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*")) / 1e6


async def _half(soak, swap):
    """What was held after a third of it, by when caches have filled, and at its end."""
    await soak.load(SECONDS / 6, swap)
    early = await soak.held()
    await soak.load(SECONDS / 3, swap)
    return early, await soak.held()


async def measure():
    with tempfile.TemporaryDirectory() as name, Index(Path(name, "wheels")) as index:
        cache = Path(name, "cache")
        async with bench_fleet(env=index.env, cache_dir=cache, retention=RETENTION, sweep_interval=5) as fleet:
            soak = Soak(fleet, index, cache)
            await soak.swap_code()
            halves = {"code": await _half(soak, soak.swap_code), "settings": await _half(soak, soak.swap_settings)}
    swaps = f"{soak.code_swaps} swaps of code, {soak.package_swaps} with a package, {soak.settings_swaps} of settings"
    rows = [Row(f"a soak of {SECONDS / 60:g} minutes", f"{soak.runs:,} runs; {swaps}")]
    for held in halves["code"][0]:
        pairs = {swapped: (early[held], late[held]) for swapped, (early, late) in halves.items()}
        value = "; ".join(f"{early:.0f} to {late:.0f} swapping {swapped}" for swapped, (early, late) in pairs.items())
        rows.append(Row(held, value, "level", all(late <= 1.1 * early + 3 for early, late in pairs.values())))
    return rows
