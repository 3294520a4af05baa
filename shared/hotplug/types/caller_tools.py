"""Tools that the caller of a run defines, and runs itself."""

from typing import Annotated, Literal, TypeAlias

from pydantic import AfterValidator, Field

from hotplug.types.base import Json, StrictModel
from hotplug.types.durations import PositiveDuration
from hotplug.types.errors import InvalidSchema
from hotplug.types.schemas import violation

MAX_CALLER_TOOLS = 128


def _usable(schema: dict[str, Json]) -> dict[str, Json]:
    try:
        violation(schema, None)  # Unlike `check_schema`, this also finds a `$ref` that leads nowhere.
    except InvalidSchema as error:
        raise ValueError(error.message) from None
    return schema


CallerSchema: TypeAlias = Annotated[dict[str, Json], AfterValidator(_usable)]
"""A JSON Schema that comes with an invoke."""


class CallerTool(StrictModel):
    """A call of it pauses the run with an interrupt, and the answer to that is the call's result."""

    name: Annotated[str, Field(min_length=1, max_length=128)]
    """The name by which the model calls it."""
    description: str = ""
    """What the model is told of it."""
    parameters: CallerSchema = {"type": "object", "properties": {}}
    """The JSON Schema of its arguments."""
    timeout: PositiveDuration | None = None
    """With no result by then, the caller is taken to have left, and the run is cancelled."""


def _distinct(tools: tuple[CallerTool, ...]) -> tuple[CallerTool, ...]:
    names = [tool.name for tool in tools]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"Two tools are named {name!r}. Rename one of them.")
    return tools


CallerTools: TypeAlias = Annotated[
    tuple[CallerTool, ...], Field(max_length=MAX_CALLER_TOOLS), AfterValidator(_distinct)
]
ToolChoice: TypeAlias = Literal["auto", "required"]
