"""A service that runs in one of a replica's workers, under a supervisor."""

import asyncio
import logging
import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from math import inf
from pathlib import Path
from time import monotonic
from typing import Self

from msgspec.structs import replace

from hotplug.service.requests import Handler, Q, RequestServer
from hotplug.service.service import MAX_DRAINING_REPORTED, Service
from hotplug.service.telemetry import Scrape
from hotplug.supervisor import messages as m
from hotplug.supervisor.channel import Channel
from hotplug.support.stuck import stuck_work
from hotplug.types.base import Json
from hotplug.types.revisions import Replica, WorkerStatus
from hotplug.types.settings import Settings

log = logging.getLogger(__name__)

REPORT_INTERVAL = 0.25
"""Seconds between two reports to the supervisor."""
MIN_SILENCE_SECONDS = 15
"""However short the timeouts are, a busy machine alone must not get a worker with runs killed."""


class Roster:
    """The other workers of this replica. The supervisor tells only the live worker of them."""

    def __init__(self) -> None:
        self.workers: tuple[m.Report, ...] = ()
        self.predecessors: list[m.Died] = []
        """The workers whose deaths this one was told of while it was starting."""
        self.on_change: list[Callable[[], object]] = []
        self.on_death: list[Callable[[m.Died], Awaitable[None]]] = []

    def ready_for(self, purpose: str) -> list[str]:
        """The ids of those that were started for that purpose, and can take work now."""
        return [each.id for each in self.workers if each.purpose == purpose and each.loaded and not each.stopping]

    def update(self, workers: tuple[m.Report, ...]) -> bool:
        """Returns whether anything but their memory has changed."""
        before, self.workers = self.workers, workers
        for callback in self.on_change:
            callback()
        return [replace(each, memory=0) for each in before] != [replace(each, memory=0) for each in workers]


