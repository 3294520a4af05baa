"""The engine in one process, with no servers."""

from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from datetime import datetime
from itertools import count
from math import inf
from typing import Self, Unpack

from hotplug.engine.reports.budgets import report_budgets
from hotplug.engine.reports.runs import list_runs
from hotplug.engine.reports.threads import list_threads
from hotplug.engine.reports.traffic import report_traffic
from hotplug.engine.reports.usage import report_usage
from hotplug.events.feed import Feed
from hotplug.events.run import Run
from hotplug.extensions.facade import Extensions
from hotplug.local.host import LocalHost
from hotplug.plugins.context.index import DocumentIndex
from hotplug.scheduler import commands, deleting, rewinding, schedules, signals
from hotplug.scheduler.forgetting import Eraser
from hotplug.scheduler.jobs import new_record
from hotplug.scheduler.repair import apply_plans
from hotplug.scheduler.retry import retry
from hotplug.scheduler.scores import score
from hotplug.types.base import Json, decode, encode, utc_now
from hotplug.types.budgets import Budgets, BudgetsRequest
from hotplug.types.errors import ComponentNotFound, InvalidRequest
from hotplug.types.events import Event
from hotplug.types.ids import Position, kind_of, new_run_id
from hotplug.types.parsing import read
from hotplug.types.policy import RuntimePolicy
from hotplug.types.requests import Forget, Fork, ListRuns, Rewind, ScoreRun, SendSignal, ThreadRequest
from hotplug.types.run_filter import RunFilterOptions
from hotplug.types.runs import (
    ACTIVE,
    EventPage,
    InvokeOptions,
    MessagePage,
    Owner,
    RunInfo,
    RunPage,
    Status,
    new_invoke,
)
from hotplug.types.schedules import ScheduleInfo
from hotplug.types.threads import ListThreads, ThreadPage
from hotplug.types.traffic import RangeName, TrafficOptions, TrafficReport, TrafficRequest
from hotplug.types.usage import Dimension, UsageOptions, UsageReport, UsageRequest


