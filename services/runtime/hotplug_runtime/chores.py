"""A runtime's background loops. Each is safe on any number of replicas at once."""

import asyncio
import logging
import random
from contextlib import suppress
from datetime import timedelta

from hotplug.engine.records.deletion import Deleter
from hotplug.extensions.stores import TrafficLedger, offers
from hotplug.scheduler import schedules
from hotplug.scheduler.interface import Repair
from hotplug.scheduler.repair import repair
from hotplug.scheduler.worker import Worker
from hotplug.service import presence
from hotplug.service.service import Service
from hotplug.stores.redis.runs import RedisRunStore
from hotplug.stores.redis.sessions import RedisSessionStore
from hotplug.types.errors import StoreFull, Unavailable
from hotplug_runtime.admission import Admission
from hotplug_runtime.host import FleetHost

log = logging.getLogger(__name__)

FOLD_INTERVAL = 3
"""Seconds, on average, between one replica's folds of the traffic log."""
SCHEDULES_RUNS = "schedules_runs"
"""The detail in a runtime's heartbeat that version 0.1 lacks."""


async def wait_for_old_runtimes(service: Service) -> None:
    """Version 0.1 does not know the scheduler, so the two together could run a thread's turns at the same time."""
    announced = False
    while True:
        with suppress(Unavailable):
            replicas = await presence.all_live_replicas(service.nats)
            old = [each.id for each in replicas if each.service == "runtime" and SCHEDULES_RUNS not in each.details]
            if not old:
                return
            if not announced:
                log.warning("Taking no runs until the runtimes of version 0.1 have stopped: %s.", ", ".join(old))
                announced = True
        await asyncio.sleep(0.2)


async def rebuild_if_closed(service: Service, worker: Worker) -> None:
    """Opens the scheduler of a new fleet, or of one that version 0.1 has left, before the first invoke is pulled."""
    kind = await worker.scheduler.begin_repair(worker.id, service.settings.sweep_interval)
    if kind == Repair.REBUILD:
        await repair(worker, kind)
    elif kind:
        await worker.scheduler.end_repair(worker.id, completed=False)


async def poll_scheduler(service: Service, host: FleetHost) -> None:
    """Other replicas say when there is work, but that message can be lost, and so can the reply to a claim."""
    while True:
        with suppress(Unavailable):
            await host.worker.check_leases()
        host.worker.look_for_work()
        await asyncio.sleep(service.settings.ack_wait / 4)


async def make_repairs(service: Service, host: FleetHost, admission: Admission) -> None:
    """Makes each repair that falls to this replica, and one at once when the plans have changed."""
    worker = host.worker
    settings = service.settings
    applied_plans = dict(worker.extensions.plans.items())
    while True:
        plans = dict(worker.extensions.plans.items())
        interval = settings.sweep_interval if plans == applied_plans else 0
        kind = await worker.scheduler.begin_repair(worker.id, interval) if host.is_ready else None
        if kind is None:
            await asyncio.sleep(min(settings.sweep_interval, settings.ack_wait / 4))
            continue
        with suppress(Unavailable):  # NATS may be away, and the records are still worth comparing.
            if kind != Repair.REBUILD:
                await admission.clear_overdue()
        try:
            await repair(worker, Repair.FULL if kind == Repair.ROUTINE and plans != applied_plans else kind)
            applied_plans = plans
        except Unavailable:
            await asyncio.sleep(settings.ack_wait / 4)


async def index_old_runs(service: Service, host: FleetHost) -> None:
    """Adds the runs of version 0.1 to the indexes of a run store on Redis, a page at a time."""
    while True:
        is_done = True
        with suppress(Unavailable, StoreFull), host.worker.queries() as queries:
            store = queries.stores.run
            if isinstance(store, RedisRunStore):
                is_done = await store.index_old_runs()
        await asyncio.sleep(service.settings.sweep_interval if is_done else 0.25)


async def index_old_threads(service: Service, host: FleetHost) -> None:
    """Adds the threads of version 0.1 to the lists of a session store on Redis."""
    while True:
        with suppress(Unavailable, StoreFull), host.worker.queries() as queries:
            store = queries.stores.session
            if isinstance(store, RedisSessionStore):
                await store.index_old_threads()
        await asyncio.sleep(service.settings.sweep_interval)


async def fold_traffic(service: Service, worker: Worker) -> None:
    """Adds the runs that have ended to the counts of traffic, so that a report finds little left to do."""
    while True:
        await asyncio.sleep(FOLD_INTERVAL * random.uniform(0.5, 1.5))
        has_more = bool(worker.extensions.run_stores)
        with suppress(Unavailable, StoreFull):
            while has_more:
                with service.write_gate.writing(), worker.queries() as queries:
                    store = queries.stores.run
                    has_more = offers(store, TrafficLedger) and await store.fold_traffic(worker.now().timestamp())


async def set_schedule_timers(service: Service, worker: Worker, revision_changed: asyncio.Event) -> None:
    """Gives new and changed schedules their timers: after each change, and now and then in case one was lost."""
    while True:
        revision_changed.clear()
        try:
            await schedules.set_timers(worker)
        except Unavailable:
            await asyncio.sleep(service.settings.ack_wait / 4)
            continue
        with suppress(TimeoutError):
            await asyncio.wait_for(revision_changed.wait(), service.settings.sweep_interval)


async def enforce_retention(service: Service, host: FleetHost) -> None:
    """Deletes expired runs. It works while a store is full too, since this is what makes room."""
    worker = host.worker
    settings = service.settings
    while True:
        await asyncio.sleep(settings.sweep_interval * random.uniform(0.5, 1.5))
        if worker.extensions.run_stores:
            with suppress(Unavailable, StoreFull), service.write_gate.writing(), worker.queries() as queries:
                deleter = Deleter(queries)
                await deleter.finish_abandoned(worker.now())
                await deleter.expire(worker.now() - timedelta(seconds=settings.retention))
