"""The engine as its hosts see it. A host decides when a run goes on; the runner does the rest."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Protocol

from hotplug.engine.attempt import Attempt
from hotplug.engine.commit import EventSink
from hotplug.engine.queries import RunQueries
from hotplug.engine.states import RunStateMachine
from hotplug.events.redaction import masked
from hotplug.extensions.facade import Extensions
from hotplug.stores.selection import Stores
from hotplug.types.base import Json, utc_now
from hotplug.types.errors import Cancelled, ErrorInfo, NotFound, ThreadBusy
from hotplug.types.events import Event
from hotplug.types.ids import Position
from hotplug.types.policy import RuntimePolicy
from hotplug.types.runs import Invoke, RunRecord

CANCELLED = Cancelled("The run was cancelled.").info


def busy_error(run_id: str) -> ErrorInfo:
    return ThreadBusy(f"Run {run_id} is in progress on this thread. Wait for it, or set if_busy to 'wait'.").info


class RunHost(EventSink, Protocol):
    async def enqueue(self, record: RunRecord) -> None:
        """Sees to it that a queued run is carried on."""

    async def stop(self, record: RunRecord) -> None:
        """Sees to it that a run whose record says `abort` ends now, wherever it is."""


class Runner:
    def __init__(
        self,
        extensions: Extensions,
        policy: RuntimePolicy,
        host: RunHost,
        replica: str,
        now: Callable[[], datetime] = utc_now,
    ) -> None:
        self.extensions = extensions
        self.policy = policy
        self.replica = replica
        self.now = now
        self.attempts: dict[str, Attempt] = {}
        """Those in progress here, by run id."""
        self._host = host
        self._leaving = False
        self.implicit_stores = Stores()

    def queries_of(self, pinned: Extensions) -> RunQueries:
        stores = self.implicit_stores.overlaid(pinned)
        return RunQueries(stores, RunStateMachine(stores.run, self.policy, self.now))

    @contextmanager
    def queries(self) -> Iterator[RunQueries]:
        """The present stores, held for the block."""
        with self.extensions.pin() as pinned:
            yield self.queries_of(pinned)

    def new_record(self, run_id: str, component: str | None, invoke: Invoke | None, **fields: Json) -> RunRecord:
        now = self.now()
        if invoke:
            fields = {"invoke": invoke, "thread_id": invoke.thread_id, "tags": masked(invoke.tags), **fields}
        return RunRecord(run_id=run_id, root_run_id=run_id, component=component, created=now, updated=now, **fields)

    async def attempt(self, claimed: RunRecord, pinned: Extensions) -> RunRecord:
        """Carries a claimed run until it ends, pauses or is handed over. Raises `Fenced` if it is lost."""
        attempt = Attempt(claimed, pinned, self.implicit_stores.overlaid(pinned), self.policy, self._host, self.now)
        self.attempts[claimed.run_id] = attempt
        if self._leaving:
            attempt.hand_over()
        try:
            record = await attempt.run()
            if attempt.was_decided:
                await self.repeat_ending(record)
            return record
        finally:
            if self.attempts.get(claimed.run_id) is attempt:
                del self.attempts[claimed.run_id]

    def hand_over(self, *, now: bool = False) -> None:
        """Has every attempt give its run back at the end of its present steps; or `now`."""
        self._leaving = True
        for attempt in self.attempts.values():
            attempt.hand_over(now=now)

    async def repeat_ending(self, record: RunRecord) -> None:
        """Publishes a run's last event, for an owner that may have died between storing and publishing it."""
        with self.queries() as queries:
            page = await queries.events(record.run_id, Position())
            while page.more:
                page = await queries.events(record.run_id, page.end)
        if page.lines:
            await self._host.publish([Event.decode(page.lines[-1])], page.lines[-1:])

    async def cancel(self, run_id: str) -> RunRecord:
        """Cancels a run's whole tree. For an id not yet seen, it leaves a marker that the invoke will find."""
        with self.queries() as queries:
            try:
                record = await queries.states.get(run_id)
            except NotFound:
                record, _ = await queries.states.create(self.new_record(run_id, None, None, abort=CANCELLED))
            record = await queries.states.abort(await queries.states.root(record), CANCELLED)
            if not record.finished and not record.is_marker:
                await self._host.stop(record)
            return await queries.get(run_id)

    async def cancel_revision(self, revision: int) -> list[str]:
        """Cancels every unfinished run that is pinned to a revision. Returns their ids."""
        with self.queries() as queries:
            labels = ("status:interrupted", "status:queued", "status:running")
            found = {
                each.run_id: None for label in labels async for each in queries.each(label) if each.revision == revision
            }
        for run_id in found:
            with suppress(NotFound):
                await self.cancel(run_id)
        return list(found)

    async def resume(self, run_id: str, answers: Mapping[str, Json]) -> RunRecord:
        """Stores the answers, then enqueues. Sending them again is harmless."""
        self.policy.checked(answers, "The answers")
        with self.queries() as queries:
            record = await queries.states.get(run_id)
            record = await queries.states.answer(await queries.states.root(record), answers)
            if record.status == "queued" and record.queue_seq is None:
                await self._host.enqueue(record)
            return record
