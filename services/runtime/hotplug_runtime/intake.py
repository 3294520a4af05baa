"""Pulls invokes from NATS, has them admitted, and acknowledges each once its record is safe.

It goes on while every slot is busy, so that the scheduler, and not the order of arrival, decides what runs next.
"""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from hotplug.nats import jetstream, large_payloads
from hotplug.nats.names import RUNTIMES
from hotplug.nats.pull import Puller
from hotplug.nats.streams import nanoseconds
from hotplug.scheduler.interface import WrongWorker
from hotplug.service.service import Service
from hotplug.support.tasks import Tasks
from hotplug.types.errors import StoreFull, Unavailable
from hotplug.types.status import SLOW_DOWN_AT, STOP_INTAKE_AT, Backlog
from hotplug_runtime.admission import Admission, is_dead_letter
from hotplug_runtime.host import FleetHost
from hotplug_runtime.message import InvokeMessage

log = logging.getLogger(__name__)

MAX_IN_HAND = 256
MAX_BYTES_IN_HAND = 32 * 2**20
MAX_PULL = 64


class _Admitted(NamedTuple):
    """A message whose run has its record."""

    message: InvokeMessage
    keeps_parts: bool
    """Whether the parts of a large body must stay in NATS, as they do for a dead letter."""


class Intake:
    """One replica's end of the queue."""

    def __init__(self, service: Service, host: FleetHost, admission: Admission) -> None:
        self._service = service
        self._nats = service.nats
        self._host = host
        self._admission = admission
        self._puller = Puller(service.nats, "invoke", RUNTIMES)
        self._tasks = Tasks()
        self._in_hand = _InHand(largest_size=service.nats.room)
        self._streak = _Streak()
        self._admitted: list[_Admitted] = []
        """Those that wait for their acknowledgement."""
        self._acknowledging: asyncio.Task[None] | None = None
        self._backlog = Backlog()
        self._pulled_since_backlog = 0

    # Pulling

    async def run(self) -> None:
        await self._read_backlog()
        while not self._service.stopping.is_set():
            if self._pulled_since_backlog and not self._room_in_scheduler():
                await self._read_backlog()
            room = min(MAX_PULL, self._in_hand.room, self._room_in_scheduler())
            messages = await self._puller.pull(room if self._host.is_ready else 0)
            if messages:
                self._in_hand.expected_size = max(len(message.data) for message in messages) or 1
            for message in messages:
                self._take(InvokeMessage.delivered(message))

    def wake(self) -> None:
        self._puller.wake()

    def _room_in_scheduler(self) -> int:
        if self._backlog.fullness >= STOP_INTAKE_AT:
            return 0
        if self._backlog.memory_used >= SLOW_DOWN_AT:
            room = self._host.worker.free_slots - self._backlog.queued
        else:
            room = self._service.settings.max_queued - self._backlog.queued
        if self._backlog.memory_used:  # Redis has a limit, so its memory is read again after so many.
            room = min(room, 2 * MAX_IN_HAND)
        return max(0, room - self._pulled_since_backlog)

    async def _read_backlog(self) -> None:
        self._pulled_since_backlog = len(self._in_hand.messages)
        self._backlog = await self._host.worker.scheduler.backlog()
        self._host.worker.note_memory(self._backlog.fullness)
        self._admission.shortage = self._backlog.shortage

    async def keep_alive(self) -> None:
        """Tells NATS that the messages in hand are being worked on, so that an outage of Redis redelivers none."""
        while True:
            await asyncio.sleep(self._service.settings.ack_wait / 4)
            for message in list(self._in_hand.messages.values()):
                await self._nats.publish(message.reply, b"+WPI")

    async def watch_backlog(self) -> None:
        while True:
            await self._read_backlog()
            with suppress(Unavailable):
                stream = await jetstream.stream_state(self._nats, "invoke")
                self._streak.note_oldest(stream["first_seq"])
            await asyncio.sleep(self._service.settings.ack_wait / 4)

    # Admitting

    def _take(self, message: InvokeMessage) -> None:
        held = self._in_hand.messages.get(message.seq)
        if held and held.ticket == message.ticket:  # NATS has delivered it again.
            held.reply = message.reply
            return
        self._in_hand.add(message)
        self._pulled_since_backlog += 1
        self._streak.add(message.seq)
        self._tasks.spawn(self._admit(message))

    async def _admit(self, message: InvokeMessage) -> None:
        try:
            with self._service.write_gate.writing():
                record = await self._admission.admit(message, partial(self._streak.has_all_before, message.seq))
        except WrongWorker:
            await self._give_back(message)
            return
        except Exception as error:
            log.warning(
                "The invoke of run %s goes back to the queue. %s",
                message.run_id,
                error,
                exc_info=not isinstance(error, Unavailable | StoreFull),
            )
            await self._give_back(message, delay=1)
            return
        keeps_parts = record is not None and is_dead_letter(message, record)
        self._admitted.append(_Admitted(message, keeps_parts))
        if self._acknowledging is None or self._acknowledging.done():
            self._acknowledging = self._tasks.spawn(self._acknowledge_all())

    # Answering NATS

    async def _acknowledge_all(self) -> None:
        """The runs have started by now, so they do not wait for this."""
        while self._admitted:
            batch, self._admitted = self._admitted, []
            try:
                safe = await self._host.replicated([each.message.run_id for each in batch])
            except Exception as error:
                log.warning("%d invokes go back to the queue. %s", len(batch), error)
                safe = [False] * len(batch)
            for admitted, is_safe in zip(batch, safe, strict=True):
                if is_safe or admitted.message.is_wake_up:
                    await self._acknowledge(admitted)
                else:
                    await self._give_back(admitted.message, delay=1)

    async def _acknowledge(self, admitted: _Admitted) -> None:
        message = admitted.message
        await self._nats.publish(message.reply, b"+ACK")
        self._let_go(message)
        if message.is_large and not admitted.keeps_parts:
            self._tasks.spawn(large_payloads.discard(self._nats, "input", message.data))

    async def _give_back(self, message: InvokeMessage, delay: float = 0) -> None:
        self._streak.reset()
        self._let_go(message)
        await message.note_given_back(self._nats)
        reply = b'-NAK {"delay": %d}' % nanoseconds(delay) if delay else b"-NAK"
        await self._nats.publish(message.reply, reply)

    def _let_go(self, message: InvokeMessage) -> None:
        if self._in_hand.room < MAX_PULL:
            self.wake()
        self._in_hand.discard(message.seq)

    async def drain(self) -> None:
        """Stops pulling, finishes with the messages in hand, and gives back what is left."""
        for message in await self._puller.aclose():
            await self._give_back(InvokeMessage.delivered(message))
        await self._tasks.join(1)
        await self._tasks.join(1)  # The acknowledgements of those.
        await self._tasks.aclose()
        for held in list(self._in_hand.messages.values()):
            await self._give_back(held)


