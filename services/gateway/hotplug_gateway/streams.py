"""Answers that take time: writing them in batches, at the reader's pace, for as long as the reader is there."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping
from contextlib import aclosing, closing, suppress
from typing import Any, TypeAlias, TypeVar

from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hotplug.types.base import Json, encode
from hotplug.types.errors import ErrorInfo
from hotplug.types.events import Event
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway
from hotplug_gateway.ownership import shown_event
from hotplug_gateway.problems import Unauthenticated
from hotplug_gateway.sign_in import while_signed_in

T = TypeVar("T")
Source: TypeAlias = Callable[[str | None], AsyncGenerator[Event, None]]
"""Gives the events after an event id."""
Producer: TypeAlias = Callable[["EventBuffer"], Coroutine[Any, Any, None]]

MEDIA_TYPE = "text/event-stream"
BUFFER_BYTES = 64 * 1024
STALL = 0.5
"""Seconds with a full buffer after which a reader loses its subscription."""


class EventBuffer:
    """Frames on their way to one reader. All that gather while the last batch is being written go as the next."""

    def __init__(self, caller: Caller, producer: Producer) -> None:
        """Starts the producer, which runs until it ends, the buffer is closed or the caller's token expires."""
        self._caller = caller
        self._frames: list[bytes] = []
        self._size = 0
        self._filled = asyncio.Event()
        self._emptied = asyncio.Event()
        self._producing = asyncio.create_task(self._produce(producer))
        self._producing.add_done_callback(lambda _: self._filled.set())

    async def _produce(self, producer: Producer) -> None:
        async with while_signed_in(self._caller):
            await producer(self)

    def put(self, frame: bytes) -> None:
        self._frames.append(frame)
        self._size += len(frame)
        self._filled.set()

    def put_data(self, value: Json) -> None:
        """One SSE message."""
        self.put(_message(value))

    async def paced(self, source: Source, after: str | None = None) -> AsyncGenerator[Event, None]:
        """The source's events as the caller may see them, no faster than the reader takes frames.

        Nothing piles up for a reader that has stalled: the source is closed, and opened again where it left off.
        """
        while True:
            async with aclosing(source(after)) as events:
                async for event in events:
                    yield shown_event(self._caller, event)
                    after = event.id
                    if self._size > BUFFER_BYTES and not await self._taken(STALL):
                        break
                else:
                    return
            await self._emptied.wait()

    async def _taken(self, timeout: float) -> bool:
        self._emptied.clear()
        return await _within(timeout, self._emptied)

    async def batches(self, quiet: float | None = None) -> AsyncGenerator[list[bytes], None]:
        """Until the producer has ended. A batch is empty after `quiet` seconds without a frame."""
        while self._frames or not self._producing.done():
            timely = self._filled.is_set() or await _within(quiet, self._filled)
            batch = self._frames
            self._frames = []
            self._size = 0
            self._filled.clear()
            self._emptied.set()
            if batch or not timely:
                yield batch
        self._producing.result()

    def close(self) -> None:
        self._producing.cancel()


def _message(value: Json) -> bytes:
    """JSON holds no line break, so no text can end the message early."""
    return b"data: %s\n\n" % encode(value)


async def _within(timeout: float | None, signal: asyncio.Event) -> bool:
    try:
        async with asyncio.timeout(timeout):
            return await signal.wait()
    except TimeoutError:
        return False


async def until(ending: Coroutine[Any, Any, object], work: Awaitable[T]) -> T | None:
    """The result of `work`; or None, and `work` is cancelled, if `ending` returns first."""
    working = asyncio.ensure_future(work)
    watching = asyncio.create_task(ending)
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else None
    finally:
        working.cancel()
        watching.cancel()


async def hang_up(receive: Receive) -> None:
    while not (await receive())["type"].endswith(".disconnect"):
        pass


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Gives up waiting, with `ClientDisconnect`, once the caller has gone."""
    with Gateway.of(request).counted():
        if (result := await until(hang_up(request.receive), work)) is None:
            raise ClientDisconnect
        return result


class EventStream(Response):
    """An SSE answer. It ends with its producer, when its reader leaves, or when the reader's token expires."""

    media_type = MEDIA_TYPE

    def __init__(
        self,
        gateway: Gateway,
        producer: Producer,
        headers: Mapping[str, str] | None = None,
        *,
        confirm: bool = False,
        error_message: Callable[[ErrorInfo], Json] | None = None,
    ) -> None:
        """With `confirm`, the answer starts only once NATS has the producer's subscription.

        `error_message` gives the protocol's way to say that the token has expired. Without it, the stream just ends.
        """
        self._error_message = error_message
        self._gateway = gateway
        self._producer = producer
        self._confirm = confirm
        self.status_code = 200
        self.background = None
        self.init_headers({"x-accel-buffering": "no", **(headers or {})})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = Caller.of(HTTPConnection(scope))
        with self._gateway.counted(), closing(EventBuffer(caller, self._producer)) as buffer, suppress(OSError):
            await until(hang_up(receive), self._write(buffer, send))

    async def _write(self, buffer: EventBuffer, send: Send) -> None:
        if self._confirm:
            await self._gateway.flush()
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        last = b""
        try:
            async for batch in buffer.batches(self._gateway.settings.keepalive):
                await send({"type": "http.response.body", "body": b"".join(batch) or b":\n\n", "more_body": True})
        except Unauthenticated as error:
            if self._error_message:
                last = _message(self._error_message(error.info))
        await send({"type": "http.response.body", "body": last})
