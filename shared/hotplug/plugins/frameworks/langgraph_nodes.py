"""Copies a graph so that each of its nodes is a step, and in a `ToolNode` each tool call."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.graph import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode

from hotplug.engine.code.hosted import current_run
from hotplug.plugins.frameworks.entries import HostedNode
from hotplug.plugins.frameworks.langgraph_outcomes import PLACE, Outcome, unchanged
from hotplug.plugins.frameworks.langgraph_tools import SteppedToolNode
from hotplug.plugins.frameworks.langgraph_updates import message_keys, with_message_objects
from hotplug.types.errors import InvalidManifest, Unsupported


class GraphCopier:
    """Makes the copy, subgraphs included, and notes the names that it meets."""

    def __init__(self, options: Mapping[str, HostedNode]) -> None:
        self._options = options
        self.node_names: set[str] = set()
        self.tool_names: set[str] = set()
        self.kept_namespaces: list[str] = []
        """Of the graphs whose state lasts across turns: the outermost, and subgraphs with `checkpointer=True`."""

    def copy_of(self, graph: Any, path: tuple[str, ...] = (), parent_keys: Collection[str] = ()) -> Any:
        """`path` has the nodes that lead to a subgraph. `parent_keys` are the `message_keys` of the graph around it."""
        if not path or graph.checkpointer is True:
            self.kept_namespaces.append("|".join(path))
        is_langchain_agent = (graph.config or {}).get("metadata", {}).get("ls_integration") == "langchain_create_agent"
        keys = message_keys(graph)
        convert = partial(with_message_objects, keys=keys, parent_keys=parent_keys)
        nodes = dict(graph.nodes)
        for name in nodes.keys() - {START}:
            self.node_names.add(name)
            work = nodes[name].bound
            if isinstance(work, CompiledStateGraph):
                subgraph = self.copy_of(work, (*path, name), keys)
                nodes[name] = nodes[name].copy({"bound": _Node(name, subgraph), "subgraphs": [subgraph]})
                continue
            usual = HostedNode(idempotent=True) if is_langchain_agent and name == "model" else HostedNode()
            as_step = partial(_Node, name, options=self._options.get(name, usual), convert=convert)
            node = _Node(name, self._with_steps(name, work, as_step)) if _holds_tool_node(work) else as_step(work)
            nodes[name] = nodes[name].copy({"bound": node})
        # With a cache, a replay would skip a node that has a step, and a backtest would leave its results there.
        return graph.copy({"nodes": nodes, "cache": None})

    def _with_steps(self, name: str, work: Any, as_step: Callable[[Any], "_Node"]) -> Any:
        """Copies a `ToolNode` and what wraps it. Each tool call is a step, and so is a fallback of another kind."""
        if not _holds_tool_node(work):
            return as_step(work)
        if isinstance(work, ToolNode):
            self.tool_names.update(work.tools_by_name)
            return SteppedToolNode(work)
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


class _Node(Runnable[Any, Any]):
    """Stands in for a node's work. With no options it is not a step itself, since its parts are."""

    def __init__(
        self,
        name: str,
        work: Runnable[Any, Any],
        options: HostedNode | None = None,
        convert: Callable[[Any], Any] = unchanged,
    ) -> None:
        self.name: str = name
        self._work = work
        self._options = options
        self._convert = convert

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        raise Unsupported("A hosted graph runs only through `astream`.")

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        metadata = (config or {})["metadata"]
        token = PLACE.set((*PLACE.get(), f"{metadata['langgraph_step']} {list(metadata['langgraph_path'])}"))
        try:
            work = partial(self._work.ainvoke, input, config, **kwargs)
            if self._options:
                return await self._step(work, self._options)
            return await work()
        finally:
            PLACE.reset(token)

    async def _step(self, work: Callable[[], Awaitable[Any]], options: HostedNode) -> Any:
        outcome = Outcome(work, self._convert)
        recorded = await current_run().step(
            self.name,
            PLACE.get(),
            outcome.record,
            idempotent=options.idempotent,
            read_only=options.read_only,
            repeatable=options.repeatable,
        )
        return outcome.give(recorded)
