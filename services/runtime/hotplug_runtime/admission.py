"""Turns invokes into runs, and keeps each thread's turns in the order in which NATS stored them.

A thread's invokes may be delivered to different runtimes. So before a runtime admits one, it admits whichever earlier
ones of that thread NATS still has. Admitting a message twice is harmless, and nobody has to wait for a dead replica.
"""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from math import inf
from weakref import WeakValueDictionary

from hotplug.engine.records.deletion import Deleter
from hotplug.engine.scope import as_failure
from hotplug.events.observers import OBSERVERS
from hotplug.nats import api, dead_letters, jetstream, large_payloads
from hotplug.nats.connection import JetStreamError, NatsConnection
from hotplug.nats.names import RUNTIMES
from hotplug.scheduler.host import raise_if_behind
from hotplug.scheduler.jobs import new_record
from hotplug.stores.reserve import reserve
from hotplug.types.base import Json
from hotplug.types.errors import ComponentNotFound, InvalidRequest, LimitExceeded, NotFound
from hotplug.types.ids import ANY_KIND, kind_of, name_of
from hotplug.types.runs import RunRecord, thread_key
from hotplug_runtime.host import FleetHost
from hotplug_runtime.message import InvokeMessage

REMEMBERED_INVOKES = 20_000


@dataclass
class _Thread:
    """A thread whose invokes this replica is admitting, one at a time."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    admitted_through: int = 0
    """All its messages up to this sequence number have been admitted."""


class Admission:
    """Gives each invoke its record, and hands it to the worker."""

    def __init__(self, nats: NatsConnection, host: FleetHost) -> None:
        self.recent: OrderedDict[int, str] = OrderedDict()
        """The run ids of the last messages that were admitted here, by sequence number."""
        self.shortage: str | None = None
        """Set while memory is short. Only the intake should then choose what is admitted."""
        self._nats = nats
        self._host = host
        self._worker = host.worker
        self._threads: WeakValueDictionary[str, _Thread] = WeakValueDictionary()
        self._one_large_at_a_time = asyncio.Lock()

    async def admit(self, message: InvokeMessage, is_next: Callable[[], bool] = lambda: False) -> RunRecord | None:
        """The record under the message's run id, which may be an earlier invoke's.

        `is_next` says whether every earlier message is known to have been admitted, or to be on its way through here.
        """
        thread_id = message.thread_id(self._nats)
        if thread_id is None:
            return await self._admit_one(message)
        thread = self._threads.setdefault(thread_id, _Thread())
        async with thread.lock:
            if not is_next():
                subject = self._nats.names.turns(thread_id)
                async for earlier in self._stored(subject, thread.admitted_through, message.seq):
                    await self._admit_one(earlier)
            record = await self._admit_one(message)
            thread.admitted_through = max(thread.admitted_through, message.seq)
            return record

    async def _admit_one(self, message: InvokeMessage) -> RunRecord | None:
        record = await self._admitted_before(message)
        if record is None and not message.is_wake_up:
            lock = self._one_large_at_a_time if message.is_large else nullcontext()
            async with lock:
                new = await self._new_record(message)
                record = await self._worker.admit(new)
            if record.tombstone:
                with self._worker.queries() as queries:
                    await Deleter(queries).erase_late_writes(new)
        if record and is_dead_letter(message, record):
            await self._keep_dead_letter(message, record)
        self.recent[message.seq] = message.run_id
        if len(self.recent) > REMEMBERED_INVOKES:
            self.recent.popitem(last=False)
        return record

    async def _admitted_before(self, message: InvokeMessage) -> RunRecord | None:
        """The record that someone else made of the message. They may have died before they woke the run."""
        if message.reply and message.deliveries == 1 and not message.is_wake_up:
            return None
        with self._worker.queries() as queries:
            record = await queries.stores.run.get(message.run_id)
        if record is None or record.is_marker or record.tombstone:
            return None
        if record.status == "queued" and (message.is_wake_up or record.ticket == message.ticket):
            await self._worker.enqueue(record)
        return record

    async def _new_record(self, message: InvokeMessage) -> RunRecord:
        try:
            component, invoke = await message.read(self._nats)
        except (InvalidRequest, LimitExceeded, NotFound) as error:
            return message.refused(error)
        fields: dict[str, Json] = {"ticket": message.ticket, "traceparent": message.traceparent}
        if OBSERVERS:
            fields["enqueued"] = invoke.start_time(message.time) or message.time
        component = await self._resolve(component)
        try:
            target = self._worker.extensions.get(component)
        except ComponentNotFound as error:
            target = None
            if not self._worker.sides.new_target(component):
                fields["abort"] = as_failure(error).info
        return new_record(message.run_id, component, target, invoke, message.time, **fields)

    async def _resolve(self, component: str) -> str:
        """The id of an invoke's target. Unless the live revision has it, that is brought up to date first."""
        extensions = self._worker.extensions
        name = name_of(component)
        if extensions.target(name) == component:
            return component
        await raise_if_behind(self._host.catch_up())
        if kind_of(component) == ANY_KIND:
            return extensions.target(name) or self._worker.sides.new_target(name) or f"agent:{name}"
        return component

    async def _keep_dead_letter(self, message: InvokeMessage, record: RunRecord) -> None:
        assert record.abort
        letter = api.DeadLetter(
            run_id=record.run_id,
            time=record.created,
            subject=message.subject,
            error=record.abort,
            body=dead_letters.masked_body(message.data),
            size=len(message.data),
        )
        await dead_letters.keep(self._nats, letter, await self._thread_key(message, record), message.ticket)
        with self._worker.queries() as queries:
            latest = await queries.stores.run.get(record.run_id)
        if latest and latest.tombstone:  # The run was deleted before its letter was there to find.
            await dead_letters.delete_of_run(self._nats, record.run_id)

    async def _thread_key(self, message: InvokeMessage, record: RunRecord) -> str | None:
        """The record of an invoke that could not be read names no thread, but its subject may."""
        if record.thread_id or not (thread_id := message.thread_id(self._nats)):
            return record.thread_key
        body: dict[str, Json] = {}
        with suppress(InvalidRequest, LimitExceeded, NotFound):
            body = await message.whole_body(self._nats)
        return thread_key(thread_id, body.get("tenant"), body.get("user"))

    async def _stored(self, subject: str, after: int = 0, before: float = inf) -> AsyncIterator[InvokeMessage]:
        """The queue's messages on a subject, between two sequence numbers."""
        async for found in jetstream.messages(self._nats, "invoke", subject, after, before):
            yield InvokeMessage.stored(found)

    async def clear_thread(self, thread_id: str) -> None:
        """For a request that changes a thread: its invokes become runs, which the request then finds."""
        async for message in self._stored(self._nats.names.turns(thread_id)):
            await self._admit_and_remove(message)

    async def clear_overdue(self) -> None:
        """Admits and removes the messages that were delivered long ago, and that NATS still has.

        After a crash NATS 2.9 can bring acknowledged messages back, and never deliver them again. And version 0.1
        put turns off for minutes at a time.
        """
        consumer = await jetstream.consumer_info(self._nats, "invoke", RUNTIMES)
        if consumer is None:
            return
        delivered = consumer["delivered"]["stream_seq"]
        async for message in self._stored(self._nats.names.subject("invoke.>"), before=delivered + 1):
            if (self._worker.now() - message.time).total_seconds() < self._nats.settings.ack_wait:
                return
            if message.seq <= consumer["ack_floor"]["stream_seq"]:
                await self._remove(message)  # It was acknowledged, so its run is stored, or has been deleted.
            else:
                await self._admit_and_remove(message)

    async def _admit_and_remove(self, message: InvokeMessage) -> None:
        with reserve():
            record = await self.admit(message)
        if all(await self._host.replicated([message.run_id])) or message.is_wake_up:
            await self._remove(message)
            if not (record and is_dead_letter(message, record)):
                await large_payloads.discard(self._nats, "input", message.data)

    async def _remove(self, message: InvokeMessage) -> None:
        with suppress(JetStreamError):  # Its acknowledgement came first.
            await jetstream.delete_message(self._nats, "invoke", message.seq)


def is_dead_letter(message: InvokeMessage, record: RunRecord) -> bool:
    """Whether the message made this record, and could not start a run."""
    if record.ticket != message.ticket or record.abort is None:
        return False
    return record.invoke is None or record.abort.code == ComponentNotFound.code
