"""Stores an attempt's steps and events behind the run's back, and publishes each event once that is safe.

A step is stored before the event that closes it, and that event before it is published. Along with the steps go the
events that the log still lacks, so a successor can finish what a crash left half written. Token deltas go out at
once, and are stored with the next write.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from hotplug.stores.selection import Stores
from hotplug.types.events import DELTAS, Batch, Event
from hotplug.types.runs import Lease
from hotplug.types.steps import Execution, Step

DELTA_DELAY = 0.2
"""Seconds that a published delta may wait to be stored."""
MAX_BATCH = 512
"""That many deltas are stored without waiting."""
LINGER = 4
"""Turns of the event loop."""


class EventSink(Protocol):
    """Where a host takes a run's events."""

    async def publish(self, events: Sequence[Event], lines: Sequence[bytes]) -> None:
        """Sends events to live readers, who can do without them. `lines` are the same events, encoded."""

    def logged(self, run_id: str) -> None:
        """The run's log has grown."""


class Writer:
    def __init__(
        self, lease: Lease, stores: Stores, outlet: EventSink, deliver: Callable[[Sequence[Event]], Awaitable[None]]
    ) -> None:
        self.seq = 0
        """That of the latest event."""
        self.steps_stored = 0
        self._lease = lease
        self._stores = stores
        self._outlet = outlet
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        self._steps: list[bytes] = []
        self._executions: list[Execution] = []
        self._unlogged: list[bytes] = []
        self._unpublished: list[Event] = []
        self._unpublished_lines: list[bytes] = []
        self._awaiting_log: deque[int] = deque()
        """The seqs of the unlogged events that may not be published before they are."""
        self._in_flight = 0
        """How many steps are on their way to the store."""
        self._logged = 0
        self._delivered = 0
        self._covered = 0
        """Events up to this seq close no step that has yet to be stored."""
        self._withheld: int | None = None
        self._delta_timer: asyncio.TimerHandle | None = None
        self._deltas_due = False
        self._waiters: list[tuple[Callable[[], bool], asyncio.Future[None]]] = []
        self._news = asyncio.Event()
        self._shedding = False
        self._failure: Exception | None = None

    def add_step(self, step: Step, line: bytes) -> None:
        self._steps.append(line)
        if step.execution:
            self._executions.append(step.execution)
        self._news.set()

    def add_event(self, event: Event) -> None:
        line = event.encode()
        self.seq = event.seq
        self._unlogged.append(line)
        self._unpublished.append(event)
        self._unpublished_lines.append(line)
        if event.kind not in DELTAS:
            self._awaiting_log.append(event.seq)
        self._news.set()

    def fail(self, error: Exception) -> None:
        """Makes `pump` raise, and write nothing more."""
        self._failure = error
        self._news.set()

    def shed(self) -> None:
        """Once all is logged, the snapshot store's copy of the last events is of no use."""
        self._shedding = True
        self._news.set()

    def withhold(self) -> None:
        """The next event is stored as usual, but neither it nor any later one is published until `release`."""
        self._withheld = self.seq + 1

    async def release(self) -> None:
        self._withheld = None
        await self.published()

    async def steps_written(self) -> None:
        """Returns once the steps so far are stored."""
        target = self.steps_stored + self._in_flight + len(self._steps)
        await self._until(lambda: self.steps_stored >= target)

    async def prove_lease(self) -> None:
        """Like `steps_written`, but by a write that starts after this call even if there is nothing to store."""
        if not self._steps:
            self._steps.append(Step(key="#alive").encode())
        await self.steps_written()

    async def logged(self) -> None:
        self._deltas_due = True
        target = self.seq
        await self._until(lambda: self._logged >= target)

    async def published(self) -> None:
        target = self.seq
        await self._until(lambda: self._delivered >= target)

    async def apply_backpressure(self) -> None:
        """For work that never waits: lets others run, and waits for the stores if they are far behind."""
        await (self.logged() if len(self._unlogged) > 8 * MAX_BATCH else asyncio.sleep(0))

    async def _until(self, done: Callable[[], bool]) -> None:
        if not done():
            self._waiters.append((done, waiter := self._loop.create_future()))
            self._news.set()
            await waiter

    async def pump(self) -> None:
        """Runs beside the attempt until it is cancelled. It raises `Fenced` if the run is lost."""
        try:
            while True:
                await self._news.wait()
                self._news.clear()
                if self._failure:
                    raise self._failure
                await self._publish()
                if self._steps or self._awaiting_log or self._deltas_are_due():
                    await self._linger()
                    await self._write()
                    await self._publish()
                elif self._shedding:
                    self._shedding, nothing = False, Batch(self._lease.attempt, self.seq + 1, ())
                    await self._stores.snapshot.append(self._lease, self.steps_stored, (), nothing)
                self._tell_waiters()
        finally:
            if self._delta_timer:
                self._delta_timer.cancel()

    async def _linger(self) -> None:
        """Unless the run waits or has ended, what it does in the next turns of the loop can still join it."""
        for _ in range(LINGER):
            if self._waiters or self._withheld:
                return
            await asyncio.sleep(0)

    def _deltas_are_due(self) -> bool:
        if self._unlogged and self._delta_timer is None:
            self._delta_timer = self._loop.call_later(DELTA_DELAY, self._delta_delay_over)
        return bool(self._unlogged) and (self._deltas_due or len(self._unlogged) >= MAX_BATCH)

    def _delta_delay_over(self) -> None:
        self._delta_timer, self._deltas_due = None, True
        self._news.set()

    def _tell_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        for done, waiter in waiters:
            if waiter.done():
                continue
            if done():
                waiter.set_result(None)
            else:
                self._waiters.append((done, waiter))

    async def _write(self) -> None:
        """One round trip: the new steps, beside the events whose steps went in the round before."""
        steps, executions, lease = self._steps, self._executions, self._lease
        self._steps, self._executions, self._in_flight = [], [], len(steps)
        unlogged = Batch(lease.attempt, self._logged + 1, self._unlogged[:])
        count = (self._covered if steps else self.seq) - self._logged
        self._covered, self._deltas_due = self.seq, count < len(unlogged.lines) and self._deltas_due
        writes = []
        if steps:
            writes.append(self._stores.snapshot.append(lease, self.steps_stored, steps, unlogged))
        if executions:
            writes.append(self._stores.execution.put(lease, executions))
        if count:
            writes.append(self._stores.runtime_event.append(lease, unlogged._replace(lines=unlogged.lines[:count])))
        await (writes[0] if len(writes) == 1 else asyncio.gather(*writes))
        self.steps_stored, self._in_flight = self.steps_stored + len(steps), 0
        self._logged += count
        del self._unlogged[:count]
        while self._awaiting_log and self._awaiting_log[0] <= self._logged:
            self._awaiting_log.popleft()
        if count:
            self._outlet.logged(lease.run_id)
        if self._unlogged:
            self._news.set()

    async def _publish(self) -> None:
        stop = min(self._awaiting_log[0] if self._awaiting_log else self.seq + 1, self._withheld or self.seq + 1)
        if count := stop - 1 - self._delivered:
            events, lines = self._unpublished[:count], self._unpublished_lines[:count]
            del self._unpublished[:count], self._unpublished_lines[:count]
            await self._deliver(events)
            await self._outlet.publish(events, lines)
            self._delivered += count
