"""Messages and their replies, over the socket between a supervisor and one worker."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from itertools import count
from typing import TypeAlias

from msgspec import Struct, msgpack

from hotplug.supervisor.messages import AnyMessage, Message
from hotplug.support.tasks import Tasks

Handler: TypeAlias = Callable[[Message], Awaitable[Message | None]]

_LENGTH_BYTES = 4


class _Frame(Struct, array_like=True):
    """A message as it travels, with the number that pairs a question with its reply."""

    message: AnyMessage
    question: int = 0
    """Set if the sender waits for a reply, which must have this number as its `reply_to`."""
    reply_to: int = 0


_DECODER = msgpack.Decoder(_Frame)


class Channel:
    """Either end of the socket. Each message that arrives goes to the handler, in a task of its own."""

    def __init__(self, end: socket.socket, handler: Handler) -> None:
        self._socket = end
        self._handler = handler
        self._numbers = count(1)
        self._replies: dict[int, asyncio.Future[Message | None]] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._unsent: list[bytes] = []
        """What was sent before the socket had joined the event loop."""
        self._tasks = Tasks()
        self._reading = self._tasks.spawn(self._read())

    def tell(self, message: Message) -> None:
        self._send(_Frame(message))

    async def ask(self, message: Message) -> Message | None:
        """The reply, or None if the other end has gone."""
        if self._reading.done():
            return None
        number = next(self._numbers)
        self._replies[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(_Frame(message, question=number))
            return await self._replies[number]
        finally:
            del self._replies[number]

    def close(self) -> None:
        self._reading.cancel()

    def _send(self, frame: _Frame) -> None:
        body = msgpack.encode(frame)
        data = len(body).to_bytes(_LENGTH_BYTES) + body
        if self._writer is None:
            self._unsent.append(data)
        elif not self._writer.is_closing():
            self._writer.write(data)

    async def _read(self) -> None:
        try:
            reader, self._writer = await asyncio.open_unix_connection(sock=self._socket)
            self._writer.write(b"".join(self._unsent))
            with closing(self._writer), suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    length = int.from_bytes(await reader.readexactly(_LENGTH_BYTES))
                    frame = _DECODER.decode(await reader.readexactly(length))
                    if frame.reply_to:
                        self._resolve(frame.reply_to, frame.message)
                    else:
                        self._tasks.spawn(self._handle(frame))
        finally:
            for number in self._replies:
                self._resolve(number, None)

    def _resolve(self, number: int, reply: Message | None) -> None:
        waiter = self._replies.get(number)
        if waiter and not waiter.done():
            waiter.set_result(reply)

    async def _handle(self, frame: _Frame) -> None:
        reply = None
        try:
            reply = await self._handler(frame.message)
        finally:
            if frame.question:
                self._send(_Frame(reply or Message(), reply_to=frame.question))
