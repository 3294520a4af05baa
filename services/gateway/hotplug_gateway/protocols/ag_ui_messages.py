"""AG-UI's request, and its messages to and from a thread's."""

from typing import Literal

from hotplug.types.base import Json, encode
from hotplug.types.errors import Unsupported
from hotplug.types.ids import ThreadId
from hotplug.types.messages import ImagePart, Message, Part, TextPart, ToolCall, split_data_url
from hotplug.types.parsing import read
from hotplug_gateway.protocols.chats import CamelRecord, attachment, user_message_id


class AgUiSource(CamelRecord):
    """A picture's or a document's content, or its address."""

    type: Literal["data", "url"]
    value: str
    mime_type: str | None = None


class AgUiPart(CamelRecord):
    """One part of a message's content."""

    type: str
    text: str = ""
    source: AgUiSource | None = None
    metadata: Json = None

    def as_input(self) -> dict[str, Json]:
        if self.type == "text":
            return {"type": "text", "text": self.text}
        source = self.source
        if self.type not in ("image", "document") or source is None:
            raise Unsupported(f"A message has a part of type {self.type[:40]!r}. Send text, images and documents.")
        url = source.value if source.type == "url" else f"data:{source.mime_type};base64,{source.value}"
        filename = self.metadata.get("filename") if isinstance(self.metadata, dict) else None
        return attachment(url, is_image=self.type == "image", filename=filename)


class AgUiToolCall(CamelRecord):
    id: str


class AgUiMessage(CamelRecord):
    """One message of the conversation that the client keeps."""

    id: str
    role: str
    content: Json = None
    tool_calls: list[AgUiToolCall] | None = None
    tool_call_id: str | None = None
    error: str | None = None

    def as_input(self) -> list[dict[str, Json]]:
        content = self.content
        if isinstance(content, list):
            content = [read(AgUiPart, part).as_input() for part in content]
        return [self.model_dump(include={"role", "tool_calls", "tool_call_id"}) | {"content": content}]


class AgUiTool(CamelRecord):
    """A tool that the client runs."""

    name: str
    description: str = ""
    parameters: dict[str, Json] | None = None


class ResumeEntry(CamelRecord):
    """The client's answer to one interrupt."""

    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Json = None


class RunAgentInput(CamelRecord):
    """The body of an AG-UI request."""

    thread_id: ThreadId
    run_id: str
    messages: list[AgUiMessage]
    tools: list[AgUiTool] | None = None
    state: Json = None
    context: Json = None
    forwarded_props: Json = None
    resume: list[ResumeEntry] | None = None


def shown_turn(run_id: str, messages: list[Message]) -> list[dict[str, Json]]:
    """A turn's messages for a snapshot. Their ids are the same each time."""
    question = max((index for index, message in enumerate(messages) if message.role == "user"), default=None)
    return [
        _shown_message(user_message_id(run_id) if index == question else f"{run_id}.m{index}", message)
        for index, message in enumerate(messages)
        if message.role != "system"
    ]


def _shown_message(id: str, message: Message) -> dict[str, Json]:
    shown: dict[str, Json] = {"id": id, "role": message.role, "content": message.text}
    if message.role == "user" and message.has_attachments:
        shown["content"] = [_shown_part(part) for part in message.parts]
    if message.tool_calls:
        shown["toolCalls"] = [shown_call(call) for call in message.tool_calls]
    if message.role == "tool":
        shown["toolCallId"] = message.tool_call_id
    return shown


def shown_call(call: ToolCall) -> dict[str, Json]:
    function = {"name": call.name, "arguments": encode(call.arguments).decode()}
    return {"id": call.id, "type": "function", "function": function}


def _shown_part(part: Part) -> dict[str, Json]:
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    if isinstance(part, ImagePart):
        return {"type": "image", "source": _source(part.image_url.url)}
    file = part.file
    source = _source(file.data_url) if file.file_data else {"type": "file", "value": file.file_id}
    return {"type": "document", "source": source, "metadata": {"filename": file.filename}}


def _source(url: str) -> dict[str, Json]:
    if not url.startswith("data:"):
        return {"type": "url", "value": url}
    media_type, data = split_data_url(url)
    return {"type": "data", "value": data, "mimeType": media_type}
