"""One try of a model call: its events, and its answer as that arrives."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from time import monotonic
from typing import Any, cast

from hotplug.engine.models.meter import Meter
from hotplug.engine.scope import Scope, as_failure
from hotplug.engine.tools.sensitive import shown_arguments
from hotplug.events.redaction import Holdback
from hotplug.extensions.protocols import ChatProvider
from hotplug.types.base import Json
from hotplug.types.errors import ErrorInfo, FilteredAnswer, IncompleteAnswer, ProviderError, ProviderUnavailable
from hotplug.types.messages import (
    NO_USAGE,
    OUT_OF_TOKENS,
    ChatRequest,
    Chunk,
    Completion,
    Message,
    Reasoning,
    Reply,
    ToolCall,
)

CHUNKS_A_TURN = 128
"""How many chunks a provider that never waits may yield before other runs get a turn."""
KEPT_ALIVE = 5
"""For how many times `provider_silence` a provider may send nothing but keep-alives, as while its model thinks."""


class SilenceWatchdog:
    """Around a stream, with `async with`: raises `TimeoutError` if the provider goes quiet, or only keeps it alive."""

    def __init__(self, silence: float) -> None:
        self._silence = silence
        self._timeout = asyncio.timeout(silence)
        self._pieces = 0
        self._last_chunk = self._last_piece = monotonic()
        self.next_report = self._last_chunk + silence / 100
        """Chunks that come sooner need no `report`. Moving a timer costs more than a delta does."""

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._timeout.__aexit__(*exc_info)

    def report(self, pieces: int) -> None:
        """A chunk has come. `pieces` is how many of those so far were more than keep-alives."""
        now = monotonic()
        self._last_chunk = now
        if pieces > self._pieces:
            self._pieces = pieces
            self._last_piece = now
        self.next_report = now + self._silence / 100
        seconds_left = min(self._silence, self._keep_alives_end - now)
        self._timeout.reschedule(asyncio.get_running_loop().time() + seconds_left)

    @property
    def _keep_alives_end(self) -> float:
        return self._last_piece + self._silence * KEPT_ALIVE

    @property
    def complaint(self) -> str:
        """What the provider had sent when the time ran out."""
        if self._last_chunk + self._silence > self._keep_alives_end:
            return f"only keep-alives for {self._silence * KEPT_ALIVE:g} s"
        return f"nothing for {self._silence:g} s"


class Answer:
    """Collects the chunks of one try, and emits its events: `model.started` at once, and the last on `close`."""

    def __init__(self, scope: Scope, request: ChatRequest) -> None:
        self.call_id = f"m{scope.run.span_id}-{scope.tree.journal.lease.attempt}"
        self.completion = Completion()
        self._scope = scope
        self._request = request
        self._text: list[str] = []
        self._calls: list[ToolCall] = []
        self._keep_alives = 0
        self._size = 0
        sensitive = scope.tree.journal.pipeline.sensitive
        self._holdbacks = {"model.reasoning": Holdback(sensitive), "model.delta": Holdback(sensitive)}
        self._named = {"call_id": self.call_id}
        if request.purpose:
            self._named["purpose"] = request.purpose
        scope.emit("model.started", self._named)

    async def read(self, provider: ChatProvider) -> Reply:
        """Takes in all the chunks that the provider streams for the request."""
        journal = self._scope.tree.journal
        policy = self._scope.policy
        watchdog = SilenceWatchdog(policy.provider_silence)
        chunks = 0
        try:
            stream = cast("AsyncGenerator[Chunk, None]", provider.stream(self._request))
            async with watchdog, aclosing(stream):
                async for chunk in stream:
                    self.add(chunk)
                    chunks += 1
                    if monotonic() > watchdog.next_report:
                        watchdog.report(pieces=chunks - self._keep_alives)
                    if not chunks % CHUNKS_A_TURN or journal.uncommitted.room < 0:
                        policy.check_size(self._size, "The model's answer")
                        await self._scope.apply_backpressure()
        except TimeoutError as error:
            raise ProviderUnavailable(
                f"{self._scope.component} sent {watchdog.complaint}. If its model needs longer, raise provider_silence."
            ) from error
        except Exception as error:
            failure = as_failure(error, ProviderError)
            if isinstance(failure, ProviderUnavailable):
                failure.retry_after = getattr(error, "retry_after", None)
            if failure is error:
                raise
            raise failure from error
        return self.reply()

    def add(self, chunk: Chunk) -> None:
        """Takes in one chunk, and emits the text or the reasoning in it."""
        if isinstance(chunk, str):
            kind = "model.delta"
            text = chunk
            if text:
                self._text.append(text)
            else:
                self._keep_alives += 1
        elif isinstance(chunk, Reasoning):
            kind = "model.reasoning"
            text = chunk.text
        elif isinstance(chunk, ToolCall):
            self._calls.append(chunk.shallow())
            return
        else:
            self.completion = chunk
            return
        self._size += len(text)
        if not self._request.purpose and (safe := self._holdbacks[kind].feed(text)):
            self._scope.emit(kind, {"call_id": self.call_id, "text": safe})

    def reply(self) -> Reply:
        """The whole answer, once every chunk is in."""
        for kind, holdback in self._holdbacks.items():
            if holdback.held:
                self._scope.emit(kind, {"call_id": self.call_id, "text": holdback.held})
        completion = self.completion
        if completion.finish == "length":
            raise IncompleteAnswer(OUT_OF_TOKENS)
        if completion.finish != "stop":
            raise FilteredAnswer("The model's answer was cut short by its content filter.")
        message = Message(role="assistant", content="".join(self._text), tool_calls=self._identified())
        return Reply(message=message, usage=completion.usage, model=completion.model)

    def _identified(self) -> tuple[ToolCall, ...]:
        """The calls, each with an id that no other call in the conversation has."""
        messages = self._request.messages if self._calls else ()
        taken = {"", *(call.id for message in messages for call in message.tool_calls)}
        calls = []
        for index, call in enumerate(self._calls):
            if call.id in taken:
                call = call.replace(id=f"call_{self._scope.run.span_id}{index}")
            taken.add(call.id)
            calls.append(call)
        return tuple(calls)

    def tell(self, meter: Meter, *, was_cancelled: bool = False) -> None:
        """Tells a meter what the try has used. One that failed before any answer came has used nothing."""
        if self.completion.usage != NO_USAGE:
            meter.record(self.completion.usage, self.completion.model)
        elif self._text or self._calls or was_cancelled:
            meter.guess(sum(len(text.encode()) for text in self._text))

    def close(self, reply: Reply | None, error: ErrorInfo | None = None, **details: Json) -> None:
        if reply:
            self._scope.emit("model.completed", self._named | self._shown(reply))
            return
        if self._scope.abort_error and self._text and not self._request.purpose:
            self._scope.remember("partial", Message(role="assistant", content="".join(self._text), incomplete=True))
        if (usage := self.completion.usage) != NO_USAGE:
            details |= {"model": self.completion.model, "usage": usage.model_dump()}
        self._scope.emit("model.failed", self._named | {"error": error and error.brief()} | details, "error")

    def _shown(self, reply: Reply) -> dict[str, Json]:
        """A summary may quote any tool's result, and raw payloads hold arguments, so both can be left out."""
        made = reply.message.tool_calls
        own = bool(self._request.purpose)
        sensitive = {tool.name: tool.sensitive for tool in self._request.tools} if made else {}
        calls = [
            {"id": call.id, "name": call.name, "arguments": shown_arguments(call, sensitive.get(call.name, ()))}
            for call in made
        ]
        text = "" if own else reply.message.text
        shown = {"text": text, "tool_calls": calls, "model": reply.model, "usage": reply.usage.model_dump()}
        if self.completion.raw is None or own or any(sensitive.get(call.name) for call in made):
            return shown
        return shown | {"raw": self.completion.raw}
