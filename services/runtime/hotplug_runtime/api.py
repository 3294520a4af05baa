"""The runtime's answers to `runs.*` and `threads.*`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from nats.aio.msg import Msg

from hotplug.engine.records.queries import RunQueries
from hotplug.engine.reports.budgets import report_budgets
from hotplug.engine.reports.runs import list_runs
from hotplug.engine.reports.threads import list_threads
from hotplug.engine.reports.traffic import report_traffic
from hotplug.engine.reports.usage import report_usage
from hotplug.nats import api, dead_letters, queue
from hotplug.scheduler import commands, deleting, rewinding, schedules, signals
from hotplug.scheduler.retry import retry
from hotplug.scheduler.scores import score
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.service import Service
from hotplug.types import requests as r
from hotplug.types.base import Record
from hotplug.types.budgets import BudgetsRequest
from hotplug.types.errors import NotFound, Unavailable
from hotplug.types.ids import Position
from hotplug.types.schedules import Schedules
from hotplug.types.threads import ListThreads
from hotplug.types.traffic import TrafficRequest
from hotplug.types.usage import UsageRequest
from hotplug_runtime.admission import Admission
from hotplug_runtime.documents import serve_documents
from hotplug_runtime.forgetting import forget
from hotplug_runtime.host import FleetHost
from hotplug_runtime.message import InvokeMessage

ADMITTED = "admitted"
"""Asks every runtime for the run of a message that has left the queue. The one that knows it answers."""
QUICK = 3
"""Seconds after which a store that does not answer is reported, before the caller's own timeout says less."""
SLOW = 25
"""The same, for a request that reads or copies much."""
VERY_SLOW = 110
"""The same, for one that goes through any number of runs or days."""


