"""The steps of an agent that is written in another framework.

Such an agent runs as an agent in code: after a crash or a pause, the framework starts again from the top. Its adapter
sends each model call and tool call through `HostedRun`, which answers the finished ones from the journal.
"""

import asyncio
import re
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import count

from pydantic_core import to_jsonable_python

from hotplug.engine.code.agent import CodeContext
from hotplug.engine.code.exceptions import StoredException
from hotplug.engine.code.hosted_outages import OutageOf, Outages
from hotplug.engine.code.turns import kept_on_turns
from hotplug.engine.effects import Work
from hotplug.engine.journal import Phase
from hotplug.engine.models.answer import Answer
from hotplug.engine.models.meter import Meter, add_unreserved
from hotplug.engine.models.provider_gate import BYTES_A_TOKEN
from hotplug.engine.models.token_limits import check_token_limits, limiting_tokens
from hotplug.engine.scope import Scope, as_failure
from hotplug.engine.threads.history import adds_turn
from hotplug.engine.threads.state import keep_on_turn
from hotplug.engine.tools.approval import ANSWER_SCHEMA, denial_text
from hotplug.engine.tools.call import call_tool, report
from hotplug.extensions.context import Context
from hotplug.types.approvals import long_answer
from hotplug.types.base import Json
from hotplug.types.errors import (
    AgentError,
    Denied,
    ErrorInfo,
    HotplugError,
    LimitExceeded,
    OutcomeUnknown,
    ProviderError,
    ProviderUnavailable,
    TimedOut,
    ToolError,
    Unrecorded,
)
from hotplug.types.messages import ChatRequest, Chunk, Completion, ToolCall, ToolDescriptor, Usage
from hotplug.types.policy import Limits
from hotplug.types.runs import Approval
from hotplug.types.steps import Step

TOLD_TO_MODEL = (Denied, OutcomeUnknown, TimedOut)
"""After these errors of a tool call the run goes on, and the model is given `error_text` as the result."""

PAUSED_OUTPUT = "Paused for an answer."
"""What events show for a tool call that has stopped to ask. It goes on as a further call."""

ATTACHMENT_BYTES = 4000
"""In a prompt's estimate, a picture or a file counts as this much text. Its base64 says little about its tokens."""
_BASE64 = re.compile(rf"(data:[^,]*,)?[\w+/=-]{{{ATTACHMENT_BYTES},}}", re.ASCII)


@dataclass(slots=True)
class _OpenStep:
    scope: Scope
    outages: Outages
    has_finished: bool = False
    """Its work has returned or raised. One that was cancelled has not, and its thread may still be going."""


_RUN: ContextVar["HostedRun | None"] = ContextVar("hosted_run", default=None)
_STEP: ContextVar[_OpenStep | None] = ContextVar("hosted_step", default=None)
"""The step whose work is running. A replay skips that work, so nothing inside it can be a step of its own."""


def current_run() -> "HostedRun":
    """The run that the calling task belongs to."""
    run = _RUN.get()
    if run is None:
        raise AgentError("A hosted agent's model or tool was called outside its run.")
    return run


def error_text(error: HotplugError) -> str:
    return f"Error ({error.code}): {error.message}"


def _rough_tokens(prompt: object) -> float:
    return _text_bytes(to_jsonable_python(prompt, bytes_mode="base64", fallback=str)) / BYTES_A_TOKEN


def _text_bytes(value: Json) -> int:
    if isinstance(value, str):
        return ATTACHMENT_BYTES if _BASE64.fullmatch(value) else len(value.encode(errors="replace"))
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_text_bytes, value)) if isinstance(value, list) else 0


class ModelCall:
    """Takes a model's answer as it arrives, for the run's events and its usage. With no `answer`, it drops it."""

    def __init__(self, answer: Answer | None) -> None:
        self._answer = answer
        self._has_text = False

    def add(self, chunk: Chunk) -> None:
        if chunk and isinstance(chunk, str):
            self._has_text = True
        if self._answer:
            self._answer.add(chunk)

    def finish(self, text: str, calls: Sequence[ToolCall], completion: Completion) -> None:
        """Takes the whole answer. The text of a model that does not stream goes out as one delta."""
        if not self._has_text:
            self.add(text)
        for call in calls:
            self.add(call)
        self.add(completion)


