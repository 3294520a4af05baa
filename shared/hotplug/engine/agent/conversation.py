"""An agent's calls to its model, each made to fit the model's context and to leave out what its provider rejects."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count

from hotplug.engine.agent.caller import caller_config
from hotplug.engine.agent.summaries import Summariser, size_of
from hotplug.engine.agent.window import Compaction, Window
from hotplug.engine.agent.withholding import Mark, MarkStore, Suspects, is_refusal, is_rejection, unanswered_mark
from hotplug.engine.ctx.context import RunContext
from hotplug.engine.models.call import call_model
from hotplug.engine.scope import Scope
from hotplug.engine.threads.history import SUMMARY_KEY
from hotplug.extensions.protocols import Middleware
from hotplug.types.base import Json, encode
from hotplug.types.errors import ContextOverflow, ErrorInfo, ProviderError
from hotplug.types.messages import ChatRequest, Message, ToolDescriptor
from hotplug.types.specs import Agent

ROOM_PER_TOKEN = 3
"""The bytes of a request that each token of a model's context has room for.

A token has about four, so this leaves a quarter of the context for the answer and for error.
"""
MAX_COMPACTIONS = 8
"""For one model call. Each leaves a third of what there was."""


class Conversation:
    """Gets an agent's answers. A request that is too long is summarised, and a rejected one is sent with less."""

    def __init__(
        self,
        scope: Scope,
        agent: Agent,
        window: Window,
        tools: Sequence[ToolDescriptor],
        output_schema: dict[str, Json] | None,
        middleware: Sequence[Middleware],
    ) -> None:
        self._scope = scope
        self._window = window
        self._tools = tools
        self._schema = output_schema
        self._sampling = caller_config(scope).sampling
        extensions = scope.tree.extensions
        self._provider, *fallbacks = (
            scope.resolve(f"chat_provider:{name}") for name in (agent.model, *agent.fallbacks)
        )
        self._call = partial(call_model, fallbacks=fallbacks, middleware=middleware)
        self._room = extensions.derived((_room, self._provider), partial(_room, scope, self._provider))
        self._marks = MarkStore(scope, self._provider)
        self._is_first_call = True

    async def next_answer(self, index: int) -> Message:
        """The answer to the turn's model call number `index`, counted from 0."""
        if self._is_first_call and Suspects(self._window.turns.values()).exist():
            self._window.withheld = await self._marks.read()
        self._is_first_call = False
        try:
            return await self._answer_that_fits(f"model.{index}", index)
        except ProviderError as error:
            if not is_rejection(error):
                raise
            return await self._answer_with_less(index, error)

    async def _answer_with_less(self, index: int, error: ProviderError) -> Message:
        """Withholds more and more of what may have caused `error`, until the provider answers."""
        window = self._window
        numbers = count(1)
        for group in await self._suspects(index, error):
            for marks in _doubling(group):
                window.withheld |= frozenset(marks)
                try:
                    answer = await self._answer_that_fits(f"model.{index}.less.{next(numbers)}", index)
                except ProviderError as again:
                    if not is_rejection(again):
                        raise
                    error = again
                    continue
                # The groups before this one may be innocent, so the next turn shows them again.
                await self._marks.add(marks)
                if self._scope.first_time(f"withheld.{index}"):
                    self._scope.emit("agent.withheld", {"count": len(marks), "error": error.info.brief()}, "warning")
                return answer
        if is_refusal(error):
            await self._marks.add([unanswered_mark(window.key)])
        raise error

    async def _suspects(self, index: int, error: ProviderError) -> list[list[Mark]]:
        """A step, so that a replay tries the same, whatever the thread has stored since."""
        window = self._window

        async def find() -> list[list[Mark]]:
            suspects = Suspects(window.turns.values())
            if index:  # The provider took this turn's pictures before, and one may have expired since.
                suspects.add_attachments(window.key, window.own, answered=True)
            return suspects.ranked(error, window.withheld)

        return await self._scope.enter(f"suspects.{index}").step(find)

    async def _answer_that_fits(self, first_name: str, index: int) -> Message:
        name = first_name
        if self._room and self._crowded(name, self._room):
            await self._compact(f"compact.{name}", index, refused=False)
        for tried in range(1, MAX_COMPACTIONS + 1):
            request = ChatRequest(self._window.messages(), self._tools, self._schema, index, sampling=self._sampling)
            try:
                return (await self._call(self._scope.enter(name, self._provider), request)).message
            except ContextOverflow as error:
                overflow = error
            name = f"{first_name}.{tried}"
            if not await self._compact(f"compact.{name}", index, refused=True):
                break
        raise ContextOverflow(
            f"{overflow.message} Summarising cannot make it fit. Shorten the input, the instructions or the tool list."
        )

    def _crowded(self, name: str, room: int) -> bool:
        """A replay follows the record, whatever the sizes are now."""
        steps = self._scope.tree.journal.steps
        key = self._scope.key
        if f"{key}/compact.{name}" in steps:
            return True
        offered = len(encode([(tool.name, tool.description, tool.parameters) for tool in self._tools]))
        return f"{key}/{name}" not in steps and size_of(self._window.messages()) + offered > room

    async def _compact(self, name: str, index: int, *, refused: bool) -> bool:
        scope = self._scope.enter(name)
        window = self._window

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
            summary = window.state.thread.replace(made_in=scope.tree.record.created)
            await RunContext(scope).session.set(SUMMARY_KEY, summary)
        return done is not None


def _doubling(marks: list[Mark]) -> Iterator[list[Mark]]:
    """The first mark, the first 2, the first 4, and so on up to all of them."""
    size = 1
    while size < len(marks):
        yield marks[:size]
        size *= 2
    yield marks


def _room(scope: Scope, provider: str) -> int | None:
    """The bytes that a request may take, where the provider says."""
    extensions = scope.tree.extensions
    tokens = getattr(extensions.get(provider), "context_window", None) if extensions.chat_providers else None
    return tokens and tokens * ROOM_PER_TOKEN
