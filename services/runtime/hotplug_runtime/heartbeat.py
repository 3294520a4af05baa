"""Renews this replica's lease in the scheduler, from a thread with a connection of its own.

Slow is not dead: the heartbeats go on while an `async def` tool wrongly blocks the event loop, up to the longest
tool timeout. They stop when the whole process is frozen.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from hotplug.scheduler.redis import RedisScheduler
from hotplug.stores.redis.link import shared_link
from hotplug.types.settings import Settings


class Heartbeat:
    """Keeps a worker's runs from being taken over, and frees those of workers that have fallen silent."""

    def __init__(
        self, scheduler: RedisScheduler, settings: Settings, worker_id: str, on_freed: Callable[[], object]
    ) -> None:
        """`on_freed` is called on the main event loop, when another worker's runs have become ready."""
        self.longest_block = settings.tool_timeout
        """For how many seconds a blocked event loop is vouched for."""
        self._scheduler = scheduler
        self._ack_wait = settings.ack_wait
        self._worker_id = worker_id
        self._on_freed = on_freed
        self._main_loop = asyncio.get_running_loop()
        self._main_loop_seen = monotonic()

    async def run(self) -> None:
        """Beats until it is cancelled. An error in the thread is raised here."""
        failure: asyncio.Future[None] = self._main_loop.create_future()

        def beat() -> None:
            try:
                asyncio.run(self._beat_until(failure.done))
            except Exception as error:
                self._main_loop.call_soon_threadsafe(_fail, failure, error)

        threading.Thread(target=beat, name="hotplug-heartbeat", daemon=True).start()
        await failure

    async def _beat_until(self, stopped: Callable[[], bool]) -> None:
        """Follows the scheduler when that moves to another server."""
        while not stopped():
            link = self._scheduler.link
            keys = self._scheduler.keys
            async with shared_link(link.url, link.password) as own_link:
                scheduler = RedisScheduler(own_link, keys, self._ack_wait)
                while not stopped() and (link, keys) == (self._scheduler.link, self._scheduler.keys):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._beat(scheduler), self._ack_wait / 2)
                    await asyncio.sleep(self._ack_wait / 8)

    async def _beat(self, scheduler: RedisScheduler) -> None:
        self._main_loop.call_soon_threadsafe(self._note_main_loop)
        if monotonic() - self._main_loop_seen < self.longest_block + self._ack_wait:
            while await scheduler.renew(self._worker_id):
                self._main_loop.call_soon_threadsafe(self._on_freed)

    def _note_main_loop(self) -> None:
        self._main_loop_seen = monotonic()


def _fail(future: asyncio.Future[None], error: Exception) -> None:
    if not future.done():
        future.set_exception(error)
