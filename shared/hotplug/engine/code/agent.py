"""An agent in code: an async function, and the context whose calls make it durable."""

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from typing import Unpack

from hotplug.engine.calls import NamedTool, copied, use_child
from hotplug.engine.code.calls import Calls
from hotplug.engine.code.history import read_history, withhold_input
from hotplug.engine.code.step_events import announce_step, report_step
from hotplug.engine.ctx.context import RunContext
from hotplug.engine.journal import Phase
from hotplug.engine.models.answer import CHUNKS_A_TURN, Answer
from hotplug.engine.models.meter import Meter
from hotplug.engine.models.output import ask_model
from hotplug.engine.scope import Scope, as_failure
from hotplug.engine.waiting import timers
from hotplug.extensions import functions
from hotplug.extensions.protocols import AgentFunction
from hotplug.types.base import Json
from hotplug.types.durations import seconds_in, time_in
from hotplug.types.errors import AgentError, HotplugError, InvalidRequest, LimitExceeded, ProviderError, TypeMismatch
from hotplug.types.ids import check_signal_name
from hotplug.types.messages import NO_USAGE, ChatRequest, Chunk, Message, Usage, input_messages
from hotplug.types.runs import InvokeOptions
from hotplug.types.schemas import check_schema

_STEP: ContextVar["tuple[CodeContext, Scope] | None"] = ContextVar("step", default=None)
"""The `ctx.step` whose work is running."""


async def run_code(scope: Scope, function: AgentFunction, input: Json) -> Json:
    calls = Calls(scope)

    async def work() -> Json:
        running = function(copied(scope, input, "The input"), CodeContext(scope, calls))
        if not inspect.isawaitable(running):
            raise TypeMismatch(f"{scope.component} is not async. Write it as `async def agent(input, ctx)`.")
        return await running

    try:
        output = await calls.run(work)
    except ProviderError as error:
        await withhold_input(scope, error)
        raise
    return copied(scope, output, f"The output of {scope.component}")


