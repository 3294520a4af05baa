"""Makes each tool call of a `ToolNode` a step."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallWithContext
from langgraph.runtime import Runtime
from langgraph.types import interrupt

from hotplug.engine.code.hosted import PAUSED_OUTPUT, TOLD_TO_MODEL, current_run, error_text
from hotplug.plugins.frameworks.inputs import tool_call
from hotplug.plugins.frameworks.langgraph_outcomes import PLACE, Outcome
from hotplug.plugins.frameworks.langgraph_state import unpack
from hotplug.types.base import Json
from hotplug.types.errors import ToolError, Unsupported

_TOOL_CALLS: ContextVar[dict[tuple[str, ...], "_ToolCall"]] = ContextVar("tool_calls")
"""Those of the whole run, by place, position in the node and id. A model may give several calls one id."""
_NODE_CALLS: ContextVar[list["asyncio.Task[Any]"]] = ContextVar("node_calls")
"""Those that the running node has begun, in order."""


@dataclass
class _ToolCall:
    """When one call of a `ToolNode` pauses, LangGraph later makes them all again. This keeps each to one run."""

    latest: "asyncio.Task[Any] | None" = None
    questions: int = 0
    """How many of the node's questions were this call's."""


@contextmanager
def remembering_calls() -> Iterator[None]:
    token = _TOOL_CALLS.set({})
    try:
        yield
    finally:
        for call in _TOOL_CALLS.get().values():
            if call.latest:
                call.latest.cancel()
        _TOOL_CALLS.reset(token)


class SteppedToolNode(Runnable[Any, Any]):
    """Stands in for a `ToolNode`, which takes `awrap_tool_call` only as it is made.

    A `ToolNode` of our own finds the calls and joins their results. The app's runs each call, with its own wrappers
    and its own handling of errors.
    """

    def __init__(self, original: ToolNode) -> None:
        self._original = original
        self._messages_key = _messages_key(original)
        self._splitter = ToolNode(
            [], messages_key=self._messages_key, handle_tool_errors=False, awrap_tool_call=self._call_as_step
        )

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        raise Unsupported("A hosted graph runs only through `astream`.")

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        _NODE_CALLS.set([])  # A retry or a fallback counts from the start too, and so finds the calls that finished.
        return await self._splitter.ainvoke(input, config, **kwargs)

    async def _call_as_step(self, request: Any, execute: object) -> Any:
        calls = _NODE_CALLS.get()
        key = (*PLACE.get(), str(len(calls)), request.tool_call["id"])
        call = _TOOL_CALLS.get().setdefault(key, _ToolCall())
        before = calls[-1] if calls else None
        calls.append(asyncio.create_task(_once(call, request.tool_call, partial(self._call, request), before)))
        return await calls[-1]

    async def _call(self, request: Any) -> Any:
        """Gives a `ToolMessage` or a `Command`, or a list of them."""
        one_call: ToolCallWithContext = {
            "__type": "tool_call_with_context",
            "tool_call": request.tool_call,
            "state": request.state,
        }
        output = await self._original.ainvoke(one_call, request.runtime.config)
        updates = output if isinstance(output, list) else [output]
        results: list[Any] = []
        for update in updates:
            if isinstance(update, dict):
                results += update[self._messages_key]
            else:
                results.append(update)
        return results[0] if len(results) == 1 else results


class _StateWithNoCalls:
    """Under any key, it has a message that calls no tool."""

    def __getattr__(self, key: str) -> list[AIMessage]:
        return [AIMessage("")]


def _messages_key(node: ToolNode) -> str:
    """The node has no public field for it, but puts its results under that key."""
    (key,) = node.invoke(_StateWithNoCalls(), runtime=Runtime())
    return str(key)


async def _once(
    call: _ToolCall, asked: Mapping[str, Any], work: Callable[[], Awaitable[Any]], before: Awaitable[Any] | None
) -> Any:
    """A node's calls start together, but ask one after another, each after the call `before` it has ended.

    They share one list of answers, so in any other order a call could take the answer that was meant for another.
    """
    is_new = call.latest is None
    call.latest = call.latest or asyncio.create_task(_tool_step(asked, work, 0))
    await asyncio.wait([call.latest])
    has_failed = call.latest.exception() is not None
    if before:
        await before
    if has_failed and not is_new:
        call.latest = asyncio.create_task(_tool_step(asked, work, call.questions))
    elif not is_new:
        _skip_answers(call.questions)
    try:
        return await asyncio.shield(call.latest)
    except GraphInterrupt:
        call.questions += 1
        raise


def _skip_answers(count: int) -> None:
    for _ in range(count):
        interrupt(None)


async def _tool_step(asked: Mapping[str, Any], work: Callable[[], Awaitable[Any]], answers: int) -> Any:
    call = tool_call(asked["id"], asked["name"], asked["args"])
    outcome = Outcome(work)
    try:
        output = outcome.give(await current_run().tool(call, outcome.record, _shown))
    except TOLD_TO_MODEL as error:
        output = ToolMessage(error_text(error), name=call.name, tool_call_id=call.id, status="error", id=call.id)
    if not outcome.has_run:
        _skip_answers(answers)
    if isinstance(output, ToolMessage):  # A backtest gives it the result of a call with another id.
        output.tool_call_id = call.id
    return output


def _shown(recorded: Json) -> Json:
    if "interrupts" in recorded:
        return PAUSED_OUTPUT
    output = unpack(recorded["output"]) if "output" in recorded else None
    if not isinstance(output, ToolMessage):
        return None
    return ToolError(str(output.text)) if output.status == "error" else output.content
