"""The fleet, as the engine sees it: where events go, how a run is queued again, and who is working on what."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from hotplug.engine.runner import Runner
from hotplug.extensions.facade import Extensions
from hotplug.nats import outbox, queue
from hotplug.nats.connection import retry
from hotplug.nats.names import TICKET
from hotplug.nats.requester import ask
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.service import Service
from hotplug.support.tasks import Tasks
from hotplug.types.base import Record, encode
from hotplug.types.errors import Fenced, LimitExceeded, NotFound, Unavailable
from hotplug.types.events import Event
from hotplug.types.ids import NO_RUN
from hotplug.types.requests import RunRequest
from hotplug.types.runs import RunRecord
from hotplug_runtime.keeper import HOLDS, YES, Keeper

RECHECK = "recheck"
"""Asks a replica to read a run's record again."""
NOTICE_DELAY = 0.1
"""Seconds over which the notices of a run in progress are merged."""
REPEATED_NOTICES = 256


class FleetHost:
    def __init__(self, service: Service, watcher: RevisionWatcher) -> None:
        self.runner = Runner(watcher.extensions, service.settings.policy, self, service.id)
        self.keeper = Keeper(service.settings, service.id, lambda: service.tasks.spawn(self.recheck_all()))
        self.endings = Tasks()
        """Runs that this replica ends without holding their messages."""
        self.takeovers = 0
        self._service = service
        self._nats = service.nats
        self._watcher = watcher
        self._grown: set[str] = set()
        self._confirmed: deque[str] = deque(maxlen=REPEATED_NOTICES)

    async def publish(self, events: Sequence[Event], lines: Sequence[bytes]) -> None:
        nats, room = self._nats, self._nats.room
        if events[0].run.root_run_id == NO_RUN:  # They are in no log, so the outbox must have them itself.
            with suppress(Unavailable):
                await outbox.announce(nats, events)
            return
        prefix = nats.names.events(events[0].run.root_run_id, "")
        await nats.driver.publish_all(
            (prefix + event.kind, outbox.fitted(event, line, room)) for event, line in zip(events, lines, strict=True)
        )

    def logged(self, run_id: str) -> None:
        if self._watcher.publishers:
            if not self._grown:
                self._service.tasks.spawn(self._send_notices())
            self._grown.add(run_id)

    async def _send_notices(self) -> None:
        await asyncio.sleep(NOTICE_DELAY)
        grown, self._grown = self._grown, set()
        for run_id in grown:
            await self._nats.publish(self._nats.names.subject(outbox.LOG_GREW), run_id.encode())

    async def notify_outbox(self, run_id: str) -> None:
        """The notice that is confirmed. Those before it are only for speed."""
        if self._watcher.publishers:
            self._grown.discard(run_id)
            await retry(lambda: outbox.notify(self._nats, run_id))
            self._confirmed.append(run_id)

    async def repeat_notices(self) -> None:
        """After a reconnect: NATS 2.9 stops its consumers first, and then confirms notices that it drops."""
        for run_id in set(self._confirmed):
            await retry(partial(outbox.notify, self._nats, run_id))

    async def enqueue(self, record: RunRecord) -> None:
        subject = self._nats.names.invoke(record.component or "agent:unknown", record.thread_id)
        headers = {TICKET: record.ticket or "", "Nats-Msg-Id": f"{record.run_id}.{record.ticket}"}
        seq = await queue.put(self._nats, subject, encode({"run_id": record.run_id}), headers)

        def note(latest: RunRecord) -> RunRecord | None:
            return latest.replace(queue_seq=seq) if (latest.ticket, latest.queue_seq) == (record.ticket, None) else None

        with self.runner.queries() as queries:
            await queries.states.update(record, note)

    async def stop(self, record: RunRecord) -> None:
        """A run that nobody is working on is ended here and now, whatever waits before it in the queue."""
        if record.status == "running":
            with suppress(Unavailable):  # Its successor will find the abort in the record.
                subject = self._nats.names.of_replica(record.replica or "", RECHECK)
                await ask(self._nats, subject, RunRequest(run_id=record.run_id), Record, timeout=2)
        else:
            if record.queue_seq is None:  # Should this replica die now, the message sees to the rest.
                with suppress(Unavailable, LimitExceeded):
                    await self.enqueue(record)
            await asyncio.shield(self.endings.spawn(self._end(record)))

    async def _end(self, record: RunRecord) -> None:
        with suppress(Fenced, NotFound), self.runner.queries() as queries:
            while record.status == "queued":
                ended = await self.carry(record)
                record = ended or await queries.states.get(record.run_id)
            await self.notify_outbox(record.run_id)

    @contextmanager
    def _owning(self, run_id: str) -> Iterator[None]:
        owned = self.keeper.owned
        owned[run_id] += 1
        try:
            yield
        finally:
            owned[run_id] -= 1
            if not owned[run_id]:
                del owned[run_id]

    async def start(self, new: RunRecord, pinned: Extensions) -> RunRecord:
        """Stores a run as claimed already, and makes an attempt at it. If it has a record, that is all it returns."""
        states = self.runner.queries_of(pinned).states
        with self._owning(new.run_id):
            record, created = await states.create(states.claimed(new, self._service.id, pinned.revision))
            return await self.runner.attempt(record, pinned) if created else record

    async def carry(self, record: RunRecord, queue_seq: int | None = None) -> RunRecord | None:
        """Claims a run and makes an attempt at it. None if the record had changed."""
        with self.runner.queries() as queries:
            doomed = queries.states.claimed(record, self._service.id, 0).abort
        async with self._watcher.pinned(None if doomed else record.revision) as pinned:
            states = self.runner.queries_of(pinned).states
            claim = states.claimed(record, self._service.id, pinned.revision).replace(
                queue_seq=queue_seq or record.queue_seq
            )
            with self._owning(record.run_id):
                claimed = await states.swap(record, claim)
                self.takeovers += bool(claimed and record.status == "running")
                return claimed and await self.runner.attempt(claimed, pinned)

    async def owner_says(self, record: RunRecord) -> bool | None:
        """Whether the replica that the record names is working on the run; None if it does not answer."""
        if record.replica == self._service.id:
            return record.run_id in self.keeper.owned
        subject = self._nats.names.of_replica(record.replica or "", HOLDS)
        while True:
            try:
                return (
                    await self._nats.request(subject, record.run_id.encode(), self._nats.settings.ack_wait / 4) == YES
                )
            except Unavailable:
                if not self._nats.monitor.unsettled_for and self._nats.driver.is_connected:
                    return None
            await asyncio.sleep(0.1)

    async def recheck(self, request: RunRequest) -> Record:
        """Acts on what the record says now: a cancel, or that the run is another's."""
        with self.runner.queries() as queries:
            record = await queries.stores.run.get(request.run_id)
        if attempt := self.runner.attempts.get(request.run_id):
            if record is None or record.attempt > attempt.record.attempt:
                attempt.lose()
            elif record.abort:
                attempt.abort(record.abort)
        return Record()

    async def recheck_all(self) -> None:
        """After a freeze or a lost connection, in which anything may have been missed."""
        await asyncio.gather(*(self.recheck(RunRequest(run_id=run_id)) for run_id in list(self.runner.attempts)))
        await asyncio.sleep(0.05)  # The runs that were lost let go of their messages.
        self.keeper.in_doubt = False
