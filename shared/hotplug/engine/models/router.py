"""Gets one answer from a list of providers: waits for a slot, retries what may pass, and falls back."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from itertools import count
from weakref import WeakValueDictionary

from hotplug.engine.models.answer import Answer
from hotplug.engine.models.backoff import MAX_PAUSE, pause_before_retry
from hotplug.engine.models.binding import bound, without_foreign
from hotplug.engine.models.budget import check_budgets
from hotplug.engine.models.truncation import TruncationDetector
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
from hotplug.types.messages import ChatRequest, Chunk, Completion, Reply
from hotplug.types.specs import RETRIES

_ABANDONED = ErrorInfo(code=Cancelled.code, message="Middleware gave up on this try.")
_SLOTS: WeakValueDictionary[int, asyncio.Semaphore] = WeakValueDictionary()
"""By the provider's id. Each lasts as long as a call holds it or waits for it."""


def _slot(provider: ChatProvider) -> AbstractAsyncContextManager[None]:
    most = getattr(provider, "max_concurrency", None)
    return _SLOTS.setdefault(id(provider), asyncio.Semaphore(most)) if most else nullcontext()


class Router:
    """Serves one model call. Each try has a span and a `call_id` of its own, and the last stays open until `close`."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._tries = 0
        self._open: Answer | None = None
        self._reply: Reply | None = None
        self._failure: ErrorInfo | None = None
        """How the open try went, for when middleware starts another."""

    async def route(self, providers: Sequence[str], request: ChatRequest) -> Reply:
        if not self._scope.tree.extensions.chat_providers:
            raise Unsupported(
                "No chat provider is registered. Add one under chat_providers in the manifest, "
                "or with extensions.chat_providers.register(name, provider)."
            )
        rejection: ProviderError | None = None
        for component in providers[:-1]:
            try:
                return await self._persist(component, request, last=False)
            except (ContextOverflow, IncompleteAnswer):
                raise
            except ProviderError as error:
                self.close(None, error.info)
                if not isinstance(error, ProviderDenied | ProviderUnavailable):
                    rejection = error
        try:
            return await self._persist(providers[-1], request, last=True)
        except ProviderDenied as error:
            if rejection is None:
                raise
            # A fallback with a bad key must not hide what is wrong with the request, which the agent may mend.
            self.close(None, error.info)
            raise rejection from None

    async def _persist(self, component: str, request: ChatRequest, *, last: bool) -> Reply:
        provider, failures = self._scope.lookup(component), count()
        request = without_foreign(component, provider, request)
        while True:
            try:
                async with _slot(provider):
                    return await self._try(component, provider, request)
            except ProviderError as error:
                pause = pause_before_retry(error, next(failures), getattr(provider, "retries", RETRIES))
                if pause is None or (pause > MAX_PAUSE and not last):
                    raise
                self.close(None, error.info, retry_in=round(pause, 3))
            await asyncio.sleep(pause)

    async def _try(self, component: str, provider: ChatProvider, request: ChatRequest) -> Reply:
        check_budgets(self._scope)
        answer = self._start(component, request)
        try:
            reply = await answer.read(provider)
            if getattr(provider, "counts_tokens", True):
                detector = self._scope.tree.extensions.derived((TruncationDetector, component), TruncationDetector)
                detector.check(request, reply)
        except ProviderError as error:
            self._failure = error.info
            raise
        finally:
            spent, usage = self._scope.spent, answer.completion.usage
            self._scope.spent = spent + usage if spent else usage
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
        self._open = self._reply = self._failure = None
