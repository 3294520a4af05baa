"""Tool calls as every provider accepts them, whichever model made them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2b

from hotplug.types.base import Json, as_text, decode
from hotplug.types.messages import ChatRequest, Message, ToolCall

PORTABLE = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def _digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=6).hexdigest()


def wire_name(name: str) -> str:
    """MCP allows dots and longer names, and a model can make up any name at all."""
    return name if PORTABLE.fullmatch(name) else f"{re.sub(r'[^a-zA-Z0-9_-]', '_', name)[:50]}_{_digest(name)}"


def received_call(request: ChatRequest, id: str, name: str, arguments: str) -> ToolCall:
    """Arguments that are no JSON object stay text, which no tool accepts."""
    value: Json = arguments
    with suppress(ValueError):
        value = decode(arguments.strip() or "null")
    name = next((tool.name for tool in request.tools if wire_name(tool.name) == name), name)
    return ToolCall(
        id=id, name=name, arguments={} if value is None else value if isinstance(value, dict) else arguments
    )


def sendable(request: ChatRequest, valid_id: re.Pattern[str] = PORTABLE) -> Iterator[Message]:
    """The messages, each call with a valid name, an object for arguments, and a valid id that is its alone."""
    taken: set[str] = set()
    renamed: dict[str | None, str] = {}

    def mended(call: ToolCall) -> ToolCall:
        id = call.id if valid_id.fullmatch(call.id) and call.id not in taken else f"call_{_digest(str(len(taken)))}"
        taken.add(id)
        renamed[call.id] = id
        arguments = call.arguments if isinstance(call.arguments, dict) else {"invalid_json": as_text(call.arguments)}
        return ToolCall(id=id, name=wire_name(call.name), arguments=arguments)

    for message in request.messages:
        if message.tool_calls:
            yield message.replace(tool_calls=tuple(map(mended, message.tool_calls)))
        elif message.role == "tool":
            yield message.replace(tool_call_id=renamed.get(message.tool_call_id, message.tool_call_id))
        elif message.role != "assistant" or message.text.strip():
            yield message
