"""A conversation, and what passes between the engine and a chat provider."""

import mimetypes
from base64 import b64decode
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal, TypeAlias

from pydantic import Field, PositiveInt, field_validator, model_validator

from hotplug.types.approvals import ApprovalOption
from hotplug.types.base import MAX_DEPTH, Json, Record, StrictModel, as_text, decode, depth
from hotplug.types.parsing import read


class TextPart(Record):
    type: Literal["text"] = "text"
    text: str


class ImageUrl(Record):
    url: str
    """An `https:` or `data:` URL."""
    detail: str | None = None


class ImagePart(Record):
    type: Literal["image_url"] = "image_url"
    image_url: ImageUrl


def split_data_url(url: str) -> tuple[str, str]:
    """The media type and the data of a `data:` URL."""
    header, _, data = url.removeprefix("data:").partition(",")
    return header.partition(";")[0], data


class File(Record):
    """A document for the model, such as a PDF: its content, or its id at the provider."""

    file_data: str | None = None
    """A base64 `data:` URL, or base64 alone."""
    file_id: str | None = None
    filename: str | None = None

    @property
    def media_type(self) -> str:
        """What the `data:` URL or else the name says. A file with neither is taken for a PDF."""
        if self.file_data and self.file_data.startswith("data:"):
            return split_data_url(self.file_data)[0]
        return mimetypes.guess_type(self.filename or "")[0] or "application/pdf"

    @property
    def data_url(self) -> str:
        data = self.file_data or ""
        return data if data.startswith("data:") else f"data:{self.media_type};base64,{data}"

    def content(self) -> bytes:
        base64 = split_data_url(self.data_url)[1]
        return b64decode("".join(base64.split()), validate=True)

    def as_sent(self) -> dict[str, Json]:
        """The fields as OpenAI's APIs need them: an id alone, or a `data:` URL with a name."""
        if not self.file_data:
            return {"file_id": self.file_id}
        filename = self.filename or f"file{mimetypes.guess_extension(self.media_type) or ''}"
        return {"filename": filename, "file_data": self.data_url}


class FilePart(Record):
    type: Literal["file"] = "file"
    file: File


Part: TypeAlias = Annotated[TextPart | ImagePart | FilePart, Field(discriminator="type")]


class ToolCall(Record):
    """A model's request to run a tool."""

    id: str = ""
    """The engine fills in an id that is missing or taken."""
    name: str
    """The tool's name."""
    arguments: Json = Field(default_factory=dict)
    """An object; or the model's raw text, where that was not valid JSON."""

    def shallow(self) -> "ToolCall":
        """Arguments that nest too deeply become text, since a thread that held them could not be read again."""
        return self.replace(arguments=as_text(self.arguments)) if depth(self.arguments) > MAX_DEPTH else self


class Opaque(Record):
    """Provider data, such as thinking signatures, that must go back unchanged or not at all."""

    data: Json
    binding: str
    """A digest of what it depends on: the provider, and for some the tools and the messages before it."""


class Message(Record):
    """One message of a conversation, in the same form for every provider."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str | list[Part] = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    incomplete: bool = False
    """The text was cut short by a cancel."""
    opaque: Opaque | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "".join(part.text for part in self.content if isinstance(part, TextPart))

    @property
    def parts(self) -> Sequence[Part]:
        return [TextPart(text=self.content)] if isinstance(self.content, str) else self.content

    @property
    def has_attachments(self) -> bool:
        """Whether it holds an image or a file."""
        return not isinstance(self.content, str) and any(part.type != "text" for part in self.content)


class _SentMessage(Message):
    """A caller's message: ours, or in the Chat Completions form."""

    @field_validator("role", mode="before")
    @classmethod
    def _developer_is_system(cls, role: Json) -> Json:
        return "system" if role == "developer" else role

    @field_validator("tool_calls")
    @classmethod
    def _shallow(cls, calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
        return tuple(call.shallow() for call in calls)

    @field_validator("content")
    @classmethod
    def _files_are_readable(cls, content: str | list[Part]) -> str | list[Part]:
        if isinstance(content, list):
            for part in content:
                if isinstance(part, FilePart):
                    _check_file(part.file)
        return content

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, message: Json) -> Json:
        if not isinstance(message, dict):
            return message
        message = {key: value for key, value in message.items() if value is not None and key != "opaque"}
        calls = message.get("tool_calls")
        if isinstance(calls, list):
            message["tool_calls"] = [_flat_call(call) for call in calls]
        return message


def _check_file(file: File) -> None:
    if not (file.file_data or file.file_id):
        raise ValueError("A file needs `file_data` or `file_id`.")
    try:
        file.content()
    except ValueError:
        raise ValueError("`file_data` is not base64. Write it as data:application/pdf;base64,<content>.") from None


def _flat_call(call: Json) -> Json:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict):
        return call
    arguments: Json = function.get("arguments") or {}
    with suppress(TypeError, ValueError):
        arguments = decode(arguments)
    return {**call, **function, "arguments": arguments}


