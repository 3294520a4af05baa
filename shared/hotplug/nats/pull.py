"""Pulls from a JetStream consumer, never more than was asked for."""

import asyncio
import re

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from hotplug.nats.connection import NatsConnection

EXPIRY = 1.0
"""Short, since a frozen replica's open pull goes on taking messages until it expires."""
_BATCH_LIMIT = re.compile(r"MaxRequestBatch of (\d+)")


class Puller:
    """Asks a consumer for as many messages as its caller has room for, and hands them over as they come.

    nats-py's `fetch` can sit on messages that it has, and FastStream takes more than it can run.
    """

    def __init__(self, nats: NatsConnection, stream: str, consumer: str) -> None:
        self._nats = nats
        self._subject = f"$JS.API.CONSUMER.MSG.NEXT.{nats.names.stream(stream)}.{consumer}"
        self._inbox = nats.driver.new_inbox()
        self._subscription: Subscription | None = None
        self._arrived: list[Msg] = []
        self._owed = 0
        """How many messages the open pull may still bring."""
        self._expires = 0.0
        self._max_batch = 2**31
        """The server's `max_request_batch`, once it has named one."""
        self._waiter: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()

    async def pull(self, most: int, expiry: float = EXPIRY) -> list[Msg]:
        """Whatever has arrived, as soon as there is something; or nothing, after about a second.

        The server goes on sending what is still owed for `expiry` seconds, each message as it comes.
        """
        most = min(most, self._max_batch)
        if self._subscription is None:
            self._subscription = await self._nats.driver.subscribe(self._inbox, cb=self._receive)
        if (
            most > 0
            and (self._owed <= 0 or self._loop.time() > self._expires)
            and not self._arrived
            and self._nats.driver.is_connected
        ):
            self._owed = most
            self._expires = self._loop.time() + 1.5 * EXPIRY
            await self._nats.publish(self._subject, b'{"batch":%d,"expires":%d}' % (most, expiry * 1e9), self._inbox)
        if not self._arrived:
            self._waiter = self._loop.create_future()
            timer = self._loop.call_later(EXPIRY / 2, self.wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        arrived, self._arrived = self._arrived, []
        return arrived

    def wake(self) -> None:
        """Makes a waiting `pull` return."""
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def _receive(self, message: Msg) -> None:
        if message.reply:
            self._arrived.append(message)
            self._owed -= 1
        elif message.headers and message.headers.get("Status") == "408":
            self._owed = 0
        elif limit := _BATCH_LIMIT.search((message.headers or {}).get("Description", "")):
            self._owed = 0
            self._max_batch = int(limit[1])
        else:
            return  # The consumer is missing or changing leaders. The pull is sent again when it would have expired.
        self.wake()

    async def aclose(self) -> list[Msg]:
        """Ends the open pull, and returns what it still brought."""
        subscription, self._subscription = self._subscription, None
        if subscription:
            await self._nats.driver.drain_subscription(subscription, timeout=2)
        arrived, self._arrived = self._arrived, []
        return arrived
