"""Events as an async iterator, in process."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Self

from hotplug.events.inbox import Delivery, Mailbox
from hotplug.extensions.facade import Extensions
from hotplug.types.base import Json
from hotplug.types.events import Event, EventFilter
from hotplug.types.parsing import read

_numbers = count(1)


class Subscription(Mailbox):
    """Iterate over it. After `close` it gives what it holds, and ends."""

    def __init__(self, component: str, delivery: Delivery) -> None:
        super().__init__(component, delivery)
        self._news = asyncio.Event()
        self._rest: deque[Event] | None = None
        """What was still unread when it was closed. None while it is open."""

    def _arrived(self) -> None:
        self._news.set()
        if self._rest is not None:  # Runs that began before it closed still deliver, and must never wait for it.
            self._queue.get_nowait()

    def close(self) -> None:
        if self._rest is None:
            self._rest = deque(self._queue.get_nowait()[0] for _ in range(self._queue.qsize()))
            self._news.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while self._rest is None and self._queue.empty():
            self._busy = False
            self._news.clear()
            await self._news.wait()
        self._busy = True
        if self._rest is None:
            return self._queue.get_nowait()[0]
        if not self._rest:
            raise StopAsyncIteration
        return self._rest.popleft()


@contextmanager
def subscribe(extensions: Extensions, filter: EventFilter | None = None, **options: Json) -> Iterator[Subscription]:
    """The events of the runs that start within the block. `options` are `capacity`, `when_full` and `redact`."""
    name = f"subscription-{next(_numbers)}"
    subscription = Subscription("listener:subscription", read(Delivery, {"filter": filter or {}, **options}))
    extensions.point("listener").register(name, subscription)
    try:
        yield subscription
    finally:
        extensions.listeners.unregister(name, force=True)
        subscription.close()
