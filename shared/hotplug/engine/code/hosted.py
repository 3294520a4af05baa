"""The steps of an agent that is written in another framework.

Such an agent runs as an agent in code: after a crash or a pause, the framework starts again from the top. Its adapter
sends each model call and tool call through `HostedRun`, which answers the finished ones from the journal.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from hotplug.engine.code.agent import CodeContext
from hotplug.engine.code.exceptions import StoredException
from hotplug.engine.code.turns import kept_on_turns
from hotplug.engine.journal import Phase
from hotplug.engine.models.answer import Answer
from hotplug.engine.models.budget import budgeted, check_budgets
from hotplug.engine.models.meter import Meter
from hotplug.engine.models.provider_gate import BYTES_A_TOKEN
from hotplug.engine.scope import Scope, as_failure
from hotplug.engine.thread_state import keep_on_turn
from hotplug.engine.tools.approval import ANSWER_SCHEMA, denial_text
from hotplug.engine.tools.call import call_tool, report
from hotplug.extensions.context import Context
from hotplug.types.base import Json
from hotplug.types.errors import (
    AgentError,
    Denied,
    ErrorInfo,
    HotplugError,
    LimitExceeded,
    OutcomeUnknown,
    ProviderError,
    TimedOut,
    ToolError,
    Unrecorded,
)
from hotplug.types.messages import ChatRequest, Chunk, Completion, ToolCall, ToolDescriptor
from hotplug.types.policy import Limits
from hotplug.types.runs import Approval
from hotplug.types.steps import Step

Work: TypeAlias = Callable[[], Awaitable[Json]]

TOLD_TO_MODEL = (Denied, OutcomeUnknown, TimedOut)
"""After these errors of a tool call the run goes on, and the model is given `error_text` as the result."""

_RUN: ContextVar["HostedRun | None"] = ContextVar("hosted_run", default=None)
_STEP: ContextVar[Scope | None] = ContextVar("hosted_step", default=None)
"""The step whose work is running. A replay skips that work, so nothing inside it can be a step of its own."""


def current_run() -> "HostedRun":
    """The run that the calling task belongs to."""
    run = _RUN.get()
    if run is None:
        raise AgentError("A hosted agent's model or tool was called outside its run.")
    return run


def error_text(error: HotplugError) -> str:
    return f"Error ({error.code}): {error.message}"


class ModelCall:
    """Takes a model's answer as it arrives, for the run's events and its usage."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._has_text = False

    def add(self, chunk: Chunk) -> None:
        if chunk and isinstance(chunk, str):
            self._has_text = True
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

    def __init__(self, ctx: CodeContext, framework: str, tools: Mapping[str, ToolDescriptor], limits: Limits) -> None:
        self.ctx = ctx
        self._scope = ctx.scope
        self._tools = tools
        self._limits = limits
        self._state_name = f"{framework}:{self._scope.component}"
        self._model_steps = 0
        self._inner_calls = 0
        """Model calls inside other steps, in this attempt and before."""
        self._raised: list[tuple[Exception, HotplugError]] = []
        """Each exception that a step has given to the framework, with the error that the step recorded."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Goes around the framework's run. If a step's exception ends that, the run fails with the step's error."""
        scope = self._scope
        run_token, step_token = _RUN.set(self), _STEP.set(None)
        try:
            with budgeted(scope, self._limits.max_tokens):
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

    async def model(self, model: str, prompt: object, work: Callable[[ModelCall], Awaitable[Json]]) -> Json:
        """One model call as a step. The size of `prompt` is the estimate that a budget holds for it."""
        if _STEP.get():
            async with self.inner_model_call(model, prompt) as call:
                return await work(call)
        self._model_steps += 1

        async def metered(scope: Scope) -> Json:
            async with self._metered(scope, model, prompt) as call:
                return await self._inside(scope, partial(work, call), ProviderError)

        return await self._call("model", "request", None, lambda scope: scope.step(partial(metered, scope)))

    @asynccontextmanager
    async def inner_model_call(self, model: str, prompt: object) -> AsyncIterator[ModelCall]:
        """A model call that is part of a larger step. It has its events and its cost, and no record of its own."""
        self._inner_calls += 1
        while not self._scope.first_time(f"inner.{self._inner_calls}"):  # A replay has skipped the earlier ones.
            self._inner_calls += 1
        scope = (_STEP.get() or self._scope).enter(f"inner.{self._inner_calls}")
        async with self._metered(scope, model, prompt) as call:
            yield call
        scope.record_spending()

    @asynccontextmanager
    async def _metered(self, scope: Scope, model: str, prompt: object) -> AsyncIterator[ModelCall]:
        if (most := self.max_model_calls) and self._model_steps + self._inner_calls > most:
            raise LimitExceeded(f"{scope.component} is over max_model_calls ({most}). Raise it under `limits`.")
        check_budgets(scope)
        async with Meter(scope, None, lambda: len(str(prompt)) / BYTES_A_TOKEN, model=model) as meter:
            answer = Answer(scope, ChatRequest(()))
            try:
                yield ModelCall(answer)
                reply = answer.reply()
            except BaseException as error:
                answer.tell(meter, was_cancelled=not isinstance(error, Exception))
                if scope.tree.journal.phase is not Phase.LEAVING:
                    answer.close(None, scope.abort_error or as_failure(error, ProviderError).info)
                    scope.record_spending()
                raise
            answer.tell(meter)
        answer.close(reply)

    async def tool(self, call: ToolCall, work: Work, shown: Callable[[Json], Json] = lambda result: result) -> Json:
        """One tool call as a step, under the entry's options for that tool.

        `work` gives the result in the adapter's own form. `shown` turns that into the output for events, or into a
        `ToolError` if the framework takes the call to have failed.
        """
        if _STEP.get():
            return await work()
        descriptor = self._tools.get(call.name) or ToolDescriptor(name=call.name)

        def close(scope: Scope, result: Json, error: ErrorInfo | None) -> None:
            output = None if error else shown(result)
            report(scope, call, descriptor, output, output.info if isinstance(output, ToolError) else error)

        def take(scope: Scope) -> Awaitable[Json]:
            tool = _FrameworkTool(descriptor, partial(self._inside, scope, work, ToolError))
            return call_tool(scope, tool, call, close=partial(close, scope))

        return await self._call("tool", call.name, call.id, take)

    async def step(
        self, name: str, place: Json, work: Work, *, idempotent: bool = True, read_only: bool = False
    ) -> Json:
        """Other work as a step. `place` tells it from steps of that name which run beside it."""
        if _STEP.get():
            return await work()

        async def guarded(scope: Scope) -> Json:
            if not read_only:
                await self.refuse_in_backtest(f"{name}, which is not read_only,", scope)
                await scope.intend(idempotent=idempotent)
            return await self._inside(scope, work, AgentError)

        return await self._call("work", name, place, lambda scope: scope.step(partial(guarded, scope)))

    async def refuse_in_backtest(self, what: str, scope: Scope | None = None) -> None:
        """Goes before work that may have effects, and for which a backtest has no recorded result."""
        scope = scope or self._scope
        if scope.tree.playback:
            await scope.abort_run(Unrecorded(f"Hotplug cannot see what {what} does.").info)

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

    async def _inside(self, scope: Scope, work: Work, kind: type[HotplugError]) -> Json:
        token = _STEP.set(scope)
        try:
            return await work()
        except HotplugError:
            raise
        except SystemExit as error:  # In one of the framework's tasks, it would stop the whole process.
            raise as_failure(error, kind) from None
        except Exception as error:
            failure = as_failure(error, kind)
            stored = StoredException.of(error).model_dump(mode="json")
            scope.tree.journal.add_step(Step("mark", scope.key, "exception", stored, failure.info))
            raise failure from error
        finally:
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
        approval = Approval.model_validate({"approved": answer} if isinstance(answer, bool) else answer)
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
        return self._scope.run.thread_id is not None and not self._scope.depth

    @property
    def conversation_id(self) -> str:
        """The same in each turn of a thread, and different for any other thread, tenant or run."""
        thread_key = self._scope.tree.record.thread_key
        return thread_key if self.is_turn and thread_key else self.ctx.idempotency_key

    def keep(self, value: Json) -> None:
        """Stores what this turn has added to the conversation. It goes where the turn goes."""
        keep_on_turn(self._scope, self._state_name, value)
