"""The metrics that are read rather than counted: this replica's state, and the fleet's backlogs."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from hotplug.events.inbox import DROPPED
from hotplug.events.telemetry.instrument import SCOPE
from hotplug.nats import jetstream, outbox, queue
from hotplug.nats.connection import NatsConnection
from hotplug.nats.storage import Storage
from hotplug.types.errors import Unavailable
from hotplug.types.gates import GATE_STATES, GateStatus
from hotplug.types.revisions import Replica

MAX_PAUSE = 5
"""Seconds between readings for exporters that push, unless they push more often."""

Readings = dict[str, list[Observation]]


@dataclass(frozen=True)
class _Metric:
    """How a metric is declared."""

    unit: str
    description: str
    is_counter: bool = False


_METRICS = {
    "hotplug.revision": _Metric("", "The revision that the replica is on."),
    "hotplug.ready": _Metric("", "1 if the replica is ready, and otherwise 0."),
    "hotplug.runs.active": _Metric("{run}", "Root runs that the replica is working on."),
    "hotplug.worker.runs": _Metric("{run}", "Root runs that each of the replica's workers is working on."),
    "hotplug.worker.memory": _Metric("By", "The resident memory of each worker."),
    "hotplug.worker.revision": _Metric("", "1 for each revision that a worker has in use."),
    "hotplug.takeovers": _Metric("{run}", "Runs that the replica took over after a crash.", is_counter=True),
    "hotplug.listener.dropped": _Metric("{event}", "Events that a listener lost to a full queue.", is_counter=True),
    "hotplug.queue.depth": _Metric("{run}", "Runs that wait for a slot, or for an earlier turn of their thread."),
    "hotplug.queue.age": _Metric("s", "How long the oldest run that could start has waited for a slot."),
    "hotplug.queue.demand": _Metric("{run}", "Runs that have a slot or could use one now, in the whole fleet."),
    "hotplug.runs.waiting": _Metric("{run}", "Runs that are parked, and need no slot."),
    "hotplug.provider.state": _Metric("", "A chat provider's state: 0 open, 1 failing, 2 opening, 3 paused, 4 shut."),
    "hotplug.provider.waiting": _Metric("{run}", "Runs that are parked for a chat provider's outage or limit."),
    "hotplug.redis.memory.used": _Metric("", "The share of its `maxmemory` that Redis uses; 0 if it has no limit."),
    "hotplug.postgres.full": _Metric("", "1 if the disk of a store in PostgreSQL is full, and otherwise 0."),
    "hotplug.jetstream.short": _Metric("", "1 if JetStream is running out of storage, and otherwise 0."),
    "hotplug.publisher.lag": _Metric("{notice}", "Notices of new events that a publisher has not finished with."),
}


class Gauges:
    """Reads these metrics on the event loop, and gives exporters the last reading.

    They collect from threads of their own, and so cannot take a reading themselves.
    """

    def __init__(
        self, meters: MeterProvider, state: Callable[[], Replica], nats: Callable[[], NatsConnection | None]
    ) -> None:
        self._state = state
        self._nats = nats
        self._readings: Readings = {}
        self._providers: set[str] = set()
        """Those that have had a gate. Their figures go back to 0 rather than vanish."""
        self._storage: Storage | None = None
        meter = meters.get_meter(SCOPE)
        for name, metric in _METRICS.items():
            if metric.is_counter:
                meter.create_observable_counter(name, [self._observer(name)], metric.unit, metric.description)
            else:
                meter.create_observable_gauge(name, [self._observer(name)], metric.unit, metric.description)

    def _observer(self, name: str) -> Callable[[CallbackOptions], Iterable[Observation]]:
        return lambda options: self._readings.get(name, ())

    async def poll(self) -> None:
        interval = os.environ.get("OTEL_METRIC_EXPORT_INTERVAL", "")
        pause = min(max(int(interval) / 1000, 0.1), MAX_PAUSE) if interval.isdigit() else MAX_PAUSE
        while True:
            await self.refresh()
            await asyncio.sleep(pause)

    async def refresh(self) -> None:
        """While NATS is away the fleet's figures are absent, not stale."""
        fleet: Readings = {}
        if nats := self._nats():
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(2):
                    fleet = await _queue(nats, self._providers) | await _publishers(nats)
                    self._storage = self._storage or Storage(nats)
                    fleet["hotplug.jetstream.short"] = [Observation(int(await self._storage.is_short()))]
        self._readings = fleet | _own(self._state())


def _own(replica: Replica) -> Readings:
    named = {"hotplug.service": replica.service, "hotplug.replica": replica.id}
    figures = {"hotplug.revision": replica.revision, "hotplug.ready": int(replica.ready)}
    if replica.service == "runtime":
        figures |= {"hotplug.runs.active": replica.runs, "hotplug.takeovers": replica.details.get("takeovers", 0)}
    readings = {name: [Observation(figure, named)] for name, figure in figures.items()}
    readings |= _workers(replica) | {"hotplug.listener.dropped": _by("hotplug.component", DROPPED)}
    if replica.workers and replica.workers[0].role != "live":  # The live worker speaks for the replica.
        return {name: found for name, found in readings.items() if _METRICS[name].is_counter}
    return readings


def _workers(replica: Replica) -> Readings:
    runs = []
    memory = []
    revisions = []
    for worker in replica.workers:
        named = {"worker": worker.id, "role": worker.role}
        runs.append(Observation(worker.runs, named))
        memory.append(Observation(worker.memory, named))
        revisions += [Observation(1, named | {"revision": str(number)}) for number in worker.revisions]
    return {"hotplug.worker.runs": runs, "hotplug.worker.memory": memory, "hotplug.worker.revision": revisions}


async def _queue(nats: NatsConnection, known_providers: set[str]) -> Readings:
    backlog = await queue.backlog(nats)
    figures = {
        "hotplug.queue.depth": backlog.queued,
        "hotplug.queue.age": backlog.age,
        "hotplug.queue.demand": backlog.ready + backlog.running,
        "hotplug.runs.waiting": backlog.parked,
        "hotplug.redis.memory.used": backlog.memory_used,
        "hotplug.postgres.full": int(backlog.disk_is_full),
    }
    readings = {name: [Observation(figure)] for name, figure in figures.items()}
    providers = dict.fromkeys(known_providers, GateStatus()) | backlog.providers
    known_providers.update(providers)
    states = {name: GATE_STATES.index(status.state) for name, status in providers.items()}
    waiting = {name: status.waiting for name, status in providers.items()}
    readings["hotplug.provider.state"] = _by("hotplug.provider", states)
    readings["hotplug.provider.waiting"] = _by("hotplug.provider", waiting)
    return readings


async def _publishers(nats: NatsConnection) -> Readings:
    names = await outbox.consumers(nats)
    backlogs = await asyncio.gather(*(jetstream.backlog(nats, "outbox", name) for name in names))
    return {"hotplug.publisher.lag": _by("hotplug.publisher", dict(zip(names, map(sum, backlogs), strict=True)))}


def _by(label: str, figures: Mapping[str, int]) -> list[Observation]:
    return [Observation(figure, {label: name}) for name, figure in figures.items()]
