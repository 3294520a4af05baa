"""The runtime service: a worker, with NATS in front of it and the scheduler in Redis beside it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from hotplug.events.inbox import DROPPED
from hotplug.extensions.protocols import Checkable
from hotplug.extensions.wrappers import unwrapped
from hotplug.scheduler.redis import RedisScheduler
from hotplug.service.prepare_handler import PrepareHandler
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.worker_service import WorkerService
from hotplug.stores.redis.base import RedisStore
from hotplug.stores.redis.keys import Keys
from hotplug.stores.redis.link import Link, shared_link
from hotplug.stores.redis.runs import RedisRunStore
from hotplug.supervisor.messages import Died
from hotplug.support.tasks import cancel_and_wait
from hotplug.types.base import Json
from hotplug.types.errors import HotplugError
from hotplug.types.ids import SECTION_OF, STORE_KINDS
from hotplug.types.requests import RunRequest
from hotplug_runtime import chores
from hotplug_runtime.backtests import Backtests
from hotplug_runtime.heartbeat import Heartbeat
from hotplug_runtime.host import READY, RECHECK, FleetHost
from hotplug_runtime.live import LiveDuties
from hotplug_runtime.migration import MigrationParticipant
from hotplug_runtime.rollouts import FleetRollouts

KINDS = SECTION_OF.keys() - {"event_publisher"}


@asynccontextmanager
async def lifespan(service: WorkerService) -> AsyncIterator[None]:
    async with shared_link(service.settings.redis_url) as link:
        await _free_predecessors_runs(service, link)
        async with RevisionWatcher(service, KINDS) as watcher, PrepareHandler(service, watcher):
            runtime = Runtime(service, watcher, link)
            await runtime.start()
            try:
                yield
            finally:
                await runtime.stop()


async def _free_predecessors_runs(service: WorkerService, link: Link) -> None:
    """Lets the other replicas take a dead worker's runs before this one loads users' code, which may take long.

    If the scheduler lives elsewhere, or a run must first be marked as a suspect, `Placement` frees them later.
    """
    for died in service.roster.predecessors:
        if died.last_run is None:
            scheduler = RedisScheduler(link, Keys(service.settings.namespace), service.settings.ack_wait)
            await _retire(service, scheduler, died.worker)


async def _retire(service: WorkerService, scheduler: RedisScheduler, worker_id: str) -> None:
    """Ends a worker's lease, and tells the other replicas to look for its runs."""
    with suppress(TimeoutError, HotplugError):  # Redis is away or refuses, and the lease ends by itself.
        await asyncio.wait_for(scheduler.retire(worker_id), 1)
    await service.nats.publish(service.nats.names.internal(READY), worker_id.encode())


