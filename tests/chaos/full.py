"""Fills Redis, and gives it no room until all that must work in a full Redis has worked."""

import asyncio
from contextlib import suppress
from functools import partial

from redis.asyncio import Redis

from hotplug import errors
from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload, until

PROMISE = Promise.FULL_IS_NOT_STUCK
ASK_AGAIN_SECONDS = 6


async def insist(request):
    """Sends a delete again if it gets no answer. Its own timeout is long, and the runtime that had it may be dead."""
    while True:
        with suppress(TimeoutError):
            return await asyncio.wait_for(retry(request), ASK_AGAIN_SECONDS)


class FullRedis(Workload):
    promises = (PROMISE,)

    async def accompany(self):
        async with Redis.from_url(self.fleet.servers.redis_url) as self._redis:
            for number in self.numbers():
                await self._fill(f"full{number}")
                await self.rest(6)

    async def _fill(self, name):
        threads = {role: f"{name}-{role}" for role in ("done", "paused", "working", "new")}

        def start(role, *plan):
            return self.start(*plan, run_id=threads[role], thread_id=threads[role])

        done = await start("done", "keep")
        paused = await start("paused", "refund")
        working = await start("working", "safe_gate", "quick")
        await retry(done.wait)
        await retry(paused.wait)
        await self.shop.at_gate(working)

        await self._redis.config_set("maxmemory", 1)
        self.shop.open(working)
        new = await start("new", "quick")
        await asyncio.gather(
            self._expect("status", name, until(self._status_says_so)),
            self._expect("cancels", paused.run_id, self._cancel(paused), "cancelled"),
            self._expect("runs in flight", working.run_id, _ending(working), "completed", "limit_exceeded"),
            self._expect("deletes", done.run_id, self._delete(threads["done"])),
        )
        await self._redis.config_set("maxmemory", 0)

        await self._expect("new runs", new.run_id, _ending(new), "completed", "limit_exceeded")
        for thread in threads.values():  # `Deletes` expects to find nothing left.
            await self._expect("deletes", thread, self._delete(thread))

    async def _expect(self, kind, name, work, *endings):
        """`work` must return in time, and with one of `endings` if any are given."""
        async with self.in_time(PROMISE, f"{name} ({kind})"):
            try:
                ending = await work
            except errors.HotplugError as error:
                self.findings.check(PROMISE, kind, name, [f"it was refused: {error}"])
                return
            self.findings.expect(PROMISE, kind, name, not endings or ending in endings, f"it ended as {ending}")

    async def _status_says_so(self):
        return any("Redis" in shortage for shortage in (await self.client.status()).shortages)

    async def _cancel(self, run):
        await retry(run.cancel)
        return await _ending(run)

    async def _delete(self, thread):
        await insist(partial(self.client.delete_thread, thread))


async def _ending(run):
    info = await retry(run.wait)
    return info.error.code if info.error else info.status
