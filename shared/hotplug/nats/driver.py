"""nats-py's client, changed where its public methods fall short. All use of its private ones is in this file."""

import asyncio
import logging
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.protocol.parser import AWAITING_CONTROL_LINE, Parser

UNDECODABLE = "\ufffd"
"""Stands in a subject for bytes that are not UTF-8, as it does in JetStream's own answers."""

Tap = Callable[[bytes, bytes], object]
"""Takes a message's subject and body. It must not raise."""

_MESSAGE_HEAD = re.compile(rb"MSG (\S+) (\d+) (\d+)\r\n")
"""That of a message with no headers and no reply subject: its subject, its subscription and its size."""
_LINE_END = len(b"\r\n")


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """nats-py does not tell its stream of the switch to TLS, so asyncio warns whenever such a connection closes."""
    return record.msg != "returning true from eof_received() has no effect when using ssl"


logging.getLogger("asyncio").addFilter(_is_worth_logging)


class _BurstParser(Parser):
    """Reads a burst of plain messages, such as tokens, in one pass. All else is left to nats-py's own parser."""

    def __init__(self, driver: Client, taps: dict[int, Tap]) -> None:
        super().__init__(driver)
        self._taps = taps

    async def parse(self, data: bytes = b"") -> None:
        buffer = self.buf
        start = 0
        buffer += data
        while self.state == AWAITING_CONTROL_LINE and (head := _MESSAGE_HEAD.match(buffer, start)):
            subject, sid, size = head.groups()
            end = head.end() + int(size)
            if end + _LINE_END > len(buffer):  # The rest of this message is still to come.
                del buffer[:start]
                return
            body = bytes(buffer[head.end() : end])
            start = end + _LINE_END
            if tap := self._taps.get(int(sid)):
                tap(subject, body)
            else:
                await self.nc._process_msg(int(sid), subject, b"", body, None)
        del buffer[:start]
        await super().parse()


class Driver(Client):
    """Each override has a reason beside it: a fault that a test shows, or a gain on the path of every token."""

    def __init__(self) -> None:
        super().__init__()
        self._taps: dict[int, Tap] = {}
        self._ps = _BurstParser(self, self._taps)

    async def connect(self, *args: Any, **options: Any) -> None:
        await super().connect(*args, **options)
        self._connection_lost().add_done_callback(self._hang_up)

    @property
    def clustered(self) -> bool:
        """The public `discovered_servers` is empty in a cluster that does not advertise its addresses."""
        return "cluster" in self._server_info

    def _hang_up(self, lost: object) -> None:
        """nats-py closes politely before it reconnects, and a silent server would keep it waiting for 30 s or more."""
        if not self.is_closed:
            self._connection_lost().add_done_callback(self._hang_up)
            if self.is_reconnecting and (writer := getattr(self._transport, "_io_writer", None)):
                writer.transport.abort()

    async def _flush_pending(self, force_flush: bool = False) -> Any:
        """uvloop raises `RuntimeError` at a write to a socket that has just closed, and nats-py lets that escape.

        The data stays in the buffer, and goes out once the reader has noticed too and has reconnected.
        """
        with suppress(RuntimeError, OSError):
            return await super()._flush_pending(force_flush)
        return None

    async def drain_subscription(self, subscription: Subscription, timeout: float) -> None:
        """Ends a subscription once the messages on their way have been handed over, or after `timeout` seconds.

        If NATS goes away in the middle, nats-py alone would subscribe again on reconnecting, with no way to stop.
        """
        try:
            async with asyncio.timeout(timeout):
                await subscription.drain()  # type: ignore[no-untyped-call]
        except (errors.Error, TimeoutError):
            subscription._stop_processing()
            self._remove_sub(subscription._id)
            if not self.is_closed:
                await self._send_unsubscribe(subscription._id)

    # A token is a message, so these two skip most of what nats-py does for each one.

    async def publish_all(self, subjects: Iterable[str], bodies: Iterable[bytes]) -> None:
        """The caller vouches for subjects and sizes. While NATS is away and the buffer is full, they are dropped."""
        messages = zip(map(str.encode, subjects), bodies, strict=True)
        data = b"".join([b"PUB %b %d\r\n%b\r\n" % (subject, len(body), body) for subject, body in messages])
        if self.is_connected or (not self.is_closed and self.pending_data_size + len(data) < self._max_pending_size):
            await self._send_command(data)
            if self._flush_queue and self._flush_queue.empty():
                await self._flush_pending()

    async def tap(self, subject: str, tap: Tap) -> Subscription:
        """A subscription whose messages are handed over as they are read, with no queue and no task."""
        subscription = await self.subscribe(subject)
        self._taps[subscription._id] = tap
        return subscription

    def _remove_sub(self, sid: int, max_msgs: int = 0) -> None:
        self._taps.pop(sid, None)
        super()._remove_sub(sid, max_msgs)

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        if tap := self._taps.get(sid):
            tap(subject, data)
        else:
            await super()._process_msg(sid, subject, reply, data, headers)

    # NATS passes on any bytes as a subject or a header, and nats-py stops reading at those that it cannot decode.
    # In the work queue such a message would be delivered again and again, and would silence each runtime in turn.

    def _build_message(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: dict[str, str] | None
    ) -> Msg:
        return Msg(self, subject.decode("utf-8", "replace"), reply.decode("utf-8", "replace"), data, headers, _sid=sid)

    async def _process_headers(self, headers: bytes | None) -> dict[str, str] | None:
        try:
            return await super()._process_headers(headers) if headers else None
        except (IndexError, UnicodeDecodeError):
            return None
