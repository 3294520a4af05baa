"""One model call as a step: stream the answer, emit its deltas, and put it together."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import cast

from hotplug.data.base import Json
from hotplug.data.errors import ErrorInfo, IncompleteAnswer, ProviderError, ProviderUnavailable, Unsupported
from hotplug.data.messages import ChatRequest, Chunk, Completion, Message, Reasoning, Reply, ToolCall
from hotplug.engine.scope import Scope, as_failure
from hotplug.events.redaction import Holdback, concealed
from hotplug.extensions.protocols import ChatProvider

BREATH = 128
"""How many chunks a provider that never waits may yield before other runs get a turn."""


async def call_model(scope: Scope, request: ChatRequest) -> Reply:
    """`scope` is the call's own, and its component the chat provider."""
    answer = _Answer(scope, f"m{scope.run.span_id}-{scope.tree.journal.lease.attempt}")

    async def work() -> Reply:
        scope.emit("model.started", {"call_id": answer.call_id})
        if not scope.tree.extensions.chat_providers:
            raise Unsupported(
                "No chat provider is registered. Add one under chat_providers in the manifest, "
                "or with extensions.chat_providers.register(name, provider)."
            )
        await answer.read(scope.lookup(scope.component or ""), request)
        return answer.reply(request)

    def report(reply: Reply | None, error: ErrorInfo | None) -> None:
        if reply is None:
            if scope.tree.ending and answer.text:
                scope.remember("partial", Message(role="assistant", content="".join(answer.text), incomplete=True))
            scope.emit("model.failed", {"call_id": answer.call_id, "error": error and error.brief()}, "error")
        else:
            sensitive = {tool.name: tool.sensitive for tool in request.tools} if reply.message.tool_calls else {}
            scope.emit("model.completed", {"call_id": answer.call_id, **_shown(reply, sensitive)})

    return await scope.step(work, report, Reply.model_validate)


def _shown(reply: Reply, sensitive: Mapping[str, tuple[str, ...]]) -> dict[str, Json]:
    calls = [
        {
            "id": call.id,
            "name": call.name,
            "arguments": concealed("arguments", call.arguments, sensitive.get(call.name, ())),
        }
        for call in reply.message.tool_calls
    ]
    return {"text": reply.message.text, "tool_calls": calls, "model": reply.model, "usage": reply.usage.model_dump()}


class _Answer:
    """One try's answer, as it arrives."""

    def __init__(self, scope: Scope, call_id: str) -> None:
        self.call_id = call_id
        self.text: list[str] = []
        self._scope = scope
        self._calls: list[ToolCall] = []
        self._completion = Completion()
        self._holdbacks = {"model.reasoning": Holdback(), "model.delta": Holdback()}

    async def read(self, provider: ChatProvider, request: ChatRequest) -> None:
        silence = self._scope.policy.provider_silence
        clock, count, size = asyncio.get_running_loop().time, 0, 0
        renewed = clock()
        try:
            stream = cast("AsyncGenerator[Chunk, None]", provider.stream(request))
            async with asyncio.timeout(silence) as quiet, aclosing(stream):
                async for chunk in stream:
                    size += self._add(chunk)
                    if (now := clock()) > renewed + silence / 100:  # Moving a timer costs more than a delta does.
                        quiet.reschedule((renewed := now) + silence)
                    if not (count := count + 1) % BREATH:
                        self._scope.policy.check_size(size, "The model's answer")
                        await self._scope.tree.journal.writer.breathe()
        except TimeoutError as error:
            raise ProviderUnavailable(f"{self._scope.component} sent nothing for {silence:g} s.") from error
        except Exception as error:
            raise as_failure(error, ProviderError) from error
        for kind, holdback in self._holdbacks.items():
            if holdback.held:
                self._scope.emit(kind, {"call_id": self.call_id, "text": holdback.held})

    def _add(self, chunk: Chunk) -> int:
        if isinstance(chunk, str):
            if chunk:
                self.text.append(chunk)
            return self._emit("model.delta", chunk)
        if isinstance(chunk, Reasoning):
            return self._emit("model.reasoning", chunk.text)
        if isinstance(chunk, ToolCall):
            self._calls.append(chunk)
        else:
            self._completion = chunk
        return 0

    def _emit(self, kind: str, text: str) -> int:
        if safe := self._holdbacks[kind].feed(text):
            self._scope.emit(kind, {"call_id": self.call_id, "text": safe})
        return len(text)

    def reply(self, request: ChatRequest) -> Reply:
        completion = self._completion
        self._scope.spent = completion.usage
        if completion.finish != "stop":
            cause = "its token limit. Raise max_tokens" if completion.finish == "length" else "its content filter"
            raise IncompleteAnswer(f"The model's answer was cut short by {cause}.")
        message = Message(role="assistant", content="".join(self.text), tool_calls=self._identified(request))
        return Reply(message=message, usage=completion.usage, model=completion.model)

    def _identified(self, request: ChatRequest) -> tuple[ToolCall, ...]:
        """The calls, each with an id that no other call in the conversation has."""
        taken = (
            {"", *(call.id for message in request.messages for call in message.tool_calls)} if self._calls else set()
        )
        calls = []
        for index, call in enumerate(self._calls):
            if call.id in taken:
                call = call.model_copy(update={"id": f"call_{self._scope.run.span_id}{index}"})
            taken.add(call.id)
            calls.append(call)
        return tuple(calls)
