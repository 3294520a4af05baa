"""Shapes a request so that every model server accepts it, whichever models and callers wrote its history.

Each provider calls `shaped`, and then only translates the result into its API's own form.
"""

import re
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from hashlib import blake2b

from hotplug.engine.models.tool_schemas import portable_output, portable_parameters
from hotplug.types.base import Json, as_text, decode
from hotplug.types.messages import ChatRequest, Message, ToolCall, ToolDescriptor

PORTABLE = re.compile(r"[a-zA-Z0-9_-]{1,64}")

_PORTABLE_TOOLS: dict[int, ToolDescriptor] = {}
"""By the `id` of the original, which cannot be hashed. An entry goes when its original does."""


def shaped(request: ChatRequest, valid_id: re.Pattern[str] = PORTABLE) -> ChatRequest:
    """The request as it is sent.

    - Only the first message can be a system message, and only tool results follow a message of their own role.
    - Each call has a valid name, an object for arguments, and an id of its own that matches `valid_id`.
    - Each tool has a valid name, and a schema that servers accept.
    - `output_schema` is set only if the server should enforce it.
    """
    return replace(
        request,
        messages=_merged(_with_valid_calls(request.messages, valid_id)),
        tools=[_portable_tool(tool) for tool in request.tools],
        output_schema=_enforceable_schema(request),
    )


def wire_name(name: str) -> str:
    """A tool's name as servers accept it. MCP allows dots and longer names, and a model can make up any name."""
    if PORTABLE.fullmatch(name):
        return name
    readable = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:50]
    return f"{readable}_{_digest(name)}"


def received_call(request: ChatRequest, id: str, name: str, arguments: str) -> ToolCall:
    """A model's call, under the tool's own name. Arguments that are no JSON object stay text, which no tool accepts."""
    name = next((tool.name for tool in request.tools if wire_name(tool.name) == name), name)
    with suppress(ValueError):
        value = decode(arguments.strip() or "null")
        if value is None or isinstance(value, dict):
            return ToolCall(id=id, name=name, arguments=value or {})
    return ToolCall(id=id, name=name, arguments=arguments)


def _digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=6).hexdigest()


def _portable_tool(tool: ToolDescriptor) -> ToolDescriptor:
    """Worked out once for each descriptor, since every request of an agent offers the same ones."""
    key = id(tool)
    if key not in _PORTABLE_TOOLS:
        _PORTABLE_TOOLS[key] = tool.replace(name=wire_name(tool.name), parameters=portable_parameters(tool.parameters))
        weakref.finalize(tool, _PORTABLE_TOOLS.pop, key)
    return _PORTABLE_TOOLS[key]


def _enforceable_schema(request: ChatRequest) -> Json:
    """Beside tools, some servers would hold the model to the schema, and so keep it from calling any."""
    schema = request.output_schema
    if request.tools or not schema or schema.get("type") != "object":
        return None
    return portable_output(schema)


def _with_valid_calls(messages: Iterable[Message], valid_id: re.Pattern[str]) -> Iterator[Message]:
    """Also leaves out answers that are blank."""
    taken: set[str] = set()
    renamed: dict[str | None, str] = {}

    def valid_call(call: ToolCall) -> ToolCall:
        id = call.id
        if id in taken or not valid_id.fullmatch(id):
            id = f"call_{_digest(str(len(taken)))}"
        taken.add(id)
        renamed[call.id] = id
        arguments = call.arguments if isinstance(call.arguments, dict) else {"invalid_json": as_text(call.arguments)}
        name = wire_name(call.name)
        if id == call.id and name == call.name and arguments is call.arguments:
            return call
        return ToolCall(id=id, name=name, arguments=arguments)

    for message in messages:  # Nearly all are valid as they are, and a copy of each would cost more than the check.
        if message.tool_calls:
            calls = tuple(map(valid_call, message.tool_calls))
            yield message if calls == message.tool_calls else message.replace(tool_calls=calls)
        elif message.role == "tool":
            call_id = renamed.get(message.tool_call_id, message.tool_call_id)
            yield message if call_id == message.tool_call_id else message.replace(tool_call_id=call_id)
        elif message.role != "assistant" or message.text.strip():
            yield message


def _merged(messages: Iterable[Message]) -> list[Message]:
    """Makes one message of neighbours that have the same role.

    A late system message becomes the user's. Moving it to the top would change the start of the conversation, on
    which the provider's cache and the model's earlier thinking depend.
    """
    groups: list[list[Message]] = []
    for message in messages:
        previous_role = groups[-1][0].role if groups else None
        if message.role == "system" and previous_role not in (None, "system"):
            message = message.replace(role="user")
        if message.role == previous_role and message.role != "tool":
            groups[-1].append(message)
        else:
            groups.append([message])
    return [_joined(group) for group in groups]


def _joined(group: list[Message]) -> Message:
    """Opaque data belongs to one message, so a joined message has none."""
    if len(group) == 1:
        return group[0]
    return Message(
        role=group[0].role,
        content=[part for message in group if message.content for part in message.parts],
        tool_calls=tuple(call for message in group for call in message.tool_calls),
    )


def paragraphs(message: Message) -> str:
    """The message's text, with a blank line between its parts."""
    if isinstance(message.content, str):
        return message.content
    return "\n\n".join(part.text for part in message.content if part.type == "text")
