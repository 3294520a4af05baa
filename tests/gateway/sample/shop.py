from uuid import uuid4

from hotplug.types.messages import Completion, ToolCall, Usage


def charge() -> str:
    return f"receipt-{uuid4().hex}"


class Shopper:
    """Told to buy, it charges once. Then it calls each of the caller's tools, and says all that it has been told."""

    async def stream(self, request):
        called = {call.name for message in request.messages for call in message.tool_calls}
        told = [message.text for message in request.messages if message.role != "assistant" and not message.is_error]
        callers_tools = [tool.name for tool in request.tools if tool.name not in {"charge", *called}]
        finish = "stop"
        if "buy" in told and "charge" not in called:
            yield ToolCall(name="charge")
        elif callers_tools:
            yield "One moment."
            for name in callers_tools:
                yield ToolCall(name=name, arguments={"city": "Oslo"})
        elif request.output_schema:
            yield '{"city": "Oslo"}'
        elif told[-1] == "repeat":
            yield next(message.text for message in reversed(request.messages) if message.role == "assistant")
        else:
            yield "|".join(told)[: request.sampling.max_tokens]
            finish = "length" if request.sampling.max_tokens else "stop"
        yield Completion(finish, Usage(input_tokens=10, output_tokens=1))


shopper = Shopper()
