"""A model that follows a script, and objects when the code under test does not."""

from collections import deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from hotplug.plugins.providers.scripted import Scripted
from hotplug.types.base import Json, as_text
from hotplug.types.errors import ProviderError
from hotplug.types.messages import ChatRequest, Chunk, ToolCall

Line: TypeAlias = str | dict[str, Json] | ToolCall | Sequence[ToolCall] | Exception
"""One reply: text, an object to send as JSON text, one or several tool calls, or an error to raise."""


def tool_call(name: str, /, **arguments: Json) -> ToolCall:
    return ToolCall(name=name, arguments=arguments)


class ScriptedModel:
    """Each call takes the next reply, whichever run or agent makes it. Text is streamed word by word."""

    retries = 0
    counts_tokens = False
    """Its usage is made up."""

    def __init__(self, *replies: Line) -> None:
        self.requests: list[ChatRequest] = []
        """What the model was sent, call by call."""
        self._left = deque(replies)
        self._scripted = len(replies)

    async def stream(self, request: ChatRequest) -> AsyncIterator[Chunk]:
        self.requests.append(request)
        if not self._left:
            last = request.messages[-1].text[:200]
            raise ProviderError(f"The script has no reply for call {len(self.requests)}, which ends: {last!r}")
        line = self._left.popleft()
        if isinstance(line, Exception):
            raise line
        async for chunk in Scripted.model_validate({"replies": [_reply(line)]}).stream(replace(request, index=0)):
            yield chunk

    def assert_finished(self) -> None:
        """Fails unless there was exactly one call for each reply."""
        __tracebackhide__ = True
        if len(self.requests) != self._scripted:
            unused = f" Unused: {list(self._left)!r}" if self._left else ""
            raise AssertionError(f"The model had {self._scripted} replies and {len(self.requests)} calls.{unused}")


def _reply(line: str | dict[str, Json] | ToolCall | Sequence[ToolCall]) -> Json:
    if isinstance(line, str | dict):
        return as_text(line)
    calls = [line] if isinstance(line, ToolCall) else line
    return {"tool_calls": [call.model_dump(include={"id", "name", "arguments"}) for call in calls]}
