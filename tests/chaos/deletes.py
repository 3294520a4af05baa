"""Deletes that race resumes, in a Redis that is now and then full."""

import asyncio
from contextlib import suppress
from functools import partial

from redis.asyncio import Redis

from hotplug import errors
from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.full import insist
from tests.chaos.workload import Workload, for_each

PROMISE = Promise.A_USER_REACHES_ONLY_THEIR_OWN
"""Which includes that what is deleted is gone."""
CALLERS = 8


class Deletes(Workload):
    promises = (PROMISE,)

    async def accompany(self):
        self._deleted = {}
        """The run of each thread."""
        await for_each(self.numbers(), self._race, CALLERS)

    async def _race(self, number):
        thread = f"t{number}"
        async with self.in_time(Promise.FULL_IS_NOT_STUCK, f"ending and deleting the thread {thread}"):
            run = await self.start("keep", "refund", "slow", "keep", run_id=f"of-{thread}", thread_id=thread)
            answers = {each.id: True for each in (await retry(run.wait)).interrupts}
            resumed, _ = await asyncio.gather(self._resume(run, answers), self._delete(run, thread))
            self.findings.seen["deletes after a resume" if resumed else "deletes before a resume"] += 1
            self._deleted[thread] = run

    async def _resume(self, run, answers):
        await asyncio.sleep(self.chance.random() / 5)
        with suppress(errors.NotFound):
            return answers and await retry(partial(run.resume, answers))

    async def _delete(self, run, thread):
        await asyncio.sleep(self.chance.random() / 50)  # A delete takes longer than a resume to reach the record.
        while True:
            try:
                return await insist(partial(self.client.delete_thread, thread))
            except errors.ThreadBusy:
                with suppress(errors.NotFound):
                    self._check_ending(await retry(run.wait))

    def _check_ending(self, info):
        code = info.error.code if info.error else info.status
        faults = [] if code in ("completed", "interrupted", "limit_exceeded") else [f"it ended with {info.error}"]
        self.findings.check(
            Promise.FULL_IS_NOT_STUCK, "runs in flight", info.run_id, faults, exercised=bool(info.error)
        )

    async def check(self):
        await self.shop.drained()
        for thread, run in self._deleted.items():
            self.findings.check(PROMISE, "deleted threads", thread, [each async for each in self._remains(thread, run)])
        async with Redis.from_url(self.fleet.servers.redis_url) as redis:
            keys = [key for kind in ("events", "turns", "data") for key in await redis.keys(f"*:v1:{kind}:*")]
        self.findings.expect(PROMISE, "searches of Redis", "Redis", not keys, f"it still has {keys}")

    async def _remains(self, thread, run):
        if (await self.client.thread_messages(thread)).messages:
            yield "it has messages"
        with suppress(errors.NotFound):
            yield f"its run is {(await run.info()).status}"
        if self.shop.done(run).count("quick") > 1:
            yield "its run started afresh"
