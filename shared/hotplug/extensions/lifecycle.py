"""Starts instances, shares them between revisions, and closes each when its last user lets go."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from hotplug.support.refcount import RefCount
from hotplug.support.tasks import Tasks
from hotplug.types.errors import ChangeRefused, describe

log = logging.getLogger(__name__)

Start = Callable[[AsyncExitStack], Awaitable[object]]

CLOSING_SECONDS = 30.0

_LIVES = Tasks()
"""The loop keeps no task alive. Without this, dropping a facade would close instances that others still hold."""


class Started:
    """One running instance. It is entered and left in a task of its own, as anyio-based clients require."""

    def __init__(self, component: str, fingerprint: bytes, start: Start) -> None:
        self.component = component
        self.fingerprint = fingerprint
        self.users = RefCount()
        self._stop = asyncio.Event()
        self.ready: asyncio.Future[object] = asyncio.get_running_loop().create_future()
        self._life = _LIVES.spawn(self._live(start), name=component)

    @property
    def instance(self) -> object:
        return self.ready.result()

    async def _live(self, start: Start) -> None:
        try:
            async with AsyncExitStack() as closing:
                self.ready.set_result(await start(closing))
                await self._stop.wait()
        except (Exception, SystemExit) as error:  # User code may call sys.exit().
            if self.ready.done() or self._stop.is_set():
                log.exception("%s failed to close", self.component)
            elif isinstance(error, SystemExit):
                self.ready.set_exception(ChangeRefused(describe(error)))
            else:
                self.ready.set_exception(error)
        finally:
            if not (self.ready.done() or self._stop.is_set()):
                self.ready.set_exception(ChangeRefused("It was cancelled as it started."))
            self.ready.cancel()

    async def stop(self) -> None:
        self._stop.set()
        if not self.ready.done():
            self._life.cancel()
        await asyncio.wait([self._life], timeout=CLOSING_SECONDS)
        if self._life.cancel():
            log.warning("%s did not close within %g s, and was cancelled", self.component, CLOSING_SECONDS)


class Pool:
    """Shares running instances. All who ask with one fingerprint get the same, and the last to release it stops it."""

    def __init__(self) -> None:
        self._started: dict[bytes, Started] = {}

    async def acquire(self, component: str, fingerprint: bytes, start: Start) -> Started:
        if (started := self._started.get(fingerprint)) is None:
            started = Started(component, fingerprint, start)
            self._started[fingerprint] = started
        started.users.acquire()
        try:
            await asyncio.shield(started.ready)
        except BaseException:
            await self.release(started)
            raise
        return started

    @asynccontextmanager
    async def using(self, component: str, fingerprint: bytes, start: Start) -> AsyncIterator[Any]:
        """The instance, acquired for the block."""
        started = await self.acquire(component, fingerprint, start)
        try:
            yield started.instance
        finally:
            await self.release(started)

    async def release(self, started: Started) -> None:
        started.users.release()
        if started.users.count == 0:
            del self._started[started.fingerprint]
            await started.stop()
