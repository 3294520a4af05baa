"""The lines in front of gates, and the places behind them, in memory. `lua/lines.lua` is the twin."""

from math import inf
from typing import NamedTuple, cast

from sortedcontainers import SortedList

from hotplug.scheduler.interface import Job
from hotplug.types.gates import GateWait


class Position(NamedTuple):
    """Where a run stands in a line."""

    line: str
    priority: int
    virtual_time: float
    run_id: str


class Lines:
    """Any number of lines, by name. Each is in the order of ready jobs, and its first job's time is its clock."""

    def __init__(self) -> None:
        self._positions: SortedList[tuple[str, float, float, str]] = SortedList()
        self._flows: dict[tuple[str, int], dict[str, float]] = {}
        """For a line and a priority at which somebody waits, the virtual time of each flow's next job."""

    def first(self, line: str, priority: int = 0) -> Position | None:
        """The first in a line, leaving out those who go before `priority`."""
        found = next(self._positions.irange((line, priority, 0, ""), (line, inf, 0, "")), None)
        return cast("Position | None", found)

    def length(self, line: str) -> int:
        return int(self._positions.bisect((line, inf, 0, "")) - self._positions.bisect((line, -inf, 0, "")))

    def join(self, line: str, job: Job, *, at_front: bool = False) -> Position:
        virtual_time = self._clock(line, job.priority) if at_front else self._take_virtual_time(line, job)
        position = Position(line, job.priority, virtual_time, job.run_id)
        self._positions.add(position)
        return position

    def leave(self, position: Position) -> None:
        self._positions.remove(position)
        first = self.first(position.line, position.priority)
        if first is None or first.priority != position.priority:
            self._flows.pop((position.line, position.priority), None)

    def overtake(self, line: str, job: Job) -> bool:
        """Whether the job would be first if it joined. If so, that counts as its flow's turn."""
        first = self.first(line)
        if first is None or job.priority < first.priority:
            return True
        if job.priority > first.priority or self._virtual_time(line, job) > first.virtual_time:
            return False
        self._take_virtual_time(line, job)
        return True

    def _clock(self, line: str, priority: int) -> float:
        first = self.first(line, priority)
        return first.virtual_time if first and first.priority == priority else 0

    def _virtual_time(self, line: str, job: Job) -> float:
        flows = self._flows.get((line, job.priority), {})
        return max(self._clock(line, job.priority), flows.get(job.flow, 0))

    def _take_virtual_time(self, line: str, job: Job) -> float:
        start = self._virtual_time(line, job)
        self._flows.setdefault((line, job.priority), {})[job.flow] = start + 1 / job.weight
        return start


def lines_of(wait: GateWait) -> tuple[str, ...]:
    """The lines that a waiting run stands in. Only the one with the gate's own name gives out turns."""
    name = wait.gate.name
    if wait.kind == "backoff":
        return (f"{name}/backoff",)
    return (name, f"{name}/limit") if wait.kind == "limit" else (name,)


class Place(NamedTuple):
    """A place behind a gate, which a run holds."""

    gate: str
    worker: str
    """`FLEET` for the gate that a job names."""
    holder: str
    """The id of a call; or of the run, for the place of its job or one that is kept for its next call."""


FLEET = "*"


class Places:
    """Who is behind each gate."""

    def __init__(self) -> None:
        self._holders: dict[tuple[str, str], set[str]] = {}

    def has_room(self, gate: str, worker: str, places: int | None) -> bool:
        return places is None or len(self._holders.get((gate, worker), ())) < places

    def take(self, place: Place) -> None:
        self._holders.setdefault((place.gate, place.worker), set()).add(place.holder)

    def give_back(self, place: Place) -> None:
        holders = self._holders[place.gate, place.worker]
        holders.remove(place.holder)
        if not holders:
            del self._holders[place.gate, place.worker]