class _InHand:
    """The messages that were pulled and not yet answered. They are limited in number and in bytes."""

    def __init__(self, largest_size: int) -> None:
        self.messages: dict[int, InvokeMessage] = {}
        """By sequence number."""
        self.expected_size = largest_size
        """That of the largest message of the last pull. A pull asks for a number, whatever the sizes."""
        self._bytes = 0

    @property
    def room(self) -> int:
        """How many more may be pulled."""
        fitting = (MAX_BYTES_IN_HAND - self._bytes) // self.expected_size
        if not self.messages:
            return max(1, fitting)
        return min(MAX_IN_HAND - len(self.messages), fitting)

    def add(self, message: InvokeMessage) -> None:
        self.discard(message.seq)
        self.messages[message.seq] = message
        self._bytes += len(message.data)

    def discard(self, seq: int) -> None:
        if held := self.messages.pop(seq, None):
            self._bytes -= len(held.data)


class _Streak:
    """The latest messages that all came to this replica, one after the other.

    Once NATS has nothing from before them, no earlier turn of theirs can be elsewhere, and NATS need not be asked.
    """

    def __init__(self) -> None:
        self._seqs = range(0)
        self._reaches_back = False

    def add(self, seq: int) -> None:
        if self._seqs and seq == self._seqs.stop:
            self._seqs = range(self._seqs.start, seq + 1)
        else:
            self._seqs = range(seq, seq + 1)
            self._reaches_back = seq == 1

    def reset(self) -> None:
        self._seqs = range(0)
        self._reaches_back = False

    def note_oldest(self, seq: int) -> None:
        """`seq` is that of the oldest message in NATS, or of the next one if there is none."""
        if self._seqs and seq >= self._seqs.start:
            self._reaches_back = True

    def has_all_before(self, seq: int) -> bool:
        return self._reaches_back and seq in self._seqs
