"""One delivery, from the queue to its acknowledgement."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import nullcontext

from hotplug.engine.runner import busy_error
from hotplug.extensions.secrets import MASKER
from hotplug.nats import api, large_payloads
from hotplug.nats.connection import retry
from hotplug.nats.streams import nanoseconds
from hotplug.service.service import Service
from hotplug.types.errors import Fenced, HotplugError, Unavailable
from hotplug.types.runs import ACTIVE, RunRecord
from hotplug_runtime.host import FleetHost
from hotplug_runtime.message import Queued, is_dead_letter
from hotplug_runtime.turns import Dismissed, Turns

log = logging.getLogger(__name__)

SUSPECT = 3
"""After this many crashes a run goes on alone among its like, so that only the guilty one reaches the limit."""
PATIENCE = 60
"""How often a run is delivered before a revision that cannot be built fails it."""


class _GiveBack(Exception):
    def __init__(self, delay: float = 0) -> None:
        self.delay = delay


class _AnothersRun(Exception):
    """The message must not be touched: an ack, a nak or a heartbeat would act on the other replica's delivery."""


class Dispatcher:
    def __init__(self, service: Service, host: FleetHost) -> None:
        self.turns = Turns(service.nats, host.runner, service.tasks)
        self._service = service
        self._nats = service.nats
        self._host = host
        self._runner = host.runner
        self._slots = asyncio.Semaphore(service.settings.slots)
        self._quarantine = asyncio.Lock()

    async def handle(self, queued: Queued, fence: Awaitable[Unavailable | None]) -> None:
        """`fence` began after the message arrived, and gives an error unless this replica has caught up."""
        try:
            thread_id = queued.thread_id(self._nats)
            first = thread_id is None or await self.turns.is_first(thread_id, queued.seq)
            if await asyncio.shield(fence) or self._service.stopping.is_set():
                raise _GiveBack
            record = await self._see_through(queued, await self._admit(queued, start=first), first)
            await self._finish(queued, record, thread_id)
        except (Fenced, _AnothersRun):
            pass
        except Dismissed:
            await self.give_back(queued)
        except _GiveBack as back:
            await self.give_back(queued, back.delay)
        except Exception as error:
            log.warning("Run %s goes back to the queue", queued.run_id, exc_info=not isinstance(error, Unavailable))
            await self.give_back(queued, 1)

    async def give_back(self, queued: Queued, delay: float = 0) -> None:
        self._host.keeper.held.pop(queued.seq, None)
        await self._nats.publish(queued.reply, b'-NAK {"delay": %d}' % nanoseconds(delay) if delay else b"-NAK")

    async def admit(self, queued: Queued) -> RunRecord | None:
        """Gives a message its record, without starting it."""
        return await self._admit(queued, start=False)

    async def _admit(self, queued: Queued, *, start: bool) -> RunRecord | None:
        """The run's record. A new run that may `start` is run from here."""
        async with self._slots if start else nullcontext():
            with self._runner.extensions.pin() as pinned:
                queries = self._runner.queries_of(pinned)
                found = await queries.stores.run.get(queued.run_id) if queued.again or queued.deliveries > 1 else None
                if queued.again or (found and not found.is_marker):
                    return found
                new = await queued.new_record(self._nats, self._runner, pinned)
                return await self._host.start(new, pinned) if start else (await queries.states.create(new))[0]

    async def _see_through(self, queued: Queued, record: RunRecord | None, first: bool) -> RunRecord | None:
        """Goes on until the run has ended or paused. None if the message is not, or no longer, the run's own."""
        while record and record.ticket == queued.ticket and record.status in ACTIVE:
            if self._service.stopping.is_set() and record.status == "queued":
                raise _GiveBack
            if record.status == "running" and await self._host.owner_says(record):
                raise _AnothersRun
            if first or record.abort or record.thread_id is None:
                carried = await self._carry(queued, record)
            else:
                carried, first = None, await self._await_turn(queued, record, record.thread_id)
            with self._runner.queries() as queries:
                record = carried or await queries.stores.run.get(queued.run_id)
        return record if record and record.ticket == queued.ticket else None

    async def _await_turn(self, queued: Queued, record: RunRecord, thread_id: str) -> bool:
        """False if the turn was rejected instead."""
        if record.if_busy != "wait" and not record.attempt:
            ahead = self.turns.ahead(thread_id, queued.seq)
            if record.if_busy == "cancel":
                for run_id in reversed([run_id async for run_id in ahead]):
                    await self._runner.cancel(run_id)
            elif busy := await anext(ahead, None):
                with self._runner.queries() as queries:
                    await queries.states.abort(record, busy_error(busy))
                return False
        if delay := self.turns.overflow(thread_id, queued.seq):
            raise _GiveBack(delay)
        await self.turns.wait(thread_id, queued.seq)
        return True

    async def _carry(self, queued: Queued, record: RunRecord) -> RunRecord | None:
        suspect = record.crashes + (record.status == "running") >= SUSPECT
        async with self._quarantine if suspect else nullcontext(), self._slots:
            if self._service.stopping.is_set():
                raise _GiveBack
            try:
                return await self._host.carry(record, queued.seq)
            except HotplugError as error:
                if not error.problems:
                    raise
                log.warning("Revision %s of run %s cannot be built. %s", record.revision, record.run_id, error.message)
                if queued.deliveries < PATIENCE:
                    raise _GiveBack(5) from None
                with self._runner.queries() as queries:
                    return await queries.states.abort(record, error.info)

    async def _finish(self, queued: Queued, record: RunRecord | None, thread_id: str | None) -> None:
        dead = record is not None and not queued.again and is_dead_letter(record)
        if record:
            if queued.deliveries > 1 and await self._host.owner_says(record) is None:
                await self._runner.repeat_ending(record)
            if dead:
                await retry(lambda: self._keep_dead_letter(queued, record))
        if record or queued.deliveries > 1:
            await self._host.notify_outbox(queued.run_id)
        await self._nats.publish(queued.reply, b"+ACK")
        if thread_id:
            await self.turns.ended(thread_id, queued.seq)
        if not dead:
            await large_payloads.discard(self._nats, "input", queued.data)

    async def _keep_dead_letter(self, queued: Queued, record: RunRecord) -> None:
        assert record.abort
        letter = api.DeadLetter(
            run_id=record.run_id,
            time=record.created,
            subject=queued.subject,
            error=record.abort,
            body=MASKER.mask(queued.data.decode(errors="backslashreplace")),
            size=len(queued.data),
        )
        body = await large_payloads.pack(self._nats, "input", letter.encode())
        await self._nats.store(self._nats.names.subject("dead.letter"), body, {"Nats-Msg-Id": queued.ticket})
