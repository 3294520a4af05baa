"""What the chat providers on HTTP share: one streamed request, read to its end marker."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

import aiohttp

from hotplug.plugins.providers.http import Endpoint, parsed
from hotplug.plugins.providers.sse import EventParser, ServerEvent
from hotplug.types.base import Json
from hotplug.types.errors import ProviderError, ProviderUnavailable, describe
from hotplug.types.messages import ChatRequest, Chunk, Completion, ToolCall
from hotplug.types.specs import ProviderOptions

MAX_STREAM_BYTES = 256 * 2**20
LINGER = 0.05
"""Seconds to wait for a response to close after its end marker, so that its connection can serve again."""


class Reader(ABC):
    """Turns the events of one answer into chunks. It does no I/O."""

    def __init__(self, request: ChatRequest) -> None:
        self.request = request
        self.reason: str | None = None
        """Why the model stopped. It is one end marker."""
        self.done = False
        """The other end marker has come, and nothing follows."""
        self.model: str | None = None

    @abstractmethod
    def read(self, payload: dict[str, Json]) -> Iterator[Chunk]: ...

    @abstractmethod
    def calls(self) -> list[ToolCall]: ...

    @abstractmethod
    def completion(self) -> Completion: ...


class ChatEndpoint(Endpoint, ProviderOptions):
    reader: ClassVar[type[Reader]]

    raw: bool = False
    """Puts the provider's own payloads in `model.completed`."""

    @abstractmethod
    def body(self, request: ChatRequest) -> dict[str, Json]: ...

    @property
    def fingerprint(self) -> Json:
        return [self.path, self.base_url, self.model, self.options]

    async def stream(self, request: ChatRequest) -> AsyncIterator[Chunk]:
        reader = self.reader(request)
        raw: list[Json] | None = [] if self.raw else None
        parser, size = EventParser(), 0
        async with self.post(self.body(request)) as response:
            if response.content_type == "application/json":
                for chunk in _read(reader, [ServerEvent(b"", await response.read())], raw):
                    yield chunk
            while not reader.done and (piece := await _next_piece(response, reader)):
                if (size := size + len(piece)) > MAX_STREAM_BYTES:
                    raise ProviderError(f"The provider's stream is over {MAX_STREAM_BYTES:,} bytes. Set max_tokens.")
                alive_only = True
                for chunk in _read(reader, parser.feed(piece), raw):
                    alive_only = False
                    yield chunk
                if alive_only:
                    yield ""
            if not response.content.is_eof():
                with suppress(TimeoutError, aiohttp.ClientError):
                    await asyncio.wait_for(response.content.wait_eof(), LINGER)
        if not (reader.done or reader.reason):
            raise ProviderUnavailable("The provider's stream ended before its answer did.")
        for call in reader.calls():
            yield call
        yield replace(reader.completion(), raw=raw)


async def _next_piece(response: aiohttp.ClientResponse, reader: Reader) -> bytes:
    try:
        return await response.content.readany()
    except aiohttp.ClientError:
        if reader.reason:  # The answer is whole, however the connection ended.
            return b""
        raise


def _read(reader: Reader, events: list[ServerEvent], raw: list[Json] | None) -> Iterator[Chunk]:
    for name, data in events:
        reader.done = reader.done or data == b"[DONE]"
        if reader.done:
            return
        if name == b"ping":
            continue
        payload = parsed(data, is_error=name == b"error")
        if raw is not None:
            raw.append(payload)
        try:
            yield from reader.read(payload)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ProviderUnavailable(f"The provider sent an event of an unknown shape ({describe(error)}).") from error
