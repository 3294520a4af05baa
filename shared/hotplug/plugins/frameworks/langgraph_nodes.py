"""Copies a graph so that each of its nodes is a step, and in a `ToolNode` each tool call."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from functools import partial, wraps
from types import MethodType
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.graph import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt

from hotplug.engine.code.hosted import TOLD_TO_MODEL, current_run, error_text
from hotplug.plugins.frameworks.entries import HostedNode
from hotplug.plugins.frameworks.inputs import tool_call
from hotplug.plugins.frameworks.langgraph_state import pack, unpack
from hotplug.plugins.frameworks.langgraph_updates import give_ids, message_keys, updated_keys, with_message_objects
from hotplug.types.base import Json
from hotplug.types.errors import InvalidManifest, ToolError, Unsupported

_PLACE: ContextVar[tuple[str, ...]] = ContextVar("place", default=())
"""The task that is running, below those of the graphs around it. Unlike a task's id, it is the same on replay."""
_TOOL_CALLS: ContextVar[dict[tuple[str, ...], "_ToolCall"]] = ContextVar("tool_calls")
"""Those of the whole run, by place, position in the node and id. A model may give several calls one id."""
_NODE_CALLS: ContextVar[list["asyncio.Task[Any]"]] = ContextVar("node_calls")
"""Those that the running node has begun, in order."""
_UPDATED: ContextVar[set[str]] = ContextVar("updated")
"""The keys of the state that the run's steps have set."""


class GraphCopier:
    """Makes the copy, subgraphs included, and notes the names that it meets."""

    def __init__(self, options: Mapping[str, HostedNode]) -> None:
        self._options = options
        self.node_names: set[str] = set()
        self.tool_names: set[str] = set()

    def copy_of(self, graph: Any, parent_keys: Collection[str] = ()) -> Any:
        """`parent_keys` are the `message_keys` of the graph around this one."""
        is_langchain_agent = (graph.config or {}).get("metadata", {}).get("ls_integration") == "langchain_create_agent"
        keys = message_keys(graph)
        convert = partial(with_message_objects, keys=keys, parent_keys=parent_keys)
        nodes = dict(graph.nodes)
        for name in nodes.keys() - {START}:
            self.node_names.add(name)
            work = nodes[name].bound
            if isinstance(work, CompiledStateGraph):
                subgraph = self.copy_of(work, keys)
                nodes[name] = nodes[name].copy({"bound": _Node(name, subgraph), "subgraphs": [subgraph]})
                continue
            usual = HostedNode(read_only=is_langchain_agent and name == "model" and _only_asks_a_model(work))
            as_step = partial(_Node, name, options=self._options.get(name, usual), convert=convert)
            node = _Node(name, self._with_steps(name, work, as_step)) if _holds_tool_node(work) else as_step(work)
            nodes[name] = nodes[name].copy({"bound": node})
        return graph.copy({"nodes": nodes})

    def _with_steps(self, name: str, work: Any, as_step: Callable[[Any], "_Node"]) -> Any:
        """Copies a `ToolNode` and what wraps it. Each tool call is a step, and so is a fallback of another kind."""
        if not _holds_tool_node(work):
            return as_step(work)
        if isinstance(work, ToolNode):
            if work._wrap_tool_call and not work._awrap_tool_call:
                raise InvalidManifest(
                    f"The tool calls of node {name!r} cannot be steps, since its `wrap_tool_call` is sync. "
                    "Give the ToolNode an `awrap_tool_call` too."
                )
            self.tool_names.update(work.tools_by_name)
            return _with_stepped_calls(work)
        if isinstance(work, RunnableBindingBase):
            return work.model_copy(update={"bound": self._with_steps(name, work.bound, as_step)})
        if isinstance(work, RunnableWithFallbacks):
            first, *fallbacks = (self._with_steps(name, each, as_step) for each in work.runnables)
            return work.model_copy(update={"runnable": first, "fallbacks": fallbacks})
        raise InvalidManifest(
            f"The tool calls of node {name!r} cannot be steps, since its ToolNode is inside a {type(work).__name__}. "
            "Make the ToolNode a node of its own."
        )


def _holds_tool_node(work: object) -> bool:
    """Looks through runnables that are made of others, and not into functions or graphs."""
    if isinstance(work, ToolNode):
        return True
    if isinstance(work, Runnable) and not isinstance(work, CompiledStateGraph):
        work = vars(work)
    if isinstance(work, dict):
        work = list(work.values())
    return isinstance(work, list | tuple) and any(map(_holds_tool_node, work))


