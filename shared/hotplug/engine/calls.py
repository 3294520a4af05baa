"""Calls by name, as a graph's nodes and agents in code make them."""

from collections.abc import Sequence

from pydantic_core import PydanticSerializationError

from hotplug.data.base import Json, decode
from hotplug.data.errors import ErrorInfo, HotplugError, TypeMismatch
from hotplug.data.graph_nodes import component_of
from hotplug.data.graph_types import chosen_tool
from hotplug.data.messages import ToolCall
from hotplug.engine.children import run_child
from hotplug.engine.scope import Scope
from hotplug.engine.sensitive import shown_error
from hotplug.engine.tools import call_tool, tools_at
from hotplug.extensions.protocols import Tool


def copied(scope: Scope, value: object, what: str) -> Json:
    """As JSON within the limits, and a copy, so that code which changes it cannot change what a replay sees."""
    try:
        return decode(scope.policy.checked(value, what))
    except PydanticSerializationError as error:
        raise TypeMismatch(f"{what} is not JSON: {error}.") from None


def find_tool(scope: Scope, target: str) -> tuple[str, str, Tool]:
    """The component, the name and the tool that `entry` or `entry.name` means."""
    component = scope.tree.extensions.resolve(component_of("tool", target))
    offered = tools_at(scope, component)
    name = chosen_tool(target, offered)
    return component, name, offered[name]


async def use_tool(above: Scope, step: str, target: str, arguments: Json) -> Json:
    component, name, tool = find_tool(above, target)
    scope = above.enter(step, component)
    call = ToolCall(id=f"call_{scope.run.span_id}", name=name, arguments=copied(scope, arguments, "The input"))
    try:
        return await call_tool(scope, tool, call)
    except HotplugError as error:
        if tool.descriptor.sensitive:  # With no model to take it, the error goes on into the events of the runs above.
            raise ErrorInfo.model_validate(shown_error(error.info, tool.descriptor.sensitive)).exception() from None
        raise


async def use_child(above: Scope, step: str, component: str, input: Json, tags: Sequence[str]) -> Json:
    scope = above.enter(step, above.tree.extensions.resolve(component))
    return await run_child(scope, copied(scope, input, "The input"), tags)