class _SentMessages(Record):
    messages: Annotated[list[_SentMessage], Field(min_length=1)]


def input_messages(input: Json) -> list[Message]:
    """An agent's input as the model gets it: `{"messages": […]}` as they are, anything else as a user's text."""
    if isinstance(input, dict) and input.keys() == {"messages"}:
        return [Message(**dict(message)) for message in read(_SentMessages, input).messages]
    return [Message(role="user", content=as_text(input))]


class ThreadEntry(Record):
    """What lists show of a thread. The key under which stores keep an owner's thread does not tell."""

    thread_id: str
    tenant: str | None = None
    user: str | None = None
    updated: datetime
    """When a turn was last stored in it."""


class Turn(Record):
    """What one run added to its thread."""

    run_id: str
    began: datetime | None = None
    """Tells it from a later run that has the same id, which can be once this one has expired."""
    messages: list[Message]
    paused: bool | None = None
    """Whether the run waits for an answer, and so will replace this turn. None in turns of the first release."""
    ending: Literal["completed", "failed", "cancelled"] | None = None
    """How the run ended. None while it is paused, and in turns of the first release."""
    error_code: str | None = None
    state: dict[str, Json] | None = None
    """What the run left for later turns, by name. See `hotplug.engine.threads.state`."""
    thread: ThreadEntry | None = None
    """Its thread, as of when the turn was stored. None in turns of the first release."""

    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_none=True)


class Usage(Record):
    """The tokens that a model call, or a whole run, has used."""

    input_tokens: int = 0
    """Includes the tokens that were read from the provider's cache or written to it."""
    output_tokens: int = 0
    """Includes thinking."""
    cached_tokens: int = 0
    """The input that was read from the cache."""
    cache_write_tokens: int = 0
    """The input that was written to the cache."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
        )


NO_USAGE = Usage()


class Vectors(list[list[float]]):
    """Embeddings, with the tokens that they took. An embedding provider that counts none returns a plain list."""

    def __init__(self, vectors: Iterable[list[float]] = (), usage: Usage = NO_USAGE) -> None:
        super().__init__(vectors)
        self.usage = usage


class ToolDescriptor(Record):
    """What the model and the engine know of a tool."""

    name: str
    description: str = ""
    parameters: dict[str, Json] = {"type": "object", "properties": {}}
    """The JSON Schema of its arguments."""
    returns: dict[str, Json] | None = None
    """The JSON Schema of its output, where that is known."""
    idempotent: bool = False
    read_only: bool = False
    approval: ApprovalOption = False
    timeout: float | None = None
    sensitive: tuple[str, ...] = ()
    """What to keep out of events: `arguments`, `arguments.<name>` or `output`."""


class Sampling(StrictModel):
    """Model settings for one run. They go before those of the provider's entry."""

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    """The sampling temperature."""
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of probability to sample from."""
    max_tokens: PositiveInt | None = None
    """For each answer. It can only lower the entry's own limit."""

    def token_limit(self, own: int | None) -> int | None:
        return min(filter(None, (own, self.max_tokens)), default=None)

    def randomness(self) -> dict[str, float]:
        """Those of `temperature` and `top_p` that are set. Every API calls them that."""
        return self.model_dump(include={"temperature", "top_p"}, exclude_none=True)


NO_SAMPLING = Sampling.model_construct()


@dataclass(frozen=True, slots=True)
class ChatRequest:
    """What a chat provider is asked to answer."""

    messages: Sequence[Message]
    """Instructions come first, as a system message."""
    tools: Sequence[ToolDescriptor] = ()
    output_schema: dict[str, Json] | None = None
    index: int = 0
    """How many model calls the agent has finished in this run."""
    purpose: Literal["summary"] | None = None
    """Set on a call that the engine makes for itself. No event holds its answer."""
    sampling: Sampling = NO_SAMPLING


@dataclass(frozen=True, slots=True)
class Reasoning:
    """A piece of a model's thinking. It is shown in events, and is no part of the answer."""

    text: str


Finish: TypeAlias = Literal["stop", "length", "content_filter"]
OUT_OF_TOKENS = "The model's answer was cut short by its token limit. Raise max_tokens."
"""What a run fails with when an answer finishes with `length`."""


@dataclass(frozen=True, slots=True)
class Completion:
    """How an answer ended."""

    finish: Finish = "stop"
    usage: Usage = NO_USAGE
    model: str | None = None
    opaque: Json = None
    """Comes back to the provider as `message.opaque.data`."""
    raw: Json = None
    """Provider payloads for the `model.completed` event, if the entry opted in."""


Chunk: TypeAlias = str | Reasoning | ToolCall | Completion
"""A piece of an answer. Text is a plain `str`; an empty one is a keep-alive, which holds a call open for a while."""
PROGRESS = Reasoning("")
"""A chunk that shows nothing, but says that the answer has grown: by a piece of a tool call, say."""


class Reply(Record):
    """One finished model call."""

    message: Message
    usage: Usage = NO_USAGE
    model: str | None = None
