"""Chat Completions: the form of its requests, and a reader of its streams."""

from collections import defaultdict
from collections.abc import Iterator

from hotplug.plugins.providers.chat import Reader
from hotplug.plugins.providers.fragments import Fragments
from hotplug.plugins.providers.quirks import Quirk, Quirks
from hotplug.plugins.providers.shaping import paragraphs, received_call, wire_name
from hotplug.types.base import Json, as_text
from hotplug.types.errors import ProviderUnavailable
from hotplug.types.messages import (
    PROGRESS,
    ChatRequest,
    Chunk,
    Completion,
    Finish,
    Message,
    Part,
    Reasoning,
    ToolCall,
    ToolDescriptor,
    Usage,
)

_TOO_LONG = ("length", "model_length", "max_tokens")
_BROKEN_OFF = ("error", "abort", "network_error", "insufficient_system_resource")
_STAND_IN_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""What Google's documentation says to send with a call that Gemini did not make."""


def request_fields(request: ChatRequest, max_tokens: int | None, quirks: Quirks) -> dict[str, Json]:
    """The fields that are this API's own, for a shaped request."""
    limit_field = "max_completion_tokens" if Quirk.NEEDS_MAX_COMPLETION_TOKENS in quirks else "max_tokens"
    fields: dict[str, Json] = {
        "messages": [_message(message, quirks) for message in request.messages],
        "tools": [_tool(tool) for tool in request.tools] or None,
        "stream_options": {"include_usage": True},
        limit_field: max_tokens,
    }
    if schema := request.output_schema:
        fields["response_format"] = {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}}
    return fields


def _tool(tool: ToolDescriptor) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _message(message: Message, quirks: Quirks) -> Json:
    if message.role == "assistant":
        return _answer(message, quirks)
    if message.role == "tool":
        return {"role": "tool", "content": paragraphs(message), "tool_call_id": message.tool_call_id}
    if message.role == "user" and message.has_attachments:
        return {"role": "user", "content": [_part(part, quirks) for part in message.parts]}
    return {"role": message.role, "content": paragraphs(message)}


def _part(part: Part, quirks: Quirks) -> Json:
    if part.type != "file":
        return part.model_dump(exclude_none=True)
    if part.file.file_data and Quirk.TAKES_FILES_AS_IMAGES in quirks:
        return {"type": "image_url", "image_url": {"url": part.file.data_url}}
    return {"type": "file", "file": part.file.as_sent()}


def _answer(message: Message, quirks: Quirks) -> Json:
    """An earlier answer with its reasoning, or with a stand-in where the server needs what another model left out."""
    sent: dict[str, Json] = {"role": "assistant", "content": paragraphs(message) or None}
    calls: list[dict[str, Json]] = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": as_text(call.arguments)}}
        for call in message.tool_calls
    ]
    if calls:
        sent["tool_calls"] = calls
    if message.opaque:
        sent |= message.opaque.data["message"]
        for call, extra_content in zip(calls, message.opaque.data["calls"], strict=False):
            if extra_content:
                call["extra_content"] = extra_content
    if Quirk.NEEDS_REASONING_CONTENT in quirks:
        sent.setdefault("reasoning_content", "")
    if Quirk.NEEDS_THOUGHT_SIGNATURES in quirks and calls and "reasoning_details" not in sent:
        calls[0].setdefault("extra_content", _STAND_IN_SIGNATURE)  # Gemini signs only the first of parallel calls.
    return sent


def has_anthropic_thinking(opaque_data: Json) -> bool:
    """Whether a router has passed on Anthropic's signed thinking, which is valid only after an unchanged history."""
    details = opaque_data["message"].get("reasoning_details", ())
    return any(str(block.get("format")).startswith("anthropic") for block in details)