def _only_asks_a_model(model_node: Any) -> bool:
    """Whether the `model` node of `create_agent` has no middleware, and no MCP server for its provider to call.

    Only the node's closure says so. With a closure of another shape, the answer is no.
    """
    parts = inspect.getclosurevars(model_node.afunc).nonlocals
    if not {"awrap_model_call_handler", "default_tools", "model"} <= parts.keys() or parts["awrap_model_call_handler"]:
        return False
    model = parts["model"]
    settings = {**vars(model), **getattr(model, "model_kwargs", {}), **getattr(model, "kwargs", {})}
    tools = [tool for tool in (*parts["default_tools"], *(settings.get("tools") or ())) if isinstance(tool, dict)]
    has_mcp_tool = any(str(tool.get("type")).startswith("mcp") or "mcp_servers" in tool for tool in tools)
    return not has_mcp_tool and not settings.get("mcp_servers")


@contextmanager
def noting_updates() -> Iterator[set[str]]:
    """Gives the keys of the state that steps set while it lasts."""
    token = _UPDATED.set(set())
    try:
        yield _UPDATED.get()
    finally:
        _UPDATED.reset(token)


def _unchanged(output: Any) -> Any:
    return output


class _Node(Runnable[Any, Any]):
    """Stands in for a node's work. With no options it is not a step itself, since its parts are."""

    def __init__(
        self,
        name: str,
        work: Runnable[Any, Any],
        options: HostedNode | None = None,
        convert: Callable[[Any], Any] = _unchanged,
    ) -> None:
        self.name: str = name
        self._work = work
        self._options = options
        self._convert = convert

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        raise Unsupported("A hosted graph runs only through `astream`.")

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        metadata = (config or {})["metadata"]
        token = _PLACE.set((*_PLACE.get(), f"{metadata['langgraph_step']} {list(metadata['langgraph_path'])}"))
        try:
            work = partial(self._work.ainvoke, input, config, **kwargs)
            return await (self._step(work, self._options) if self._options else work())
        finally:
            _PLACE.reset(token)

    async def _step(self, work: Callable[[], Awaitable[Any]], options: HostedNode) -> Any:
        outcome = _Outcome(work, self._convert)
        recorded = await current_run().step(
            self.name, _PLACE.get(), outcome.record, idempotent=options.idempotent, read_only=options.read_only
        )
        return outcome.give(recorded)


class _Outcome:
    """What a node or a tool came to. LangGraph raises to pause or to jump, and those are results, not failures."""

    def __init__(self, work: Callable[[], Awaitable[Any]], convert: Callable[[Any], Any] = _unchanged) -> None:
        self._convert = convert
        self._work = work
        self._raised: Exception | None = None
        self.has_run = False

    async def record(self) -> Json:
        self.has_run = True
        try:
            output = await self._work()
        except GraphInterrupt as pause:
            self._raised = pause
            return {"interrupts": pack(list(pause.args[0]))}
        except ParentCommand as jump:
            return {"parent_command": self._packed(jump.args[0])}
        return {"output": self._packed(output)}

    def _packed(self, output: Any) -> Json:
        output = self._convert(output)
        give_ids(output)
        return pack(output)

    def give(self, recorded: Json) -> Any:
        if self._raised:
            raise self._raised
        if "interrupts" in recorded:
            question, *_ = unpack(recorded["interrupts"])
            while True:  # This returns each answer that the task has had, and then raises.
                interrupt(question.value, response_schema=question.response_schema)
        is_jump = "parent_command" in recorded
        output = unpack(recorded["parent_command" if is_jump else "output"])
        _UPDATED.get().update(updated_keys(output))
        if is_jump:
            raise ParentCommand(output)
        return output


# Tool calls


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


def _with_stepped_calls(original: Any) -> Any:
    """A `ToolNode` takes `awrap_tool_call` only as it is made, so the copy gets it as the attribute that holds it."""

    async def around(request: Any, execute: Callable[[Any], Awaitable[Any]]) -> Any:
        own_wrapper = original._awrap_tool_call
        work = partial(own_wrapper, request, execute) if own_wrapper else partial(execute, request)
        calls = _NODE_CALLS.get()
        call = _TOOL_CALLS.get().setdefault((*_PLACE.get(), str(len(calls)), request.tool_call["id"]), _ToolCall())
        calls.append(asyncio.create_task(_once(call, request.tool_call, work, calls[-1] if calls else None)))
        return await calls[-1]

    @wraps(original.afunc.__func__)
    async def make_calls(*args: Any, **kwargs: Any) -> Any:
        _NODE_CALLS.set([])  # A retry or a fallback counts from the start too, and so finds the calls that finished.
        return await original.afunc.__func__(*args, **kwargs)

    node = copy(original)
    node.afunc = MethodType(make_calls, node)
    node._awrap_tool_call = around
    return node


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
    call, outcome = tool_call(asked["id"], asked["name"], asked["args"]), _Outcome(work)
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
    output = unpack(recorded["output"]) if "output" in recorded else None
    if not isinstance(output, ToolMessage):
        return None
    return ToolError(str(output.text)) if output.status == "error" else output.content
