"""An agent's calls to its model, each made to fit the model's context."""

from collections.abc import Sequence
from functools import partial

from hotplug.engine.agent.summaries import Summariser, size_of
from hotplug.engine.agent.window import Compaction, Window
from hotplug.engine.context import RunContext
from hotplug.engine.history import SUMMARY_KEY
from hotplug.engine.models.call import call_model
from hotplug.engine.scope import Scope
from hotplug.extensions.protocols import Middleware
from hotplug.types.base import encode
from hotplug.types.errors import ContextOverflow, ErrorInfo
from hotplug.types.messages import ChatRequest, Message, ToolDescriptor
from hotplug.types.specs import Agent

BYTES_A_TOKEN = 3
"""A token has about four, so this leaves a quarter of the context for the answer and for error."""
MAX_COMPACTIONS = 8
"""For one model call. Each leaves a third of what there was."""


class Conversation:
    def __init__(
        self,
        scope: Scope,
        agent: Agent,
        window: Window,
        tools: Sequence[ToolDescriptor],
        middleware: Sequence[Middleware],
    ) -> None:
        self._scope = scope
        self._window = window
        self._tools = tools
        self._schema = agent.output_schema
        extensions = scope.tree.extensions
        self._provider, *fallbacks = (
            scope.resolve(f"chat_provider:{name}") for name in (agent.model, *agent.fallbacks)
        )
        self._call = partial(call_model, fallbacks=fallbacks, middleware=middleware)
        self._room = extensions.derived((_room, self._provider), partial(_room, scope, self._provider))

    async def next_answer(self, index: int) -> Message:
        name = f"model.{index}"
        if self._room and self._crowded(name, self._room):
            await self._compact(f"compact.{name}", index, refused=False)
        for tried in range(1, MAX_COMPACTIONS + 1):
            request = ChatRequest(self._window.messages(), self._tools, self._schema, index)
            try:
                return (await self._call(self._scope.enter(name, self._provider), request)).message
            except ContextOverflow as error:
                name, refusal = f"model.{index}.{tried}", error
            if not await self._compact(f"compact.{name}", index, refused=True):
                break
        raise ContextOverflow(
            f"{refusal.message} Summarising cannot make it fit. Shorten the input, the instructions or the tool list."
        )

    def _crowded(self, name: str, room: int) -> bool:
        """A replay follows the record, whatever the sizes are now."""
        steps, key = self._scope.tree.journal.steps, self._scope.key
        if f"{key}/compact.{name}" in steps:
            return True
        offered = len(encode([(tool.name, tool.description, tool.parameters) for tool in self._tools]))
        return f"{key}/{name}" not in steps and size_of(self._window.messages()) + offered > room

    async def _compact(self, name: str, index: int, *, refused: bool) -> bool:
        scope, window = self._scope.enter(name), self._window

        async def ask(step: str, messages: list[Message]) -> Message:
            request = ChatRequest(messages, index=index, purpose="summary")
            inner = scope.enter(step, self._provider)
            inner.run = inner.run.replace(parent_span_id=self._scope.run.span_id)
            return (await self._call(inner, request)).message

        async def work() -> Compaction | None:
            size = size_of(window.messages())
            room = min(size, self._room or size)
            return await window.compacted(Summariser(ask, room * 3 // 4), keep=room // 3, refused=refused)

        def report(done: Compaction | None, error: ErrorInfo | None) -> None:
            if done:
                self._scope.emit("agent.compacted", {"turns": done.thread.turns, "messages": done.own})

        before = window.state.thread
        if done := await scope.step(work, report, lambda value: value and Compaction.model_validate(value)):
            window.apply(done)
        if window.state.thread != before:
            await RunContext(scope).session.set(SUMMARY_KEY, window.state.thread)
        return done is not None


def _room(scope: Scope, provider: str) -> int | None:
    """The bytes that a request may take, where the provider says."""
    extensions = scope.tree.extensions
    tokens = getattr(extensions.get(provider), "context_window", None) if extensions.chat_providers else None
    return tokens and tokens * BYTES_A_TOKEN
