"""Cancels a chat's run once nobody reads it any more.

A chat client's stop button only closes the connection, and so does a reload of the page. They differ in whether a
reader comes back, perhaps at another gateway. So a gateway whose reader has left asks them all who still has one.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from time import time

from nats.aio.msg import Msg

from hotplug.nats.connection import Silence
from hotplug.types.errors import NotFound, Unavailable
from hotplug.types.runs import ACTIVE
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway

ANSWER_SECONDS = 0.25
"""How long a gateway has to say that it has a reader."""


class Readers:
    """The chat streams that are open at this gateway, by run."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._nats = gateway.client.nats
        self._subject = self._nats.names.subject("gateway.readers")
        self._open: Counter[str] = Counter()
        gateway.service.tasks.spawn(self._nats.driver.subscribe(self._subject, cb=self._answer))

    @contextmanager
    def reading(self, caller: Caller, run_id: str, cancel_after: float | None) -> Iterator[None]:
        """If the caller hangs up, the run is cancelled unless it has a reader `cancel_after` seconds later."""
        self._open[run_id] += 1
        try:
            yield
        except asyncio.CancelledError:
            token_expired = caller.session is not None and caller.session.expires <= time()
            if cancel_after is not None and not token_expired and not self._gateway.stopping.is_set():
                self._gateway.service.tasks.spawn(self._cancel_if_unread(run_id, cancel_after))
            raise
        finally:
            self._open[run_id] -= 1
            if not self._open[run_id]:
                del self._open[run_id]

    async def _answer(self, question: Msg) -> None:
        if question.data.decode() in self._open:
            await self._nats.publish(question.reply)

    async def _cancel_if_unread(self, run_id: str, seconds: float) -> None:
        await asyncio.sleep(seconds)
        with suppress(Unavailable):  # Then nobody can tell, and the run goes on.
            if not await self._has_reader(run_id) and await self._is_active(run_id):
                await self._gateway.client.cancel(run_id)

    async def _has_reader(self, run_id: str) -> bool:
        try:
            await self._nats.request(self._subject, run_id.encode(), ANSWER_SECONDS)
        except Silence:
            return False
        return True

    async def _is_active(self, run_id: str) -> bool:
        """A paused run needs no reader. One that has no record yet is still in the queue."""
        try:
            return (await self._gateway.client.get_run(run_id)).status in ACTIVE
        except NotFound as error:
            return not error.was_deleted


@cache
def readers_of(gateway: Gateway) -> Readers:
    return Readers(gateway)
