"""What the chat providers on HTTP share: one streamed request, read to its end marker."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import cached_property

import aiohttp

from hotplug.extensions.secrets import MASKER
from hotplug.plugins.providers.http import Endpoint, parsed
from hotplug.plugins.providers.quirks import Quirk, Quirks, quirks_named_in
from hotplug.plugins.providers.sse import EventParser, ServerEvent
from hotplug.types.base import Json
from hotplug.types.errors import ContextOverflow, InvalidRequest, ProviderError, ProviderUnavailable, Refused, describe
from hotplug.types.messages import ChatRequest, Chunk, Completion, Sampling, ToolCall
from hotplug.types.specs import ProviderOptions

MAX_STREAM_BYTES = 256 * 2**20
CLOSE_WAIT_SECONDS = 0.05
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
        self.refusal: str | None = None
        """Why the model or a filter declined to answer, in the provider's words."""

    def parse(self, event: ServerEvent) -> dict[str, Json]:
        """The event's JSON object. It raises the error that the event reports, if any."""
        return parsed(event.data, is_error=event.name == b"error")

    @abstractmethod
    def read(self, payload: dict[str, Json]) -> Iterator[Chunk]: ...

    @abstractmethod
    def calls(self) -> list[ToolCall]: ...

    @abstractmethod
    def completion(self) -> Completion: ...


def check_stop(reason: str | None, refusal: str | None) -> None:
    """Raises if the model stopped because it declined to answer, or because its context was full."""
    if refusal or reason in ("refusal", "sensitive") or str(reason).startswith("content_filter"):
        said = MASKER.mask(refusal or str(reason))[:1000].strip().removesuffix(".")
        raise Refused(f"The provider declined to answer: {said}.")
    if reason == "model_context_window_exceeded":
        raise ContextOverflow("The model's context window filled up while it answered.")


class ChatEndpoint(Endpoint, ProviderOptions):
    """A chat provider on HTTP. A subclass gives the request's body, and the reader of the response."""

    raw: bool = False
    """Puts the provider's own payloads in `model.completed`."""

    @abstractmethod
    def body(self, request: ChatRequest, quirks: Quirks) -> dict[str, Json]: ...

    @abstractmethod
    def reader(self, request: ChatRequest) -> Reader: ...

    def known_quirks(self) -> Quirks:
        """What the address and the model's name tell of the server."""
        return frozenset()

    @cached_property
    def _quirks(self) -> set[Quirk]:
        """Those that were known, and those that the server has shown since."""
        return set(self.known_quirks())

    @property
    def fingerprint(self) -> Json:
        return [self.path, self.base_url, self.model, self.options]

    async def stream(self, request: ChatRequest) -> AsyncIterator[Chunk]:
        self._check_sampling(request.sampling)
        reader = self.reader(request)
        raw: list[Json] | None = [] if self.raw else None
        parser = EventParser()
        size = 0
        async with AsyncExitStack() as stack:
            response = await self._send(request, stack)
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
                    await asyncio.wait_for(response.content.wait_eof(), CLOSE_WAIT_SECONDS)
        if not (reader.done or reader.reason):
            raise ProviderUnavailable("The provider's stream ended before its answer did.")
        for call in reader.calls():
            yield call
        yield replace(reader.completion(), raw=raw)
        check_stop(reader.reason, reader.refusal)  # After the completion, so that its tokens are counted.

    def _check_sampling(self, sampling: Sampling) -> None:
        """The entry's `options` have the last word in a request, so a run that asks for something else is refused."""
        for option, value in self.options.items():
            name = "max_tokens" if option in ("max_completion_tokens", "max_output_tokens") else option
            if name in Sampling.model_fields and getattr(sampling, name) not in (None, value):
                raise InvalidRequest(f"The agent's model has `{option}` fixed in its options. Leave it out.")

    async def _send(self, request: ChatRequest, stack: AsyncExitStack) -> aiohttp.ClientResponse:
        """Posts the request. If the server's refusal names a quirk, it is sent again to suit that.

        A proxy hides what is behind it, so the address cannot tell every quirk. One is remembered only once it has
        helped, since a refusal may merely quote what a user wrote.
        """
        quirks = frozenset(self._quirks)
        body = self.body(request, quirks)
        while True:
            try:
                response = await stack.enter_async_context(self.post(body))
            except ProviderUnavailable:
                raise
            except ProviderError as error:
                quirks |= quirks_named_in(error.message)
                refused_body, body = body, self.body(request, quirks)
                if body | self.options == refused_body | self.options:
                    raise
            else:
                self._quirks.update(quirks - {Quirk.CANNOT_DECRYPT_REASONING})
                return response


async def _next_piece(response: aiohttp.ClientResponse, reader: Reader) -> bytes:
    try:
        return await response.content.readany()
    except aiohttp.ClientError:
        if reader.reason:  # The answer is whole, however the connection ended.
            return b""
        raise


def _read(reader: Reader, events: list[ServerEvent], raw: list[Json] | None) -> Iterator[Chunk]:
    for event in events:
        reader.done = reader.done or event.data == b"[DONE]"
        if reader.done:
            return
        if event.name == b"ping":
            continue
        payload = reader.parse(event)
        if raw is not None:
            raw.append(payload)
        try:
            yield from reader.read(payload)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ProviderUnavailable(f"The provider sent an event of an unknown shape ({describe(error)}).") from error
