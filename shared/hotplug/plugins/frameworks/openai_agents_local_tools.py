"""The tools of openai-agents that are not function tools, but run the app's code: custom, shell, patch and computer."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import agents
from agents import ApplyPatchOperation, ApplyPatchResult, AsyncComputer, Computer, ComputerProvider, ShellResult

from hotplug.engine.code.hosted import TOLD_TO_MODEL, current_run, error_text
from hotplug.plugins.frameworks.inputs import tool_call
from hotplug.plugins.frameworks.openai_agents_guardrails import awaited
from hotplug.plugins.frameworks.openai_agents_nested import counting_nested_runs
from hotplug.types.base import Json
from hotplug.types.errors import ToolError
from hotplug.types.messages import ToolCall
from hotplug.types.results import jsonable


def stepped_local_tool(tool: agents.Tool) -> agents.Tool:
    """A tool that the provider runs, as part of a model call, stays as it is."""
    match tool:
        case agents.CustomTool():
            return replace(tool, on_invoke_tool=partial(_run_custom, tool))
        case agents.LocalShellTool():
            return replace(tool, executor=partial(_run_local_shell, tool))
        case agents.ShellTool() if tool.executor:
            return replace(tool, executor=partial(_run_shell, tool))
        case agents.ApplyPatchTool():
            return replace(tool, editor=_SteppedEditor(tool))
        case agents.ComputerTool():
            return replace(tool, computer=_stepped_computer(tool.computer))
    return tool


async def _step(call: ToolCall, function: Callable[[], Any], as_json: Callable[[Any], Json] = str) -> Json:
    async def work() -> Json:
        with counting_nested_runs():
            return as_json(await awaited(function()))

    return await current_run().tool(call, work, _shown)


async def _step_or_error_text(
    call: ToolCall, function: Callable[[], Any], as_json: Callable[[Any], Json] = str
) -> Json:
    try:
        return await _step(call, function, as_json)
    except TOLD_TO_MODEL as error:
        return error_text(error)


def _shown(recorded: Json) -> Json:
    has_failed = isinstance(recorded, dict) and recorded.get("status") == "failed"
    return ToolError(str(recorded.get("output"))) if has_failed else recorded


async def _run_custom(tool: agents.CustomTool, context: Any, text: str) -> Any:
    call = tool_call(context.tool_call_id, tool.name, {"input": text})
    return await _step_or_error_text(call, partial(tool.on_invoke_tool, context, text))


async def _run_local_shell(tool: agents.LocalShellTool, request: agents.LocalShellCommandRequest) -> Any:
    call = tool_call(request.data.call_id, tool.name, request.data.action.model_dump(exclude_none=True))
    return await _step_or_error_text(call, partial(tool.executor, request))


async def _run_shell(tool: Any, request: agents.ShellCommandRequest) -> Any:
    call = tool_call(request.data.call_id, tool.name, {"commands": request.data.action.commands})
    recorded = await _step_or_error_text(call, partial(tool.executor, request), _shell_output)
    return ShellResult(**recorded) if isinstance(recorded, dict) else recorded


def _shell_output(output: object) -> Json:
    return jsonable(output) if isinstance(output, ShellResult) else str(output)


class _SteppedEditor:
    """Each operation of a patch is a tool call."""

    def __init__(self, tool: agents.ApplyPatchTool) -> None:
        self._tool = tool

    async def _apply(self, operation: ApplyPatchOperation) -> Any:
        fields = {"type": operation.type, "path": operation.path, "diff": operation.diff, "move_to": operation.move_to}
        call = tool_call(operation.call_id, self._tool.name, fields)
        try:
            return await _step(call, partial(getattr(self._tool.editor, operation.type), operation), jsonable)
        except TOLD_TO_MODEL as error:
            return ApplyPatchResult("failed", error_text(error))

    create_file = update_file = delete_file = _apply


@AsyncComputer.register
class _SteppedComputer:
    """Each action is a call of the tool `computer`. The model learns how it went from the screenshot that follows."""

    def __init__(self, driver: Computer | AsyncComputer) -> None:
        self.driver = driver
        self.environment = driver.environment
        self.dimensions = driver.dimensions

    async def screenshot(self) -> Json:
        return await current_run().step("screenshot", None, lambda: awaited(self.driver.screenshot()), read_only=True)

    def __getattr__(self, action: str) -> Callable[..., Awaitable[None]]:
        method = getattr(self.driver, action)

        @wraps(method)  # The SDK looks at the signature for the arguments that the driver takes.
        async def act(*args: Any, **kwargs: Any) -> None:
            call = tool_call(None, "computer", {"action": action, "arguments": jsonable(args), **kwargs})
            with suppress(*TOLD_TO_MODEL):
                await _step(call, partial(method, *args, **kwargs), lambda _: None)

        return act


def _stepped_computer(source: Any) -> Any:
    """`source` is a computer, a function that makes one for each run, or a `ComputerProvider`."""
    if isinstance(source, Computer | AsyncComputer):
        return _SteppedComputer(source)

    async def create(*, run_context: Any) -> Any:
        await current_run().refuse_in_backtest("the making of a computer")
        return _SteppedComputer(await awaited(getattr(source, "create", source)(run_context=run_context)))

    async def dispose(*, run_context: Any, computer: Any) -> None:
        if own_dispose := getattr(source, "dispose", None):
            await awaited(own_dispose(run_context=run_context, computer=computer.driver))

    return ComputerProvider(create, dispose)
