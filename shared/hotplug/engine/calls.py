"""Calls by name, as a graph's nodes and agents in code make them."""

from collections.abc import Sequence

from hotplug.engine.scope import Scope, run_child
from hotplug.engine.tools.call import call_tool, tools_at
from hotplug.engine.tools.listing import until_listed
from hotplug.engine.tools.sensitive import shown_error
from hotplug.extensions.protocols import Tool
from hotplug.graph.nodes import component_of
from hotplug.graph.type_check import chosen_tool
from hotplug.types.base import Json, decode
from hotplug.types.errors import ErrorInfo, HotplugError, TypeMismatch, Unavailable
from hotplug.types.messages import ToolCall
from hotplug.types.results import jsonable


def copied(scope: Scope, value: object, what: str) -> Json:
    """As JSON within the limits, and a copy, so that code which changes it cannot change what a replay sees."""
    try:
        return decode(scope.policy.checked(jsonable(value), what))
    except ValueError as error:
        raise TypeMismatch(f"{what} is not JSON: {error}.") from None


class NamedTool:
    """The tool that `entry` or `entry.name` means."""

    def __init__(self, scope: Scope, target: str) -> None:
        self._scope = scope
        self._target = target
        self._component = scope.resolve(component_of("tool", target))
        self._found: tuple[str, Tool] | None = None

    def _find(self) -> tuple[str, Tool]:
        if self._found is None:
            offered = tools_at(self._scope, self._component)
            name = chosen_tool(self._target, offered)
            self._found = name, offered[name]
        return self._found

    @property
    def sensitive(self) -> tuple[str, ...]:
        """While its entry has not listed its tools, everything is taken to be."""
        try:
            return self._find()[1].descriptor.sensitive
        except Unavailable:
            return ("arguments", "output")

    async def use(self, above: Scope, step: str, arguments: Json, position: dict[str, int] | None = None) -> Json:
        scope = above.enter(step, self._component)
        scope.position = position
        try:
            name, tool = self._find()
        except Unavailable:
            if (recorded := scope.tree.journal.steps.get(scope.key)) and not recorded.error:
                return recorded.value
            await until_listed(scope, self._component)
            name, tool = self._find()
        call = ToolCall(id=f"call_{scope.run.span_id}", name=name, arguments=copied(scope, arguments, "The input"))
        scope.sensitive = "output" in tool.descriptor.sensitive
        try:
            return await call_tool(scope, tool, call)
        except HotplugError as error:
            if self.sensitive:  # With no model to take it, the error goes on into the events of the runs above.
                raise ErrorInfo.model_validate(shown_error(error.info, self.sensitive)).exception() from None
            raise


async def use_child(
    above: Scope, step: str, component: str, input: Json, tags: Sequence[str], position: dict[str, int] | None = None
) -> Json:
    scope = above.enter(step, above.resolve(component))
    scope.position = position
    return await run_child(scope, copied(scope, input, "The input"), tags)
