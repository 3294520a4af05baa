"""Gets one answer from a list of providers: passes their gates, retries what may pass, falls back, and waits."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from math import inf

from hotplug.engine.models.answer import Answer
from hotplug.engine.models.backoff import FIRST_PAUSE, MAX_PAUSE, MAX_RETRY_AFTER, pause_before_retry
from hotplug.engine.models.binding import bound, without_foreign
from hotplug.engine.models.meter import Meter
from hotplug.engine.models.provider_gate import ProviderGate, rough_tokens
from hotplug.engine.models.token_limits import check_token_limits
from hotplug.engine.models.truncation import TruncationDetector
from hotplug.engine.models.waiter import Outage, ProviderWaiter
from hotplug.engine.scope import Scope, span_id
from hotplug.extensions.protocols import ChatProvider
from hotplug.types.errors import (
    Cancelled,
    ContextOverflow,
    ErrorInfo,
    IncompleteAnswer,
    ProviderDenied,
    ProviderError,
    ProviderUnavailable,
    Unsupported,
)
from hotplug.types.gates import CallReport, Gate, GateState, GateWait
from hotplug.types.messages import ChatRequest, Chunk, Completion, Reply
from hotplug.types.specs import RETRIES

_ABANDONED = ErrorInfo(code=Cancelled.code, message="Middleware gave up on this try.")
_ANSWERED = CallReport("answered")
MAX_PAUSE_IN_PLACE = 2
"""A call that may wait out an outage parks its run for any longer pause."""


class _HeldBackError(Exception):
    """A provider is up, but it is not this call's turn."""

    def __init__(self, gate: Gate, state: GateState) -> None:
        self.wait = GateWait(gate, "limit")
        self.state = state


