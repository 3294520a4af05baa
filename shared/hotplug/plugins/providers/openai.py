"""Chat Completions, at OpenAI or any compatible server."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

from pydantic import NonNegativeFloat, PositiveInt

from hotplug.plugins.providers.calls import received_call, sendable, wire_name
from hotplug.plugins.providers.chat import ChatEndpoint, Reader
from hotplug.plugins.providers.fragments import Fragments
from hotplug.types.base import Json, as_text
from hotplug.types.errors import ProviderUnavailable
from hotplug.types.messages import (
    PROGRESS,
    ChatRequest,
    Chunk,
    Completion,
    Finish,
    Message,
    Reasoning,
    ToolCall,
    ToolDescriptor,
    Usage,
)
from hotplug.types.specs import PUBLIC

OPENAI = "https://api.openai.com/v1"

_VALID_ID = re.compile(r".{1,40}")
_CUT: dict[str | None, Finish] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "content_filter",
}
_BROKEN_OFF = ("error", "abort", "network_error", "insufficient_system_resource")


class _Reader(Reader):
    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self._fragments = Fragments([wire_name(tool.name) for tool in request.tools])
        self._usage: dict[str, Json] = {}
        self._began = False
        self._reasoning: list[str] = []
        self._details: list[dict[str, Json]] = []
        self._extra_content: Json = None

    def read(self, payload: dict[str, Json]) -> Iterator[Chunk]:
        self.model = payload.get("model") or self.model
        self._usage = payload.get("usage") or self._usage
        for choice in payload.get("choices") or ():
            if not choice or choice.get("index"):
                continue
            self._began = True
            if self.reason not in _CUT:
                self.reason = choice.get("finish_reason") or self.reason
            if self.reason in _BROKEN_OFF or choice.get("error"):
                raise ProviderUnavailable(f"The provider broke off: {as_text(choice.get('error') or self.reason)}.")
            if delta := choice.get("delta") or choice.get("message"):
                yield from self._delta(delta)

    def _delta(self, delta: dict[str, Json]) -> Iterator[Chunk]:
        if (kept := delta.get("reasoning_content")) is not None:
            self._reasoning.append(kept)
        if thought := kept or delta.get("reasoning"):
            yield Reasoning(as_text(thought))
        if content := delta.get("content") or delta.get("refusal"):
            yield from _content(content)
        if fragments := delta.get("tool_calls"):
            self._fragments.add(fragments)
            yield PROGRESS
        if details := delta.get("reasoning_details"):
            self._details += filter(None, details)
            yield PROGRESS
        self._extra_content = delta.get("extra_content") or self._extra_content

    def calls(self) -> list[ToolCall]:
        return [received_call(self.request, d.id, d.name, "".join(d.arguments)) for d in self._fragments.drafts]

    def completion(self) -> Completion:
        if not self._began:
            raise ProviderUnavailable("The provider's stream ended with no answer in it.")
        counted = self._usage
        cached = (counted.get("prompt_tokens_details") or {}).get("cached_tokens")
        usage = Usage(
            input_tokens=counted.get("prompt_tokens") or 0,
            output_tokens=counted.get("completion_tokens") or 0,
            cached_tokens=cached or counted.get("prompt_cache_hit_tokens") or 0,
        )
        return Completion(_CUT.get(self.reason, "stop"), usage, self.model, self._opaque())

    def _opaque(self) -> Json:
        """The fields to send back: those of the message, and the `extra_content` of each call."""
        fields = {
            "reasoning_content": "".join(self._reasoning) if self._reasoning else None,
            "reasoning_details": _joined(self._details) or None,
            "extra_content": self._extra_content,
        }
        message = {name: value for name, value in fields.items() if value is not None}
        calls = [draft.extra_content for draft in self._fragments.drafts]
        return {"message": message, "calls": calls} if message or any(calls) else None


def _content(content: Json) -> Iterator[str | Reasoning]:
    if isinstance(content, str):
        yield content
    elif isinstance(content, list):
        for part in content:
            yield from _content(part)
    elif content and content.get("type") == "thinking":
        yield from (Reasoning(text) for text in _content(content.get("thinking")) if isinstance(text, str))
    elif content:
        yield from _content(content.get("text") or content.get("refusal"))


def _joined(details: list[dict[str, Json]]) -> list[dict[str, Json]]:
    """OpenRouter streams each reasoning block in pieces, and takes it back whole."""
    blocks: list[tuple[dict[str, Json], dict[str, list[str]]]] = []
    for piece in details:
        last = blocks[-1][0] if blocks else {}
        same = all(last.get(key) == piece.get(key) for key in ("type", "index")) and not last.get("signature")
        if not blocks or not same or "data" in piece:
            blocks.append(({}, defaultdict(list)))
        fields, texts = blocks[-1]
        fields |= {key: value for key, value in piece.items() if value or key not in fields}
        for key in piece.keys() & {"text", "summary"}:
            texts[key].append(piece[key] or "")
    return [fields | {key: "".join(parts) for key, parts in texts.items()} for fields, texts in blocks]


class OpenAISpec(ChatEndpoint):
    """Chat Completions, at OpenAI or any compatible server."""

    path = "chat/completions"
    reader = _Reader

    base_url: Annotated[str, PUBLIC] = OPENAI
    max_tokens: PositiveInt | None = None
    """The longest answer."""
    temperature: NonNegativeFloat | None = None

    def body(self, request: ChatRequest) -> dict[str, Json]:
        schema = request.output_schema
        # Beside tools, some servers would hold the model to the schema and so keep it from calling any.
        constrained = schema and schema.get("type") == "object" and not request.tools
        at_openai = re.match(r"https://[^/]*\bopenai\.(azure\.)?com\b", self.base_url)
        return {
            "model": self.model,
            "messages": list(map(_message, sendable(request, _VALID_ID))),
            "tools": list(map(_tool, request.tools)) or None,
            "stream": True,
            "stream_options": {"include_usage": True},
            "max_completion_tokens" if at_openai else "max_tokens": self.max_tokens,
            "temperature": self.temperature,
            "response_format": {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}}
            if constrained
            else None,
        }


def _tool(tool: ToolDescriptor) -> Json:
    function = {"name": wire_name(tool.name), "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _message(message: Message) -> Json:
    sent: dict[str, Json] = {"role": message.role, "content": message.text}
    if message.role == "user" and not isinstance(message.content, str):
        sent["content"] = [part.model_dump(exclude_none=True) for part in message.content]
    if message.role == "tool":
        sent["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        sent["content"] = message.text or None
        sent["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": as_text(call.arguments)}}
            for call in message.tool_calls
        ]
    if message.opaque:
        sent |= message.opaque.data["message"]
        for call, extra in zip(sent.get("tool_calls", ()), message.opaque.data["calls"], strict=False):
            call |= {"extra_content": extra} if extra else {}
    return sent
