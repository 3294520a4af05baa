"""A run's input and a model's tool calls, in the forms that all the adapters use."""

from hotplug.types.base import Json, decode
from hotplug.types.errors import InvalidRequest
from hotplug.types.messages import ToolCall, input_messages


def text_messages(input: Json) -> list[tuple[str, str]]:
    """The role and the text of each message. What a framework would not get is refused, and never dropped."""
    messages = input_messages(input)
    for message in messages:
        has_only_text = isinstance(message.content, str) or all(part.type == "text" for part in message.content)
        if not has_only_text or message.tool_calls or message.role == "tool":
            raise InvalidRequest("An agent of another framework takes messages of text only. Leave the rest out.")
    return [(message.role, message.text) for message in messages]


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
