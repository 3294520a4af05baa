"""Deletes that race resumes, while processes are killed and frozen, and Redis is now and then full.

It has a fleet of its own, since a full Redis fails runs that the storm expects to complete.
"""

import argparse
import asyncio
import random
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic

import uvloop
from redis.asyncio import Redis

from hotplug import errors
from hotplug.nats.connection import retry
from tests.chaos.storm import Storm
from tests.harness import Fleet, Servers
from tests.harness.workshop import Workshop

CALLERS = 8
STUCK_SECONDS = 120
ASK_AGAIN_SECONDS = 4


class Deletes:
    def __init__(self, shop, redis, seed):
        self.shop, self.client, self.redis, self.seed = shop, shop.client, redis, seed
        self.runs, self.broken, self.seen = {}, [], Counter()

    async def call(self, caller, deadline):
        chance = random.Random(f"{self.seed}-{caller}")
        while monotonic() < deadline:
            thread = f"t{len(self.runs)}"
            self.runs[thread] = None
            try:
                await asyncio.wait_for(self._race(thread, chance), STUCK_SECONDS)
            except TimeoutError:
                self.broken.append(f"Full is not stuck: the thread {thread} could not be ended and deleted")

    async def _race(self, thread, chance):
        start = partial(self.shop.start, "keep", "refund", "slow", "keep", run_id=f"of-{thread}", thread_id=thread)
        self.runs[thread] = run = await retry(start)
        answers = {each.id: True for each in (await retry(run.wait)).interrupts}
        delays = chance.random() / 5, chance.random() / 50  # A delete takes longer to reach the record.
        resumed, _ = await asyncio.gather(self._resume(run, answers, delays[0]), self._delete(run, thread, delays[1]))
        self.seen["resumed first" if resumed else "not resumed"] += 1

    async def _resume(self, run, answers, delay):
        await asyncio.sleep(delay)
        with suppress(errors.NotFound):
            return answers and await retry(partial(run.resume, answers))

    async def _delete(self, run, thread, delay):
        await asyncio.sleep(delay)
        while True:
            try:
                return await asyncio.wait_for(retry(partial(self.client.delete_thread, thread)), ASK_AGAIN_SECONDS)
            except TimeoutError:  # The runtime that had the request was killed or frozen.
                self.seen["deletes sent again"] += 1
            except errors.ThreadBusy:
                with suppress(errors.NotFound):
                    self._note_ending(await retry(run.wait))

    def _note_ending(self, info):
        code = info.error.code if info.error else info.status
        self.seen[code] += 1
        if code not in ("completed", "interrupted", "limit_exceeded"):
            self.broken.append(f"Full is not stuck: {info.run_id} ended with {info.error}")

    async def squeeze(self, calm):
        """Each time for longer than a write waits."""
        while not calm.is_set():
            await asyncio.sleep(6)
            await self.redis.config_set("maxmemory", 1)
            await asyncio.sleep(7)
            await self.redis.config_set("maxmemory", 0)
            self.seen["times full"] += 1

    async def check(self):
        for thread, run in self.runs.items():
            if (await self.client.thread_messages(thread)).messages:
                self.broken.append(f"Deleted is gone: the thread {thread} has messages")
            with suppress(errors.NotFound):
                self.broken.append(f"Deleted is gone: {run.run_id} is {(await run.info()).status}")
            if self.shop.done(run).count("quick") > 1:
                self.broken.append(f"Deleted is gone: {run.run_id} started afresh")
        for kind in ("events", "turns", "data"):
            self.broken += [f"Deleted is gone: Redis has {key}" for key in await self.redis.keys(f"*:v1:{kind}:*")]


async def delete_under_blows(folder, seconds, seed):
    async with (
        Servers(folder / "servers") as servers,
        Fleet(servers, folder, runtimes=2, ack_wait=2, sweep_interval=5) as fleet,
        Redis.from_url(servers.redis_url) as redis,
    ):
        shop, calm = await Workshop(fleet).install(), asyncio.Event()
        deletes, storm = Deletes(shop, redis, seed), Storm(shop, seed, {"runtime": 1}, ("kill", "freeze"))
        async with asyncio.TaskGroup() as group:
            group.create_task(storm._strike(calm))
            group.create_task(deletes.squeeze(calm))
            deadline = monotonic() + seconds
            await asyncio.gather(*(deletes.call(caller, deadline) for caller in range(CALLERS)))
            calm.set()
        await fleet.ready(*fleet.services)
        await shop.drained()
        await deletes.check()
        return deletes, storm.blows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.deletes")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="hotplug-chaos-"))
    deletes, blows = uvloop.run(delete_under_blows(folder, options.seconds, options.seed))
    print(*deletes.broken[:50], sep="\n")
    print(f"{len(deletes.runs):,} threads deleted under {dict(blows)}: {dict(deletes.seen)}")
    print(f"{len(deletes.broken)} broken promises. The logs are in {folder}.")
    sys.exit(bool(deletes.broken))
