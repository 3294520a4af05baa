"""One tool call as a step: check it, have it approved, store the intent, run it."""

import asyncio
import math
from collections.abc import Mapping
from time import perf_counter

from pydantic_core import PydanticSerializationError

from hotplug.data.base import Json, as_text, decode
from hotplug.data.errors import Denied, ErrorInfo, HotplugError, TimedOut, ToolError, UnknownTool, suggest
from hotplug.data.ids import name_of
from hotplug.data.messages import Message, ToolCall, ToolDescriptor
from hotplug.data.runs import Approval, Execution
from hotplug.engine.context import RunContext
from hotplug.engine.scope import Scope, as_failure
from hotplug.events.redaction import concealed
from hotplug.extensions.protocols import Tool
from hotplug.extensions.tools import check_arguments, tools_of

APPROVAL = {
    "description": 'Answer true, false, or {"approved": true or false, "by": "…", "reason": "…"}.',
    "anyOf": [{"type": "boolean"}, Approval.model_json_schema()],
}


def tools_at(scope: Scope, component: str) -> Mapping[str, Tool]:
    """What a `tools` entry offers, by the names that the model sees."""
    instance = scope.lookup(component)
    return scope.tree.extensions.derived((tools_of, component), lambda: tools_of(name_of(component), instance))


async def call_tool(scope: Scope, tool: Tool, call: ToolCall) -> Json:
    """The tool's output as JSON. `scope` is the call's own."""
    descriptor = tool.descriptor
    shown_arguments = concealed("arguments", call.arguments, descriptor.sensitive)

    def announce() -> None:
        scope.emit("tool.started", {"call_id": call.id, "name": call.name, "arguments": shown_arguments})

    async def work() -> Json:
        started, clock = scope.tree.journal.now(), perf_counter()
        failure = None
        try:
            check_arguments(tool, call.arguments)
            if descriptor.approval:
                _approve(scope, call, shown_arguments)
            await scope.intend(idempotent=descriptor.idempotent, announce=announce)
            clock = perf_counter()
            return await _run(scope, tool, call)
        except HotplugError as error:
            failure = as_failure(error).info
            raise
        finally:
            scope.execution = Execution(
                key=scope.key,
                run_id=scope.run.run_id,
                call_id=call.id,
                tool=call.name,
                started=started,
                seconds=perf_counter() - clock,
                error=failure,
            )

    return await scope.step(work, lambda output, error: report(scope, call, descriptor, output, error))


async def refuse_call(scope: Scope, call: ToolCall, offered: Mapping[str, object]) -> Json:
    """A step that fails, for a name that the model made up."""

    async def work() -> Json:
        raise UnknownTool(f"There is no tool named {call.name[:80]!r}. {suggest(call.name, offered)}")

    return await scope.step(work, lambda _, error: report(scope, call, ToolDescriptor(name=call.name), None, error))


def report(scope: Scope, call: ToolCall, descriptor: ToolDescriptor, output: Json, error: ErrorInfo | None) -> None:
    named = {"call_id": call.id, "name": call.name}
    if error:
        scope.emit("tool.failed", named | {"error": error.brief()}, "error")
    else:
        scope.emit("tool.completed", named | {"output": concealed("output", output, descriptor.sensitive)})


def _approve(scope: Scope, call: ToolCall, arguments: Json) -> None:
    answer = scope.ask({"type": "approval", "tool": call.name, "call_id": call.id, "arguments": arguments}, APPROVAL)
    approval = Approval(approved=answer) if isinstance(answer, bool) else Approval.model_validate(answer)
    if not approval.approved:
        reason = f" Reason: {approval.reason}" if approval.reason else ""
        raise Denied(f"The call was denied{f' by {approval.by}' if approval.by else ''}, and did not run.{reason}")


def _timeout(scope: Scope, descriptor: ToolDescriptor) -> float:
    """The tool's own timeout replaces the default, and the invoke can tighten either."""
    config = scope.tree.config
    return min(descriptor.timeout or scope.policy.tool_timeout, (config and config.tool_timeout) or math.inf)


async def _run(scope: Scope, tool: Tool, call: ToolCall) -> Json:
    seconds = _timeout(scope, tool.descriptor)
    try:
        async with asyncio.timeout(seconds) as limit:
            output = await tool.call(call.arguments, RunContext(scope, call.id))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        if limit.expired():
            raise TimedOut(
                f"{call.name} did not finish within {seconds:g} s. It may still have taken effect."
            ) from None
        raise as_failure(error, ToolError) from error.__cause__ if isinstance(error, HotplugError) else error
    try:
        output = decode(scope.policy.checked(output, f"The result of {call.name}"))
    except PydanticSerializationError as error:
        raise ToolError(f"{call.name} ran, but its result is not JSON: {error}") from None
    return output


async def result_message(scope: Scope, call: ToolCall, result: Json | HotplugError) -> Message:
    """What the model is shown of an output or an error: all of it, or its head and tail."""
    failed = isinstance(result, HotplugError)
    text = f"Error ({result.code}): {result.message}" if failed else as_text(result)
    if len(data := text.encode()) > (most := scope.policy.max_tool_result_bytes):
        name = f"result-{scope.run.span_id}.txt"
        await scope.enter("artifact").step(
            lambda: RunContext(scope).artifacts.put(name, data[: scope.policy.max_value_bytes])
        )
        note = f"\n[Cut: the whole result is {len(data):,} bytes, kept as the artifact {name}.]\n"
        half = max(1, (most - len(note)) // 2)
        text = data[:half].decode(errors="ignore") + note + data[-half:].decode(errors="ignore")
    return Message(role="tool", tool_call_id=call.id, content=text, is_error=failed)
