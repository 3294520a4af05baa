"""`type: token_text`."""

import re
from dataclasses import dataclass

from hotplug.plugins.transformers.base import Payloads, View, ViewSpec
from hotplug.types.base import Json
from hotplug.types.events import Event, EventFilter

MAX_PIECE_LENGTH = 400
"""Characters after which text goes out although no sentence has ended."""

_TO_LAST_BREAK = re.compile(r".*(?:[.!?]\s|[\n\u3002\uff01\uff1f])", re.DOTALL)


@dataclass(slots=True)
class _Call:
    """One model call's text: `offset` characters have gone out, and `waiting` has yet to."""

    call_id: Json
    run_id: str
    offset: int = 0
    waiting: str = ""

    def piece(self, length: int, status: str) -> dict[str, Json]:
        text = self.waiting[:length]
        offset = self.offset
        self.waiting = self.waiting[length:]
        self.offset += len(text)
        return {"call_id": self.call_id, "run_id": self.run_id, "offset": offset, "text": text, "status": status}

    def discarded(self) -> Payloads:
        return [self.piece(0, "discarded")] if self.offset else []


class TokenText(View):
    """Collects each model call's deltas, and gives them out a sentence at a time."""

    kinds = ("model.delta", "model.completed", "model.failed", "run.resumed")

    def __init__(self, id: str, input_filter: EventFilter) -> None:
        super().__init__(id, input_filter)
        self._calls: dict[str | None, _Call] = {}
        """The model calls in progress, by span id."""

    async def transform(self, event: Event) -> Payloads:
        if event.kind == "model.delta":
            return self._grow(event)
        if event.kind == "run.resumed":  # The calls that were open died with their attempt.
            return [piece for span in list(self._calls) for piece in self._calls.pop(span).discarded()]
        if (call := self._calls.pop(event.run.span_id, None)) is None:
            return []
        return [call.piece(len(call.waiting), "completed")] if event.kind == "model.completed" else call.discarded()

    def _grow(self, event: Event) -> Payloads:
        if (call := self._calls.get(event.run.span_id)) is None:
            call = _Call(event.payload.get("call_id"), event.run.run_id)
            self._calls[event.run.span_id] = call
        searched = max(0, len(call.waiting) - 1)
        call.waiting += str(event.payload.get("text", ""))
        if sentences := _TO_LAST_BREAK.match(call.waiting, searched):
            return [call.piece(sentences.end(), "streaming")]
        if len(call.waiting) >= MAX_PIECE_LENGTH:
            return [call.piece(call.waiting.rfind(" ") + 1 or len(call.waiting), "streaming")]
        return []


class TokenTextSpec(ViewSpec):
    """Tokens joined into sentences, with word of whether the call that they came from counts."""

    view = TokenText
