"""Finds the inputs in a graph that could never fit their targets."""

from collections.abc import Callable, Iterator, Mapping

from hotplug.graph.nodes import Node
from hotplug.graph.shapes import NULL, Shape, type_error
from hotplug.types.base import Json
from hotplug.types.errors import MissingDependency, Problem, TypeMismatch, suggest
from hotplug.types.parsing import KeyPath
from hotplug.types.specs import Descriptor


class TypeCheck:
    """Checks a graph's nodes and notes the shapes of their results. Give it each node after those it waits for."""

    def __init__(self, input_schema: Json, described: Callable[[str], Descriptor | None]) -> None:
        self._known = {"input": Shape(input_schema)}
        self._described = described

    def node(self, name: str, node: Node) -> Iterator[Problem]:
        takes = Shape()
        gives = Shape(node.answer_schema)
        if node.component and (descriptor := self._described(node.component)):
            try:
                takes, gives = _signature(node, descriptor)
            except MissingDependency as error:
                yield error.problem(error.message, path=("nodes", name, "tool"))
        scope = dict(self._known)
        if node.until:
            scope["result"] = Shape.either([gives, NULL])
        if node.each is not None:
            yield from self.fit(node.each, Shape().listed(), "`each`", ("nodes", name, "each"))
            scope |= {"item": Shape.of_template(node.each, self._known).at(0), "index": Shape({"type": "integer"})}
        yield from self.fit(node.argument, takes, f"{node.kind}:{node.target}", ("nodes", name, "input"), scope)
        if node.recovers:
            gives = Shape.either([gives, Shape.of_template(node.on_error, scope | {"error": Shape()})])
        if node.each is not None:
            gives = gives.listed()
        if node.condition is not True:
            gives = Shape.either([gives, NULL])
        self._known[name] = gives

    def fit(
        self, template: Json, wanted: Shape, taker: str, path: KeyPath, scope: Mapping[str, Shape] | None = None
    ) -> Iterator[Problem]:
        if fault := type_error(Shape.of_template(template, scope or self._known), wanted):
            inner_path, cause = fault
            remedy = " An agent gives text unless it has an output_schema." if "type null" in cause else ""
            message = f"This cannot fit {taker} (incompatible state type): {cause}.{remedy}"
            yield TypeMismatch.problem(message, path=(*path, *inner_path))


def _signature(node: Node, descriptor: Descriptor) -> tuple[Shape, Shape]:
    """What a node's target takes and gives."""
    if node.tool is not None:
        offered = {tool["name"]: tool for tool in descriptor.tools}
        tool = offered[chosen_tool(node.tool, offered)]
        return Shape(tool.get("parameters")), Shape(tool.get("returns"))
    text = {"type": "string"} if descriptor.type == "agent" else None
    return Shape(descriptor.input_schema), Shape(descriptor.output_schema or text)


def chosen_tool(target: str, offered: Mapping[str, object]) -> str:
    """Which of an entry's tools `entry` or `entry.name` means."""
    entry, _, name = target.partition(".")
    if not name and len(offered) == 1:
        return next(iter(offered))
    if name not in offered:
        lack = f"has no tool {name[:80]!r}" if name else f"offers {len(offered)} tools, so write {entry}.NAME"
        raise MissingDependency(f"tool:{entry} {lack}. {suggest(name, offered)}")
    return name
