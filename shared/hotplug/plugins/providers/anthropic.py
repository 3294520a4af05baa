"""Anthropic's Messages API."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import PositiveInt

from hotplug.plugins.providers.chat import ChatEndpoint, Reader
from hotplug.plugins.providers.quirks import Quirk, Quirks
from hotplug.plugins.providers.shaping import received_call, shaped
from hotplug.types.base import Json, as_text
from hotplug.types.errors import ProviderUnavailable
from hotplug.types.messages import (
    PROGRESS,
    ChatRequest,
    Chunk,
    Completion,
    File,
    Finish,
    Message,
    Part,
    Reasoning,
    ToolCall,
    ToolDescriptor,
    Usage,
    split_data_url,
)
from hotplug.types.specs import PUBLIC

VERSION = "2026-10-21"
MAX_TOKENS = 32_000
"""The default limit of an answer. It includes thinking, which current models do unasked."""
SHORT_MAX_TOKENS = 8192
"""The default where a model allows less, and the room that is left for text after a thinking budget."""

_TOO_LONG = ("max_tokens", "pause_turn")
_STREAMED = ("text", "thinking", "signature", "partial_json")


class _Reader(Reader):
    """Puts an answer's content blocks together from their deltas."""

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
                delta = payload.get("delta") or {}
                self.reason = delta.get("stop_reason") or self.reason
                if self.reason == "refusal" and (details := delta.get("stop_details")):
                    self.refusal = details.get("explanation") or details.get("category")
                self._count(payload)
            case "message_stop":
                self.done = True

    def _extend(self, index: int | None, delta: dict[str, Json]) -> Iterator[Chunk]:
        for field in _STREAMED:
            if piece := delta.get(field):
                pieces = self._open[index] if index in self._open else self._blocks[-1][1]
                pieces[field].append(piece)
                if field == "text":
                    yield piece
                else:
                    yield Reasoning(piece) if field == "thinking" else PROGRESS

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
        written = self._usage["cache_creation_input_tokens"]
        usage = Usage(
            input_tokens=self._usage["input_tokens"] + cached + written,
            output_tokens=self._usage["output_tokens"],
            cached_tokens=cached,
            cache_write_tokens=written,
        )
        finish: Finish = "length" if self.reason in _TOO_LONG else "stop"
        content = self._content()
        thought = any(block.get("type") in ("thinking", "redacted_thinking") for block in content)
        return Completion(finish, usage, self.model, _kept(content) if thought else None)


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

    base_url: Annotated[str, PUBLIC] = "https://api.anthropic.com"
    """The server's address."""
    max_tokens: PositiveInt | None = None
    """The longest answer, thinking included. By default 32,000, or more if the thinking budget needs it."""
    thinking: dict[str, Json] | None = None
    """As the API takes it, such as `{type: adaptive}`."""
    cache: Literal["5m", "1h", False] = "5m"
    """How long the provider keeps the prompt and the conversation in its cache."""

    @property
    def path(self) -> str:
        return "messages"

    def reader(self, request: ChatRequest) -> Reader:
        return _Reader(request)

    def credentials(self) -> dict[str, str]:
        headers = {"anthropic-version": VERSION}
        if self.api_key:
            headers["x-api-key"] = self.api_key
        return headers

    def route(self, path: str) -> str:
        """Anthropic's own SDKs take a base URL without the version, and OpenAI's with it."""
        return path if self.base_url.rstrip("/").endswith("/v1") else f"v1/{path}"

    def body(self, request: ChatRequest, quirks: Quirks) -> dict[str, Json]:
        request = shaped(request)
        system = [block for message in request.messages if message.role == "system" for block in _content(message)]
        messages = _messages([message for message in request.messages if message.role != "system"])
        tools = [_tool(tool) for tool in request.tools]
        if self.cache:
            for blocks in filter(None, (tools, system, messages and messages[-1]["content"])):
                blocks[-1] = blocks[-1] | {"cache_control": {"type": "ephemeral", "ttl": self.cache}}
        return {
            "model": self.model,
            "max_tokens": request.sampling.token_limit(self.max_tokens or self._default_max_tokens(quirks)),
            "system": system or None,
            "messages": messages,
            "tools": tools or None,
            "thinking": self.thinking,
            "stream": True,
            **request.sampling.randomness(),
        }

    def _default_max_tokens(self, quirks: Quirks) -> int:
        if Quirk.SHORT_ANSWERS_ONLY in quirks:
            return SHORT_MAX_TOKENS
        thinking_budget: int = (self.thinking or {}).get("budget_tokens") or 0
        return max(MAX_TOKENS, thinking_budget + SHORT_MAX_TOKENS)


def _tool(tool: ToolDescriptor) -> dict[str, Json]:
    # `type` stays the first key: stored thinking is bound to the tools exactly as they were sent.
    schema = {"type": "object"} | tool.parameters
    return {"name": tool.name, "description": tool.description, "input_schema": schema}


def _messages(history: list[Message]) -> list[dict[str, Json]]:
    """In this API, tool results are blocks of the user's next message."""
    messages: list[dict[str, Json]] = []
    for message in history:
        role = "assistant" if message.role == "assistant" else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += _blocks(message) or _text("(empty)")
    return messages


def _blocks(message: Message) -> list[Json]:
    said = _content(message)
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "is_error": message.is_error}
        return [result | {"content": said or _text("(empty)")}]
    calls = ({"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in message.tool_calls)
    return [block or next(calls) for block in message.opaque.data] if message.opaque else [*said, *calls]


def _content(message: Message) -> list[Json]:
    return [block for part in message.parts for block in _part(part)]


def _part(part: Part) -> list[Json]:
    if part.type == "text":
        return _text(part.text)
    if part.type == "image_url":
        return [{"type": "image", "source": _source(part.image_url.url)}]
    return [_file(part.file)]


def _text(text: str) -> list[Json]:
    """The API refuses a blank block."""
    return [{"type": "text", "text": text}] if text.strip() else []


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    media_type, data = split_data_url(url)
    return {"type": "base64", "media_type": media_type, "data": data}


def _file(file: File) -> Json:
    if not file.file_data:
        source = {"type": "file", "file_id": file.file_id}
    elif file.media_type.startswith("image/"):
        return {"type": "image", "source": _source(file.data_url)}
    elif file.media_type.startswith("text/") or file.media_type == "application/json":
        source = {"type": "text", "media_type": "text/plain", "data": file.content().decode(errors="replace")}
    else:
        source = _source(file.data_url)
    title = {"title": file.filename} if file.filename else {}
    return {"type": "document", "source": source} | title
