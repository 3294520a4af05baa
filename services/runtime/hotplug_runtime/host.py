"""What a worker needs around it in a fleet: NATS, the other replicas, and the registry's revisions."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import cast

from hotplug.extensions.facade import Extensions
from hotplug.extensions.stores import ReplicatedRunStore
from hotplug.nats import outbox
from hotplug.nats.connection import retry
from hotplug.nats.requester import ask
from hotplug.scheduler.host import CatchUp
from hotplug.scheduler.interface import Scheduler
from hotplug.scheduler.worker import Worker
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.worker_service import WorkerService
from hotplug.types.base import Record
from hotplug.types.errors import Unavailable
from hotplug.types.events import Event
from hotplug.types.ids import NO_RUN
from hotplug.types.policy import FLEET_OUTAGE_WAIT
from hotplug.types.requests import RunRequest
from hotplug.types.runs import RunInfo, RunRecord
from hotplug_runtime.moved_stores import WriteCheck
from hotplug_runtime.placement import Placement

RECHECK = "recheck"
"""Asks one replica's workers to read a run's record again."""
READY = "ready"
"""Tells every runtime that the scheduler has runs to claim. Its body is the sender's id."""
ANNOUNCE_INTERVAL = 0.01
NOTICE_DELAY = 0.1
"""Seconds over which the notices of a run in progress are merged. A run that ends sooner sends only its last."""
REPEATED_NOTICES = 256


class FleetHost:
    """The `Host` of a worker in a fleet. That protocol says what each method is for."""

    default_outage_wait: float = FLEET_OUTAGE_WAIT

    def __init__(self, service: WorkerService, watcher: RevisionWatcher, scheduler: Scheduler) -> None:
        settings = service.settings
        self.worker = Worker(service.worker_id, settings.slots, watcher.extensions, settings.policy, scheduler, self)
        self.worker.max_queued = settings.max_queued
        self.placement = Placement(service, watcher, self.worker)
        self.write_check = WriteCheck(service, watcher, self.worker)
        self.has_joined = False
        """Set once its stores are built, and no runtime of version 0.1 is left."""
        self._service = service
        self._nats = service.nats
        self._watcher = watcher
        self._next_catch_up: asyncio.Task[Unavailable | None] | None = None
        self._catching_up = asyncio.Lock()
        self._announcing: asyncio.Task[None] | None = None
        self._announce_again = False
        self._notice_timers: dict[str, asyncio.TimerHandle] = {}
        self._confirmed: deque[str] = deque(maxlen=REPEATED_NOTICES)

    @property
    def is_ready(self) -> bool:
        service = self._service
        return self.has_joined and service.is_live and service.ready and service.write_gate.is_open

    # Revisions

    def catch_up(self) -> CatchUp:
        """All who ask before the next look at the revision log has begun share that look."""
        if self._next_catch_up is None:
            self._next_catch_up = self._service.tasks.spawn(self._catch_up())
        return asyncio.shield(self._next_catch_up)

    async def _catch_up(self) -> Unavailable | None:
        async with self._catching_up:
            self._next_catch_up = None
            return await self._watcher.try_catch_up()

    def pinned(self, record: RunRecord, *, live: bool = False) -> AbstractAsyncContextManager[Extensions]:
        if live or self.placement.is_plainly_here(record):
            return self._watcher.pinned(None if live else record.revision, record.revision_digest)
        return self._pinned_if_here(record)

    @asynccontextmanager
    async def _pinned_if_here(self, record: RunRecord) -> AsyncIterator[Extensions]:
        await self.placement.require_here(record)
        async with self._watcher.pinned(record.revision, record.revision_digest) as pinned:
            yield pinned

    # The other replicas

    def announce_ready(self) -> None:
        self._announce_again = True
        if self._announcing is None or self._announcing.done():
            self._announcing = self._service.tasks.spawn(self._announce_ready())

    async def _announce_ready(self) -> None:
        while self._announce_again:
            self._announce_again = False
            await self._nats.publish(self._nats.names.internal(READY), self.worker.id.encode())
            await asyncio.sleep(ANNOUNCE_INTERVAL)

    async def announce_abort(self, record: RunRecord) -> None:
        subject = self._nats.names.of_replica(record.replica or "", RECHECK)
        with suppress(Unavailable):  # A repair tells it again, or its successor finds the abort in the record.
            await ask(self._nats, subject, RunRequest(run_id=record.run_id), Record, timeout=2)

    async def recheck(self, request: RunRequest) -> Record:
        await self.worker.recheck(request.run_id)
        return Record()

    # Stores

    async def attempt_failed(self, claimed: RunRecord, error: Exception) -> RunRecord:
        """The run is tried again, perhaps elsewhere. That counts as a crash, so it cannot go on for ever."""
        raise error

    async def confirm_claim(self, claimed: RunRecord) -> bool:
        return await self.write_check.confirm_claim(claimed)

    async def replicated(self, run_ids: Sequence[str]) -> list[bool]:
        """Returns once the runs' records would survive a failover, with False for each that is lost already."""
        with self.worker.queries() as queries:
            store = queries.stores.run
            if hasattr(store, "replicated"):
                copied = await retry(partial(cast(ReplicatedRunStore, store).replicated, run_ids))
            else:
                copied = [True] * len(run_ids)
        return list(map(all, zip(copied, await self.write_check.admitted(run_ids), strict=True)))

    # Events, and the notices that tell publishers of them

    async def publish(self, events: Sequence[Event], lines: Sequence[bytes]) -> None:
        nats = self._nats
        room = nats.room
        if events[0].run.root_run_id == NO_RUN:  # They are in no log, so the outbox must have them itself.
            with suppress(Unavailable):
                await outbox.announce(nats, events)
            return
        prefix = nats.names.events(events[0].run.root_run_id, "")
        if max(map(len, lines)) > room:
            lines = [outbox.fitted(event, line, room) for event, line in zip(events, lines, strict=True)]
        await nats.driver.publish_all([prefix + event.kind for event in events], lines)

    async def announce_record(self, record: RunRecord) -> None:
        """A record that may still change is not sent, since it could arrive late. An empty body says to ask for it."""
        is_final = record.finished and not record.tombstone
        body = RunInfo.__pydantic_serializer__.to_json(record) if is_final else b""
        if len(body) > self._nats.room:
            body = b""
        await self._nats.publish(self._nats.names.record(record.run_id), body)

    def logged(self, run_id: str) -> None:
        if self._watcher.head.publishers and run_id not in self._notice_timers:
            self._notice_timers[run_id] = asyncio.get_running_loop().call_later(NOTICE_DELAY, self._send_notice, run_id)

    def _send_notice(self, run_id: str) -> None:
        """This is only for speed, so NATS need not confirm it."""
        del self._notice_timers[run_id]
        self._service.tasks.spawn(self._nats.publish(self._nats.names.subject(outbox.LOG_GREW), run_id.encode()))

    async def before_release(self, run_id: str, record: RunRecord | None) -> None:
        """The lease outlasts this notice, so if the replica dies first, whoever claims the run sends it."""
        if self._watcher.head.publishers and record and record.attempt:
            if timer := self._notice_timers.pop(run_id, None):
                timer.cancel()
            await retry(lambda: outbox.notify(self._nats, run_id))
            self._confirmed.append(run_id)

    async def repeat_notices(self) -> None:
        """After a reconnect: NATS 2.9 stops its consumers first, and then confirms notices that it drops."""
        for run_id in set(self._confirmed):
            await retry(partial(outbox.notify, self._nats, run_id))
