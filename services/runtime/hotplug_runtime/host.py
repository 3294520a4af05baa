"""The fleet, as the engine sees it: where events go, how a run is queued again, and who is working on what."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from hotplug.data.base import Record, encode
from hotplug.data.errors import Fenced, LimitExceeded, NotFound, Unavailable
from hotplug.data.events import Event
from hotplug.data.ids import NO_RUN
from hotplug.data.requests import OfRun
from hotplug.data.runs import RunRecord
from hotplug.engine.runner import Runner
from hotplug.extensions.facade import Extensions
from hotplug.extensions.tasks import Tasks
from hotplug.hosting.follower import Follower
from hotplug.hosting.service import Service
from hotplug.transport import outbox, queue
from hotplug.transport.names import TICKET
from hotplug.transport.requester import ask
from hotplug.transport.wire import patiently
from hotplug_runtime.keeper import HOLDS, YES, Keeper
from hotplug_runtime.revisions import Revisions

RECHECK = "recheck"
"""Asks a replica to read a run's record again."""
NOTICE_DELAY = 0.1
"""Seconds over which the notices of a run in progress are merged."""
REPEATED_NOTICES = 256


class FleetHost:
    def __init__(self, service: Service, follower: Follower) -> None:
        self.runner = Runner(follower.extensions, service.settings.policy, self, service.id)
        self.keeper = Keeper(service.settings, service.id, lambda: service.tasks.spawn(self.recheck_all()))
        self.endings = Tasks()
        """Runs that this replica ends without holding their messages."""
        self.takeovers = 0
        self._service = service
        self._wire = service.wire
        self._follower = follower
        self._revisions = Revisions(follower)
        self._grown: set[str] = set()
        self._confirmed: deque[str] = deque(maxlen=REPEATED_NOTICES)

    async def publish(self, events: Sequence[Event], lines: Sequence[bytes]) -> None:
        wire, room = self._wire, self._wire.room
        if events[0].run.root_run_id == NO_RUN:  # They are in no log, so the outbox must have them itself.
            with suppress(Unavailable):
                await outbox.announce(wire, events)
            return
        prefix = wire.names.events(events[0].run.root_run_id, "")
        await wire.nats.publish_all(
            (prefix + event.kind, outbox.fitted(event, line, room)) for event, line in zip(events, lines, strict=True)
        )

    def logged(self, run_id: str) -> None:
        if self._follower.publishers:
            if not self._grown:
                self._service.tasks.spawn(self._send_notices())
            self._grown.add(run_id)

    async def _send_notices(self) -> None:
        await asyncio.sleep(NOTICE_DELAY)
        grown, self._grown = self._grown, set()
        for run_id in grown:
            await self._wire.publish(self._wire.names.subject(outbox.LOG_GREW), run_id.encode())

    async def notify_outbox(self, run_id: str) -> None:
        """The notice that is confirmed. Those before it are only for speed."""
        if self._follower.publishers:
            self._grown.discard(run_id)
            await patiently(lambda: outbox.notify(self._wire, run_id))
            self._confirmed.append(run_id)

    async def repeat_notices(self) -> None:
        """After a reconnect: NATS 2.9 stops its consumers first, and then confirms notices that it drops."""
        for run_id in set(self._confirmed):
            await patiently(partial(outbox.notify, self._wire, run_id))

    async def enqueue(self, record: RunRecord) -> None:
        subject = self._wire.names.invoke(record.component or "agent:unknown", record.thread_id)
        headers = {TICKET: record.ticket or "", "Nats-Msg-Id": f"{record.run_id}.{record.ticket}"}
        seq = await queue.put(self._wire, subject, encode({"run_id": record.run_id}), headers)

        def note(latest: RunRecord) -> RunRecord | None:
            return latest.but(queue_seq=seq) if (latest.ticket, latest.queue_seq) == (record.ticket, None) else None

        with self.runner.archive() as archive:
            await archive.ledger.update(record, note)

    async def stop(self, record: RunRecord) -> None:
        """A run that nobody is working on is ended here and now, whatever waits before it in the queue."""
        if record.status == "running":
            with suppress(Unavailable):  # Its successor will find the abort in the record.
                subject = self._wire.names.of_replica(record.replica or "", RECHECK)
                await ask(self._wire, subject, OfRun(run_id=record.run_id), Record, timeout=2)
        else:
            if record.queue_seq is None:  # Should this replica die now, the message sees to the rest.
                with suppress(Unavailable, LimitExceeded):
                    await self.enqueue(record)
            await asyncio.shield(self.endings.spawn(self._end(record)))

    async def _end(self, record: RunRecord) -> None:
        with suppress(Fenced, NotFound), self.runner.archive() as archive:
            while record.status == "queued":
                ended = await self.carry(record)
                record = ended or await archive.ledger.get(record.run_id)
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
        ledger = self.runner.archive_of(pinned).ledger
        with self._owning(new.run_id):
            record, created = await ledger.create(ledger.claimed(new, self._service.id, pinned.revision))
            return await self.runner.attempt(record, pinned) if created else record

    async def carry(self, record: RunRecord, queue_seq: int | None = None) -> RunRecord | None:
        """Claims a run and makes an attempt at it. None if the record had changed."""
        with self.runner.archive() as archive:
            doomed = archive.ledger.claimed(record, self._service.id, 0).abort
        async with self._revisions.pinned(None if doomed else record.revision) as pinned:
            ledger = self.runner.archive_of(pinned).ledger
            claim = ledger.claimed(record, self._service.id, pinned.revision).but(
                queue_seq=queue_seq or record.queue_seq
            )
            with self._owning(record.run_id):
                claimed = await ledger.swap(record, claim)
                self.takeovers += bool(claimed and record.status == "running")
                return claimed and await self.runner.attempt(claimed, pinned)

    async def owner_says(self, record: RunRecord) -> bool | None:
        """Whether the replica that the record names is working on the run; None if it does not answer."""
        if record.replica == self._service.id:
            return record.run_id in self.keeper.owned
        subject = self._wire.names.of_replica(record.replica or "", HOLDS)
        while True:
            try:
                return (
                    await self._wire.request(subject, record.run_id.encode(), self._wire.settings.ack_wait / 4) == YES
                )
            except Unavailable:
                if not self._wire.connection.unsettled_for and self._wire.nats.is_connected:
                    return None
            await asyncio.sleep(0.1)

    async def recheck(self, request: OfRun) -> Record:
        """Acts on what the record says now: a cancel, or that the run is another's."""
        with self.runner.archive() as archive:
            record = await archive.stores.run.get(request.run_id)
        if attempt := self.runner.attempts.get(request.run_id):
            if record is None or record.attempt > attempt.record.attempt:
                attempt.lose()
            elif record.abort:
                attempt.abort(record.abort)
        return Record()

    async def recheck_all(self) -> None:
        """After a freeze or a lost connection, in which anything may have been missed."""
        await asyncio.gather(*(self.recheck(OfRun(run_id=run_id)) for run_id in list(self.runner.attempts)))
        await asyncio.sleep(0.05)  # The runs that were lost let go of their messages.
        self.keeper.in_doubt = False
