"""What a request asks for, in either API. Whatever would change the answer is honoured or refused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from hotplug.types.base import Json, Record
from hotplug.types.errors import InvalidRequest, suggest
from hotplug.types.messages import Message
from hotplug.types.parsing import read
from hotplug.types.runs import RunConfig

RESULT_TIMEOUT = "24h"
"""How long a run waits for a function's result. Many callers only want the arguments, and never send one."""


@dataclass(frozen=True)
class Prompt:
    """A request in the engine's terms."""

    agent: str
    """A component id."""
    messages: list[Message]
    config: RunConfig
    previous_response_id: str | None = None
    is_stored: bool = False
    """Whether the run gets a thread, from which a later request can go on."""


class Function(Record):
    """A tool that the caller runs."""

    name: str
    description: str | None = None
    parameters: dict[str, Json] | None = None
    strict: bool | None = None
    """Arguments are checked against `parameters` in any case."""


class Format(Record):
    """The form of the answer."""

    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    description: str | None = None
    json_schema: Annotated[dict[str, Json] | None, Field(alias="schema")] = None
    strict: bool | None = None

    def output_schema(self) -> dict[str, Json] | None:
        if self.type == "text":
            return None
        if self.type == "json_object":
            return {"type": "object"}
        if self.json_schema is None:
            raise InvalidRequest("A format of the type `json_schema` needs a `schema`. Add one.")
        return {"description": self.description, **self.json_schema} if self.description else self.json_schema


class Body(Record):
    """The fields that both APIs have. Any other is refused, unless it leaves the answer as it is."""

    model_config = ConfigDict(extra="allow")

    HARMLESS: ClassVar[frozenset[str]] = frozenset(
        {"service_tier", "safety_identifier", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
    )
    """Fields that have no bearing on the answer."""
    DEFAULTS: ClassVar[Mapping[str, Json]] = {"frequency_penalty": 0, "presence_penalty": 0, "top_logprobs": 0}
    """Fields that an agent cannot honour, with the value at which they ask for nothing."""

    model: str
    """An agent's name."""
    stream: bool | None = None
    tool_choice: Literal["auto", "none", "required"] | dict[str, Json] = "auto"
    parallel_tool_calls: bool = True
    temperature: float | None = None
    top_p: float | None = None
    metadata: dict[str, Json] | None = None
    user: str | None = None
    """Tools find it in `ctx.context`."""

    @model_validator(mode="after")
    def _asks_for_nothing_else(self) -> Self:
        for name, value in (self.model_extra or {}).items():
            if name not in self.HARMLESS and value != self.DEFAULTS.get(name):
                raise ValueError(f"`{name[:80]}` may change the answer, and an agent cannot honour it. Leave it out.")
        return self

    def run_config(
        self, functions: Sequence[Function], format: Format | None, max_tokens: int | None, instructions: str = ""
    ) -> RunConfig:
        names, mode = _chosen(self.tool_choice, [function.name for function in functions])
        tools = [
            function.model_dump(exclude={"strict"}, exclude_none=True) | {"timeout": RESULT_TIMEOUT}
            for function in functions
            if function.name in names
        ]
        if mode == "required" and not tools:
            raise InvalidRequest("`tool_choice` requires a call, but there are no `tools`. Add one.")
        config = {
            "fail_fast": True,
            "caller_tools": tools,
            "tool_choice": mode,
            "output_schema": format and format.output_schema(),
            "instructions": instructions,
            "sampling": {"temperature": self.temperature, "top_p": self.top_p, "max_tokens": max_tokens},
        }
        return read(RunConfig, config)


def _chosen(choice: Json, offered: list[str]) -> tuple[set[str], str]:
    """The functions that the model may call, and whether it must. Chat Completions nests what Responses does not."""
    match choice:
        case "none" | {"type": "allowed_tools", "mode": "none"}:
            return set(), "auto"
        case "auto" | "required":
            return set(offered), choice
        case {"type": "allowed_tools", "allowed_tools": {"tools": list(tools)} as allowed} | (
            {"type": "allowed_tools", "tools": list(tools)} as allowed
        ):
            return {_named(tool, offered) for tool in tools}, allowed.get("mode") or "auto"
    return {_named(choice, offered)}, "required"


def _named(tool: Json, offered: list[str]) -> str:
    match tool:
        case {"type": "function", "function": {"name": str(name)}} | {"type": "function", "name": str(name)}:
            if name not in offered:
                raise InvalidRequest(
                    f"`tool_choice` names {name[:80]!r}, which is not in `tools`. {suggest(name, offered)}"
                )
            return name
    raise InvalidRequest("`tool_choice` must be auto, none or required, or name functions that are in `tools`.")
