"""OpenAI's Responses API: the form of its requests, and a reader of its streams.

Nothing is stored at the server. Each request holds the whole conversation, with the model's encrypted reasoning.
"""

from collections.abc import Iterator
from contextlib import suppress

from hotplug.plugins.providers.chat import Reader
from hotplug.plugins.providers.failures import failure
from hotplug.plugins.providers.quirks import Quirk, Quirks
from hotplug.plugins.providers.shaping import paragraphs, received_call
from hotplug.plugins.providers.sse import ServerEvent
from hotplug.types.base import Json, as_text, decode
from hotplug.types.errors import ProviderError, Refused
from hotplug.types.messages import (
    PROGRESS,
    ChatRequest,
    Chunk,
    Completion,
    Message,
    Part,
    Reasoning,
    ToolCall,
    ToolDescriptor,
    Usage,
)

MIN_OUTPUT_TOKENS = 16
"""The API refuses a lower limit."""

_POLICY_ERRORS = ("bio_policy", "cyber_policy", "misalignment_policy_violation")
_PASSING_ERRORS = (
    None,
    "server_error",
    "server_is_overloaded",
    "rate_limit_exceeded",
    "slow_down",
    "too_many_requests",
)
"""The codes of the errors in a stream that another try may not meet."""
_REASONING_FIELDS = ("type", "id", "summary", "content", "encrypted_content")


def request_fields(request: ChatRequest, max_tokens: int | None, quirks: Quirks) -> dict[str, Json]:
    """The fields that are this API's own, for a shaped request."""
    items = [item for message in request.messages for item in _items(message)]
    if Quirk.CANNOT_DECRYPT_REASONING in quirks:
        items = [item for item in items if item.get("type") != "reasoning"]
    fields: dict[str, Json] = {
        "input": items,
        "tools": [_tool(tool) for tool in request.tools] or None,
        "max_output_tokens": max(max_tokens, MIN_OUTPUT_TOKENS) if max_tokens else None,
        "store": False,
    }
    if Quirk.NO_ENCRYPTED_REASONING not in quirks:
        fields["include"] = ["reasoning.encrypted_content"]
    if Quirk.NO_REASONING_SUMMARIES not in quirks:
        fields["reasoning"] = {"summary": "auto"}
    if schema := request.output_schema:
        fields["text"] = {"format": {"type": "json_schema", "name": "output", "schema": schema, "strict": False}}
    return fields


def _tool(tool: ToolDescriptor) -> Json:
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        "strict": False,  # The API's default would make every optional parameter required.
    }


def _items(message: Message) -> list[Json]:
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": _content(message)}]
    if message.role != "assistant":
        return [{"role": message.role, "content": _content(message)}]
    calls = (
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": as_text(call.arguments)}
        for call in message.tool_calls
    )
    if message.opaque:
        return [item or next(calls) for item in message.opaque.data]
    if text := paragraphs(message):
        return [{"role": "assistant", "content": text}, *calls]
    return list(calls)


def _content(message: Message) -> Json:
    return [_part(part) for part in message.parts] if message.has_attachments else paragraphs(message)


def _part(part: Part) -> Json:
    if part.type == "text":
        return {"type": "input_text", "text": part.text}
    if part.type == "image_url":
        return {"type": "input_image", "image_url": part.image_url.url, "detail": part.image_url.detail or "auto"}
    return {"type": "input_file"} | part.file.as_sent()