class CodeContext(RunContext):
    """See `AgentContext`."""

    def __init__(self, scope: Scope, calls: Calls) -> None:
        super().__init__(scope)
        self.calls = calls
        self._model_calls = count()

    @property
    def scope(self) -> Scope:
        """Inside a step, that step's, so that it has an idempotency key of its own."""
        return step[1] if (step := _STEP.get()) and step[0] is self else self._scope

    async def _call(self, method: str, target: str, arguments: Json, work: Callable[[str], Awaitable[Json]]) -> Json:
        return copied(self._scope, await self._make(method, target, arguments, work), "The result")

    async def _make(self, method: str, target: str, arguments: Json, work: Callable[[str], Awaitable[Json]]) -> Json:
        if self.scope is not self._scope:
            raise InvalidRequest(f"ctx.{method}() cannot be called inside a step, which a replay skips. Move it out.")
        name = self.calls.name(method, target, copied(self._scope, arguments, f"The input of ctx.{method}()"))
        return await self.calls.make(name, partial(work, name))

    async def model(
        self,
        input: str | Sequence[Message],
        *,
        model: str = "default",
        instructions: str = "",
        output_schema: dict[str, Json] | None = None,
    ) -> Json:
        scope = self._scope
        index = next(self._model_calls)
        if (config := scope.tree.config) and config.max_model_calls and index >= config.max_model_calls:
            raise LimitExceeded(f"{scope.component} is over the invoke's max_model_calls ({config.max_model_calls}).")
        check_schema(output_schema or {})
        system = [Message(role="system", content=instructions)] if instructions else []
        sent = input if isinstance(input, str) else {"messages": copied(scope, input, "The input of ctx.model()")}
        request = ChatRequest([*system, *input_messages(sent)], (), output_schema, index)
        provider = scope.resolve(f"chat_provider:{model}")
        asked = [instructions, sent, output_schema]
        return await self._call("model", model, asked, lambda step: ask_model(scope.enter(step, provider), request))

    async def tool(self, name: str, arguments: Mapping[str, Json] | None = None) -> Json:
        scope = self._scope
        given = dict(arguments or {})
        return await self._call("tool", name, given, lambda step: NamedTool(scope, name).use(scope, step, given))

    async def agent(self, name: str, input: Json, *, tags: Sequence[str] = ()) -> Json:
        return await self._child("agent", name, input, tags)

    async def graph(self, name: str, input: Json, *, tags: Sequence[str] = ()) -> Json:
        return await self._child("graph", name, input, tags)

    async def _child(self, kind: str, name: str, input: Json, tags: Sequence[str]) -> Json:
        run = partial(use_child, self._scope, component=f"{kind}:{name}", input=input)
        return await self._call(kind, name, input, partial(run, tags=[tags] if isinstance(tags, str) else tags))

    async def ask(
        self, payload: Json, *, schema: dict[str, Json] | None = None, timeout: float | str | timedelta | None = None
    ) -> Json:
        seconds = None if timeout is None else timers.read(seconds_in, timeout)

        async def work(step: str) -> Json:
            check_schema(schema or {})
            return self._scope.enter(step).ask(copied(self._scope, payload, "The question"), schema, seconds)

        return await self._call("ask", "", [payload, schema], work)

    async def sleep(self, duration: float | str | timedelta) -> None:
        await self._sleep("sleep", timers.read(seconds_in, duration))

    async def sleep_until(self, time: datetime | str) -> None:
        await self._sleep("sleep_until", timers.read(time_in, time))

    async def _sleep(self, method: str, length: float | datetime) -> None:
        await self._call(method, "", length, lambda step: timers.sleep(self._scope.enter(step), length))

    async def signal(self, name: str, timeout: float | str | timedelta | None = None) -> Json:
        check_signal_name(name)
        seconds = None if timeout is None else timers.read(seconds_in, timeout)
        return await self._call(
            "signal", name, None, lambda step: timers.receive(self._scope.enter(step), name, seconds)
        )

    async def submit(self, name: str, input: Json, **options: Unpack[InvokeOptions]) -> str:
        if self.scope is not self._scope:  # Inside `ctx.step`, as in a tool.
            return await super().submit(name, input, **options)

        def work(step: str) -> Awaitable[str]:
            scope = self._scope.enter(step)
            return scope.step(partial(RunContext(scope).submit, name, input, **options))

        return str(await self._call("submit", name, input, work))

    async def step(
        self,
        name: str,
        work: Callable[[], Awaitable[Json] | Json],
        *,
        idempotent: bool = False,
        read_only: bool = False,
    ) -> Json:
        if not callable(work):
            raise InvalidRequest("ctx.step() takes a function to call, such as `lambda: fetch(url)`, not its result.")

        def take(step: str) -> Awaitable[Json]:
            scope = self._scope.enter(step)
            return self._step(scope, _played_back(scope, work, read_only), idempotent or read_only, name)

        return await self._call("step", name, None, take)

    async def _step(
        self, scope: Scope, work: Callable[[], Awaitable[Json] | Json], idempotent: bool, name: str | None = None
    ) -> Json:
        """A step with a `name` has events of its own. A stream needs none, since it has those of a model call."""
        announce = None if name is None else partial(announce_step, scope, name)
        report = None if name is None else partial(report_step, scope, name)

        async def guarded() -> Json:
            await scope.intend(idempotent=idempotent, announce=announce)
            token = _STEP.set((self, scope))
            try:
                return copied(scope, await functions.call(work), "The step's result")
            except HotplugError as error:
                raise as_failure(error) from error.__cause__ or error
            except (Exception, SystemExit) as error:
                raise as_failure(error, AgentError) from error
            finally:
                _STEP.reset(token)

        return await scope.step(guarded, report)

    async def stream(
        self,
        name: str,
        chunks: Callable[[], AsyncIterable[Chunk]],
        *,
        idempotent: bool = False,
        read_only: bool = False,
    ) -> str:
        def work(step: str) -> Awaitable[Json]:
            scope = self._scope.enter(step)
            streaming = partial(_streamed, scope, chunks)
            return self._step(
                scope, streaming if read_only else _played_back(scope, streaming, False), idempotent or read_only
            )

        return str(await self._call("stream", name, None, work))

    async def history(self) -> list[Message]:
        # The limit on a value's size does not apply, since the step holds no copy of the messages.
        messages: list[Message] = await self._make(
            "history", "", None, lambda step: read_history(self._scope.enter(step))
        )
        return messages

    def add_usage(self, usage: Usage, model: str | None = None) -> None:
        if self.calls.is_inside_call:
            super().add_usage(usage, model)
        else:
            self._on_loop(self._add_usage_once, usage, model)

    def _add_usage_once(self, usage: Usage, model: str | None) -> None:
        """What the function reports between its calls, it reports again on replay. Only the first time counts."""
        scope = self._scope
        if self.calls.closed and not scope.abort_error:  # It is cleaning up, and a replay will come here again.
            return
        if scope.first_time(self.calls.name("add_usage", model or "", usage.model_dump())):
            super().add_usage(usage, model)
            scope.record_spending()  # With the mark, so that a crash keeps both or neither.

    def _emit_if_open(self, kind: str, payload: dict[str, Json]) -> None:
        """What the function emits between its calls, it emits again on replay. Only the first time counts."""
        if self.calls.closed:
            return
        if self.calls.is_inside_call or self._scope.first_time(self.calls.name("emit", kind, None)):
            super()._emit_if_open(kind, payload)


def _played_back(scope: Scope, work: Callable[[], Json], read_only: bool) -> Callable[[], Json]:
    """A step's work, or in a backtest what stands in for it."""
    if playback := scope.tree.playback:
        return partial(playback.step, scope, partial(functions.call, work), read_only=read_only)
    return work


async def _streamed(scope: Scope, chunks: Callable[[], AsyncIterable[Chunk]]) -> str:
    async with Meter(scope, None) as meter:
        answer = Answer(scope, ChatRequest(()))
        received = count(1)
        try:
            async for chunk in chunks():
                answer.add(chunk)
                if not next(received) % CHUNKS_A_TURN:
                    await scope.apply_backpressure()
            reply = answer.reply()
        except BaseException as error:
            answer.tell(meter, was_cancelled=not isinstance(error, Exception))
            if scope.tree.journal.phase is not Phase.LEAVING:
                answer.close(None, scope.abort_error or as_failure(error, AgentError).info)
                scope.record_spending()
            raise
        if reply.usage != NO_USAGE:  # Text that the agent made up itself costs nothing.
            answer.tell(meter)
    answer.close(reply)
    return reply.message.text
