"""Tools, agents and graphs that do only what a test tells them to, and remember how they were called."""

import inspect
from collections.abc import Sequence
from typing import Any, cast

from hotplug.engine.ctx.context import RunContext
from hotplug.engine.graphs.node import NodeRun
from hotplug.engine.scope import Scope
from hotplug.extensions.context import AgentContext, Context
from hotplug.graph.nodes import Node
from hotplug.types.base import Json
from hotplug.types.messages import ToolDescriptor


class Fake:
    """`output` is a value to return, an exception to raise, or a function of the input that does either."""

    def __init__(self, name: str, output: Any) -> None:
        self.name = name
        self.calls: list[Json] = []
        """The input of each call, in order."""
        self._output = output

    async def _answer(self, input: Json) -> Json:
        self.calls.append(input)
        output = self._output(input) if callable(self._output) else self._output
        if isinstance(output, Exception):
            raise output
        return await output if inspect.isawaitable(output) else output


class FakeTool(Fake):
    """What `fake_tool` makes."""

    def __init__(self, descriptor: ToolDescriptor, output: Any) -> None:
        super().__init__(descriptor.name, output)
        self.descriptor = descriptor

    async def call(self, arguments: dict[str, Json], ctx: Context) -> Json:
        return await self._answer(arguments)


class FakeToolset:
    """What `fake_toolset` makes."""

    def __init__(self, name: str, tools: Sequence[FakeTool]) -> None:
        self.name = name
        self._tools = tools

    def tools(self) -> Sequence[FakeTool]:
        return self._tools


class FakeAgent(Fake):
    """What `fake_agent` makes."""

    def __init__(self, name: str, output: Any, tools: Sequence[str] | None) -> None:
        super().__init__(name, output)
        self.tools = tools
        """None leaves the choice to the `TestRegistry`."""

    async def __call__(self, input: Json, ctx: AgentContext) -> Json:
        for tool in self.tools or ():
            await ctx.tool(tool, input if isinstance(input, dict) else {})
        return await self._answer(input)


class _IdleNode(NodeRun):
    """A node of a `FakeGraph`."""

    async def call(self, scope: Scope, input: Json, where: dict[str, int]) -> None:
        """It has a real node's events and checkpoint, and no body."""


class FakeGraph(Fake):
    """What `fake_graph` makes."""

    def __init__(self, name: str, output: Any, nodes: Sequence[str]) -> None:
        super().__init__(name, output)
        self._nodes = nodes

    async def __call__(self, input: Json, ctx: AgentContext) -> Json:
        for name in self._nodes:
            await _IdleNode(cast("RunContext", ctx).scope, name, Node(graph=self.name)).result({})
        return await self._answer(input)


def fake_tool(name: str, output: Any = "ok", **descriptor: Json) -> FakeTool:
    """It takes any arguments. Keywords are fields of `ToolDescriptor`, such as `parameters` or `approval`."""
    return FakeTool(ToolDescriptor(name=name, **descriptor), output)


def fake_toolset(name: str, *tools: FakeTool) -> FakeToolset:
    """An entry that offers several tools, as an MCP server does."""
    return FakeToolset(name, tools)


def fake_agent(name: str, output: Any = ..., *, tools: Sequence[str] | None = None) -> FakeAgent:
    """It calls `tools` in turn, then gives `output`. Told neither, it calls each fake tool there is and gives "ok"."""
    return FakeAgent(name, "ok", tools) if output is ... else FakeAgent(name, output, tools or ())


def fake_graph(name: str, output: Any = "ok", *, nodes: Sequence[str] = ()) -> FakeGraph:
    """It passes through `nodes` in turn, then gives `output`."""
    return FakeGraph(name, output, nodes)
