"""Takes a worker's calls through the scheduler's gates, and sees to the waits that are short."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from time import monotonic
from weakref import WeakValueDictionary

from hotplug.engine.models.gates import PASSED
from hotplug.scheduler.interface import Scheduler
from hotplug.support.tasks import Tasks
from hotplug.types.errors import Unavailable
from hotplug.types.gates import CallReport, Gate, Passage

WAIT_FOR_PLACE = 0.5
"""For how many seconds a call waits in place for one of the gate's places."""
REFUSAL_STANDS = 0.5
"""For how many seconds a run's other branches take a refusal as their own."""


@dataclass(slots=True)
class _Visit:
    """One run's dealings with one gate."""

    asking: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Its branches ask one at a time, so that they neither refuse each other nor take the turns of other runs."""
    places: dict[str, asyncio.Semaphore] = field(default_factory=dict)
    """What each of its calls holds, by call id."""
    refusal: Passage | None = None
    refused_at: float = 0

    def give_back(self, call_id: str) -> None:
        if place := self.places.pop(call_id, None):
            place.release()


class Gatekeeper:
    """See `Gates`. A call with no limits costs no round trip, unless the scheduler has said to watch its gate."""

    def __init__(
        self, scheduler: Scheduler, worker_id: str, default_outage_wait: float, tasks: Tasks, wake: Callable[[], None]
    ) -> None:
        """`wake` has every worker claim, which moves the lines on and tells each what to watch."""
        self.default_outage_wait = default_outage_wait
        self.watched: set[str] = set()
        self._scheduler = scheduler
        self._worker_id = worker_id
        self._tasks = tasks
        self._wake = wake
        self._visits: defaultdict[str, defaultdict[str, _Visit]] = defaultdict(lambda: defaultdict(_Visit))
        self._places: WeakValueDictionary[tuple[str, int], asyncio.Semaphore] = WeakValueDictionary()
        """Calls wait in place on these, and they hold even while the scheduler is being rebuilt."""

    async def enter(self, run_id: str, call_id: str, gate: Gate, *, insist: bool) -> Passage:
        if not (gate.is_limited or gate.name in self.watched):
            return PASSED
        visit = self._visits[run_id][gate.name]
        async with visit.asking:
            if visit.refusal and not insist and monotonic() < visit.refused_at + REFUSAL_STANDS:
                return visit.refusal
            try:
                has_place = await self._take_place(visit, call_id, gate, insist=insist)
                asked = gate if has_place else replace(gate, places=0)  # The refusal tells the gate's state.
                passage = await self._scheduler.enter(run_id, self._worker_id, call_id, asked, insist=insist)
                if passage.granted and passage.wait:
                    await asyncio.sleep(passage.wait)
            except BaseException:
                self._tasks.spawn(self.leave(run_id, call_id, gate, CallReport("abandoned")))
                raise
            if not passage.granted:
                visit.refusal = passage
                visit.refused_at = monotonic()
                visit.give_back(call_id)
            return passage

    async def _take_place(self, visit: _Visit, call_id: str, gate: Gate, *, insist: bool) -> bool:
        """A run that has another call in progress needs its slot anyway, and so goes on waiting."""
        if gate.places is None:
            return True
        places = self._places.setdefault((gate.name, gate.places), asyncio.Semaphore(gate.places))
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(WAIT_FOR_PLACE):
                    await places.acquire()
                visit.places[call_id] = places
                return True
            if places.locked() and not (insist or visit.places):
                return False

    async def leave(self, run_id: str, call_id: str, gate: Gate, report: CallReport) -> None:
        if report.outcome == "failed" or report.retry_after:
            self.watched.add(gate.name)
        if gate.places or report.extra_cost or gate.name in self.watched:
            told = self._tasks.spawn(self._tell(run_id, call_id, gate, report))
            if report.outcome != "abandoned" or report.retry_after:  # A cancel must not wait for Redis.
                await asyncio.shield(told)

    async def _tell(self, run_id: str, call_id: str, gate: Gate, report: CallReport) -> None:
        try:
            with suppress(Unavailable):  # The answer matters more, and the place goes with the lease.
                anyone_waits = await self._scheduler.leave(run_id, call_id, gate.name, report)
                if anyone_waits or gate.name in self.watched:
                    self._wake()
        finally:
            if run_id in self._visits:
                self._visits[run_id][gate.name].give_back(call_id)

    def forget(self, run_id: str) -> None:
        """For a run whose attempt is over."""
        visits = self._visits.pop(run_id, None)
        if visits is None:
            return
        for visit in visits.values():
            for call_id in list(visit.places):
                visit.give_back(call_id)
