"""One tool call as a step: check it, have it approved, store the intent, run it."""

import asyncio
import logging
import math
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from hashlib import blake2b
from time import perf_counter

from hotplug.engine.ctx.context import RunContext, through
from hotplug.engine.effects import OwnResult, digest_of
from hotplug.engine.scope import Report, Scope, as_failure
from hotplug.engine.tools.approval import ApprovalGate
from hotplug.engine.tools.sensitive import shown_arguments, shown_error
from hotplug.events.redaction import concealed
from hotplug.extensions.protocols import Call, Middleware, Tool
from hotplug.extensions.tools import tools_of, with_arguments
from hotplug.support.stuck import abandonable
from hotplug.support.tasks import is_being_cancelled
from hotplug.types.base import Json, as_text, decode
from hotplug.types.errors import ErrorInfo, HotplugError, TimedOut, ToolError
from hotplug.types.ids import name_of
from hotplug.types.messages import Message, ToolCall, ToolDescriptor
from hotplug.types.results import jsonable
from hotplug.types.steps import Execution

log = logging.getLogger(__name__)

CANCEL_PATIENCE = 0.5
"""Seconds that a tool has to stop, after its timeout or its run's end. Then the run goes on without it."""


def tools_at(scope: Scope, component: str) -> Mapping[str, Tool]:
    """What a `tools` entry offers, by the names that the model sees."""
    instance = scope.lookup(component)
    return scope.tree.extensions.derived((tools_of, component), lambda: tools_of(name_of(component), instance))


async def call_tool(
    scope: Scope,
    tool: Tool,
    call: ToolCall,
    middleware: Sequence[Middleware] = (),
    close: Report | None = None,
    error_in: Callable[[Json], ErrorInfo | None] | None = None,
) -> Json:
    """The tool's output as JSON. `scope` is the call's own. `close` emits its last event, in place of `report`.

    `error_in` finds an error that the tool has turned into its output, for the call's execution.
    """
    descriptor = tool.descriptor
    intended: str | None = None
    own_result = OwnResult() if middleware else None
    gate = ApprovalGate(scope, tool, behind_middleware=bool(middleware)) if descriptor.approval else None

    async def run(call: ToolCall) -> Json:
        nonlocal intended
        ready = with_arguments(tool, call.arguments)
        if gate:  # Nobody is asked about arguments that do not fit. Those that run are those that were approved.
            call = await gate.approved(call)
            ready = with_arguments(tool, call.arguments)
        digest = digest_of(call.arguments)
        if intended:  # Middleware tries again, knowing how the last try went.
            await scope.confirm_ownership()
        else:
            idempotent = descriptor.idempotent or descriptor.read_only
            await scope.intend(
                idempotent=idempotent, announce=partial(announce, scope, call, descriptor), digest=digest
            )
            intended = digest
        execute = partial(_run, scope, descriptor, call, ready)
        if playback := scope.tree.playback:
            execute = partial(playback.tool, scope, descriptor, call, execute)
        if own_result and digest == intended:
            return await own_result.of(execute)
        return await execute()

    async def work() -> Json:
        started = scope.tree.journal.now()
        clock = perf_counter()
        failure = None
        try:
            output = await _through_middleware(scope, call, descriptor, middleware, run)
        except HotplugError as error:
            failure = as_failure(error).info
            if own_result:
                own_result.record_unless_same(scope, None, failure)
            raise
        else:
            if own_result:
                own_result.record_unless_same(scope, output, None)
            if error_in:
                failure = error_in(output)
            return output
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

    def report_end(output: Json, error: ErrorInfo | None) -> None:
        report(scope, call, descriptor, output, error, has_started=intended is not None)

    return await scope.step(work, close or report_end)


async def call_builtin(
    scope: Scope,
    call: ToolCall,
    descriptor: ToolDescriptor,
    middleware: Sequence[Middleware],
    run: Callable[[ToolCall], Awaitable[Json]],
) -> Json:
    """Like `call_tool`, for a call that the engine carries out itself: of an agent, a handoff or a caller's tool.

    `run` has no effect that a replay could repeat, so no intent is stored. It must `announce` the call.
    """
    work = partial(_through_middleware, scope, call, descriptor, middleware, run)
    return await scope.step(work, partial(report, scope, call, descriptor))


