"""Answers requests on NATS: FastStream receives them, and each reaches its handler as a checked model."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any, Self, TypeAlias, TypeVar

from faststream import FastStream
from faststream.message import StreamMessage
from faststream.nats import NatsBroker
from nats.aio.client import Client
from nats.aio.msg import Msg

from hotplug.extensions.secrets import MASKER
from hotplug.nats import api, large_payloads, pulse
from hotplug.nats.connection import NatsConnection
from hotplug.nats.storage import RESERVE_SHARE, Storage
from hotplug.support.tasks import Tasks, cancel_and_wait
from hotplug.types.base import Record
from hotplug.types.errors import HotplugError, describe
from hotplug.types.parsing import read_body, read_object

log = logging.getLogger(__name__)

_SUBJECT = re.compile(r"\S{1,1024}")

Q = TypeVar("Q", bound=Record)
Handler: TypeAlias = Callable[[Q], Awaitable[Record | bytes]]
"""It may return its reply encoded already. An error that it raises reaches the caller as a `Refusal`."""


class Broker(NatsBroker):
    """FastStream's broker, on the service's own connection instead of a new one."""

    def __init__(self, nats: NatsConnection) -> None:
        super().__init__(logger=None, apply_types=False, graceful_timeout=1)
        self._driver = nats.driver

    async def _connect(self) -> Client:
        self.config.connect(self._driver)
        return self._driver


class RequestServer:
    """The subjects on which a service answers.

    Each request is read and answered in a task of its own. FastStream would decode in the subscription's turn, where
    fetching one large body holds up every other request, and it drops the requests that it has queued when it stops.
    """

    def __init__(self, nats: NatsConnection) -> None:
        self.broker = Broker(nats)
        self._nats = nats
        self._subscribers: list[Any] = []
        self._responses = Tasks()
        self._storage = Storage(nats)
        self._pulse = pulse.Pulse(nats)
        self._beating: asyncio.Task[None] | None = None

    @classmethod
    async def start(cls, nats: NatsConnection) -> Self:
        server = cls(nats)
        await FastStream(server.broker, logger=None).start()
        return server

    async def listen(self, subject: str, model: type[Q], handler: Handler[Q], queue: str = "") -> None:
        """Replicas that give the same `queue` share the requests."""

        async def receive(message: Msg) -> None:
            self._responses.spawn(self._respond(message, model, handler))

        self._beating = self._beating or asyncio.create_task(self._pulse.beat())
        subscriber = self.broker.subscriber(subject, queue=queue, decoder=_undecoded, no_reply=True)
        subscriber(receive)
        await subscriber.start()
        self._subscribers.append(subscriber)

    async def stop(self, timeout: float = 3) -> None:
        """Leaves new requests to the other replicas, and answers those that it has, for up to `timeout` seconds."""
        drain = self._nats.driver.drain_subscription
        await asyncio.gather(*(drain(subscriber.subscription, timeout=2) for subscriber in self._subscribers))
        self._subscribers.clear()
        await self._responses.join(timeout)
        await self._responses.aclose()
        if beating := self._beating:
            self._beating = None
            await cancel_and_wait(beating)

    def _may_answer_on(self, subject: str) -> bool:
        """The subject is the caller's choice, and must not borrow this service's right to publish."""
        return bool(_SUBJECT.fullmatch(subject)) and not subject.startswith((self._nats.names.subject(""), "$"))

    async def _respond(self, message: Msg, model: type[Q], handler: Handler[Q]) -> None:
        try:
            reply = await self._reply_to(message, model, handler)
        except pulse.DroppedError:
            log.warning("A request on %s was dropped, since this replica was frozen or blocked", message.subject)
            return
        except Exception as error:
            if not isinstance(error, HotplugError):
                log.exception("A request on %s failed", message.subject)
            reply = api.Refusal(error=as_hotplug_error(error).info).encode()
        if self._may_answer_on(message.reply):
            await self._nats.publish(message.reply, await large_payloads.pack(self._nats, "transfer", reply))

    async def _reply_to(self, message: Msg, model: type[Q], handler: Handler[Q]) -> bytes:
        nats = self._nats
        inbox = (message.headers or {}).get(pulse.HEADER, "")
        pulsing = self._pulse.sent_to(inbox) if self._may_answer_on(inbox) else nullcontext()
        async with pulsing:
            body = await large_payloads.unpack(nats, "transfer", message.data, 4 * nats.settings.max_value_bytes)
            answer = await handler(read_body(model, read_object(body or b"{}")))
        reply = answer if isinstance(answer, bytes) else answer.encode()
        if len(reply) > nats.room:  # Its parts stay in JetStream for minutes, and must not fill it.
            await self._storage.check_room(len(reply), RESERVE_SHARE)
        return reply


def as_hotplug_error(error: Exception) -> HotplugError:
    """Any error, in a form that can be sent to another process."""
    return error if isinstance(error, HotplugError) else HotplugError(MASKER.mask(describe(error)))


async def _undecoded(message: StreamMessage[Any]) -> Any:
    return message.raw_message