class _ShutError(Exception):
    """A provider's gate lets no call through for now."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Router:
    """Serves one model call. Each try has a span and a `call_id` of its own, and the last stays open until `close`."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._call_id = scope.run.span_id or ""
        self._tries = 0
        self._open: Answer | None = None
        self._reply: Reply | None = None
        self._failure: ErrorInfo | None = None
        """How the open try went, for when middleware starts another."""
        self._waiter = ProviderWaiter(scope)
        self._outages: list[Outage] = []
        """The providers that were unavailable in this round."""
        self._insists = False
        """Whether the call has had a turn already. It would lose that by parking, and so waits for others in place."""

    async def route(self, providers: Sequence[str], request: ChatRequest) -> Reply:
        if not self._scope.tree.extensions.chat_providers:
            raise Unsupported(
                "No chat provider is registered. Add one under chat_providers in the manifest, "
                "or with extensions.chat_providers.register(name, provider)."
            )
        while True:
            self._outages.clear()
            try:
                return await self._first_answer(providers, request)
            except _HeldBackError as held:
                await self._wait_for_turn(held)
            except (ProviderUnavailable, ProviderDenied) as error:
                if not await self._wait_out_outage(error):
                    raise

    async def _first_answer(self, providers: Sequence[str], request: ChatRequest) -> Reply:
        rejection: ProviderError | None = None
        for component in providers[:-1]:
            try:
                return await self._try_provider(component, request, last=False)
            except (ContextOverflow, IncompleteAnswer):
                raise
            except ProviderError as error:
                self.close(self._reply, error.info)
                if not isinstance(error, ProviderDenied | ProviderUnavailable):
                    rejection = error
        try:
            return await self._try_provider(providers[-1], request, last=True)
        except ProviderDenied as error:
            if rejection is None:
                raise
            # A fallback with a bad key must not hide what is wrong with the request, which the agent may mend.
            self.close(None, error.info)
            raise rejection from None

    # Waiting

    async def _wait_for_turn(self, held: _HeldBackError) -> None:
        """The run also stands in line at the shut providers that it has passed over, to probe them."""
        deadline = None
        if held.state == "paused" and self._waiter.outage_wait:
            deadline = self._waiter.deadline()
        waits = [held.wait, *(outage.wait for outage in self._outages if outage.wait.kind == "outage")]
        self.close(self._reply, self._failure)
        await self._waiter.wait("provider" if held.state in ("paused", "opening") else "limit", deadline, waits)

    async def _wait_out_outage(self, error: ProviderError) -> bool:
        """For when no provider has answered. False if there is none to wait for, or no time left."""
        if not self._outages or not self._waiter.outage_wait:
            return False
        outages = self._waiter.worth_waiting_for(self._outages)
        if not outages:
            return False
        self.close(self._reply, error.info)
        await self._waiter.wait_out(outages)
        return True

    # One provider

    async def _try_provider(self, component: str, request: ChatRequest, *, last: bool) -> Reply:
        """Tries a provider for as long as the pauses are short. If it stays unavailable, notes that in `_outages`."""
        provider = self._scope.lookup(component)
        waiter = self._waiter
        request = without_foreign(component, provider, request)
        provider_gate = self._provider_gate(component, provider)
        prompt_tokens = provider_gate.prompt_tokens(request)
        retries = getattr(provider, "retries", RETRIES)
        while True:
            gate = provider_gate.gate(prompt_tokens)
            is_probe = False
            try:
                # The budgets come first, so that a run which is over one takes no turn from the others.
                async with Meter(self._scope, component, lambda: rough_tokens(request)) as meter:
                    is_probe = await self._enter(gate, last=last)
                    return await self._try_and_leave(component, provider, request, gate, prompt_tokens, meter)
            except _ShutError as shut:
                if not last or waiter.outage_wait or waiter.failures[component] >= retries:
                    self._outages.append(Outage(GateWait(gate, "outage")))
                    raise self._unavailable(component) from None
                pause: float | None = max(shut.seconds, FIRST_PAUSE)
            except ProviderUnavailable as error:
                pause = pause_before_retry(error, waiter.failures[component], retries)
                if pause is None or pause > self._longest_pause(last=last) or (is_probe and waiter.outage_wait):
                    waiter.failures[component] += 1
                    self._outages.append(Outage(GateWait(gate, "backoff"), error.retry_after))
                    self._insists |= not last and not is_probe and gate.is_limited
                    raise
                self.close(None, error.info, retry_in=round(pause, 3))
            except ProviderError:
                self._insists |= gate.is_limited
                raise
            waiter.failures[component] += 1
            await asyncio.sleep(pause or 0)

    def _provider_gate(self, component: str, provider: ChatProvider) -> ProviderGate:
        extensions = self._scope.tree.extensions
        return extensions.derived(
            (ProviderGate, component), lambda: ProviderGate(extensions.resolve(component), provider)
        )

    def _longest_pause(self, *, last: bool) -> float:
        if not last:
            return MAX_PAUSE
        return MAX_PAUSE_IN_PLACE if self._waiter.outage_wait else inf

    def _unavailable(self, component: str) -> ProviderUnavailable:
        return ProviderUnavailable(
            f"{component} is failing or has asked for a pause, and the call may wait no longer "
            f"(outage_wait is {self._waiter.outage_wait:g} s). Retry the run once the provider is back."
        )

    async def _enter(self, gate: Gate, *, last: bool) -> bool:
        """Passes the provider's gate, or raises. Returns whether the call is a probe."""
        scope = self._scope
        waiter = self._waiter
        check_token_limits(scope)
        entering = scope.tree.gates.enter(scope.tree.record.run_id, self._call_id, gate, insist=self._insists)
        with scope.tree.gate_time:
            passage = await scope.use_store(entering)
        if passage.granted:
            return passage.state == "shut"
        if passage.state == "shut":
            raise _ShutError(passage.wait)
        if passage.state == "paused":
            is_overdue = waiter.outage_wait and waiter.seconds_left() <= 0
            if is_overdue or (not last and passage.wait > MAX_PAUSE):
                raise _ShutError(passage.wait)
        raise _HeldBackError(gate, passage.state)

    async def _try_and_leave(
        self,
        component: str,
        provider: ChatProvider,
        request: ChatRequest,
        gate: Gate,
        prompt_tokens: float,
        meter: Meter,
    ) -> Reply:
        """Makes a try that has passed the gate, and tells the gate how it went."""
        scope = self._scope
        answer = self._start(component, request)
        report = CallReport("abandoned")
        was_cancelled = False
        try:
            reply = await self._try(answer, component, provider, request)
            report = _ANSWERED
            self._insists = True
            return reply
        except ProviderUnavailable as error:
            report = self._report_failure(component, provider, error)
            raise
        except ProviderError:
            report = _ANSWERED
            raise
        except asyncio.CancelledError:
            was_cancelled = True
            raise
        finally:
            answer.tell(meter, was_cancelled=was_cancelled)
            provider_gate = self._provider_gate(component, provider)
            if extra_cost := provider_gate.extra_cost(gate, prompt_tokens, answer.completion.usage):
                report = replace(report, extra_cost=extra_cost)
            await scope.tree.gates.leave(scope.tree.record.run_id, self._call_id, gate, report)

    def _report_failure(self, component: str, provider: ChatProvider, error: ProviderUnavailable) -> CallReport:
        """A request that keeps failing pauses nobody else. Where no call would wait, none shuts a gate."""
        waiter = self._waiter
        retry_after = None
        if error.retry_after and waiter.failures[component] <= getattr(provider, "retries", RETRIES):
            retry_after = min(error.retry_after, MAX_RETRY_AFTER)
        if waiter.outage_wait or self._scope.tree.gates.default_outage_wait:
            return CallReport("failed", retry_after=retry_after)
        return CallReport("abandoned", retry_after=retry_after if retry_after == error.retry_after else None)

    # One try

    async def _try(self, answer: Answer, component: str, provider: ChatProvider, request: ChatRequest) -> Reply:
        try:
            reply = await answer.read(provider)
            if getattr(provider, "counts_tokens", True):
                detector = self._scope.tree.extensions.derived((TruncationDetector, component), TruncationDetector)
                detector.check(request, reply)
        except ProviderError as error:
            self._failure = error.info
            raise
        if (opaque := answer.completion.opaque) is not None:
            reply = reply.replace(message=bound(component, provider, request, reply.message, opaque))
        self._reply = reply
        return reply

    def _start(self, component: str | None, request: ChatRequest) -> Answer:
        self.close(self._reply, self._failure or _ABANDONED)
        scope = self._scope
        if self._tries or component != scope.component:
            span = span_id(scope.tree.record, f"{scope.key}#{self._tries}")
            scope = replace(scope, component=component, run=scope.run.replace(span_id=span))
        self._tries += 1
        self._open = Answer(scope, request)
        return self._open

    def substitute(self, request: ChatRequest, reply: Reply) -> Reply:
        """Middleware's own reply. Unless it only edits a provider's, it is given as a try of its own."""
        if self._reply and self._reply.message.tool_calls == reply.message.tool_calls:
            return self._reply.replace(message=reply.message)
        answer = self._start(self._scope.component, request)
        chunks: list[Chunk] = [reply.message.text, *reply.message.tool_calls, Completion(model=reply.model)]
        for chunk in chunks:
            answer.add(chunk)
        return answer.reply()

    def close(self, reply: Reply | None, error: ErrorInfo | None, **details: float) -> None:
        """Ends the open try, if there is one."""
        if self._open:
            self._open.close(reply, error, **details)
            self._scope.record_spending()
        self._open = self._reply = self._failure = None