class ResponsesReader(Reader):
    """Reads text and reasoning from the deltas, and everything else from the finished output items."""

    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self._items: list[dict[str, Json]] = []
        self._usage: dict[str, Json] = {}
        self._is_incomplete = False
        self._last_place: dict[str, Json] = {}
        """For text and for reasoning, the item and the part that its latest delta belonged to."""

    def parse(self, event: ServerEvent) -> dict[str, Json]:
        """An error of this API has no status, so its code must say whether to try again."""
        with suppress(ValueError):
            payload = decode(event.data)
            if isinstance(payload, dict) and payload.get("type") == "error":
                raise _failure(payload.get("error") or payload)
            if isinstance(payload, dict) and ("type" in payload or payload.get("object") == "response"):
                return payload
        return super().parse(event)

    def read(self, payload: dict[str, Json]) -> Iterator[Chunk]:
        match payload.get("type"):
            case "response.output_text.delta":
                yield self._delta("text", payload)
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                yield Reasoning(self._delta("reasoning", payload))
            case "response.function_call_arguments.delta" | "response.refusal.delta" | "response.output_item.added":
                yield PROGRESS
            case "response.output_item.done":
                self._items.append(payload["item"])
                yield PROGRESS
            case "response.completed" | "response.incomplete" | "response.failed":
                yield from self._end(payload["response"], payload["type"].removeprefix("response."))
            case None if payload.get("object") == "response":  # The server does not stream.
                yield from self._end(payload, payload["status"])

    def _delta(self, kind: str, payload: dict[str, Json]) -> str:
        """The delta's text, after a blank line if it starts another message or another part of a summary."""
        place = (payload.get("output_index"), payload.get("summary_index"))
        separator = "" if self._last_place.get(kind, place) == place else "\n\n"
        self._last_place[kind] = place
        return f"{separator}{payload['delta']}"

    def _end(self, response: dict[str, Json], status: str) -> Iterator[Chunk]:
        if status not in ("completed", "incomplete"):
            raise _failure(response.get("error") or {"message": f"The response is {status}"})
        self.done = True
        self.model = response.get("model")
        self.reason = (response.get("incomplete_details") or {}).get("reason")
        self._is_incomplete = status == "incomplete"
        self._usage = response.get("usage") or {}
        self._items = self._items or response.get("output") or []
        messages = [item for item in self._items if item["type"] == "message"]
        self.refusal = "".join(_said(message, "refusal") for message in messages) or None
        if "text" not in self._last_place:
            yield "\n\n".join(_said(message, "text") for message in messages)

    def calls(self) -> list[ToolCall]:
        return [
            received_call(self.request, item.get("call_id") or "", item.get("name") or "", item.get("arguments") or "")
            for item in self._items
            if item["type"] == "function_call"
        ]

    def completion(self) -> Completion:
        details = self._usage.get("input_tokens_details") or {}
        usage = Usage(
            input_tokens=self._usage.get("input_tokens") or 0,
            output_tokens=self._usage.get("output_tokens") or 0,
            cached_tokens=details.get("cached_tokens") or 0,
            cache_write_tokens=details.get("cache_write_tokens") or 0,
        )
        return Completion("length" if self._is_incomplete else "stop", usage, self.model, self._opaque())

    def _opaque(self) -> Json:
        """The items to send back, in their order. A null stands for the message's next tool call."""
        items: list[Json] = []
        for item in self._items:
            if item["type"] == "function_call":
                items.append(None)
            elif item["type"] == "message" and (text := _said(item, "text")):
                phase = {"phase": item["phase"]} if item.get("phase") else {}
                items.append({"role": "assistant", "content": text} | phase)
            elif item["type"] == "reasoning" and (item.get("encrypted_content") or item.get("content")):
                # Without either, the server would look the item up by its id, and it has stored nothing.
                items.append({field: item[field] for field in _REASONING_FIELDS if item.get(field) is not None})
        says_more_than_the_message = any(item and ("id" in item or "phase" in item) for item in items)
        return items if says_more_than_the_message else None


def _said(message: dict[str, Json], field: str) -> str:
    """A message item's `text`, or its `refusal`."""
    parts = message.get("content") or ()
    return "".join(part.get(field) or "" for part in parts)


def _failure(error: Json) -> ProviderError:
    code = error.get("code") if isinstance(error, dict) else None
    if code not in _PASSING_ERRORS and error.get("type") in (None, "error"):
        error = error | {"type": "invalid_request_error"}
    found = failure(None, {"error": error})
    return Refused(found.message) if code in _POLICY_ERRORS else found
