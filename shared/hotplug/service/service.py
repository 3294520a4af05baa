"""What every service has: a FastStream app, request handlers, a heartbeat, and an orderly end."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, contextmanager, suppress
from time import monotonic
from typing import Any, TypeAlias, TypeVar

from hotplug.extensions.secrets import MASKER
from hotplug.nats import api, large_payloads
from hotplug.nats.connection import JetStreamError, NatsConnection, retry
from hotplug.nats.monitor import ConnectionMonitor
from hotplug.nats.streams import provision
from hotplug.service import presence
from hotplug.service.requests import Handler, RequestServer
from hotplug.service.telemetry import Scrape, telemetry
from hotplug.service.write_gate import WriteGate
from hotplug.support.health_server import CannotListen, health_server
from hotplug.support.replica_ids import new_replica_id
from hotplug.support.tasks import SupervisedTasks
from hotplug.types.base import Json, Record
from hotplug.types.errors import HotplugError, Unavailable, describe
from hotplug.types.revisions import Replica
from hotplug.types.settings import Settings

log = logging.getLogger(__name__)
Q = TypeVar("Q", bound=Record)
Lifespan: TypeAlias = Callable[[Any], AbstractAsyncContextManager[object]]
"""What one kind of service does: entered once NATS is there, and left when the service stops."""

MAX_DRAINING_REPORTED = 100
_NO_SUCH_STREAM = 10059


class Service:
    """One replica of a service: its connection to NATS, its background tasks, its readiness and its heartbeat."""

    nats: NatsConnection
    _requests: RequestServer

    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.settings = settings
        self.id = new_replica_id(name)
        self.worker_id = self.id
        """This process's id, where a replica has several."""
        self._beat_due = asyncio.Event()
        self.tasks = SupervisedTasks(on_change=self._beat_due.set)
        """Everything that runs in the background. It is cancelled when the service ends."""
        self.stopping = asyncio.Event()
        self._check_failure: str | None = "It has not connected to NATS yet."
        self.checks: list[Callable[[], Awaitable[None]]] = []
        """Each raises unless the service can work. They run with every heartbeat."""
        self.reports: list[Callable[[], dict[str, Json]]] = []
        """Each gives fields of `Replica`."""
        self.write_gate = WriteGate()
        self.on_ready: list[Callable[[], object]] = []
        """Each is called whenever the checks have passed."""
        self._monitor = ConnectionMonitor(settings, self.id)

    @property
    def is_live(self) -> bool:
        """Whether this process speaks for its replica. Of a replica's workers, only one does."""
        return True

    @property
    def alive(self) -> bool:
        """False only when a restart would help."""
        return not self._monitor.closed.is_set()

    @property
    def problem(self) -> str | None:
        """Why it is not ready: a check that fails, or a loop that has not recovered."""
        if self._check_failure is None and self.tasks.failures:
            name, error = next(iter(self.tasks.failures.items()))
            return f"The loop {name!r} failed, and is being restarted. {_cause(error)}"
        return self._check_failure

    @property
    def ready(self) -> bool:
        return self.problem is None and not self.stopping.is_set()

    def mark_unready(self, problem: str) -> None:
        """Makes the replica unready until its checks next pass."""
        self._check_failure = problem

    def supervise(self, name: str, loop: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Runs a background loop until it returns, its task is cancelled or the service ends.

        A loop that raises is logged and restarted with backoff, and the replica is unready until it has recovered.
        """
        return self.tasks.supervise(name, loop)

    async def run(self, lifespan: Lifespan) -> None:
        """Waits for NATS, then serves inside `lifespan` until SIGTERM or SIGINT."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.stopping.set)
        async with (
            aclosing(self.tasks),
            telemetry(self.settings, self.worker_id, self.state, self._fleet, self.supervise) as scrape,
            AsyncExitStack() as stack,
        ):
            stack.enter_context(self._serving_health(scrape))
            starting = asyncio.create_task(self._start(stack, lifespan))
            ending = [asyncio.create_task(event.wait()) for event in (self.stopping, self._monitor.closed)]
            await asyncio.wait([starting, *ending], return_when=asyncio.FIRST_COMPLETED)
            if not starting.done():
                starting.cancel()
            else:
                starting.result()
                await asyncio.wait(ending, return_when=asyncio.FIRST_COMPLETED)
            closed_by_server = not self.alive
            self.stopping.set()
            self._beat_due.set()
        if closed_by_server:
            raise Unavailable(f"NATS closed the connection for good: {self.nats.driver.last_error}.")

    def _fleet(self) -> NatsConnection | None:
        """The connection over which to read the fleet's gauges, if that is for this process to do."""
        return getattr(self, "nats", None) if self.is_live else None

    @contextmanager
    def _serving_health(self, scrape: Scrape | None) -> Iterator[None]:
        """Serves `/healthz`, `/readyz` and `/metrics`, if the settings give a port for them."""

        async def liveness() -> bool:
            return self.alive

        async def readiness() -> tuple[bool, bytes]:
            replica = self.state()
            return replica.ready, replica.encode()

        async def metrics() -> bytes | None:
            return await scrape() if scrape else None

        port = self.settings.health_port
        if port is None:
            yield
            return
        try:
            with health_server(self.settings.health_host, port, readiness, metrics, liveness):
                yield
        except CannotListen as error:
            raise Unavailable(str(error)) from None

    async def _start(self, stack: AsyncExitStack, lifespan: Lifespan) -> None:
        self.nats = await NatsConnection.connect(self._monitor, patience=None)
        await self._start_answering(stack)
        await self._provision()
        self._monitor.on_reconnect.append(lambda: self.tasks.spawn(self._provision()))
        await stack.enter_async_context(lifespan(self))
        if self.is_live:
            await self.listen(self.nats.names.api(api.PART), api.PartRequest, self._part, queue="parts")
        await self._announce_start()

    async def _start_answering(self, stack: AsyncExitStack) -> None:
        self._requests = await RequestServer.start(self.nats)
        stack.push_async_callback(self._leave)

    async def _announce_start(self) -> None:
        self._start_heartbeat()
        log.info("%s started", self.id)

    async def _provision(self) -> None:
        while True:
            try:
                return await retry(lambda: provision(self.nats, update=self.name == "runtime"), 5)
            except Unavailable as error:
                self.mark_unready(f"{error.message} Is JetStream enabled (nats-server -js)?")
                log.warning("Waiting for JetStream. %s", self.problem)

    async def _leave(self) -> None:
        await self.stop_answering()
        await self.tasks.aclose()
        if self.is_live:
            with suppress(Unavailable):
                await presence.leave(self.nats, self.id)
        await self.nats.aclose()

    def state(self) -> Replica:
        fields: dict[str, Json] = {}
        for report in self.reports:
            fields |= report()
        stopping = self.stopping.is_set()
        return Replica(
            service=self.name, id=self.id, ready=self.ready, problem=self.problem, stopping=stopping, **fields
        )

    async def beat(self) -> None:
        """Shows the present state in `hotplug status` now."""
        with suppress(Unavailable):
            await presence.beat(self.nats, self.state())

    def _start_heartbeat(self) -> None:
        """It also beats as soon as it has reconnected, since its last heartbeat may have expired in the outage."""
        self._monitor.expect_heartbeats()
        self.supervise("heartbeat", self._beat_forever)
        self._monitor.on_reconnect.append(lambda: self.tasks.spawn(self.beat()))

    async def _beat_forever(self) -> None:
        """Checks run apart from heartbeats, so a replica that waits on a frozen Redis is still seen to be alive."""
        period = self.settings.ack_wait / 4
        checking = self.tasks.spawn(self.check())
        while True:
            await asyncio.wait([checking], timeout=period / 2)
            # The pause counts from the sending, so that a slow reply makes no gap that looks like a stall of NATS.
            began = monotonic()
            await self.beat()
            next_beat = began + (period if checking.done() else period / 2)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._beat_due.wait(), next_beat - monotonic())
            self._beat_due.clear()
            if checking.done() and not self.stopping.is_set():
                checking = self.tasks.spawn(self.check())

    async def check(self) -> None:
        problem = None
        try:
            async with asyncio.timeout(self.settings.ack_wait):
                for check in self.checks:
                    await check()
        except TimeoutError:
            problem = f"NATS or a store did not answer within {self.settings.ack_wait:g} s."
        except Exception as error:
            problem = _cause(error)
            if isinstance(error, JetStreamError) and error.number == _NO_SUCH_STREAM:
                with suppress(HotplugError):  # It was lost without this connection breaking.
                    await provision(self.nats, update=self.name == "runtime")
        if self.stopping.is_set():  # What it checked may have been closed under it.
            return
        previous, self._check_failure = self._check_failure, problem
        if problem:
            if problem != previous:
                log.warning("Not ready: %s", problem)
            return
        if previous:
            log.info("Ready")
        for callback in self.on_ready:
            callback()

    async def answer(self, endpoint: api.Endpoint[Q, Any], handler: Handler[Q]) -> None:
        """Shares an endpoint's requests with the other replicas of this service."""

        async def through_gate(request: Q) -> Any:
            with self.write_gate.writing():
                return await handler(request)

        answer = handler if endpoint.read_only else through_gate
        await self.listen(self.nats.names.api(endpoint.name), endpoint.request, answer, queue=self.name)

    async def listen(self, subject: str, model: type[Q], handler: Handler[Q], queue: str = "") -> None:
        await self._requests.listen(subject, model, handler, queue)

    async def stop_answering(self) -> None:
        """Leaves new requests to the other replicas, and answers those that it has."""
        await self._requests.stop()

    async def _part(self, request: api.PartRequest) -> bytes:
        return await large_payloads.part(self.nats, "transfer", request.name, request.index)


def _cause(error: BaseException) -> str:
    return MASKER.mask(describe(error))[:2000]
