"""A worker's side of the registry: it notices each revision that is committed, and catches up with it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from itertools import islice
from time import monotonic
from typing import NamedTuple, Self

from hotplug.extensions.facade import Extensions
from hotplug.nats.connection import retry
from hotplug.nats.revision_log import RevisionLog
from hotplug.scheduler.interface import WrongWorker
from hotplug.service.code_loader import CodeLoader
from hotplug.service.log_head import LogHead
from hotplug.service.revision_builder import Prepared, RevisionBuilder
from hotplug.service.service import MAX_DRAINING_REPORTED
from hotplug.service.worker_service import WorkerService
from hotplug.support.retry import Backoff
from hotplug.types.base import Json
from hotplug.types.errors import HotplugError, Unavailable
from hotplug.types.revisions import Entries, RevisionInfo

log = logging.getLogger(__name__)

REBUILD_PAUSE = 2
"""Seconds between tries at a revision that could not be built."""
RESTART_BACKOFF = Backoff(4, 15)
"""Between tries at code that could not be loaded, each of which takes a new process."""


class _BuildFailure(NamedTuple):
    """Why a revision could not be built, and when to try again."""

    revision: RevisionInfo
    message: str
    retry_at: float


class RevisionWatcher:
    """Keeps `extensions` on the latest revision in a live worker, and on the one that it serves in any other.

    It decides when to build. `head` reads the log, `loader` chooses the process, and `builder` builds in this one.
    """

    def __init__(self, service: WorkerService, kinds: Collection[str]) -> None:
        """`kinds` are those that this service builds."""
        self.log = RevisionLog(service.nats)
        self.head = LogHead(self.log, service.nats.monitor)
        self.builder = RevisionBuilder(service, self.log, self.head, kinds)
        self.loader = CodeLoader(service, self.log, self.head, self.builder)
        self.extensions = self.builder.component_set.extensions
        self.built: RevisionInfo | None = None
        """The last head that it has caught up with."""
        self.on_commit: list[Callable[[], object]] = []
        """Each is called when `built` has changed."""
        self.on_catch_up: list[Callable[[], Awaitable[None]]] = []
        """`catch_up` waits for each before it returns."""
        self._service = service
        self._building = asyncio.Lock()
        self._failure: _BuildFailure | None = None
        self._failed_loads = 0
        self._open_proposals = 0

    async def __aenter__(self) -> Self:
        """A candidate waits here until it is promoted."""
        service = self._service
        await retry(self.head.verify)
        service.checks.append(self._check)
        service.reports.append(self._report)
        service.worker_reports.append(self._worker_report)
        service.on_ready.append(self.builder.abandon_unreachable_stores)
        service.on_stuck.append(self._replace_this_worker)
        if service.welcome.problem and self.head.info:
            self._postpone(self.head.info, service.welcome.problem)
        if not service.is_live:
            try:
                await self.loader.load_assignment()
            except BaseException:
                await self.__aexit__()
                raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.loader.close_assignment()
        await self.builder.aclose()

    @asynccontextmanager
    async def pinned(self, number: int | None, digest: str | None = None) -> AsyncIterator[Extensions]:
        """The extensions of a run's revision, kept open for the block. A `number` of None means the live revision.

        With a `digest`, they have that content even if the log now has it under another number. Raises `NotFound` if
        the revision is gone, `ChangeRefused` if it cannot be built here, and `Unavailable` while NATS is away.
        """
        live = self.extensions
        if number is None or (number == live.revision and digest in (None, live.digest)):
            with live.pin() as pinned:
                yield pinned
            return
        async with self.builder.others.pinned(number, digest) as pinned:
            yield pinned

    @asynccontextmanager
    async def prepared(
        self, entries: Entries, examine: Collection[str], compare_stores: bool
    ) -> AsyncIterator[Prepared]:
        """Builds a proposal and checks it. A commit within the block need start nothing."""
        self._open_proposals += 1
        try:
            async with self.loader.prepared(entries, examine, compare_stores) as found:
                yield found
        finally:
            self._open_proposals -= 1

    # Catching up

    @property
    def is_up_to_date(self) -> bool:
        """Whether it has caught up with the head as it was last read."""
        return self.built is self.head.info

    async def catch_up(self) -> None:
        """Returns once `extensions` is at least as new as the log was at this call.

        A worker that has been replaced cannot get there, and raises `WrongWorker`.
        """
        await self.head.update()
        if not self.is_up_to_date:
            async with self._building:
                await self._build_head()
        if self._service.role == "draining":
            raise WrongWorker("The code has changed, and a new worker is taking over.")
        for callback in self.on_catch_up:
            await callback()

    async def try_catch_up(self) -> Unavailable | None:
        """Like `catch_up`, for a task of its own: it returns what went wrong."""
        try:
            await self.catch_up()
        except Unavailable as error:
            return error
        return None

    async def _check(self) -> None:
        """A build may take longer than a check may, so it goes on when the check gives up."""
        await self.head.verify()
        error = await asyncio.shield(self._service.tasks.spawn(self.try_catch_up()))
        if error and not isinstance(error, WrongWorker):
            raise error

    async def _build_head(self) -> None:
        head = self.head.info
        entries = self.head.entries
        if head is None or self.built is head:
            return
        self._raise_if_postponed(head)
        try:
            await self.loader.switch_to(head, entries)
        except HotplugError as error:
            message = f"Revision {head.number} cannot be built here. {error.message}"
            if self.head.info is head:
                self._postpone(head, message)
            self._service.mark_unready(message)
            raise Unavailable(message) from None
        self.built = head
        self.builder.forget_before(head, entries)
        if self._service.is_live:
            log.info("On revision %d", head.live_number)
        for callback in self.on_commit:
            callback()

    def _postpone(self, head: RevisionInfo, message: str) -> None:
        """Puts off the next try at a head that could not be built."""
        if self.loader.has_code_of(self.head.entries):
            pause: float = REBUILD_PAUSE
        else:
            pause = RESTART_BACKOFF.pause(self._failed_loads)
            self._failed_loads += 1
        self._failure = _BuildFailure(head, message, monotonic() + pause)

    def _raise_if_postponed(self, head: RevisionInfo) -> None:
        """It does not try again during a change either, since that may be the one which mends the code."""
        failure = self._failure
        if failure is None or failure.revision is not head:
            return
        if monotonic() < failure.retry_at or self._open_proposals:
            raise Unavailable(failure.message)

    async def _replace_this_worker(self) -> None:
        entries = self.head.entries
        with suppress(HotplugError):
            async with self.loader.candidate(entries), self._building:
                if self._service.is_live:
                    await self.loader.promote(self.loader.code_of(entries))

    # Reports

    def _report(self) -> dict[str, Json]:
        return {
            "revision": self.built.live_number if self.built else 0,
            "draining": list(islice(self.builder.draining(), MAX_DRAINING_REPORTED)),
        }

    def _worker_report(self) -> dict[str, Json]:
        return {
            "revisions": (self.extensions.revision,) if self.built else (),
            "code": self.loader.code,
            "loaded": self.loader.has_loaded,
        }