class WorkerService(Service):
    """Tells the supervisor how it is, and follows the role that it is given.

    Only while it is the live worker does it speak for its replica: in heartbeats, in changes and in requests.
    """

    welcome: m.Welcome
    _own_requests: RequestServer

    def __init__(self, name: str, settings: Settings, supervisor: socket.socket, last_run_file: int) -> None:
        super().__init__(name, settings)
        self.supervisor = Channel(supervisor, self._handle)
        self.role: m.Role = "live"
        self.made_live = asyncio.Event()
        """Set when a candidate is promoted."""
        self.roster = Roster()
        self._started = asyncio.Event()

        self.worker_reports: list[Callable[[], dict[str, Json]]] = []
        """Each gives fields of the `Report` to the supervisor. A later one overrides an earlier."""
        self.longest_block = settings.prepare_timeout
        """For how many seconds users' code may block the event loop before the supervisor kills the process."""
        self.last_run_file = last_run_file
        """The descriptor of a file that the supervisor reads if this process dies."""
        self._scrape: Scrape | None = None

        self.idle_seconds = inf
        """After so long without a run, the worker exits."""
        self.on_step_down: list[Callable[[], Awaitable[None]]] = []
        """Each stops some work that only the live worker does."""
        self.on_hand_over: list[Callable[[], Awaitable[None]]] = []
        """Each returns once this worker's runs have gone back to the scheduler."""
        self.on_stuck: list[Callable[[], Awaitable[None]]] = []
        """Each tries to replace the live worker."""
        self._is_handing_over = False

    async def introduce(self) -> Self:
        """Gives the supervisor its settings, and learns from it who this worker is."""
        settings = self.settings
        configure = m.Configure(
            settings.health_host, settings.health_port, settings.max_old_workers, settings.ack_wait, settings.grace
        )
        welcome = await self.supervisor.ask(configure)
        if not isinstance(welcome, m.Welcome):
            os._exit(1)  # The supervisor has died.
        self.welcome = welcome
        self.id = welcome.replica
        self.worker_id = welcome.worker
        self.role = welcome.order.role
        if self.role == "on_demand":
            self.idle_seconds = settings.worker_idle
        return self

    @property
    def is_live(self) -> bool:
        return self.role == "live"

    # The steps of `Service.run` that differ in a worker

    @contextmanager
    def _serving_health(self, scrape: Scrape | None) -> Iterator[None]:
        """The supervisor has the port."""
        self._scrape = scrape
        self.supervise("report to the supervisor", self._report_forever)
        yield

    async def _start_answering(self, stack: AsyncExitStack) -> None:
        await super()._start_answering(stack)
        self._own_requests = await RequestServer.start(self.nats)
        stack.push_async_callback(self._own_requests.stop)

    async def _announce_start(self) -> None:
        """A successor checks itself first, so that its replica is not seen to be unready in between."""
        if self.made_live.is_set():
            await self.check()
            await self.beat()
        self._start_heartbeat()
        log.info("%s started the worker %d", self.id, os.getpid())
        self.supervise("leave when due", self._leave_when_due)
        self._started.set()

    # Requests

    async def listen_in_any_role(self, subject: str, model: type[Q], handler: Handler[Q]) -> None:
        """Unlike with `listen`, it goes on answering after this worker has been replaced."""
        await self._own_requests.listen(subject, model, handler)

    # Reporting

    def state(self) -> Replica:
        """The whole replica's, as far as this worker knows it. Its own entry is the first of `workers`."""
        own = super().state()
        reports = [self._report_of(own), *self.roster.workers]
        draining = sorted({component for report in reports for component in report.draining})
        return own.replace(
            runs=sum(report.runs for report in reports),
            draining=tuple(draining[:MAX_DRAINING_REPORTED]),
            workers=tuple(map(_status_of, reports)),
        )

    def _report_of(self, own: Replica) -> m.Report:
        fields: dict[str, Json] = {}
        for report in self.worker_reports:
            fields |= report()
        return m.Report(
            id=self.worker_id,
            pid=os.getpid(),
            role=self.role,
            max_silence=self._max_silence(),
            purpose=self.welcome.order.purpose,
            stopping=own.stopping or self._is_handing_over,
            runs=own.runs,
            memory=_resident_bytes(),
            draining=own.draining[:MAX_DRAINING_REPORTED],
            ready=own.ready,
            **fields,
        )

    def _max_silence(self) -> float:
        seconds = self.longest_block + self.settings.ack_wait
        return seconds if self.role == "candidate" else max(seconds, MIN_SILENCE_SECONDS)

    def report(self) -> None:
        """Tells the supervisor of the present state."""
        report = self._report_of(super().state())
        is_taking_over = self.made_live.is_set() and not self._started.is_set()
        if self.is_live and not is_taking_over:  # Meanwhile `/readyz` goes on with the predecessor's answer.
            report = replace(report, replica=self.state().encode())
        self.supervisor.tell(report)

    async def _report_forever(self) -> None:
        while True:
            self.report()
            await asyncio.sleep(REPORT_INTERVAL)

    async def beat(self) -> None:
        self.report()
        if self.is_live:
            await super().beat()

    # What the supervisor says

    async def _handle(self, message: m.Message) -> m.Message | None:
        match message:
            case m.GoLive():
                self.role = "live"
                self.made_live.set()
                await self._started.wait()
            case m.HandOver():
                await self._hand_over()
            case m.Roster():
                self._note_others(message.workers)
            case m.Died():
                log.error("The worker %s %s.", message.worker, message.cause)
                if not self._started.is_set():
                    self.roster.predecessors.append(message)
                await self._started.wait()
                await asyncio.gather(*(callback(message) for callback in self.roster.on_death))
            case m.Scrape():
                if self._scrape is None:
                    return m.Metrics(None)
                return m.Metrics((await self._scrape()).decode())
        return None

    def _note_others(self, others: tuple[m.Report, ...]) -> None:
        if self.roster.update(others):
            self._beat_due.set()

    # Leaving

    async def step_down(self, successor: str) -> None:
        """Makes a candidate the live worker. This one takes nothing new, and answers requests until that one does."""
        self.role = "draining"
        self._note_others(())
        self.report()
        promoting = self.tasks.spawn(self.supervisor.ask(m.Promote(successor)))
        self.tasks.spawn(self._finish_stepping_down(promoting))
        await asyncio.wait([promoting])

    async def _finish_stepping_down(self, promoting: Awaitable[object]) -> None:
        await asyncio.gather(promoting, *(callback() for callback in self.on_step_down))
        await self._requests.stop(timeout=self.settings.grace)
        self.idle_seconds = 0

    async def _hand_over(self) -> None:
        self._is_handing_over = True
        self.report()
        await asyncio.gather(*(callback() for callback in self.on_hand_over))
        self.stopping.set()

    async def _leave_when_due(self) -> None:
        """A worker leaves when it is old and has no runs, or when users' code is stuck in it."""
        last_busy = monotonic()
        while not self.stopping.is_set():
            await asyncio.sleep(REPORT_INTERVAL)
            if stuck := stuck_work():
                await self._leave_because_stuck(stuck)
            elif self.is_live:
                continue
            elif super().state().runs:
                last_busy = monotonic()
            elif monotonic() - last_busy >= self.idle_seconds:
                self.stopping.set()

    async def _leave_because_stuck(self, stuck: str) -> None:
        log.warning("%s The worker %s will be replaced.", stuck, self.worker_id)
        if self.is_live:
            await asyncio.gather(*(callback() for callback in self.on_stuck))
        if self.is_live:  # No successor could be started.
            await asyncio.sleep(self.settings.sweep_interval)
        else:
            await self._hand_over()


def _status_of(report: m.Report) -> WorkerStatus:
    return WorkerStatus(
        id=report.id,
        pid=report.pid,
        role=report.role,
        revisions=report.revisions,
        code=report.code or None,
        runs=report.runs,
        memory=report.memory,
    )


def _resident_bytes() -> int:
    """0 where there is no /proc."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0