async def _through_middleware(
    scope: Scope,
    call: ToolCall,
    descriptor: ToolDescriptor,
    middleware: Sequence[Middleware],
    run: Callable[[ToolCall], Awaitable[Json]],
) -> Json:
    """Runs a call through middleware, which gets only arguments that are an object."""
    if not middleware or not isinstance(call.arguments, dict):
        return await run(call)
    reached = False

    async def proceed(changed: Call) -> Json:
        nonlocal reached
        reached = True
        return await run(call.replace(arguments=changed.input))

    try:
        outermost = Call("tool", call.name, deepcopy(call.arguments), RunContext(scope, call.id, is_middleware=True))
        output = await through(middleware, outermost, proceed)
    except HotplugError as error:
        raise as_failure(error) from error.__cause__
    except Exception as error:
        raise as_failure(error, ToolError) from error
    if not reached:
        announce(scope, call, descriptor)
    return _as_json(scope, call, output)


def announce(scope: Scope, call: ToolCall, descriptor: ToolDescriptor) -> None:
    """Emits the call's first event."""
    scope.emit("tool.started", _opening_payload(scope, call, descriptor))


def _opening_payload(scope: Scope, call: ToolCall, descriptor: ToolDescriptor) -> dict[str, Json]:
    arguments = shown_arguments(call, descriptor.sensitive)
    return {"call_id": call.id, "name": call.name, "arguments": arguments} | (scope.position or {})


async def refuse_call(scope: Scope, call: ToolCall, error: HotplugError) -> Json:
    """A step that fails with `error`, in place of a call that cannot be made."""

    async def work() -> Json:
        raise error

    return await scope.step(work, partial(report, scope, call, ToolDescriptor(name=call.name)))


def report(
    scope: Scope,
    call: ToolCall,
    descriptor: ToolDescriptor,
    output: Json,
    error: ErrorInfo | None,
    *,
    has_started: bool = True,
) -> None:
    """Emits the call's last event.

    A call that was refused or denied has no `tool.started`, so its failure says what that would have.
    """
    named = {"call_id": call.id, "name": call.name}
    if error:
        described = named if has_started else _opening_payload(scope, call, descriptor)
        scope.emit("tool.failed", described | {"error": shown_error(error, descriptor.sensitive)}, "error")
    else:
        scope.emit("tool.completed", named | {"output": concealed("output", output, descriptor.sensitive)})


def _timeout(scope: Scope, descriptor: ToolDescriptor) -> float:
    """The tool's own timeout replaces the default, and the invoke can tighten either."""
    config = scope.tree.config
    return min(descriptor.timeout or scope.policy.tool_timeout, (config and config.tool_timeout) or math.inf)


async def _run(
    scope: Scope, descriptor: ToolDescriptor, call: ToolCall, ready: Callable[[RunContext], Awaitable[Json]]
) -> Json:
    seconds = _timeout(scope, descriptor)
    try:
        async with asyncio.timeout(seconds) as limit:
            with scope.tree.journal.pipeline.inside(scope.run):
                output = await abandonable(partial(ready, RunContext(scope, call.id)), CANCEL_PATIENCE)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and is_being_cancelled():
            raise
        if limit.expired():
            raise TimedOut(
                f"{call.name} did not finish within {seconds:g} s. It may still have taken effect."
            ) from None
        if isinstance(error, HotplugError):
            raise as_failure(error) from error.__cause__
        _log_place(call, error)
        raise as_failure(error, ToolError) from error
    return _as_json(scope, call, output)


def _log_place(call: ToolCall, error: BaseException) -> None:
    """Not the error's words, which may quote an argument."""
    frames = traceback.extract_tb(error.__traceback__)[2:]
    places = "".join(f"\n  {frame.filename}:{frame.lineno} in {frame.name}" for frame in frames)
    log.warning("Tool %s raised %s%s", call.name, type(error).__name__, places)


def _as_json(scope: Scope, call: ToolCall, output: object) -> Json:
    try:
        return decode(scope.policy.checked(jsonable(output), f"The result of {call.name}"))
    except ValueError as error:
        raise ToolError(f"{call.name} ran, but its result is not JSON: {error}") from None


async def result_message(scope: Scope, call: ToolCall, result: Json | HotplugError) -> Message:
    """What the model is shown of an output or an error: all of it, or its head and tail."""
    failed = isinstance(result, HotplugError)
    text = f"Error ({result.code}): {result.message}" if failed else as_text(result)
    data = text.encode()
    most = scope.policy.max_tool_result_bytes
    if len(data) > most:
        name = f"result-{blake2b(data, digest_size=8).hexdigest()}.txt"
        await scope.enter("artifact").step(
            lambda: RunContext(scope).artifacts.put(name, data[: scope.policy.max_value_bytes])
        )
        note = f"\n[Cut: the whole result is {len(data):,} bytes, kept as the artifact {name}.]\n"
        half = max(1, (most - len(note)) // 2)
        text = data[:half].decode(errors="ignore") + note + data[-half:].decode(errors="ignore")
    return Message(role="tool", tool_call_id=call.id, content=text, is_error=failed)