class CompletionsReader(Reader):
    """Reads the chunks of the first choice, in the many shapes that compatible servers give them."""

    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self._fragments = Fragments([wire_name(tool.name) for tool in request.tools])
        self._usage: dict[str, Json] = {}
        self._began = False
        self._reasoning: dict[str, list[str]] = defaultdict(list)
        """The pieces of reasoning, by the field that they came in."""
        self._details: list[dict[str, Json]] = []
        self._extra_content: Json = None

    def read(self, payload: dict[str, Json]) -> Iterator[Chunk]:
        self.model = payload.get("model") or self.model
        self._usage = payload.get("usage") or self._usage
        for choice in payload.get("choices") or ():
            if not choice or choice.get("index"):
                continue
            self._began = True
            if self.reason in (None, "stop", "tool_calls"):  # A later chunk cannot undo a cut.
                self.reason = choice.get("finish_reason") or self.reason
            if self.reason == "content_filter" and (categories := _filtered_categories(choice)):
                self.refusal = f"content_filter ({', '.join(categories)})"
            if self.reason in _BROKEN_OFF or choice.get("error"):
                raise ProviderUnavailable(f"The provider broke off: {as_text(choice.get('error') or self.reason)}.")
            if not (delta := choice.get("delta") or choice.get("message")):
                continue
            text = delta.get("content")
            if text and isinstance(text, str) and len(delta) == 1:  # As nearly every chunk is.
                yield text
            else:
                yield from self._delta(delta)

    def _delta(self, delta: dict[str, Json]) -> Iterator[Chunk]:
        for field in ("reasoning_content", "reasoning"):
            if isinstance(delta.get(field), str):
                self._reasoning[field].append(delta[field])
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            yield Reasoning(as_text(thought))
        if content := delta.get("content"):
            yield from self._content(content)
        if refusal := delta.get("refusal"):
            yield from self._content({"refusal": refusal})
        if fragments := delta.get("tool_calls"):
            self._fragments.add(fragments)
            yield PROGRESS
        if details := delta.get("reasoning_details"):
            self._details += filter(None, details)
            yield PROGRESS
        self._extra_content = delta.get("extra_content") or self._extra_content

    def _content(self, content: Json) -> Iterator[Chunk]:
        """Content is text, a typed part, or a list of either."""
        if isinstance(content, str):
            yield content
        elif isinstance(content, list):
            for part in filter(None, content):
                yield from self._content(part)
        elif content.get("type") == "thinking":
            for text in self._content(content.get("thinking") or ""):
                yield Reasoning(text) if isinstance(text, str) else text
        elif content.get("refusal"):
            self.refusal = (self.refusal or "") + content["refusal"]
            yield PROGRESS
        elif content.get("text"):
            yield from self._content(content["text"])

    def calls(self) -> list[ToolCall]:
        return [received_call(self.request, d.id, d.name, "".join(d.arguments)) for d in self._fragments.drafts]

    def completion(self) -> Completion:
        if not self._began:
            raise ProviderUnavailable("The provider's stream ended with no answer in it.")
        finish: Finish = "length" if self.reason in _TOO_LONG else "stop"
        return Completion(finish, _usage(self._usage), self.model, self._opaque())

    def _opaque(self) -> Json:
        """The fields to send back: those of the message, and the `extra_content` of each call."""
        message: dict[str, Json] = {field: "".join(pieces) for field, pieces in self._reasoning.items()}
        if self._details or not message.get("reasoning"):  # The details hold the same text.
            message.pop("reasoning", None)
        if self._details:
            message["reasoning_details"] = _joined(self._details)
        if self._extra_content:
            message["extra_content"] = self._extra_content
        calls = [draft.extra_content for draft in self._fragments.drafts]
        return {"message": message, "calls": calls} if message or any(calls) else None


def _filtered_categories(choice: dict[str, Json]) -> list[str]:
    """Azure says which of its filters stopped an answer."""
    results = choice.get("content_filter_results") or {}
    return [category for category, result in results.items() if isinstance(result, dict) and result.get("filtered")]


def _usage(counts: dict[str, Json]) -> Usage:
    details = counts.get("prompt_tokens_details") or {}
    input_tokens = counts.get("prompt_tokens") or 0
    # Gemini and xAI bill thinking as output, but count it only in the total.
    rest_of_total = (counts.get("total_tokens") or 0) - input_tokens
    return Usage(
        input_tokens=input_tokens,
        output_tokens=max(counts.get("completion_tokens") or 0, rest_of_total),
        cached_tokens=details.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0,
        cache_write_tokens=details.get("cache_write_tokens") or counts.get("cache_creation_input_tokens") or 0,
    )


def _joined(details: list[dict[str, Json]]) -> list[dict[str, Json]]:
    """OpenRouter streams each reasoning block in pieces, and takes it back whole."""
    blocks: list[tuple[dict[str, Json], dict[str, list[str]]]] = []
    for piece in details:
        last = blocks[-1][0] if blocks else {}
        same_block = all(last.get(key) == piece.get(key) for key in ("type", "index"))
        continues_last = same_block and not last.get("signature")
        if not blocks or not continues_last or "data" in piece:
            blocks.append(({}, defaultdict(list)))
        fields, texts = blocks[-1]
        fields |= {key: value for key, value in piece.items() if value or key not in fields}
        for key in piece.keys() & {"text", "summary"}:
            texts[key].append(piece[key] or "")
    return [fields | {key: "".join(parts) for key, parts in texts.items()} for fields, texts in blocks]