class Api:
    """Answers the requests about runs and threads, and those that runtimes send each other."""

    def __init__(self, service: Service, watcher: RevisionWatcher, host: FleetHost, admission: Admission) -> None:
        self._service = service
        self._watcher = watcher
        self._worker = host.worker
        self._write_check = host.write_check
        self._admission = admission

    async def serve(self) -> None:
        service = self._service
        names = service.nats.names
        await service.listen(names.internal(queue.BACKLOG), r.EmptyRequest, self._backlog, queue=service.name)
        await service.nats.driver.subscribe(names.internal(ADMITTED), cb=self._tell_admitted)
        await self._answer(api.GET_RUN, self._get)
        await self._answer(api.READ_EVENTS, self._events)
        await self._answer(api.CANCEL, self._cancel)
        await self._answer(api.RESUME, self._resume)
        await self._answer(api.RETRY, self._retry, SLOW)
        await self._answer(api.SIGNAL, self._signal)
        await self._answer(api.SCORE, self._score)
        await self._answer(api.SCHEDULES, self._schedules)
        await self._answer(api.USAGE, self._usage, VERY_SLOW)
        await self._answer(api.TRAFFIC, self._traffic, SLOW)
        await self._answer(api.BUDGETS, self._budgets, SLOW)
        await self._answer(api.ADMIT, self._admit)
        await self._answer(api.TARGET, self._target)
        await self._answer(api.LIST_RUNS, self._list_runs)
        await self._answer(api.LIST_THREADS, self._list_threads, SLOW)
        await self._answer(api.THREAD_RUNS, self._thread_runs)
        await self._answer(api.THREAD_MESSAGES, self._thread_messages)
        await self._answer(api.EXECUTIONS, self._executions)
        await self._answer(api.ARTIFACTS, self._artifacts)
        await self._answer(api.ARTIFACT, self._artifact, SLOW)
        await self._answer(api.DELETE_RUN, self._delete_run, VERY_SLOW)
        await self._answer(api.DELETE_THREAD, self._delete_thread, VERY_SLOW)
        await self._answer(api.REWIND, self._rewind, VERY_SLOW)
        await self._answer(api.FORK, self._fork, VERY_SLOW)
        await self._answer(api.FORGET, self._forget, VERY_SLOW)
        await self._answer(api.CANCEL_REVISION, self._cancel_revision, VERY_SLOW)
        await serve_documents(self._service, self._watcher)

    async def _answer(
        self,
        endpoint: api.Endpoint[api.Q, Any],
        handler: Callable[[RunQueries, api.Q], Awaitable[Record | bytes]],
        seconds: float = QUICK,
    ) -> None:
        async def answer(request: api.Q) -> Record | bytes:
            try:
                async with asyncio.timeout(seconds):
                    if not endpoint.read_only:
                        await self._write_check.before_request()
                    with self._worker.queries() as queries:
                        return await handler(queries, request)
            except TimeoutError:
                raise Unavailable(self._service.problem or f"The stores did not answer within {seconds} s.") from None

        await self._service.answer(endpoint, answer)

    async def _get(self, queries: RunQueries, request: r.RunRequest) -> Record:
        return (await queries.get(request.run_id)).info()

    async def _events(self, queries: RunQueries, request: r.ReadEvents) -> bytes:
        """The stored lines are passed on as they are."""
        page = await queries.events(request.run_id, Position.of(request.after), request.limit)
        more = b"true" if page.more else b"false"
        return b'{"events":[%s],"more":%s,"status":"%s"}' % (b",".join(page.lines), more, page.status.encode())

    async def _cancel(self, queries: RunQueries, request: r.RunRequest) -> Record:
        return (await commands.cancel(self._worker, request.run_id)).info()

    async def _resume(self, queries: RunQueries, request: r.Resume) -> Record:
        return (await commands.resume(self._worker, request.run_id, request.answers)).info()

    async def _retry(self, queries: RunQueries, request: r.Retry) -> Record:
        return (await retry(self._worker, request.run_id, latest=request.latest)).info()

    async def _signal(self, queries: RunQueries, request: r.SendSignal) -> Record:
        return (await signals.send(self._worker, request)).info()

    async def _score(self, queries: RunQueries, request: r.ScoreRun) -> Record:
        return (await score(self._worker, request)).info()

    async def _schedules(self, queries: RunQueries, request: r.EmptyRequest) -> Record:
        await self._watcher.catch_up()
        return Schedules(schedules=await schedules.describe(self._worker))

    async def _usage(self, queries: RunQueries, request: UsageRequest) -> Record:
        return await report_usage(queries.stores.run, request, self._worker.now())

    async def _traffic(self, queries: RunQueries, request: TrafficRequest) -> Record:
        return await report_traffic(queries.stores.run, request, self._worker.now())

    async def _list_runs(self, queries: RunQueries, request: r.ListRuns) -> Record:
        return await list_runs(queries.stores.run, request, self._worker.now())

    async def _list_threads(self, queries: RunQueries, request: ListThreads) -> Record:
        return await list_threads(queries.stores.session, request)

    async def _thread_runs(self, queries: RunQueries, request: r.ThreadRuns) -> Record:
        return await queries.thread_runs(request.thread_key, request.after, request.limit)

    async def _thread_messages(self, queries: RunQueries, request: r.ThreadMessages) -> Record:
        return await queries.messages(request.thread_key, request.after, request.limit)

    async def _budgets(self, queries: RunQueries, request: BudgetsRequest) -> Record:
        await self._watcher.catch_up()
        return await report_budgets(queries.stores.run, self._worker.extensions, request, self._worker.now())

    async def _admit(self, queries: RunQueries, request: api.MessageRequest) -> Record:
        nats = self._service.nats
        run_id = self._admission.recent.get(request.seq)
        if run_id is None and (found := await nats.stored("invoke", seq=request.seq)):
            if self._admission.shortage:
                raise Unavailable(self._admission.shortage)
            message = InvokeMessage.stored(found)
            await self._admission.admit(message)
            run_id = message.run_id
        if run_id is None:  # It has left the queue, and only the replica that admitted it knows its run.
            try:
                run_id = (await nats.request(nats.names.internal(ADMITTED), b"%d" % request.seq, 0.5)).decode()
            except Unavailable:
                raise NotFound(f"The queue holds no message {request.seq}.") from None
        return (await queries.get(run_id)).info()

    async def _tell_admitted(self, message: Msg) -> None:
        if run_id := self._admission.recent.get(int(message.data)):
            await self._service.nats.publish(message.reply, run_id.encode())

    async def _backlog(self, request: r.EmptyRequest) -> Record:
        return await self._worker.scheduler.backlog()

    async def _target(self, queries: RunQueries, request: r.NameRequest) -> Record:
        await self._watcher.catch_up()
        worker = self._worker
        return api.Target(component=worker.extensions.target(request.name) or worker.sides.new_target(request.name))

    async def _executions(self, queries: RunQueries, request: r.RunRequest) -> Record:
        return api.Executions(executions=await queries.executions(request.run_id))

    async def _artifacts(self, queries: RunQueries, request: r.RunRequest) -> Record:
        return api.ArtifactNames(names=await queries.artifacts(request.run_id))

    async def _artifact(self, queries: RunQueries, request: r.ArtifactRequest) -> Record:
        return api.Data(data=await queries.artifact(request.run_id, request.name))

    async def _delete_run(self, queries: RunQueries, request: r.RunRequest) -> Record:
        nats = self._service.nats
        deleted = await deleting.delete_run(self._worker, request.run_id, await queue.last_stored(nats))
        await dead_letters.delete_of_run(nats, request.run_id)
        return api.Deleted(runs=len(deleted))

    async def _delete_thread(self, queries: RunQueries, request: r.ThreadRequest) -> Record:
        nats = self._service.nats
        queued_until = await queue.last_stored(nats)
        await self._admission.clear_thread(request.thread_id)
        deleted = await deleting.delete_thread(self._worker, request.thread_key, queued_until)
        await dead_letters.delete_of_thread(nats, request.thread_key)
        return api.Deleted(runs=len(deleted))

    async def _rewind(self, queries: RunQueries, request: r.Rewind) -> Record:
        await self._admission.clear_thread(request.thread_id)
        return api.TurnCount(turns=await rewinding.rewind(self._worker, request.thread_key, request.before))

    async def _fork(self, queries: RunQueries, request: r.Fork) -> Record:
        for thread_id in (request.thread_id, request.new_thread_id):
            await self._admission.clear_thread(thread_id)
        turns = await rewinding.fork(self._worker, request)
        return api.TurnCount(turns=turns)

    async def _forget(self, queries: RunQueries, request: r.Forget) -> Record:
        await self._watcher.catch_up()
        return await forget(self._service.nats, self._worker, queries, request)

    async def _cancel_revision(self, queries: RunQueries, request: r.RevisionRequest) -> Record:
        return api.RunIds(run_ids=await commands.cancel_revision(self._worker, request.revision))