class Runtime:
    """Puts the parts of one of a runtime's workers together, starts them, and stops them in order.

    Every worker carries runs. The live one also has the `LiveDuties`.
    """

    def __init__(self, service: WorkerService, watcher: RevisionWatcher, link: Link) -> None:
        """`link` leads to `HOTPLUG_REDIS_URL`."""
        settings = service.settings
        self._service = service
        self._watcher = watcher
        self._default_place = link, Keys(settings.namespace)
        self._scheduler = RedisScheduler(*self._default_place, settings.ack_wait)
        self._host = FleetHost(service, watcher, self._scheduler)
        self._worker = self._host.worker
        self._backtests = Backtests(service, watcher, self._worker)
        self._live_duties = LiveDuties(service, watcher, self._host, self._backtests)
        self._heartbeat = Heartbeat(self._scheduler, settings, service.worker_id, self._worker.look_for_work)
        self._lease_loops: list[asyncio.Task[None]] = []
        """They go on for as long as the worker has runs."""
        self._stores_built = asyncio.Event()
        self._joining: asyncio.Task[None] | None = None

    async def start(self) -> None:
        service = self._service
        host = self._host
        nats = service.nats
        self._watcher.on_commit += [self._place_scheduler, self._note_longest_tool]
        MigrationParticipant(service, self._watcher, self._worker, self._scheduler).start()
        service.checks += [self._check_stores, self._check_joined]
        service.on_ready.append(self._worker.look_for_work)
        service.reports.append(self._report)
        nats.monitor.on_reconnect.append(lambda: service.tasks.spawn(host.repeat_notices()))
        service.worker_reports.append(self._report_revisions)
        service.on_hand_over.append(partial(self._worker.drain, service.settings.run_timeout))
        await service.listen_in_any_role(nats.names.of_replica(service.id, RECHECK), RunRequest, host.recheck)
        await host.placement.start()
        await FleetRollouts(service, self._watcher, self._worker).start()
        await self._backtests.start()
        if service.is_live:
            await self._live_duties.start()
            service.roster.on_death.append(self._hand_on_runs_of)

    async def _hand_on_runs_of(self, died: Died) -> None:
        await self._stores_built.wait()
        await self._host.placement.hand_on_runs_of(died)

    async def stop(self) -> None:
        await asyncio.gather(self._live_duties.stop(), self._worker.drain(self._service.settings.grace))
        await self._service.stop_answering()
        await cancel_and_wait(*self._lease_loops)
        await _retire(self._service, self._scheduler, self._worker.id)

    async def _check_joined(self) -> None:
        """Once there are stores to answer from, the replica joins the fleet.

        It counts as ready while it waits for old runtimes, since a rolling update stops those only then.
        """
        service = self._service
        if not self._stores_built.is_set():
            self._stores_built.set()
            self._lease_loops.append(service.supervise("renew leases", self._heartbeat.run))
            poll = partial(chores.poll_scheduler, service, self._host)
            self._lease_loops.append(service.supervise("poll the scheduler", poll))
            if service.is_live:
                self._joining = self._live_duties.join_fleet()
        if self._joining:
            await asyncio.wait([self._joining], timeout=service.settings.ack_wait / 2)

    async def _check_stores(self) -> None:
        await self._scheduler.check()
        if not self._service.settings.allow_unsafe_redis:
            await self._scheduler.link.check_is_safe(must_persist=False)  # The records can rebuild a scheduler.
        with self._worker.queries() as queries:
            stores = queries.stores
            for store in (stores.run, stores.snapshot, stores.runtime_event, stores.session, stores.execution):
                if isinstance(store, Checkable):
                    await store.check()

    def _place_scheduler(self) -> None:
        """It lives beside the runs' records if those are in Redis, so that a change which moves them moves it too."""
        store = self._watcher.extensions.default("run_store")
        place = store.place if isinstance(store, RedisRunStore) else self._default_place
        self._scheduler.move(*place)
        stores = [unwrapped(self._watcher.extensions.default(kind)) for kind in STORE_KINDS]
        self._scheduler.store_links = {store.link for store in stores if isinstance(store, RedisStore)}
        self._scheduler.disk_checks = [store.disk_is_full for store in stores if hasattr(store, "disk_is_full")]

    def _note_longest_tool(self) -> None:
        timeouts = [self._worker.policy.tool_timeout]
        for component, entry in self._watcher.head.entries.items():
            if component.startswith(("tool:", "agent:")):
                stated = entry.get("timeout") or (entry.get("limits") or {}).get("tool_timeout")
                with suppress(ValueError):  # It is a reference.
                    timeouts.append(float(stated or 0))
        self._heartbeat.longest_block = max(timeouts)
        self._service.longest_block = max(timeouts)

    def _report_revisions(self) -> dict[str, Json]:
        in_use = {attempt.record.revision or 0 for attempt in self._worker.attempts.values()}
        if self._watcher.built:
            in_use.add(self._worker.extensions.revision)
        return {"revisions": tuple(sorted(in_use))}

    def _report(self) -> dict[str, Json]:
        details = {"takeovers": self._worker.takeovers, "dropped_events": dict(DROPPED), chores.SCHEDULES_RUNS: True}
        runs = len(self._worker.attempts) + self._backtests.cases_held
        return {"runs": runs, "slots": self._service.settings.slots, "details": details}
