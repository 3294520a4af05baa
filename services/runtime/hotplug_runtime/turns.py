"""Thread order. The queue deletes what is acknowledged, so a turn may start when it is its thread's oldest message."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf
from time import monotonic

from nats import errors
from nats.aio.msg import Msg

from hotplug.engine.runner import Runner
from hotplug.nats import jetstream, outbox
from hotplug.nats.connection import JetStreamError, NatsConnection, Stored, retry
from hotplug.nats.names import RUNTIMES
from hotplug.support.tasks import Tasks
from hotplug.types.runs import ACTIVE
from hotplug_runtime.message import Queued

POLL = 1.0
LONGEST_LINE = 1000
"""How many turns of one thread a replica holds. The rest go back to the queue for a while."""


@dataclass
class _Line:
    """The turns of one thread that wait on this replica."""

    waiters: dict[int, asyncio.Future[None]] = field(default_factory=dict)
    joined: dict[int, float] = field(default_factory=dict)
    """When each began to wait, longest first."""
    ended: int = 0
    """The last turn that was said to have ended. Its acknowledgement may still be on its way."""
    news: asyncio.Event = field(default_factory=asyncio.Event)


class Dismissed(Exception):
    """The replica is stopping."""


def _fail(line: _Line, error: Exception) -> None:
    for waiter in line.waiters.values():
        if not waiter.done():
            waiter.set_exception(error)


class Turns:
    def __init__(self, nats: NatsConnection, runner: Runner, tasks: Tasks) -> None:
        self.waiting = 0
        self.on_wait: Callable[[], object] = lambda: None
        """Told that a slot is about to be free."""
        self._dismissed = False
        self._nats = nats
        self._runner = runner
        self._tasks = tasks
        self._lines: dict[str, _Line] = {}
        self._spent: set[int] = set()
        """The messages whose runs were over at the last sweep."""

    async def _oldest(self, thread_id: str, after: int = 0) -> Stored | None:
        return await self._nats.stored("invoke", seq=after + 1, next_by_subj=self._nats.names.turns(thread_id))

    async def is_first(self, thread_id: str, seq: int) -> bool:
        if (line := self._lines.get(thread_id)) and any(other < seq for other in line.waiters):
            return False
        oldest = await self._oldest(thread_id)
        return oldest is None or oldest.seq >= seq

    def overflow(self, thread_id: str, seq: int) -> float:
        """Zero if the line has room for that message; otherwise the seconds for which it should stay away.

        Redeliveries go before new invokes, so they are spread out, and are rarer the slower the line moves.
        """
        line = self._lines.get(thread_id)
        if line is None or sum(other < seq for other in line.waiters) < LONGEST_LINE:
            return 0
        longest_wait = monotonic() - next(iter(line.joined.values()))
        return min(max(longest_wait, 15), 120) * random.uniform(0.3, 1)

    async def ahead(self, thread_id: str, seq: int) -> AsyncIterator[str]:
        """The runs of the thread's earlier messages that have yet to end, oldest first."""
        async for queued in self._messages(self._nats.names.turns(thread_id), seq):
            if not await self._is_over(queued):
                yield queued.run_id

    async def remove_spent(self, thread_id: str) -> None:
        """For a thread about to be deleted: a message that outlived its run's record would start the run afresh."""
        async for queued in self._messages(self._nats.names.turns(thread_id)):
            if await self._is_over(queued):
                await self._remove(queued)

    async def _messages(self, subject: str, before: float = inf) -> AsyncIterator[Queued]:
        seq = 0
        while (found := await self._nats.stored("invoke", seq=seq + 1, next_by_subj=subject)) and found.seq < before:
            seq = found.seq
            yield Queued.stored(found)

    async def _is_over(self, queued: Queued) -> bool:
        with self._runner.queries() as queries:
            record = await queries.stores.run.get(queued.run_id)
        if record is None or record.is_marker:
            return queued.again
        return record.ticket != queued.ticket or record.status not in ACTIVE

    async def wait(self, thread_id: str, seq: int) -> None:
        """Returns when it is that message's turn. Waiting takes no slot."""
        if self._dismissed:
            raise Dismissed
        self.on_wait()
        if (line := self._lines.get(thread_id)) is None:
            line = self._lines[thread_id] = _Line()
            self._tasks.spawn(self._watch(thread_id, line))
        if seq < min(line.waiters, default=seq + 1):
            line.news.set()
        line.waiters[seq] = asyncio.get_running_loop().create_future()
        line.joined[seq] = monotonic()
        self.waiting += 1
        try:
            await line.waiters[seq]
        finally:
            self.waiting -= 1
            line.waiters.pop(seq, None)
            del line.joined[seq]

    def dismiss(self) -> None:
        """Makes every waiter, now and later, raise `Dismissed`."""
        self._dismissed = True
        for line in self._lines.values():
            _fail(line, Dismissed())

    async def ended(self, thread_id: str, seq: int) -> None:
        await self._nats.publish(self._nats.names.turn_ended(thread_id), b"%d" % seq)

    async def _watch(self, thread_id: str, line: _Line) -> None:
        async def hear(message: Msg) -> None:
            line.ended = int(message.data)
            line.news.set()

        subscription = await self._nats.driver.subscribe(self._nats.names.turn_ended(thread_id), cb=hear)
        blocker, since = 0, 0.0
        try:
            while line.waiters:
                line.news.clear()
                if (oldest := await retry(lambda: self._admit_next(thread_id, line))) is None:
                    continue
                if oldest.seq != blocker:
                    blocker, since = oldest.seq, monotonic()
                elif monotonic() - since > POLL and await retry(partial(self._remove_if_over, oldest)):
                    continue
                with suppress(TimeoutError):
                    await asyncio.wait_for(line.news.wait(), min(POLL, 0.02 + monotonic() - since))
        except Exception as error:
            _fail(line, error)
        finally:
            del self._lines[thread_id]
            with suppress(errors.Error):
                await subscription.unsubscribe()

    async def _admit_next(self, thread_id: str, line: _Line) -> Stored | None:
        """Lets the first waiter go if nothing is before it; otherwise returns what is."""
        first = min(line.waiters, default=0)
        oldest = await self._oldest(thread_id)
        if oldest and oldest.seq == line.ended < first:
            oldest = await self._oldest(thread_id, line.ended)
        if oldest and oldest.seq < first:
            return oldest
        if (waiter := line.waiters.pop(first, None)) and not waiter.done():
            waiter.set_result(None)
        return None

    async def _remove_if_over(self, oldest: Stored) -> bool:
        """After a NATS crash, acknowledged messages can come back, and are never delivered again."""
        queued = Queued.stored(oldest)
        return await self._is_over(queued) and await self._remove(queued)

    async def _remove(self, queued: Queued) -> bool:
        stream = self._nats.names.stream("invoke")
        await outbox.notify(self._nats, queued.run_id)
        with suppress(JetStreamError):  # Its own acknowledgement came first.
            await self._nats.jetstream(f"STREAM.MSG.DELETE.{stream}", {"seq": queued.seq, "no_erase": True})
            return True
        return False

    async def remove_acknowledged(self) -> None:
        """Those that came back with no turn waiting behind them would otherwise fill the queue for good.

        A crash can also leave the consumer's floor stuck, so this looks above it too. There a message may yet be
        redelivered to finish its run's ending, and so it stays until the next sweep.
        """
        if not (consumer := await jetstream.consumer_info(self._nats, "invoke", RUNTIMES)):
            return
        floor, delivered = (consumer[each]["stream_seq"] for each in ("ack_floor", "delivered"))
        spent_before, self._spent = self._spent, set()
        async for queued in self._messages(self._nats.names.subject("invoke.>"), delivered + 1):
            if queued.seq <= floor:
                with self._runner.queries() as queries:
                    deleted = await queries.stores.run.get(queued.run_id) is None
                if deleted or await self._is_over(queued):
                    await self._remove(queued)
            elif await self._is_over(queued):
                self._spent.add(queued.seq)
                if queued.seq in spent_before:
                    await self._remove(queued)