@dataclass(frozen=True, slots=True)
class _FrameworkTool:
    """One call of a framework's tool, in the form that the engine runs. The framework checks the arguments."""

    descriptor: ToolDescriptor
    work: Work

    async def call(self, arguments: dict[str, Json], ctx: Context) -> Json:
        return await self.work()


class HostedRun:
    """What an adapter needs of a run: steps, questions, and the conversation of its thread."""

    def __init__(
        self,
        ctx: CodeContext,
        framework: str,
        tools: Mapping[str, ToolDescriptor],
        limits: Limits,
        outage_of: OutageOf,
    ) -> None:
        self.ctx = ctx
        self._scope = ctx.scope
        self._tools = tools
        self._limits = limits
        self._state_name = f"{framework}:{self._scope.component}"
        self._outage_of = outage_of
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._inner_calls = 0
        """Finished model calls inside other steps. Each leaves a mark, since a replay skips it."""
        while self._scope.tree.journal.find("mark", self._scope.key, f"inner.{self._inner_calls + 1}"):
            self._inner_calls += 1
        self._model_calls = self._inner_calls
        """Those, the model steps, and the calls in progress."""
        self._span_numbers = count(1)
        self._raised: list[tuple[Exception, HotplugError]] = []
        """Each exception that a step has given to the framework, with the error that the step recorded."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Goes around the framework's run. If a step's exception ends that, the run fails with the step's error."""
        scope = self._scope
        run_token = _RUN.set(self)
        step_token = _STEP.set(None)
        try:
            with limiting_tokens(scope, self._limits.max_tokens):
                scope.policy = scope.policy.replaced(self._limits).tightened(scope.tree.config)
                yield
        except Exception as error:
            if failure := self._failure_behind(error):
                raise failure.info.exception() from error
            raise
        finally:
            _STEP.reset(step_token)
            _RUN.reset(run_token)

    def _failure_behind(self, error: BaseException | None) -> HotplugError | None:
        while error is not None:
            if isinstance(error, HotplugError):
                return error
            for raised, failure in self._raised:
                if raised is error:
                    return failure
            error = error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__
        return None

    @property
    def max_model_calls(self) -> int | None:
        """None unless the entry or the invoke sets it. The framework's own limit then applies."""
        config = self._scope.tree.config
        limits = (self._limits.max_model_calls, config.max_model_calls if config else None)
        return min(filter(None, limits), default=None)

    # Steps

    async def model(
        self, model: str, prompt: object, work: Callable[[ModelCall], Awaitable[Json]], *, has_fallback: bool = False
    ) -> Json:
        """One model call as a step. The size of `prompt` is the estimate that a budget holds for it.

        The step waits out an outage, unless the framework `has_fallback` for it.
        """
        if self.is_in_background:
            return await work(ModelCall(None))
        if _STEP.get():
            async with self.inner_model_call(model, prompt) as call:
                return await work(call)
        self._model_calls += 1
        tries = count()

        async def one_try(step_scope: Scope) -> Json:
            is_first = not next(tries)
            scope = step_scope if is_first else self._new_span(step_scope)
            async with self._metered(scope, model, prompt) as call:
                result = await work(call)
            if not is_first:
                scope.record_spending()
            return result

        def take(scope: Scope) -> Awaitable[Json]:
            tried = partial(one_try, scope)
            return scope.step(partial(self._inside, scope, tried, ProviderError, repeatable=not has_fallback))

        return await self._call("model", "request", None, take)

    @asynccontextmanager
    async def inner_model_call(self, model: str, prompt: object) -> AsyncIterator[ModelCall]:
        """A model call that is part of a larger step. It has its events and its cost, and no record of its own."""
        scope = self._new_span(self._innermost_scope)
        self._model_calls += 1
        try:
            async with self._metered(scope, model, prompt) as call:
                yield call
        finally:
            self._model_calls -= 1
        self._note_inner_call(scope)

    def add_inner_usage(self, usage: Usage, model: str | None, *, configured: str | None = None) -> None:
        """For a model call inside a step that cannot be an `inner_model_call`. It has no events.

        Like `check_limits`, it may be called from any thread.
        """

        def add() -> None:
            scope = self._new_span(self._innermost_scope)
            add_unreserved(scope, usage, model, configured=configured)
            self._note_inner_call(scope)

        self._on_its_loop(add)

    def check_limits(self) -> None:
        """Goes before such a call. Raises `LimitExceeded` if the run may make no more."""
        self._on_its_loop(lambda: self._check_limits(self._model_calls + 1))

    @property
    def is_in_background(self) -> bool:
        """True in a task or a thread that a finished step has left running.

        Such a task may serve other runs and other tenants, so its model calls are not this run's to show or to limit.
        """
        step = _STEP.get()
        return step is not None and step.has_finished

    @property
    def is_on_its_loop(self) -> bool:
        """False in the thread of a sync tool or node."""
        return threading.get_ident() == self._thread

    def _on_its_loop(self, function: Callable[[], None]) -> None:
        async def call() -> None:
            function()

        if self.is_on_its_loop:
            function()
        else:
            asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    @property
    def step_usage(self) -> Usage:
        """What the model calls inside the running step have used."""
        return self._innermost_scope.usage

    @property
    def _innermost_scope(self) -> Scope:
        step = _STEP.get()
        return step.scope if step else self._scope

    def _new_span(self, above: Scope) -> Scope:
        return above.enter(f"inner.{above.tree.journal.lease.attempt}.{next(self._span_numbers)}")

    def _note_inner_call(self, scope: Scope) -> None:
        self._model_calls += 1
        self._inner_calls += 1
        self._scope.first_time(f"inner.{self._inner_calls}")
        scope.record_spending()

    def _check_limits(self, model_calls: int) -> None:
        scope = self._scope
        if (most := self.max_model_calls) and model_calls > most:
            raise LimitExceeded(f"{scope.component} is over max_model_calls ({most}). Raise it under `limits`.")
        check_token_limits(scope)

    @asynccontextmanager
    async def _metered(self, scope: Scope, model: str, prompt: object) -> AsyncIterator[ModelCall]:
        self._check_limits(self._model_calls)
        step = _STEP.get()
        outages = step.outages if step else Outages(scope, self._outage_of, repeatable=False)
        async with (
            Meter(scope, None, partial(_rough_tokens, prompt), model=model) as meter,
            outages.through_gate(model, scope.run.span_id or ""),
        ):
            answer = Answer(scope, ChatRequest(()))
            try:
                yield ModelCall(answer)
                reply = answer.reply()
            except BaseException as error:
                answer.tell(meter, was_cancelled=not isinstance(error, Exception))
                if scope.tree.journal.phase is not Phase.LEAVING:
                    kind = ProviderUnavailable if self._outage_of(error) else ProviderError
                    answer.close(None, scope.abort_error or as_failure(error, kind).info)
                    scope.record_spending()
                raise
            answer.tell(meter)
        answer.close(reply)

    def options_of(self, tool: str) -> ToolDescriptor:
        """What the entry says of a tool."""
        return self._tools.get(tool) or ToolDescriptor(name=tool)

    async def tool(self, call: ToolCall, work: Work, shown: Callable[[Json], Json] = lambda result: result) -> Json:
        """One tool call as a step, under the entry's options for that tool.

        `work` gives the result in the adapter's own form. `shown` turns that into the output for events, or into a
        `ToolError` if the framework takes the call to have failed.
        """
        if _STEP.get():
            return await work()
        descriptor = self.options_of(call.name)
        has_started = False
        output: Json = None
        handled_error: ErrorInfo | None = None

        def run(scope: Scope) -> Awaitable[Json]:
            nonlocal has_started
            has_started = True
            return self._inside(scope, work, ToolError, repeatable=False)

        def error_in(result: Json) -> ErrorInfo | None:
            nonlocal output, handled_error
            output = shown(result)
            if isinstance(output, ToolError):
                handled_error = as_failure(output).info
            return handled_error

        def close(scope: Scope, result: Json, error: ErrorInfo | None) -> None:
            report(scope, call, descriptor, output, error or handled_error, has_started=has_started)

        def take(scope: Scope) -> Awaitable[Json]:
            tool = _FrameworkTool(descriptor, partial(run, scope))
            return call_tool(scope, tool, call, close=partial(close, scope), error_in=error_in)

        return await self._call("tool", call.name, call.id, take)

    async def step(
        self,
        name: str,
        place: Json,
        work: Work,
        *,
        idempotent: bool = True,
        read_only: bool = False,
        repeatable: bool = False,
    ) -> Json:
        """Other work as a step. `place` tells it from steps of that name which run beside it.

        If it is `read_only` or `repeatable`, it starts again for as long as a model that it calls has an outage.
        """
        if _STEP.get():
            return await work()

        async def guarded(scope: Scope) -> Json:
            if not read_only:
                await self.refuse_in_backtest(name, "If it changes nothing, mark it read_only.")
                await scope.intend(idempotent=idempotent)
            return await self._inside(scope, work, AgentError, repeatable=read_only or repeatable)

        return await self._call("work", name, place, lambda scope: scope.step(partial(guarded, scope)))

    async def refuse_in_backtest(self, what: str, remedy: str = "Backtest the agent without it.") -> None:
        """Goes before work that may have effects, and for which a backtest has no recorded result."""
        if self._scope.tree.playback:
            await self._scope.abort_run(Unrecorded(f"Hotplug cannot see what {what} does. {remedy}").info)

    async def _call(self, method: str, target: str, place: Json, take: Callable[[Scope], Awaitable[Json]]) -> Json:
        """Makes a call in the order of the replay. A failure of its work is raised as the work's own exception."""
        name = self.ctx.calls.name(method, target, place)
        scope = self._scope.enter(name)
        try:
            return await self.ctx.calls.make(name, partial(take, scope))
        except HotplugError as error:
            failure = error
        own = self._own_exception(scope, failure)
        if own is None:
            raise failure
        self._raised.append((own, failure))
        raise own

    async def _inside(self, scope: Scope, work: Work, kind: type[HotplugError], *, repeatable: bool) -> Json:
        """Does a step's work. An exception of the framework's is stored, and raised as a `kind`."""
        outages = Outages(scope, self._outage_of, repeatable=repeatable)
        step = _OpenStep(scope, outages)
        token = _STEP.set(step)
        was_cancelled = False
        try:
            return await outages.outlast(work)
        except asyncio.CancelledError:
            was_cancelled = True
            raise
        except HotplugError:
            raise
        except SystemExit as error:  # In one of the framework's tasks, it would stop the whole process.
            raise as_failure(error, kind) from None
        except Exception as error:
            failure = as_failure(error, ProviderUnavailable if outages.behind(error) else kind)
            stored = StoredException.of(error).model_dump(mode="json")
            scope.tree.journal.add_step(Step("mark", scope.key, "exception", stored, failure.info))
            raise failure from error
        finally:
            step.has_finished = not was_cancelled
            _STEP.reset(token)

    def _own_exception(self, scope: Scope, failure: HotplugError) -> Exception | None:
        mark = scope.tree.journal.find("mark", scope.key, "exception")
        if mark is None or mark.error != failure.info:  # A retry keeps the mark of a call that it makes again.
            return None
        if isinstance(failure.__cause__, Exception):
            return failure.__cause__
        return StoredException.model_validate(mark.value).rebuilt()

    # Questions

    async def refusal(self, call: ToolCall) -> str | None:
        """Asks for the approval that the framework wants. Gives None for a yes, or else what to tell the model."""
        question = {"type": "approval", "tool": call.name, "call_id": call.id, "arguments": call.arguments}
        answer = await self.ctx.ask(question, schema=ANSWER_SCHEMA)
        approval = Approval.model_validate(long_answer(answer))
        return None if approval.approved else denial_text(approval)

    # The thread

    async def earlier_turns(self) -> list[Json]:
        """What this agent's earlier turns on the thread gave to `keep`, the oldest first."""
        if not self.is_turn:
            return []
        turns: list[Json] = await self._call("history", "", None, partial(kept_on_turns, name=self._state_name))
        return turns

    @property
    def is_turn(self) -> bool:
        return adds_turn(self._scope)

    @property
    def conversation_id(self) -> str:
        """The same in each turn of a thread, and different for any other thread, tenant or run."""
        thread_key = self._scope.tree.record.thread_key
        return thread_key if self.is_turn and thread_key else self.ctx.idempotency_key

    def keep(self, value: Json) -> None:
        """Stores what this turn has added to the conversation. It goes where the turn goes."""
        keep_on_turn(self._scope, self._state_name, value)
