"""A run's input and a model's tool calls, in the forms that all the adapters use."""

from hotplug.types.base import Json, decode
from hotplug.types.errors import InvalidRequest
from hotplug.types.messages import Message, ToolCall, input_messages


def sent_messages(input: Json) -> list[Message]:
    """The messages of a run's input. What a framework would not get is refused, and never dropped."""
    messages = input_messages(input)
    for message in messages:
        if message.tool_calls or message.role == "tool":
            raise InvalidRequest("An agent of another framework takes no tool calls or results. Leave them out.")
        if message.has_attachments and message.role != "user":
            raise InvalidRequest("An agent of another framework takes images and files only in a user's message.")
    return messages


def tool_call(call_id: str | None, name: str, arguments: Json) -> ToolCall:
    """`arguments` may be JSON text. If that is no object it stays text, and the framework tells its model."""
    if isinstance(arguments, str):
        try:
            arguments = decode((arguments or "{}").encode())
        except ValueError:
            arguments = {"input": arguments}
    if not isinstance(arguments, dict):
        arguments = {} if arguments is None else {"input": arguments}
    return ToolCall(id=call_id or "", name=name, arguments=arguments)
