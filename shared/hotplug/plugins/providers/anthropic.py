"""Anthropic's Messages API."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Annotated, Literal

from pydantic import PositiveInt

from hotplug.plugins.providers.calls import received_call, sendable, wire_name
from hotplug.plugins.providers.chat import ChatEndpoint, Reader
from hotplug.types.base import Json, as_text
from hotplug.types.errors import ProviderUnavailable
from hotplug.types.messages import (
    PROGRESS,
    ChatRequest,
    Chunk,
    Completion,
    Finish,
    ImagePart,
    Message,
    Reasoning,
    TextPart,
    ToolCall,
    Usage,
)
from hotplug.types.specs import PUBLIC

VERSION = "2026-10-21"

_CUT: dict[str | None, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "content_filter",
}
_STREAMED = ("text", "thinking", "signature", "partial_json")


class _Reader(Reader):
    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self._blocks: list[tuple[dict[str, Json], dict[str, list[str]]]] = []
        """Each as it started, and the pieces of each field that was streamed."""
        self._open: dict[int | None, dict[str, list[str]]] = {}
        self._usage: dict[str, Json] = defaultdict(int)

    def read(self, payload: dict[str, Json]) -> Iterator[Chunk]:
        match payload.get("type"):
            case "content_block_delta":
                yield from self._extend(payload.get("index"), payload.get("delta") or {})
            case "content_block_start":
                block = payload.get("content_block") or {}
                self._blocks.append((block, defaultdict(list)))
                self._open[payload.get("index")] = self._blocks[-1][1]
                yield from self._extend(payload.get("index"), block)
            case "message_start":
                message = payload.get("message") or {}
                self.model = message.get("model")
                self._count(message)
            case "message_delta":
                self.reason = (payload.get("delta") or {}).get("stop_reason") or self.reason
                self._count(payload)
            case "message_stop":
                self.done = True

    def _extend(self, index: int | None, delta: dict[str, Json]) -> Iterator[Chunk]:
        for field in _STREAMED:
            if piece := delta.get(field):
                (self._open[index] if index in self._open else self._blocks[-1][1])[field].append(piece)
                yield piece if field == "text" else Reasoning(piece) if field == "thinking" else PROGRESS

    def _count(self, holder: dict[str, Json]) -> None:
        """Counts are totals so far, so each replaces the last."""
        self._usage |= {name: count for name, count in (holder.get("usage") or {}).items() if count}

    def _content(self) -> list[dict[str, Json]]:
        return [block | {field: "".join(parts) for field, parts in pieces.items()} for block, pieces in self._blocks]

    def calls(self) -> list[ToolCall]:
        return [
            received_call(self.request, block.get("id") or "", block.get("name") or "", _input(block))
            for block in self._content()
            if block.get("type") == "tool_use"
        ]

    def completion(self) -> Completion:
        if self.reason == "schema_enforcement_failed":
            raise ProviderUnavailable("The provider could not hold the model's answer to its schema.")
        cached = self._usage["cache_read_input_tokens"]
        read = self._usage["input_tokens"] + self._usage["cache_creation_input_tokens"] + cached
        usage = Usage(input_tokens=read, output_tokens=self._usage["output_tokens"], cached_tokens=cached)
        content = self._content()
        thought = any(block.get("type") in ("thinking", "redacted_thinking") for block in content)
        return Completion(_CUT.get(self.reason, "stop"), usage, self.model, _kept(content) if thought else None)


def _input(block: dict[str, Json]) -> str:
    return as_text(block.get("partial_json") or block.get("input"))


def _kept(content: list[dict[str, Json]]) -> list[Json]:
    """The blocks in their order. A null stands for the message's next tool call."""
    return [
        None if block["type"] == "tool_use" else block
        for block in content
        if block.get("type") in ("tool_use", "thinking", "redacted_thinking") or (block.get("text") or "").strip()
    ]


class AnthropicSpec(ChatEndpoint):
    """Anthropic's Messages API."""

    path = "messages"
    reader = _Reader

    base_url: Annotated[str, PUBLIC] = "https://api.anthropic.com"
    max_tokens: PositiveInt = 8192
    """The longest answer, thinking included."""
    thinking: dict[str, Json] | None = None
    """As the API takes it, such as `{type: adaptive}`."""
    cache: Literal["5m", "1h", False] = "5m"
    """How long the provider keeps the prompt and the conversation in its cache."""

    def credentials(self) -> dict[str, str]:
        return {"anthropic-version": VERSION} | ({"x-api-key": self.api_key} if self.api_key else {})

    def route(self, path: str) -> str:
        """Anthropic's own SDKs take a base URL without the version, and OpenAI's with it."""
        return path if self.base_url.rstrip("/").endswith("/v1") else f"v1/{path}"

    def body(self, request: ChatRequest) -> dict[str, Json]:
        history = list(sendable(request))
        prompt = list(takewhile(lambda message: message.role == "system", history))
        system = [block for message in prompt for block in _text(message.text)]
        messages = _alternating(history[len(prompt) :])
        tools = [
            {"name": wire_name(tool.name), "description": tool.description, "input_schema": _object(tool.parameters)}
            for tool in request.tools
        ]
        if self.cache:
            for blocks in filter(None, (tools, system, messages and messages[-1]["content"])):
                blocks[-1] = blocks[-1] | {"cache_control": {"type": "ephemeral", "ttl": self.cache}}
        return {
            "model": self.model,
            "max_tokens": self.max_tokens,
            "system": system or None,
            "messages": messages,
            "tools": tools or None,
            "thinking": self.thinking,
            "stream": True,
        }


def _object(schema: dict[str, Json]) -> Json:
    return {"type": "object"} | schema


def _alternating(history: list[Message]) -> list[dict[str, Json]]:
    """A late system message is sent as the user's: at the top it would change what earlier thinking is bound to."""
    messages: list[dict[str, Json]] = []
    for message in history:
        role = "assistant" if message.role == "assistant" else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += _blocks(message) or _text("(empty)")
    return messages


def _blocks(message: Message) -> list[Json]:
    parts = [TextPart(text=message.content)] if isinstance(message.content, str) else message.content
    said = [block for part in parts for block in ([_image(part)] if isinstance(part, ImagePart) else _text(part.text))]
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "is_error": message.is_error}
        return [result | {"content": said or _text("(empty)")}]
    calls = ({"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in message.tool_calls)
    return [block or next(calls) for block in message.opaque.data] if message.opaque else [*said, *calls]


def _text(text: str) -> list[Json]:
    """The API refuses a blank block."""
    return [{"type": "text", "text": text}] if text.strip() else []


def _image(part: ImagePart) -> Json:
    url = part.image_url.url
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    header, _, data = url.removeprefix("data:").partition(",")
    return {"type": "image", "source": {"type": "base64", "media_type": header.partition(";")[0], "data": data}}
