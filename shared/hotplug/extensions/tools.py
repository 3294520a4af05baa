"""Tools of every shape, seen as one."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from hotplug.extensions.context import Context
from hotplug.extensions.functions import FunctionTool
from hotplug.extensions.protocols import Tool, Toolset
from hotplug.extensions.wrappers import Wrapper
from hotplug.types.base import Json
from hotplug.types.errors import InvalidArguments, TypeMismatch
from hotplug.types.results import jsonable
from hotplug.types.schemas import violation


class Described(Wrapper):
    """A tool with some fields of its descriptor set by its entry."""

    def __init__(self, tool: Tool, fields: Mapping[str, Json]) -> None:
        self.inner: Tool = tool
        self.descriptor = tool.descriptor.replace(**fields)

    async def call(self, arguments: dict[str, Json], ctx: Context) -> Json:
        return await self.inner.call(arguments, ctx)


class DescribedSet(Wrapper):
    """Likewise for each tool of a set, but for the description, which is the set's own."""

    def __init__(self, toolset: Toolset, fields: Mapping[str, Json]) -> None:
        self.inner: Toolset = toolset
        self._fields = {name: value for name, value in fields.items() if name != "description"}

    def tools(self) -> Sequence[Tool]:
        return [Described(tool, self._fields) for tool in self.inner.tools()]


def with_arguments(tool: Tool, arguments: Json) -> Callable[[Context], Awaitable[Json]]:
    """The call, ready to be made. Raises `InvalidArguments`, in words meant for the model, unless they fit."""
    if not isinstance(arguments, dict):
        raise InvalidArguments("Invalid arguments. They must be one valid JSON object.")
    tool = tool.inner if isinstance(tool, Described) else tool
    if isinstance(tool, FunctionTool):
        return tool.with_arguments(arguments)
    if fault := violation(tool.descriptor.parameters, jsonable(arguments)):  # Middleware may have added any value.
        raise InvalidArguments(f"Invalid arguments. {fault}")
    return partial(tool.call, arguments)


def validated_arguments(tool: Tool, arguments: dict[str, Json]) -> Json:
    """Arguments that fit, as the tool will see them: converted to their types, and with its defaults."""
    tool = tool.inner if isinstance(tool, Described) else tool
    if isinstance(tool, FunctionTool):
        return jsonable(tool.keywords(arguments))
    properties = tool.descriptor.parameters.get("properties", {})
    defaults = {
        name: each["default"] for name, each in properties.items() if isinstance(each, dict) and "default" in each
    }
    return defaults | jsonable(arguments)


def tools_of(name: str, instance: object) -> dict[str, Tool]:
    """What an entry in `tools` offers, by the names that the model sees."""
    if isinstance(instance, Tool):
        return {name: instance}
    if isinstance(instance, Toolset):
        return {tool.descriptor.name: tool for tool in instance.tools()}
    if callable(instance):
        return {name: FunctionTool(instance, name)}
    raise TypeMismatch(f"tool:{name} is a {type(instance).__name__}. Register a function, a Tool or a Toolset.")
