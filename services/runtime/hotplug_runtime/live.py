"""What only a runtime's live worker does: it takes invokes, answers requests and does the chores."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from nats.aio.msg import Msg

from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.worker_service import WorkerService
from hotplug.support.tasks import cancel_and_wait
from hotplug_runtime import chores
from hotplug_runtime.admission import Admission
from hotplug_runtime.api import Api
from hotplug_runtime.backtests import Backtests
from hotplug_runtime.host import READY, FleetHost
from hotplug_runtime.intake import Intake
from hotplug_runtime.registry_events import subscribe_registry_events


class LiveDuties:
    """Starts that work, and stops it when the worker is replaced or its replica stops."""

    def __init__(self, service: WorkerService, watcher: RevisionWatcher, host: FleetHost, backtests: Backtests) -> None:
        self._service = service
        self._watcher = watcher
        self._host = host
        self._worker = host.worker
        self._backtests = backtests
        self._admission = Admission(service.nats, host)
        self._intake = Intake(service, host, self._admission)
        self._committed = asyncio.Event()
        self._loops: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Starts the part that need not wait for the stores to be built."""
        service = self._service
        nats = service.nats
        self._watcher.on_commit.append(self._committed.set)
        service.on_ready.append(self._intake.wake)
        registry_events = await subscribe_registry_events(nats, self._watcher.extensions)
        work = await nats.driver.subscribe(nats.names.internal(READY), cb=self._hear_of_work)
        service.on_step_down += [self.stop, registry_events.unsubscribe, work.unsubscribe]
        self._supervise("enforce retention", partial(chores.enforce_retention, service, self._host))

    def join_fleet(self) -> asyncio.Task[None]:
        """Starts the rest. The task ends once the replica takes invokes."""
        return self._supervise("join the fleet", self._join)

    async def stop(self) -> None:
        await cancel_and_wait(*self._loops)
        await self._intake.drain()

    def _supervise(self, name: str, loop: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        task = self._service.supervise(name, loop)
        self._loops.append(task)
        return task

    async def _join(self) -> None:
        service = self._service
        host = self._host
        await chores.wait_for_old_runtimes(service)
        await chores.rebuild_if_closed(service, self._worker)
        await Api(service, self._watcher, host, self._admission).serve()
        await self._backtests.serve()
        host.has_joined = True
        self._supervise("pull invokes", self._intake.run)
        self._supervise("hold invokes", self._intake.keep_alive)
        self._supervise("watch the backlog", self._intake.watch_backlog)
        self._supervise("set timers", partial(chores.set_schedule_timers, service, self._worker, self._committed))
        self._supervise("fold traffic", partial(chores.fold_traffic, service, self._worker))
        self._supervise("index old runs", partial(chores.index_old_runs, service, host))
        self._supervise("index old threads", partial(chores.index_old_threads, service, host))
        self._supervise("repair the scheduler", partial(chores.make_repairs, service, host, self._admission))

    async def _hear_of_work(self, message: Msg) -> None:
        if self._worker.free_slots and message.data != self._worker.id.encode():
            self._worker.look_for_work()
