"""Lets a step of a hosted agent wait out an outage of the models that it calls, as `Router` does for providers.

The framework's own library has made its quick retries by the time that an error gets here.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeAlias

from hotplug.engine.effects import digest_of
from hotplug.engine.models.backoff import MAX_RETRY_AFTER
from hotplug.engine.models.waiter import Outage, ProviderWaiter
from hotplug.engine.scope import Scope
from hotplug.types.base import Json
from hotplug.types.errors import ProviderUnavailable
from hotplug.types.gates import CallReport, Gate, GateWait
from hotplug.types.ids import name_of
from hotplug.types.specs import RETRIES

OutageOf: TypeAlias = Callable[[BaseException], ProviderUnavailable | None]
"""Takes the exception of a model call. Gives the outage that it stands for, or None if waiting would not help."""


class Outages:
    """The outages that one step meets. Waiting means doing the step's work again, so it must be `repeatable`."""

    def __init__(self, scope: Scope, outage_of: OutageOf, *, repeatable: bool) -> None:
        self._scope = scope
        self._outage_of = outage_of
        self._waiter = ProviderWaiter(scope)
        self._may_wait = repeatable and self._waiter.outage_wait > 0
        self._met: list[Outage] = []
        """The models that were unavailable in this try."""

    def behind(self, error: BaseException) -> ProviderUnavailable | None:
        """The outage that `error` comes from. A failed connection of the step's own I/O is none."""
        return self._outage_of(error) if self._met else None

    async def outlast(self, work: Callable[[], Awaitable[Json]]) -> Json:
        """Does the work, and again after each outage that ends it, for up to `outage_wait`."""
        while True:
            self._met.clear()
            try:
                return await work()
            except Exception as error:
                if not (self._may_wait and self.behind(error) and await self._wait()):
                    raise

    async def _wait(self) -> bool:
        """False if there is no time left."""
        outages = self._waiter.worth_waiting_for(self._met)
        if not outages:
            return False
        await self._waiter.wait_out(outages)
        return True

    @asynccontextmanager
    async def through_gate(self, model: str, call_id: str) -> AsyncIterator[None]:
        """Goes around one model call. An entry has a gate for each model, which only calls that may wait go through."""
        scope = self._scope
        gate = Gate(f"{name_of(scope.component or '')}@{digest_of(model)}")
        if self._may_wait:
            await self._enter(gate, model, call_id)
        report = CallReport("abandoned")
        try:
            yield
            report = CallReport("answered")
        except Exception as error:
            outage = self._outage_of(error)
            report = self._note_failure(gate, outage) if outage else CallReport("answered")
            raise
        finally:
            if self._may_wait:
                await scope.tree.gates.leave(scope.tree.record.run_id, call_id, gate, report)

    async def _enter(self, gate: Gate, model: str, call_id: str) -> None:
        tree = self._scope.tree
        with tree.gate_time:
            passage = await self._scope.use_store(tree.gates.enter(tree.record.run_id, call_id, gate, insist=False))
        if not passage.granted:
            self._met.append(Outage(GateWait(gate, "outage" if passage.state == "shut" else "limit")))
            raise ProviderUnavailable(f"{model} is failing or has asked for a pause. Retry the run once it is back.")

    def _note_failure(self, gate: Gate, outage: ProviderUnavailable) -> CallReport:
        """A request that keeps failing pauses nobody else."""
        self._met.append(Outage(GateWait(gate, "backoff"), outage.retry_after))
        self._waiter.failures[gate.name] += 1
        if outage.retry_after and self._waiter.failures[gate.name] <= RETRIES:
            return CallReport("failed", retry_after=min(outage.retry_after, MAX_RETRY_AFTER))
        return CallReport("failed")
