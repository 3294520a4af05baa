"""A graph: nodes that start as soon as the results that they mention are there."""

from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Self, Unpack

from pydantic import ValidationError

from hotplug.graph.nodes import Node, NodeOptions, Use
from hotplug.graph.shapes import Shape
from hotplug.graph.type_check import TypeCheck
from hotplug.types.base import Json
from hotplug.types.errors import DuplicateComponent, ExpressionError, InvalidManifest, InvalidName, Problem, suggest
from hotplug.types.expressions import EVERYTHING, expressions, names
from hotplug.types.ids import Priority, check_name
from hotplug.types.parsing import summary
from hotplug.types.specs import VERBATIM, Descriptor, Need, Spec

_OWN_NAMES = {"item": "under `each`", "index": "under `each`", "result": "under `until`", "error": "in `on_error`"}


class Graph(Spec):
    """Nodes that run tools, agents and other graphs, ask a person or wait; in parallel where none needs another.

    In Python: `Graph().node("plan", agent="planner").node("web", tool="search", input={"q": "=plan"}).returns("=web")`.
    """

    nodes: Annotated[dict[str, Node], VERBATIM] = {}
    """The nodes, by name."""
    output: Annotated[Json, VERBATIM] = None
    """What the graph gives. By default, an object with every node's result."""
    input_schema: Annotated[dict[str, Json] | None, VERBATIM] = None
    """A JSON Schema for the input. It is checked at registration and in each run."""
    output_schema: Annotated[dict[str, Json] | None, VERBATIM] = None
    """A JSON Schema for the output, likewise."""
    priority: Priority | None = None
    """For invokes that state none: 1 (first) to 5."""
    public: bool = False
    """Whether end users may invoke it through the gateway."""

    def node(self, name: str, **options: Unpack[NodeOptions]) -> Self:
        """A graph with one more node."""
        if name in self.nodes:
            raise DuplicateComponent(f"The graph has a node {name!r} already. Give this one another name.")
        try:
            node = Node.model_validate({key.removesuffix("_"): value for key, value in options.items()})
        except ValidationError as error:
            raise InvalidManifest(f"Node {name}: {summary(Node, error)}") from None
        return self.replace(nodes={**self.nodes, name: node})

    def returns(self, output: Json) -> Self:
        """A graph with this output."""
        return self.replace(output=output)

    def waits(self) -> dict[str, list[str]]:
        """The nodes that each node waits for. Each comes after those."""
        waits = {name: list(dict.fromkeys(self._awaited(node))) for name, node in self.nodes.items()}
        return {name: waits[name] for name in TopologicalSorter(waits).static_order()}

    def _awaited(self, node: Node) -> Iterator[str]:
        for use in node.uses():
            yield from (name for name in names(use.expression) if name in self.nodes and name not in use.own_names)
        yield from node.after

    def needs(self) -> Iterator[Need]:
        for name, node in self.nodes.items():
            if node.component:
                yield Need(node.component, ("nodes", name, node.kind))

    def problems(self) -> Iterator[Problem]:
        problems = [
            *self._schema_problems(self.input_schema, "input_schema"),
            *self._schema_problems(self.output_schema, "output_schema"),
        ]
        for path, expression in expressions(self.output, ("output",)):
            problems += self._use_problems(Use(path, expression))
        for name, node in self.nodes.items():
            problems += [each.replace(path=("nodes", name, *each.path)) for each in self._node_problems(name, node)]
        if not self.nodes:
            yield InvalidManifest.problem("A graph needs at least one node.", path=["nodes"])
        yield from problems or self._cycle()

    def _node_problems(self, name: str, node: Node) -> Iterator[Problem]:
        try:
            if check_name(name) == "input":
                raise InvalidName("Expressions use this name for the graph's input. Give the node another.")
        except InvalidName as error:
            yield error.problem(error.message)
        yield from node.problems()
        yield from self._schema_problems(node.answer_schema, "schema")
        for index, other in enumerate(node.after):
            if other not in self.nodes:
                message = f"There is no node {other!r}. {suggest(other, self.nodes)}"
                yield InvalidManifest.problem(message, path=["after", index])
        for use in node.uses():
            yield from self._use_problems(use)

    def _use_problems(self, use: Use) -> Iterator[Problem]:
        try:
            unknown = [name for name in names(use.expression) if name not in self.nodes]
        except ExpressionError as error:
            yield InvalidManifest.problem(error.message, path=use.path)
            return
        for name in unknown:
            if name == EVERYTHING and use.path[0] != "output":
                message = "A node waits for the nodes that it names, so name them in place of `@` or `*`."
                yield InvalidManifest.problem(message, path=use.path)
            elif name not in ("input", EVERYTHING, *use.own_names):
                if name in _OWN_NAMES:
                    remedy = f"It exists only {_OWN_NAMES[name]}."
                else:
                    remedy = suggest(name, ["input", *use.own_names, *self.nodes])
                yield InvalidManifest.problem(f"Unknown name {name!r} in {use.expression}. {remedy}", path=use.path)

    def _cycle(self) -> Iterator[Problem]:
        try:
            self.waits()
        except CycleError as error:
            cycle = error.args[1]
            message = f"These nodes wait for each other: {' → '.join(cycle)}. Break the cycle; `until` makes a loop."
            yield InvalidManifest.problem(message, path=["nodes", cycle[0]])

    def conflicts(self, described: Callable[[str], Descriptor | None]) -> Iterator[Problem]:
        if any(self.problems()):
            return
        check = TypeCheck(self.input_schema, described)
        for name in self.waits():
            yield from check.node(name, self.nodes[name])
        if self.output is not None:
            yield from check.fit(self.output, Shape(self.output_schema), "the output_schema", ("output",))

    def details(self) -> dict[str, Json]:
        nodes = []
        for name, node in self.nodes.items():
            options = {key: value for key, value in node.written().items() if key not in ("tool", "agent", "graph")}
            nodes.append({"name": name, "kind": node.kind, "target": node.target, **options})
        waits = self.waits()
        topology = {"nodes": nodes, "edges": [[before, name] for name in self.nodes for before in waits[name]]}
        return {"topology": topology, "input_schema": self.input_schema, "output_schema": self.output_schema}
