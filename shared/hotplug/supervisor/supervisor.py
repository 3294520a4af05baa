"""Keeps one live worker running, and starts and stops the others that it asks for."""

import asyncio
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import count
from time import monotonic

from msgspec.structs import replace

from hotplug.supervisor import messages as m
from hotplug.supervisor.process import SupervisedWorker
from hotplug.support.replica_ids import new_replica_id, worker_id
from hotplug.support.tasks import Tasks

TICK = 0.5
CLOSING_SECONDS = 45
"""How long after the grace period a stopping worker has to close its components."""
QUICK_DEATH_SECONDS = 1
MAX_QUICK_DEATHS = 5
"""After so many live workers in a row have died as soon as they had loaded, the replica pauses to take changes."""
MIN_IDLE_SECONDS = 1
"""A worker that has had no run for so long may be stopped to make room for another."""


class Supervisor:
    """The main process of a replica. See `messages` for the life of a worker."""

    _live: SupervisedWorker

    def __init__(self, service: str, worker_arguments: Sequence[str]) -> None:
        """`worker_arguments` make an interpreter run a worker."""
        self._id = new_replica_id(service)
        self._worker_arguments = worker_arguments
        self._numbers = count(1)
        self._workers: dict[str, SupervisedWorker] = {}
        self._settings: m.Configure | None = None
        self._loaded_at: float | None = None
        """When the live worker had built its first revision."""
        self._quick_deaths = 0
        self._readiness = False, b'{"ready":false,"problem":"Its worker is starting."}'
        self._failure: m.Fatal | None = None
        self._stopping = asyncio.Event()
        self._tasks = Tasks()
        self._closing = ExitStack()

    async def run(self) -> m.Fatal | None:
        """Serves until SIGTERM or SIGINT, or until the failure that it returns."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGCHLD, self._reap)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stopping.set)
        with self._closing:
            self._start_live(sys.executable)
            self._tasks.spawn(self._watch_for_silence())
            await self._stopping.wait()
            for worker in self._workers.values():
                self._stop(worker)
            await asyncio.gather(*(worker.ended for worker in self._workers.values()))
            await self._tasks.aclose()
        return self._failure

    # Starting and stopping workers

    def _start(self, order: m.StartWorker, problem: str | None = None) -> SupervisedWorker:
        welcome = m.Welcome(self._id, worker_id(self._id, next(self._numbers)), order, problem)
        worker = SupervisedWorker(welcome, self._worker_arguments, self._handle)
        self._workers[worker.id] = worker
        return worker

    def _start_live(self, python: str, problem: str | None = None) -> None:
        self._loaded_at = None
        try:
            self._live = self._start(m.StartWorker("live", python, b""), problem)
        except OSError as error:
            if python != sys.executable:
                self._start_live(sys.executable, problem)
            else:
                self._fail(m.Fatal("unavailable", f"Cannot start a worker: {error}."))

    def _stop(self, worker: SupervisedWorker) -> None:
        grace = self._settings.grace if self._settings else 0
        worker.stop(CLOSING_SECONDS + grace)

    def _fail(self, failure: m.Fatal) -> None:
        self._failure = self._failure or failure
        self._stopping.set()

    def _with_role(self, *roles: m.Role) -> list[SupervisedWorker]:
        """The oldest first."""
        return [worker for worker in self._workers.values() if worker.role in roles]

    async def _watch_for_silence(self) -> None:
        """It counts its own ticks, so time in which the whole replica was frozen is held against no worker."""
        while True:
            await asyncio.sleep(TICK)
            for worker in self._workers.values():
                worker.check_silence(TICK)

    # What workers say

    async def _handle(self, worker: SupervisedWorker, message: m.Message) -> m.Message | None:
        match message:
            case m.Configure():
                self._configure(message)
                return worker.take_welcome()
            case m.Report():
                self._note_report(worker, message)
            case m.StartWorker():
                return await self._start_and_load(message)
            case m.Loaded() if not worker.loaded.done():
                worker.last_needed = monotonic()
                worker.loaded.set_result(message)
            case m.Promote() if worker is self._live:
                await self._promote(message.worker)
            case m.Dismiss():
                self._dismiss([each for each in self._with_role("candidate") if each.id == message.worker])
            case m.Fatal() if worker is self._live:
                self._fail(message)
        return None

    def _configure(self, settings: m.Configure) -> None:
        if self._settings:
            return
        self._settings = settings
        if settings.health_port is None:
            return
        from hotplug.support.health_server import CannotListen, health_server

        try:
            server = health_server(settings.health_host, settings.health_port, self._is_ready, self._scrape)
            self._closing.enter_context(server)
        except CannotListen as error:
            self._fail(m.Fatal("unavailable", str(error)))

    def _note_report(self, worker: SupervisedWorker, report: m.Report) -> None:
        worker.note_report(report)
        if worker is not self._live:
            self._send_roster()
            return
        if report.replica:
            self._readiness = report.ready, report.replica
        if report.loaded and self._loaded_at is None:
            self._loaded_at = monotonic()

    def _send_roster(self) -> None:
        """A live worker that is silent gets none, since they would only pile up."""
        if self._live.silent_for > TICK:
            return
        reports = []
        for worker in self._with_role("candidate", "on_demand", "draining"):
            if worker.report:
                reports.append(replace(worker.report, role=worker.role, stopping=worker.is_leaving))
        self._live.channel.tell(m.Roster(tuple(reports)))

    async def _start_and_load(self, order: m.StartWorker) -> m.Message:
        if self._stopping.is_set() or (order.role == "on_demand" and not self._make_room()):
            return m.NoRoom()
        try:
            worker = self._start(order)
        except OSError as error:
            return m.Died("", f"could not be started ({error})", "")
        outcome = await worker.loaded
        if isinstance(outcome, m.Loaded) and not outcome.succeeded:
            worker.stop(timeout=0)  # It has closed what it built, but an import may still hang in a thread.
        return outcome

    def _old_workers(self) -> list[SupervisedWorker]:
        return [worker for worker in self._with_role("on_demand", "draining") if not worker.is_leaving]

    def _make_room(self) -> bool:
        """Whether one more worker on demand may start. It stops an idle one if it must."""
        assert self._settings
        old = self._old_workers()
        if len(old) < self._settings.max_old_workers:
            return True
        for worker in old:
            if worker.loaded.done() and monotonic() - worker.last_needed > MIN_IDLE_SECONDS:
                self._stop(worker)
                return True
        return False

    async def _promote(self, candidate_id: str) -> None:
        assert self._settings
        self._live.role = "draining"
        candidate = self._workers.get(candidate_id)
        if candidate:
            self._live = candidate
            self._loaded_at = None
            candidate.role = "live"
        elif not self._stopping.is_set():  # It has died since it loaded.
            self._start_live(sys.executable)
        self._dismiss(self._with_role("candidate"))
        for worker in self._old_workers()[: -self._settings.max_old_workers]:
            worker.hand_over()
        self._send_roster()
        if candidate:
            await candidate.channel.ask(m.GoLive())

    def _dismiss(self, candidates: Sequence[SupervisedWorker]) -> None:
        for worker in candidates:
            worker.stop(CLOSING_SECONDS if worker.loaded.done() else 0)

    # When workers end

    def _reap(self) -> None:
        """It collects every child, since as the first process of a container it inherits the orphans."""
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                for worker in [each for each in self._workers.values() if each.process.pid == pid]:
                    del self._workers[worker.id]
                    died = worker.on_exit(os.waitstatus_to_exitcode(status))
                    self._after_exit(worker, died)

    def _after_exit(self, worker: SupervisedWorker, died: m.Died) -> None:
        if self._stopping.is_set():
            return
        if self._settings is None:
            self._fail(m.Fatal("internal", f"The first worker {died.cause} as it started."))
            return
        if worker is self._live:
            self._dismiss(self._with_role("candidate"))
            self._replace_live(died)
        if worker.role != "candidate" and not worker.exited_cleanly:
            self._tasks.spawn(self._announce(died))
        self._send_roster()

    def _replace_live(self, died: m.Died) -> None:
        """Where the code itself seems to kill it, the next live worker loads none, so that it can take a change."""
        dead = self._live
        self._readiness = False, b'{"ready":false,"problem":"Its worker has died, and another is starting."}'
        problem = None
        if self._loaded_at is None:
            problem = f"Its worker {died.cause} as it loaded the code."
        elif dead.was_silent or monotonic() - self._loaded_at < QUICK_DEATH_SECONDS:
            self._quick_deaths += 1
            if self._quick_deaths >= MAX_QUICK_DEATHS:
                problem = f"Its workers keep dying. The last {died.cause}."
        else:
            self._quick_deaths = 0
        self._start_live(sys.executable if problem else dead.python, problem)

    async def _announce(self, died: m.Died) -> None:
        """The live worker logs it, and frees the dead one's runs. If that dies first, the next one is told."""
        while await self._live.channel.ask(died) is None:
            await asyncio.sleep(0.05)

    # Health

    async def _is_ready(self) -> tuple[bool, bytes]:
        assert self._settings
        if self._live.silent_for > self._settings.ack_wait:
            return False, b'{"ready":false,"problem":"Its worker does not respond."}'
        return self._readiness

    async def _scrape(self) -> bytes | None:
        """The metrics of the workers that answer in time. None if metrics are switched off."""
        from hotplug.supervisor.metrics import merged

        replies: dict[str, m.Metrics] = {}

        async def ask(worker: SupervisedWorker) -> None:
            with suppress(TimeoutError):
                reply = await asyncio.wait_for(worker.channel.ask(m.Scrape()), 3)
                if isinstance(reply, m.Metrics):
                    replies[worker.id] = reply

        await asyncio.gather(*map(ask, self._with_role("live", "on_demand", "draining")))
        if any(reply.text is None for reply in replies.values()):
            return None
        pages = {worker: reply.text or "" for worker, reply in replies.items()}
        return await asyncio.to_thread(merged, pages, self._live.id)
