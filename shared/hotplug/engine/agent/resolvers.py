"""Run-time tools: named for one run by middleware or an invoke, and offered only if a resolver accepts the name."""

from hotplug.engine.ctx.context import RunContext
from hotplug.engine.scope import Scope
from hotplug.events.pipeline import wants_debug
from hotplug.extensions import functions
from hotplug.extensions.protocols import Tool
from hotplug.types.errors import TypeMismatch


def temporary_id(scope: Scope, name: str) -> str:
    """No registered component can have it."""
    return f"tool:{name}@{scope.run.run_id}"


async def resolve_tool(scope: Scope, name: str) -> Tool | None:
    """The tool from the first resolver, in order of name, that accepts `name`."""
    extensions = scope.tree.extensions
    component = temporary_id(scope, name)
    if debug := wants_debug(extensions):
        scope.emit("registry.resolve_started", {"name": name}, "debug", component)
    tool = None
    accepted_by = None
    for candidate in extensions.resolvers.names():
        found = await functions.call(extensions.resolvers.get(candidate), name, RunContext(scope))
        if found is not None:
            tool = _as_tool(found, name, candidate)
            accepted_by = f"resolver:{candidate}"
            break
    if debug:
        scope.emit("registry.resolve_completed", {"name": name, "resolver": accepted_by}, "debug", component)
    if tool is None and scope.first_time(f"declined.{name}"):
        scope.emit("registry.resolve_declined", {"name": name}, "warning", component)
    return tool


def _as_tool(found: object, name: str, resolver: str) -> Tool:
    if isinstance(found, Tool):
        return found
    if callable(found):
        return functions.FunctionTool(found, name)
    raise TypeMismatch(
        f"resolver:{resolver} gave a {type(found).__name__} for {name!r}. Return a function, a Tool or None."
    )
