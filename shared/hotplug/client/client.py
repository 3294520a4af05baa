"""A fleet, from Python. It needs NATS alone."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from secrets import token_hex
from time import monotonic
from typing import Any, Self, Unpack

from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from pydantic_core import PydanticSerializationError

from hotplug.client import dev_lock
from hotplug.client.backtests import BacktestCommands, OpenTrial
from hotplug.client.commands import Commands, signed
from hotplug.client.documents import DocumentCommands
from hotplug.client.feeds import Feeds
from hotplug.client.trials import run_case_in_fleet, store_trial
from hotplug.code.bundles import Bundle
from hotplug.events.feed import Feed
from hotplug.events.run import Run
from hotplug.manifest.export import Export
from hotplug.manifest.manifest import Manifest
from hotplug.nats import api, documents, queue, requester
from hotplug.nats.bundle_store import BundleStore
from hotplug.nats.connection import NatsConnection, Silence
from hotplug.registry.diff import DiffRequest
from hotplug.types.backtests import Case
from hotplug.types.base import Json, encode
from hotplug.types.budgets import Budgets
from hotplug.types.errors import InvalidManifest, InvalidRequest, NotFound, Problem, Unavailable, refusal
from hotplug.types.events import Event, EventFilter
from hotplug.types.ids import ANY_KIND, check_name, check_run_id, kind_of, name_of, new_run_id
from hotplug.types.parsing import read
from hotplug.types.requests import ListRuns
from hotplug.types.revisions import Applied, Change, Diff, Entries, FleetStatus, HistoryEntry
from hotplug.types.rollouts import RolloutReport
from hotplug.types.run_filter import RunFilterOptions
from hotplug.types.runs import (
    EventPage,
    Invoke,
    InvokeOptions,
    MessagePage,
    Owner,
    RunInfo,
    RunPage,
    Status,
    new_invoke,
)
from hotplug.types.schedules import ScheduleInfo
from hotplug.types.settings import Settings
from hotplug.types.specs import Descriptor
from hotplug.types.steps import Execution
from hotplug.types.threads import ThreadPage
from hotplug.types.traffic import RangeName, TrafficOptions, TrafficReport
from hotplug.types.usage import Dimension, UsageOptions, UsageReport

TIMEOUT = 4
"""Seconds that one try of a request waits."""
TARGET_MEMORY = 2
"""Seconds for which a name is taken to be of the kind that it last was."""


class Client(Commands, DocumentCommands, BacktestCommands):
    """Use it as `async with Client() as client`. What is not given comes from the `HOTPLUG_*` variables.

    With no address in either, it goes to this folder's `hotplug dev`, or else to the usual port.
    """

    _is_service = False

    def __init__(
        self,
        nats_url: str | None = None,
        *,
        namespace: str | None = None,
        settings: Settings | None = None,
        patience: float = 5,
    ) -> None:
        """`patience` is how many seconds a request goes on trying while a server or a service is away."""
        if not (settings or nats_url or os.environ.get("HOTPLUG_NATS_URL")):
            nats_url = dev_lock.nearest_fleet()
        self.settings = settings or Settings.load(nats_url=nats_url, namespace=namespace)
        self._patience = patience
        self._feeds: Feeds | None = None
        """Set while the client is connected."""
        self._targets: dict[str, tuple[str, float]] = {}

    async def __aenter__(self) -> Self:
        nats = await NatsConnection.open(self.settings, "hotplug-client", patience=self._patience / 5)
        self._feeds = Feeds(nats, is_service=self._is_service)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if feeds := self._feeds:
            self._feeds = None
            await feeds.aclose()
            await feeds.nats.aclose()

    def _connected(self) -> Feeds:
        if self._feeds is None:
            raise InvalidRequest("The client is not connected. Use it inside `async with Client() as client:`.")
        return self._feeds

    @property
    def nats(self) -> NatsConnection:
        return self._connected().nats

    async def _call(self, endpoint: api.Endpoint[Any, api.A], timeout: float = TIMEOUT, **fields: Json) -> api.A:
        return await requester.call(self.nats, endpoint, read(endpoint.request, fields), timeout, self._patience)

    # Runs

    async def invoke(
        self,
        name: str,
        input: Json,
        *,
        unused_id: bool = False,
        endings_only: bool = False,
        **options: Unpack[InvokeOptions],
    ) -> Run:
        """Starts an agent or a graph, and returns once the invoke is stored. Write `graph:NAME` where both exist.

        `unused_id` says that no other run has the `run_id`, which saves the two requests that check it.
        `endings_only` says that you will only wait for the run, which saves receiving its other events.
        """
        component = await self.target(name)
        invoke = new_invoke(input, options, self.settings)
        run_id = invoke.run_id or new_run_id()
        feed = await self.watch(run_id, endings_only=endings_only)
        check = None if unused_id else _check_for(component, invoke)
        run = Run(self, run_id, feed, queued=True, check=check)
        if check and not await self._is_new(run):
            feed.put(None)  # That run may have ended long ago.
        await queue.send(self.nats, component, invoke, run_id, self._patience)
        return run

    async def submit(self, name: str, input: Json, *, admit: bool = False, **options: Unpack[InvokeOptions]) -> Run:
        """Like `invoke`, but subscribes to nothing. With `admit`, the run has its record when this returns."""
        component = await self.target(name)
        invoke = new_invoke(input, options, self.settings)
        run = Run(self, invoke.run_id or new_run_id(), queued=True, check=_check_for(component, invoke))
        if invoke.run_id:
            await self._is_new(run)
        seq = await queue.send(self.nats, component, invoke, run.run_id, self._patience)
        if admit:
            with suppress(Unavailable, NotFound):  # No runtime is up to ask; or the one that admitted it has gone.
                run.note(await requester.call(self.nats, api.ADMIT, api.MessageRequest(seq=seq), timeout=2, patience=0))
        return run

    async def _is_new(self, run: Run) -> bool:
        """Whether the fleet says that it has no run of that id. Raises `Conflict` if the id is another run's."""
        try:
            request = api.GET_RUN.request(run_id=run.run_id)
            run.note(await requester.call(self.nats, api.GET_RUN, request, timeout=2, patience=0))
        except NotFound as error:
            run.had_unused_id = not error.was_deleted
            return True
        except Unavailable:  # The handle checks once there is a record to read.
            pass
        return False

    async def target(self, name: str) -> str:
        """The id of the agent, or else the graph, of that name; or `any:NAME` while no runtime is up to ask."""
        if ":" in name:
            if kind_of(name) not in ("agent", "graph"):
                raise InvalidRequest(f"{name[:160]!r} cannot be invoked. Name an agent or a graph.")
            check_name(name_of(name))
            return name
        component, good_until = self._targets.get(name, ("", 0))
        if monotonic() < good_until:
            return component
        request = api.TARGET.request(name=check_name(name))
        try:
            found = (await requester.call(self.nats, api.TARGET, request, timeout=2, patience=0)).component
        except Unavailable:
            return f"{ANY_KIND}:{name}"
        if found:
            self._targets[name] = found, monotonic() + TARGET_MEMORY
        return found or f"agent:{name}"

    def run(self, run_id: str) -> Run:
        """A handle on a run that exists."""
        return Run(self, check_run_id(run_id))

    async def watch(self, run_id: str, *, endings_only: bool = False) -> Feed:
        feeds = self._connected()
        check_run_id(run_id)
        if endings_only:
            return await feeds.endings(run_id)
        return await feeds.open(run_id)

    async def events(self, filter: EventFilter | None = None) -> AsyncGenerator[Event, None]:
        """The whole fleet's events from now on, at most once each. For every event, use a run's own or a publisher."""
        async with aclosing(self._connected().everything(filter or EventFilter())) as events:
            async for event in events:
                yield event

    async def get_run(self, run_id: str) -> RunInfo:
        return await self._call(api.GET_RUN, run_id=run_id)

    async def read_events(self, run_id: str, after: str | None = None, limit: int = 1000) -> EventPage:
        return await self._call(api.READ_EVENTS, run_id=run_id, after=after, limit=limit)

    async def cancel(self, run_id: str) -> RunInfo:
        return await self._call(api.CANCEL, run_id=run_id)

    async def cancel_revision(self, revision: int) -> list[str]:
        return (await self._call(api.CANCEL_REVISION, 120, revision=revision)).run_ids

    async def signal(self, run_id: str, name: str, value: Json = None, *, key: str | None = None) -> RunInfo:
        """Delivers a signal, once for each `key`. It is kept until the run asks for it."""
        key = token_hex(12) if key is None else key  # The request may be sent again after a timeout.
        return await self._call(api.SIGNAL, run_id=run_id, name=name, value=value, key=key)

    async def score(self, run_id: str, name: str, value: float) -> RunInfo:
        """Attaches feedback, from 0 to 1. It replaces an earlier score of that name."""
        return await self._call(api.SCORE, run_id=run_id, name=name, value=value)

    async def usage(self, by: Dimension = "tenant", **filters: Unpack[UsageOptions]) -> UsageReport:
        """Runs, tokens and cost, added up by tenant, user, component, model, revision or day."""
        return await self._call(api.USAGE, 120, by=by, **filters)

    async def traffic(self, range: RangeName = "24h", **options: Unpack[TrafficOptions]) -> TrafficReport:
        """Runs, failures, latency and cost over time, by component or by tenant."""
        return await self._call(api.TRAFFIC, 30, range=range, **options)

    async def budgets(self, tenant: str | None = None) -> Budgets:
        """How much of its budget a tenant has used; or without one, each of the tenants that use the most."""
        return await self._call(api.BUDGETS, 30, tenant=tenant)

    async def schedules(self) -> list[ScheduleInfo]:
        return (await self._call(api.SCHEDULES)).schedules

    async def resume(self, run_id: str, answers: Mapping[str, Json]) -> RunInfo:
        return await self._call(api.RESUME, run_id=run_id, answers=answers)

    async def retry(self, run_id: str, *, latest: bool = False) -> RunInfo:
        """Carries on a failed or cancelled run as a new one, and gives the record of that."""
        return await self._call(api.RETRY, 30, run_id=run_id, latest=latest)

    async def runs(
        self,
        status: Status | None = None,
        *,
        after: str | None = None,
        limit: int = 50,
        **filters: Unpack[RunFilterOptions],
    ) -> RunPage:
        """The root runs that match every filter, newest first. There are more for as long as a page has a `next`."""
        return await self._call(api.LIST_RUNS, TIMEOUT, status=status, after=after, limit=limit, **filters)

    async def delete_run(self, run_id: str) -> int:
        """Deletes a run that is not active. Returns 1, or 0 if it was deleted before."""
        return (await self._call(api.DELETE_RUN, 120, run_id=run_id)).runs

    async def executions(self, run_id: str) -> list[Execution]:
        return (await self._call(api.EXECUTIONS, run_id=run_id)).executions

    async def artifacts(self, run_id: str) -> list[str]:
        return (await self._call(api.ARTIFACTS, run_id=run_id)).names

    async def artifact(self, run_id: str, name: str) -> bytes:
        return (await self._call(api.ARTIFACT, 30, run_id=run_id, name=name)).data

    # Threads

    async def threads(self, *, after: str | None = None, limit: int = 50, **owner: Unpack[Owner]) -> ThreadPage:
        """The threads that have the tenant and the user given, the latest first."""
        return await self._call(api.LIST_THREADS, 30, after=after, limit=limit, **owner)

    async def thread_runs(
        self, thread_id: str, *, after: str | None = None, limit: int = 50, **owner: Unpack[Owner]
    ) -> RunPage:
        return await self._call(api.THREAD_RUNS, TIMEOUT, thread_id=thread_id, after=after, limit=limit, **owner)

    async def thread_messages(
        self, thread_id: str, *, after: int = 0, limit: int = 100, **owner: Unpack[Owner]
    ) -> MessagePage:
        return await self._call(api.THREAD_MESSAGES, TIMEOUT, thread_id=thread_id, after=after, limit=limit, **owner)

    async def rewind_thread(self, thread_id: str, before: str, **owner: Unpack[Owner]) -> int:
        """Drops the turn of the run `before` and the later ones, and cancels their runs. Returns how many turns."""
        return (await self._call(api.REWIND, 120, thread_id=thread_id, before=before, **owner)).turns

    async def fork_thread(self, thread_id: str, before: str, new_thread_id: str, **owner: Unpack[Owner]) -> int:
        """Copies the turns before that of the run `before` to a new thread. Returns how many."""
        fields = {"thread_id": thread_id, "before": before, "new_thread_id": new_thread_id, **owner}
        return (await self._call(api.FORK, 120, **fields)).turns

    async def delete_thread(self, thread_id: str, **owner: Unpack[Owner]) -> int:
        return (await self._call(api.DELETE_THREAD, 120, thread_id=thread_id, **owner)).runs

    async def forget(self, tenant: str | None, user: str | None = None) -> int:
        """Cancels and erases all that a tenant owns, or one user. Returns how many runs were deleted."""
        runs = 0
        while True:
            reply = await self._call(api.FORGET, 120, tenant=tenant, user=user)
            runs += reply.runs
            if not reply.more:
                return runs

    # Documents

    async def _upload_document(self, request: documents.Upload) -> documents.Uploaded:
        return await requester.call(self.nats, documents.UPLOAD, request, 300, self._patience)

    async def _delete_documents(self, request: documents.DeleteDocuments) -> documents.DeletedDocuments:
        return await requester.call(self.nats, documents.DELETE, request, 120, self._patience)

    # Backtests

    async def case(self, run_id: str) -> Case:
        return await self._call(api.EXPORT_CASE, 30, run_id=run_id)

    async def _list_runs(self, request: ListRuns) -> RunPage:
        return await requester.call(self.nats, api.LIST_RUNS, request, TIMEOUT, self._patience)

    @asynccontextmanager
    async def _trial(self, manifest: Manifest, **change: Json) -> AsyncIterator[OpenTrial]:
        trial = await store_trial(self.nats, manifest, self._patience, **change)
        yield trial.id, partial(run_case_in_fleet, self.nats, self._patience)

    # The registry

    async def change(self, change: Change, bundles: Mapping[str, Bundle] = {}) -> Applied:
        if problems := list(_not_json(change.put)):
            raise refusal(problems)
        try:
            await asyncio.gather(*(BundleStore(self.nats).put(bundle, self._patience) for bundle in bundles.values()))
        except Unavailable:
            await self.status()  # If no fleet is running, this says so.
            raise
        self._targets.clear()
        change = signed(change).replace(id=change.id or token_hex(8))
        deadline = asyncio.get_running_loop().time() + 4 * self.settings.prepare_timeout
        while True:
            try:
                return await requester.call(self.nats, api.CHANGE, change, timeout=5, patience=self._patience)
            except Silence:  # The registry is still at work, or has died. The id makes asking again safe.
                if asyncio.get_running_loop().time() > deadline:
                    raise

    @asynccontextmanager
    async def progress_inbox(self, on_progress: Callable[[str], object]) -> AsyncIterator[str | None]:
        async def receive(message: Msg) -> None:
            on_progress(message.data.decode())

        subscription = await self.nats.driver.subscribe(self.nats.driver.new_inbox(), cb=receive)
        try:
            yield subscription.subject
        finally:
            with suppress(NatsError):
                await subscription.unsubscribe()

    async def components(self, kind: str | None = None) -> list[Descriptor]:
        page = await self._call(api.COMPONENTS, kind=kind)
        found = page.components
        while page.next:
            page = await self._call(api.COMPONENTS, kind=kind, after=page.next)
            found += page.components
        return found

    async def component(self, component: str) -> Descriptor:
        return await self._call(api.COMPONENT, id=component)

    async def history(self, *, before: int | None = None, limit: int = 20) -> list[HistoryEntry]:
        return (await self._call(api.HISTORY, 30, before=before, limit=limit)).revisions

    async def export(self, revision: int | None = None) -> Export:
        return await self._call(api.EXPORT, 30, revision=revision)

    async def rollout(self) -> RolloutReport:
        return await self._call(api.ROLLOUT)

    async def _diff(self, request: DiffRequest) -> Diff:
        if problems := list(_not_json(request.put)):
            raise refusal(problems)
        return await requester.call(self.nats, api.DIFF, request, 30, self._patience)

    async def status(self) -> FleetStatus:
        return await self._call(api.STATUS)

    async def dead_letters(self, *, before: int | None = None, limit: int = 20) -> list[api.DeadLetter]:
        return (await self._call(api.DEAD_LETTERS, 30, before=before, limit=limit)).dead_letters


def _check_for(component: str, invoke: Invoke) -> Callable[[RunInfo], None] | None:
    """An id that the caller chose may turn out to be another run's."""
    return (lambda info: info.check_same_run(component, invoke)) if invoke.run_id else None


def _not_json(entries: Entries) -> Iterator[Problem]:
    for component, entry in entries.items():
        for key, value in entry.items():
            try:
                encode(value)
            except PydanticSerializationError as error:
                remedy = "A fleet takes only JSON. Name code by its file: {type: python, target: 'tools.py:search'}."
                yield InvalidManifest.problem(f"This is not JSON ({error}). {remedy}", component, [key])


class ServiceClient(Client):
    """The client inside one of the fleet's own services, which may hear the subjects between them."""

    _is_service = True
