"""Makes the calls of openai-agents' tools steps."""

from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import agents
from agents import FunctionTool
from agents.tool import (
    get_function_tool_origin,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from pydantic import BaseModel

from hotplug.engine.code.hosted import PAUSED_OUTPUT, TOLD_TO_MODEL, current_run, error_text
from hotplug.engine.scope import as_failure
from hotplug.plugins.frameworks.inputs import tool_call
from hotplug.plugins.frameworks.openai_agents_agent_tools import Paused, run_agent_tool
from hotplug.plugins.frameworks.openai_agents_approvals import refusals_of
from hotplug.plugins.frameworks.openai_agents_guardrails import awaited, stepped_tool_guardrail
from hotplug.plugins.frameworks.openai_agents_local_tools import stepped_local_tool
from hotplug.plugins.frameworks.openai_agents_nested import counting_nested_runs
from hotplug.types.base import Json
from hotplug.types.errors import ToolError
from hotplug.types.messages import ToolCall
from hotplug.types.results import jsonable
from hotplug.types.schemas import violation

_RICH_OUTPUTS = (agents.ToolOutputText, agents.ToolOutputImage, agents.ToolOutputFileContent)

_HANDLED_ERRORS: ContextVar[dict[str, Exception]] = ContextVar("handled_errors")
"""The exceptions that the SDK has turned into results during the running step, by the id of the call."""


def stepped_tool(original: agents.Tool) -> agents.Tool:
    if not isinstance(original, FunctionTool):
        return stepped_local_tool(original)
    tool = copy(original)
    tool.on_invoke_tool = _SteppedCalls(original).invoke
    tool.tool_input_guardrails = [stepped_tool_guardrail(each) for each in original.tool_input_guardrails or ()]
    tool.tool_output_guardrails = [stepped_tool_guardrail(each) for each in original.tool_output_guardrails or ()]
    if callable(original.needs_approval):
        tool.needs_approval = partial(_needs_approval, original)
    return tool


class _SteppedCalls:
    """Makes the calls of one function tool. That of an agent takes a further step after each pause."""

    def __init__(self, original: FunctionTool) -> None:
        self._tool = _noting_errors(original)
        origin = get_function_tool_origin(original)
        self._is_agent = origin is not None and origin.type == agents.ToolOriginType.AGENT_AS_TOOL

    async def invoke(self, context: Any, arguments: str) -> Any:
        call = tool_call(context.tool_call_id, self._tool.name, arguments)
        paused: Json = None
        refusals: list[str | None] = []
        while True:
            try:
                recorded = await current_run().tool(
                    call, partial(self._work, context, arguments, paused, refusals), _shown
                )
            except TOLD_TO_MODEL as error:
                return error_text(error)
            paused = recorded.get("paused")
            if not paused:
                return _output_from(recorded)
            refusals = await refusals_of([ToolCall(**each) for each in paused["calls"]])

    async def _work(self, context: Any, arguments: str, paused: Json, refusals: list[str | None]) -> Json:
        errors: dict[str, Exception] = {}
        _HANDLED_ERRORS.set(errors)  # The work has a task of its own.
        with counting_nested_runs():
            if self._is_agent:
                output = await run_agent_tool(self._tool, context, paused, refusals)
            else:
                output = await self._tool.on_invoke_tool(context, arguments)
        if isinstance(output, Paused):
            return {"output": PAUSED_OUTPUT, "paused": output}
        recorded = {"output": jsonable(output)} if self._tool.output_json_schema else _recorded(output)
        if error := errors.get(context.tool_call_id):
            recorded["error"] = as_failure(error).message
        return recorded


def _shown(recorded: Json) -> Json:
    return ToolError(recorded["error"]) if "error" in recorded else recorded["output"]


def note_tool_error(failure: agents.ToolErrorFormatterArgs[Any]) -> None:
    """The run's `tool_error_formatter`. It hears only of tools with the default `failure_error_function`."""
    if failure.error:
        _HANDLED_ERRORS.get({})[failure.call_id] = failure.error


def _noting_errors(original: FunctionTool) -> FunctionTool:
    """The SDK gives a tool's exception to its `failure_error_function`, and then takes the call for a success."""
    own = resolve_function_tool_failure_error_function(original)
    if own is None:
        return original
    if own is agents.default_tool_error_function:  # With any other, the SDK would put the error's text in its traces.
        return set_function_tool_failure_error_function(copy(original))

    def note(context: Any, error: Exception) -> Any:
        _HANDLED_ERRORS.get({})[context.tool_call_id] = error
        return own(context, error)

    return set_function_tool_failure_error_function(copy(original), note)


async def _needs_approval(tool: Any, context: Any, arguments: dict[str, Any], call_id: str) -> bool:
    """The app's rule sees the arguments unconverted. So, as in the SDK, those that do not fit as they are need it."""
    if violation(tool.params_json_schema, arguments):
        return True
    return bool(await awaited(tool.needs_approval(context, arguments, call_id)))


class ObjectText(str):
    """A tool's object as the model gets it. If the agent stops at that tool, the run's output is `fields`."""

    fields: Json


def _recorded(output: object) -> Json:
    recorded = {"output": _as_the_model_gets_it(output)}
    if isinstance(output, BaseModel) or is_dataclass(output):
        with suppress(ValueError):  # An object that JSON cannot hold is still a fine result for the model.
            recorded["fields"] = jsonable(output)
    return recorded


def _output_from(recorded: Json) -> Any:
    if "fields" not in recorded or not isinstance(recorded["output"], str):
        return recorded["output"]
    text = ObjectText(recorded["output"])
    text.fields = recorded["fields"]
    return text


def _as_the_model_gets_it(output: object) -> Json:
    """The SDK sends any object as its `str`, apart from its own types for text, pictures and files."""
    if isinstance(output, _RICH_OUTPUTS):
        return output.model_dump(mode="json", exclude_none=True)
    if isinstance(output, list) and output and all(isinstance(each, _RICH_OUTPUTS) for each in output):
        return [_as_the_model_gets_it(each) for each in output]
    if output is None or isinstance(output, str | int | float | dict | list):
        with suppress(ValueError):  # A list or a dict may hold any object.
            return jsonable(output)
    return str(output)
