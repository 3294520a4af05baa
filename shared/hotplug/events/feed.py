"""A run's live events, as they wait for one reader."""

import asyncio
from collections import deque
from collections.abc import Callable

from hotplug.types.errors import InvalidRequest
from hotplug.types.events import Event
from hotplug.types.runs import RunInfo

CAPACITY = 4096


class Feed:
    """Bounded: when the reader is slow the oldest events go, and it fills that gap from the log."""

    def __init__(self, close: "Callable[[Feed], object]") -> None:
        self.events: deque[Event | None] = deque(maxlen=CAPACITY)
        self._close = close
        self.endings_only = False
        """Set by a reader who only waits, so that other events need not be decoded."""
        self.final_record: RunInfo | None = None
        """Set if the run's end came with its record, so that nobody need ask for that."""
        self._ended: str | None = None
        self._arrival: asyncio.Future[None] | None = None

    def close(self) -> None:
        self._close(self)

    def put(self, event: Event | None) -> None:
        """None sends the reader to the log: for an event too large for the wire, or after a reconnect."""
        self.events.append(event)
        self._wake()

    def end(self, why: str) -> None:
        """Nothing more will come. The reader gets what has arrived, and then an error."""
        self._ended = why
        self._wake()

    async def wait(self, timeout: float) -> None:
        """Returns when there is an event, or after `timeout` seconds without one."""
        if self._ended is None:
            await self._next_arrival(timeout)
        if self._ended is not None and not self.events:
            raise InvalidRequest(self._ended)

    async def _next_arrival(self, timeout: float) -> None:
        loop = asyncio.get_running_loop()
        self._arrival = loop.create_future()
        timer = loop.call_later(timeout, self._wake)
        try:
            await self._arrival
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)
