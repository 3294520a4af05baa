"""Delivery to one publisher, the same in a fleet and in process: batches, refusals, retries and what is logged."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from typing import TypeAlias

from hotplug.extensions.protocols import EventPublisher
from hotplug.extensions.secrets import MASKER
from hotplug.support.retry import Backoff
from hotplug.support.tasks import is_being_cancelled
from hotplug.types.errors import EventRefused, Unavailable, describe
from hotplug.types.events import Event
from hotplug.types.ids import Position

log = logging.getLogger(__name__)

MAX_CONCURRENT_RUNS = 32
"""How many runs one process delivers to one publisher at a time."""
BACKOFF = Backoff(0.25, 8)

OnRefusal: TypeAlias = Callable[[Event, EventRefused], Awaitable[None]]


class TargetBusy(Unavailable):
    """A publisher's target asked to be left alone for a while."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


class PublisherDelivery:
    """Sends events to one publisher, tries again when that fails, and remembers why it is failing."""

    def __init__(
        self, name: str, on_refusal: OnRefusal, *, max_tries: int | None = None, max_pause: float = float("inf")
    ) -> None:
        """`on_refusal` gets each event that the target will never take. Without `max_tries` it never gives up."""
        self.failures: dict[str | None, str] = {}
        """Why each run's last try failed. Under None, why the target could not be opened."""
        self._name = name
        self._on_refusal = on_refusal
        self._max_tries = max_tries
        self._max_pause = max_pause
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_RUNS)
        self._failures_in_a_row = 0
        """Of any run, since the target last took something."""

    @property
    def problem(self) -> str | None:
        return next(reversed(self.failures.values()), None)

    async def retry(self, run_id: str, attempt: Callable[[], Awaitable[None]]) -> None:
        """Calls `attempt` until it succeeds. A pause keeps its slot, which bounds the calls on a failing target."""
        for retries in count():
            async with self._slots:
                try:
                    await attempt()
                except (Exception, SystemExit, asyncio.CancelledError) as error:  # A user's code can raise any.
                    if is_being_cancelled() or isinstance(error, EventRefused) or retries + 1 == self._max_tries:
                        raise
                    self.note_failure(run_id, error)
                    pause = self._pause_after(error, retries)
                else:
                    self._note_success(run_id)
                    return
                await asyncio.sleep(pause)

    def _pause_after(self, error: BaseException, retries: int) -> float:
        """While every run fails, a new one starts with the long pauses that the others have reached."""
        pause = BACKOFF.pause(max(retries, self._failures_in_a_row // MAX_CONCURRENT_RUNS))
        if isinstance(error, TargetBusy):
            pause = max(pause, error.seconds)
        return min(pause, self._max_pause)

    async def send(
        self,
        publisher: EventPublisher,
        events: Sequence[Event],
        batch_size: int = 1,
        on_progress: Callable[[Position], None] = lambda position: None,
    ) -> None:
        """One try. A batch that is refused is sent again event by event, so that only the bad ones are left out."""
        for start in range(0, len(events), batch_size):
            batch = events[start : start + batch_size]
            try:
                await publisher.publish(batch)
            except EventRefused as error:
                if len(batch) == 1:
                    await self._on_refusal(batch[0], error)
                else:
                    await self.send(publisher, batch, 1, on_progress)
            else:
                self._failures_in_a_row = 0
                self.failures.pop(None, None)
            on_progress(batch[-1].position)

    def note_failure(self, run_id: str | None, error: BaseException) -> None:
        cause = cause_of(error)
        if cause not in self.failures.values():
            log.warning("The publisher %s keeps its events, and will try again. %s", self._name, cause)
        self.failures[run_id] = cause
        self._failures_in_a_row += 1

    def _note_success(self, run_id: str) -> None:
        if self.failures.pop(run_id, None) and not self.failures:
            log.info("The publisher %s works again", self._name)


def cause_of(error: BaseException) -> str:
    return MASKER.mask(describe(error))[:500]


def as_listener(name: str, publisher: EventPublisher) -> Callable[[Event], Awaitable[None]]:
    """A publisher in process. No outbox keeps its events and runs wait for it, so it soon gives up and raises."""

    async def fail(event: Event, error: EventRefused) -> None:
        raise error

    delivery = PublisherDelivery(name, fail, max_tries=4, max_pause=2)

    async def deliver(event: Event) -> None:
        # Its inbox passes on one event at a time, so one key serves for all runs.
        await delivery.retry(name, lambda: delivery.send(publisher, [event]))

    return deliver
