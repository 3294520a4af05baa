"""A chat provider with no model behind it, for tests, demos and benchmarks."""

import asyncio
import re
from collections.abc import AsyncIterator
from functools import cached_property
from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, model_validator

from hotplug.types.base import Json, StrictModel
from hotplug.types.errors import ProviderError
from hotplug.types.messages import ChatRequest, Chunk, Completion, ToolCall, Usage
from hotplug.types.specs import VERBATIM, ProviderOptions

_WORD = re.compile(r"\s*\S+\s*|\s+")
RESULT = "{{result}}"


class ScriptedCall(StrictModel):
    """A tool call that a scripted model makes."""

    name: str
    """The tool's name."""
    arguments: Json = {}
    """What the tool is given."""
    id: str = ""
    """The call's id. By default one is made."""


class ScriptedReply(StrictModel):
    """One answer of a scripted model. Plain text stands for a reply with that `text`."""

    text: str = ""
    """`{{result}}` in it stands for the last message that the model was sent, such as a tool's result."""
    tool_calls: tuple[ScriptedCall, ...] = ()
    """The calls that it asks for."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, reply: Json) -> Json:
        return {"text": reply} if isinstance(reply, str) else reply

    @cached_property
    def words(self) -> list[str]:
        return _WORD.findall(self.text)


class Scripted(ProviderOptions):
    """An agent's n-th model call in a run gets the n-th reply, streamed word by word. A word counts as a token."""

    counts_tokens: ClassVar[bool] = False
    """Its usage is made up, so it cannot show that a prompt was cut."""

    replies: Annotated[tuple[ScriptedReply, ...], Field(min_length=1), VERBATIM]
    """The answers, in order. A call past the last one fails."""
    delay: NonNegativeFloat = 0
    """Seconds before each word."""

    async def stream(self, request: ChatRequest) -> AsyncIterator[Chunk]:
        if request.index >= len(self.replies):
            raise ProviderError(f"The script has no reply for model call {request.index + 1}. Add one to `replies`.")
        reply = self.replies[request.index]
        words = (
            _WORD.findall(reply.text.replace(RESULT, request.messages[-1].text))
            if RESULT in reply.text
            else reply.words
        )
        for word in words:
            if self.delay:
                await asyncio.sleep(self.delay)
            yield word
        for call in reply.tool_calls:
            yield ToolCall(id=call.id, name=call.name, arguments=call.arguments)
        read = sum(message.text.count(" ") + 1 for message in request.messages)
        yield Completion(usage=Usage(input_tokens=read, output_tokens=len(words)), model="scripted")
