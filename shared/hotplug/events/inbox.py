"""A bounded queue in front of one reader, so that a slow or failing reader harms nobody else."""

import asyncio
import inspect
import logging
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Literal, Self, TypeAlias

from pydantic import PositiveFloat, PositiveInt

from hotplug.events.redaction import Rules, detached
from hotplug.extensions.wrappers import Wrapper
from hotplug.support.tasks import Tasks
from hotplug.types.base import StrictModel
from hotplug.types.errors import EventQueueFull, HotplugError, ListenerFailure, TimedOut, describe
from hotplug.types.events import Event, EventFilter

log = logging.getLogger(__name__)

MAX_WAIT_SECONDS = 10.0
"""Seconds that a reader has for one event, and for the rest of its queue when it is closed."""
DROPPED: Counter[str] = Counter()
"""The events that this process's readers have lost to full queues, by component."""

OnFailure: TypeAlias = Callable[["Mailbox", Event, HotplugError], None]

_WORKERS = Tasks()
"""The event loop alone would not keep them alive."""


class Delivery(StrictModel):
    """How a listener gets its events."""

    filter: EventFilter = EventFilter()
    """Which events it gets. By default all but debug events."""
    capacity: PositiveInt = 10_000
    """How many events may wait for it."""
    when_full: Literal["block", "drop_oldest", "drop_newest", "fail"] | None = None
    """Unset, `block` for a required listener and `drop_oldest` for any other."""
    required: bool = False
    """A run waits for it before it ends, and fails if the listener fails."""
    redact: Rules | None = None
    """What it may not see, beyond secrets."""
    timeout: PositiveFloat | None = MAX_WAIT_SECONDS
    """Seconds for one event, and for the rest of its queue when it is replaced or removed."""

    @classmethod
    def of(cls, listener: object, **stated: object) -> "Delivery":
        """What is `stated`, over what the listener's own attributes say."""
        own = {name: getattr(listener, name, None) for name in ("filter", "required", "redact")}
        return cls.model_validate({name: each for name, each in own.items() if each and not callable(each)} | stated)


def failure_of(component: str, event: Event, error: BaseException) -> ListenerFailure:
    failure = ListenerFailure(f"{component} failed on {event.kind}. {describe(error)}")
    failure.__cause__ = error
    return failure


class Mailbox(ABC):
    """The queue and its policy. Whoever takes from `_queue` is the reader."""

    def __init__(self, component: str, delivery: Delivery) -> None:
        self.component = component
        self.delivery = delivery
        self.dropped = 0
        self._policy = delivery.when_full or ("block" if delivery.required else "drop_oldest")
        self._queue: asyncio.Queue[tuple[Event, OnFailure]] = asyncio.Queue(delivery.capacity)
        self._accepted = 0
        self._busy = False
        """The reader is behind, rather than only yet to have its turn."""
        self._stuck = False
        """Waiting for the reader would be in vain."""

    async def put(self, event: Event, on_failure: OnFailure) -> None:
        """The reader gets a copy of its own, so it can change nothing that others see."""
        if self._queue.full() and not self._busy:
            await asyncio.sleep(0)
        if self._queue.full() and not self._make_room(event, on_failure):
            return
        shown = self.delivery.redact.apply(event) if self.delivery.redact else event
        await self._queue.put((detached(shown), on_failure))
        self._accepted += 1
        self._arrived()

    def _make_room(self, event: Event, on_failure: OnFailure) -> bool:
        """Whether the event may still be put."""
        if self._policy == "block" and not self._stuck:
            return True
        if not self.dropped:
            log.warning("%s is too slow and is losing events. Raise its capacity or narrow its filter", self.component)
        self.dropped += 1
        DROPPED[self.component] += 1
        if self._policy == "drop_oldest":
            self._queue.get_nowait()
            return True
        if self._policy != "drop_newest":
            cause = f"Event queue full: {self.component} has reached its capacity ({self.delivery.capacity:,})."
            on_failure(self, event, EventQueueFull(f"{cause} Raise that, or narrow its filter."))
        return False

    @abstractmethod
    def _arrived(self) -> None:
        """An event has been queued."""


class Inbox(Mailbox, Wrapper):
    """Calls a listener with one event at a time, in order, from a task that lives while there are any."""

    def __init__(self, component: str, listener: Callable[[Event], object], delivery: Delivery) -> None:
        super().__init__(component, delivery)
        self.inner = listener
        self._worker: asyncio.Task[None] | None = None
        self._waiters: deque[tuple[int, asyncio.Future[None]]] = deque()
        """Those who wait in `caught_up`, each with the number of events that had been accepted by then."""

    def _arrived(self) -> None:
        if self._worker is None or self._worker.done():
            self._worker = _WORKERS.spawn(self._work(), name=self.component, context=Context())

    async def _work(self) -> None:
        self._busy = True
        try:
            while not self._queue.empty():
                await self._call_until_a_failure()
                self._wake_waiters(self._accepted - self._queue.qsize())
        finally:
            self._busy = False
            self._wake_waiters(self._accepted)

    async def _call_until_a_failure(self) -> None:
        """One timer serves a whole burst, since setting one costs more than most listeners do."""
        clock = asyncio.get_running_loop().time
        seconds = self.delivery.timeout
        renewed = clock()
        try:
            async with asyncio.timeout(seconds) as limit:
                while not self._queue.empty() and not limit.expired():
                    now = clock()
                    if seconds and now > renewed + seconds / 100:
                        renewed = now
                        limit.reschedule(now + seconds)
                    event, on_failure = self._queue.get_nowait()
                    result = self.inner(event)
                    if inspect.isawaitable(result):
                        await result
                    self._stuck = False
                    self._wake_waiters(self._accepted - self._queue.qsize())
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and self._worker and self._worker.cancelling():
                raise
            self._stuck = limit.expired()
            cause = TimedOut(f"It took over its timeout ({seconds:g} s).") if self._stuck else error
            on_failure(self, event, failure_of(self.component, event, cause))

    def _wake_waiters(self, handled: int) -> None:
        while self._waiters and self._waiters[0][0] <= handled:
            _, reached = self._waiters.popleft()
            if not reached.done():
                reached.set_result(None)

    def caught_up(self) -> asyncio.Future[None]:
        """Done once the listener is through with what has been put so far."""
        reached = asyncio.get_running_loop().create_future()
        self._waiters.append((self._accepted, reached))
        if self._worker is None or self._worker.done():
            self._wake_waiters(self._accepted)
        return reached

    def stop(self) -> None:
        if self._worker:
            self._worker.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.caught_up(), self.delivery.timeout or MAX_WAIT_SECONDS)
        finally:
            self.stop()
            if left := self._queue.qsize():
                DROPPED[self.component] += left
                log.warning("%s was closed with %d events unheard", self.component, left)