class AgentRuntime:
    """Runs agents and graphs in this process, and answers the same requests about runs and threads as a fleet.

    It looks every component up in `extensions`, so a swap reaches the next run. Where no store of a kind is
    registered, it keeps that data in memory.
    """

    def __init__(
        self,
        extensions: Extensions,
        policy: RuntimePolicy | None = None,
        *,
        now: Callable[[], datetime] = utc_now,
        new_id: Callable[[], str] = new_run_id,
    ) -> None:
        self.host = LocalHost(extensions, policy or RuntimePolicy(), now)
        self.worker = self.host.worker
        self._new_id = new_id
        self._tickets = count()
        self._applied_plans = dict(extensions.plans.items())

    def extensions(self) -> Extensions:
        return self.worker.extensions

    def implicit_stores_in_use(self) -> list[str]:
        """The kinds of store for which runs rely on this runtime's own memory, if none is registered."""
        return self.worker.implicit_stores.kinds_in_use(running=bool(self.worker.attempts))

    async def run_one_shot(self, provider: str, input: Json) -> str:
        """One answer from a chat provider, with no tools and no thread."""
        return str(await (await self.invoke(f"chat_provider:{provider}", input)).result())

    async def stream(self, name: str, input: Json, **options: Unpack[InvokeOptions]) -> AsyncGenerator[Event, None]:
        """Starts a run and yields its events."""
        async with aclosing((await self.invoke(name, input, **options)).events()) as events:
            async for event in events:
                yield event

    async def invoke(self, name: str, input: Json, **options: Unpack[InvokeOptions]) -> Run:
        """Starts an agent or a graph. Write `graph:NAME` where both have that name."""
        invoke = new_invoke(input, options, self.worker.policy)
        component = self._component(name)
        run_id = invoke.run_id or self._new_id()
        target = self._target(component)
        new = new_record(run_id, component, target, invoke, self.worker.now(), ticket=f"local-{next(self._tickets)}")
        feed = self.host.watch(run_id)
        run = Run(self, run_id, feed)
        record = await self.worker.admit(new)
        if record.came_with(new):
            return run
        feed.close()
        record.check_same_run(component, invoke)
        return Run(self, run_id)

    def _target(self, component: str) -> object:
        try:
            return self.extensions().get(component)
        except ComponentNotFound:  # The run then fails with this error.
            return None

    def _component(self, name: str) -> str:
        if ":" not in name:
            return self.extensions().target(name) or self.worker.sides.new_target(name) or f"agent:{name}"
        if kind_of(name) not in ("agent", "graph", "chat_provider"):
            raise InvalidRequest(f"{name[:160]!r} cannot be invoked. Name an agent or a graph.")
        return name

    def run(self, run_id: str) -> Run:
        return Run(self, run_id)

    async def watch(self, run_id: str, *, endings_only: bool = False) -> Feed:
        return self.host.watch(run_id)

    async def get_run(self, run_id: str) -> RunInfo:
        with self.worker.queries() as queries:
            return (await queries.get(run_id)).info()

    async def read_events(self, run_id: str, after: str | None = None, limit: int = 1000) -> EventPage:
        with self.worker.queries() as queries:
            page = await queries.events(run_id, Position.of(after), limit)
        return EventPage(events=list(map(Event.decode, page.lines)), more=page.more, status=page.status)

    async def cancel(self, run_id: str) -> RunInfo:
        return (await commands.cancel(self.worker, run_id)).info()

    async def signal(self, run_id: str, name: str, value: Json = None, *, key: str | None = None) -> RunInfo:
        """Delivers a signal, once for each `key`. It is kept until the run asks for it."""
        try:
            value = decode(encode(value))
        except ValueError as error:
            raise InvalidRequest(f"A signal's value must be JSON: {error}.") from None
        request = read(SendSignal, {"run_id": run_id, "name": name, "value": value, "key": key})
        return (await signals.send(self.worker, request)).info()

    async def score(self, run_id: str, name: str, value: float) -> RunInfo:
        """Attaches feedback, from 0 to 1. It replaces an earlier score of that name."""
        return (await score(self.worker, read(ScoreRun, {"run_id": run_id, "name": name, "value": value}))).info()

    async def schedules(self) -> list[ScheduleInfo]:
        return await schedules.describe(self.worker)

    async def usage(self, by: Dimension = "tenant", **filters: Unpack[UsageOptions]) -> UsageReport:
        """Runs, tokens and cost, added up by tenant, user, component, model, revision or day."""
        request = read(UsageRequest, {"by": by, **filters})
        with self.worker.queries() as queries:
            return await report_usage(queries.stores.run, request, self.worker.now())

    async def traffic(self, range: RangeName = "24h", **options: Unpack[TrafficOptions]) -> TrafficReport:
        """Runs, failures, latency and cost over time, by component or by tenant."""
        request = read(TrafficRequest, {"range": range, **options})
        with self.worker.queries() as queries:
            return await report_traffic(queries.stores.run, request, self.worker.now())

    async def budgets(self, tenant: str | None = None) -> Budgets:
        """How much of its budget a tenant has used; or without one, each of the tenants that use the most."""
        request = read(BudgetsRequest, {"tenant": tenant})
        with self.worker.queries() as queries:
            return await report_budgets(queries.stores.run, self.worker.extensions, request, self.worker.now())

    async def apply_plans(self) -> None:
        """Call it after changing `extensions.plans`, for the runs that wait. A `Registry` does so by itself."""
        plans = dict(self.extensions().plans.items())
        if plans != self._applied_plans:
            self._applied_plans = plans
            await apply_plans(self.worker, self.host.scheduler.run_ids())

    async def start_schedules(self) -> None:
        """Call it after changing `extensions.schedules`. A `Registry` does so by itself."""
        await schedules.set_timers(self.worker)

    def notice_time(self) -> None:
        """For a clock that has jumped: wakes the runs that have become due."""
        self.worker.look_for_work()

    async def next_due(self, patience: float) -> float | None:
        """When the next parked run or tick is due, once the runs in progress are at rest or `patience` has run out."""
        await self.worker.until_at_rest(patience)
        due = self.host.scheduler.next_due
        return None if due == inf else due

    async def resume(self, run_id: str, answers: Mapping[str, Json]) -> RunInfo:
        return (await commands.resume(self.worker, run_id, answers)).info()

    async def retry(self, run_id: str, *, latest: bool = False) -> RunInfo:
        """A process keeps no revision for a run that has ended, so after any change this is as with `latest`."""
        has_changed = (await self.get_run(run_id)).revision != self.extensions().revision
        return (await retry(self.worker, run_id, latest=latest or has_changed)).info()

    async def runs(
        self,
        status: Status | None = None,
        *,
        after: str | None = None,
        limit: int = 50,
        **filters: Unpack[RunFilterOptions],
    ) -> RunPage:
        """The root runs that match every filter, newest first. There are more for as long as a page has a `next`."""
        request = read(ListRuns, {"status": status, "after": after, "limit": limit, **filters})
        with self.worker.queries() as queries:
            return await list_runs(queries.stores.run, request, self.worker.now())

    async def threads(self, *, after: str | None = None, limit: int = 50, **owner: Unpack[Owner]) -> ThreadPage:
        """The threads that have the tenant and the user given, the latest first."""
        request = read(ListThreads, {"after": after, "limit": limit, **owner})
        with self.worker.queries() as queries:
            return await list_threads(queries.stores.session, request)

    async def thread_runs(
        self, thread_id: str, *, after: str | None = None, limit: int = 50, **owner: Unpack[Owner]
    ) -> RunPage:
        with self.worker.queries() as queries:
            return await queries.thread_runs(_thread_key(thread_id, owner), after, limit)

    async def thread_messages(
        self, thread_id: str, *, after: int = 0, limit: int = 100, **owner: Unpack[Owner]
    ) -> MessagePage:
        with self.worker.queries() as queries:
            return await queries.messages(_thread_key(thread_id, owner), after, limit)

    async def rewind_thread(self, thread_id: str, before: str, **owner: Unpack[Owner]) -> int:
        """Drops the turn of the run `before` and the later ones, and cancels their runs. Returns how many turns."""
        request = read(Rewind, {"thread_id": thread_id, "before": before, **owner})
        return await rewinding.rewind(self.worker, request.thread_key, request.before)

    async def fork_thread(self, thread_id: str, before: str, new_thread_id: str, **owner: Unpack[Owner]) -> int:
        """Copies the turns before that of the run `before` to a new thread. Returns how many."""
        request = read(Fork, {"thread_id": thread_id, "before": before, "new_thread_id": new_thread_id, **owner})
        return await rewinding.fork(self.worker, request)

    async def delete_thread(self, thread_id: str, **owner: Unpack[Owner]) -> int:
        deleted = await deleting.delete_thread(self.worker, _thread_key(thread_id, owner))
        self.host.note_deleted(deleted)
        return len(deleted)

    async def delete_run(self, run_id: str) -> int:
        deleted = await deleting.delete_run(self.worker, run_id)
        self.host.note_deleted(deleted)
        return len(deleted)

    async def forget(self, tenant: str | None, user: str | None = None) -> int:
        """Cancels and erases all that a tenant owns, or one user. Returns how many runs were deleted."""
        request = read(Forget, {"tenant": tenant, "user": user})
        with self.worker.queries() as queries:
            eraser = Eraser(self.worker, queries, request)
            await eraser.erase()
        await DocumentIndex(self.extensions()).delete_of_owner(request)
        return eraser.deleted

    async def recover(self, run_id: str) -> Run:
        """Carries on a run that an earlier process left unfinished in these stores."""
        with self.worker.queries() as queries:
            record = await queries.states.root(await queries.states.get_run(run_id))
        if record.status in ACTIVE:
            await self.worker.enqueue(record)
        return self.run(run_id)

    async def aclose(self) -> None:
        """Stops the runs in progress where they are."""
        await self.host.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


def _thread_key(thread_id: str, owner: Owner) -> str:
    return read(ThreadRequest, {"thread_id": thread_id, **owner}).thread_key
