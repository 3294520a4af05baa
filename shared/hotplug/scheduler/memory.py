"""The scheduler of a single process. `lua/common.lua` moves jobs with functions of the same names."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from time import time
from typing import Literal

from msgspec.structs import replace
from sortedcontainers import SortedList

from hotplug.scheduler.interface import CLOSED, MAX_INVITATIONS, URGENT, Claim, Claims, Job, Repair
from hotplug.scheduler.lines import FLEET, Lines, Place, Places, Position, lines_of
from hotplug.scheduler.memory_state import Leases, ReadyQueue, Repairs
from hotplug.scheduler.pace import TICK, Pace
from hotplug.types.errors import Unavailable
from hotplug.types.gates import CallReport, Gate, GateStatus, Passage
from hotplug.types.status import Backlog


@dataclass(slots=True)
class _Entry:
    """A job, and where it is."""

    job: Job
    state: Literal["parked", "blocked", "ready", "leased"] = "blocked"
    score: float = 0
    """When a parked job is due, or a ready job's virtual time."""
    joined: str | None = None
    """The thread that it has joined."""
    worker: str | None = None
    woken: Job | None = None
    """The job that it was woken with while it was leased."""
    abandoned: bool = False
    positions: list[Position] = field(default_factory=list)
    """Where it stands in the lines of gates."""
    places: dict[tuple[str, str], Place] = field(default_factory=dict)
    """By gate and holder."""
    invited: Gate | None = None
    """The gate that woke it, until it has passed that."""


class MemoryScheduler:
    """See `Scheduler`. It starts open, unless there are records that it must first be rebuilt from.

    Each job is in one of four states, and is kept where that state says:

    - parked, in `_due`, until a time or until a gate calls it from one of the `_lines`;
    - blocked, behind an earlier job in its thread's `_turns`, or in one of the `_lines` for a place;
    - ready, in `_ready`, until a worker claims it;
    - leased, in `_leases`, until that worker releases it or goes silent.

    To move a job, `_displace` takes it out of its state, and `_place` or `_lease` puts it into the next.
    """

    def __init__(self, now: Callable[[], float] = time, lease_seconds: float = inf, *, is_open: bool = True) -> None:
        self._now = now
        self._entries: dict[str, _Entry] = {}
        """Every job, by its run id."""
        self._due: SortedList[tuple[float, str]] = SortedList()
        """Each parked job's time and run id."""
        self._turns: dict[str, dict[str, None]] = {}
        """By thread, the run ids that have joined it, in order."""
        self._ready = ReadyQueue()
        self._leases = Leases(now, lease_seconds)
        self._repairs = Repairs(now, self._leases, Repair.ROUTINE if is_open else Repair.REBUILD)
        # Gates: who waits in front of each, who is behind it, and how fast calls may pass it.
        self._lines = Lines()
        self._places = Places()
        self._paces: dict[str, Pace] = {}

    @property
    def next_due(self) -> float | None:
        """When the first parked job is due."""
        return self._due[0][0] if self._due else None

    def run_ids(self) -> list[str]:
        """Those of all the jobs, in the order in which they were added."""
        return list(self._entries)

    async def start(self, job: Job, worker: str) -> Claim | None:
        if self._repairs.needs_rebuild:
            return None
        entry = self._entries.get(job.run_id)
        if entry and entry.state == "leased":
            if entry.worker != worker:
                return None
            if job.priority == URGENT:
                entry.job = replace(entry.job, priority=URGENT)
            return Claim(job.run_id, self._leases.jobs_of(worker)[job.run_id])
        if job.priority != URGENT:
            must_wait = self._ready.goes_before(job) or job.thread in self._turns or not self._has_place_for(job)
            if entry or must_wait:
                return None
        if entry:
            self._displace(entry)
            entry.job = job
        else:
            entry = self._add(job)
        self._join_thread(entry)
        self._take_job_place(entry)
        return Claim(job.run_id, self._lease(entry, worker))

    async def wake(self, job: Job) -> None:
        if self._repairs.needs_rebuild:
            raise Unavailable(CLOSED)
        entry = self._entries.get(job.run_id)
        if entry is None:
            self._place(self._add(job))
        elif entry.state != "leased":
            self._bring_forward(entry, job)
        elif entry.woken is None or job.priority == URGENT:
            entry.woken = replace(job, due=None, waits=())

    async def claim(self, worker: str, limit: int) -> Claims:
        now = self._now()
        if self._repairs.needs_rebuild:
            return Claims([], now)
        while self._due and self._due[0][0] <= now:
            self._unpark(self._entries[self._due[0][1]])
        due_times = []
        for name in self._paces:
            if again := self._call_from_line(name, worker, now):
                due_times.append(again)

        claimed = []
        for run_id in self._ready.choose(limit):
            entry = self._entries[run_id]
            self._displace(entry)
            number = self._lease(entry, worker)
            claimed.append(Claim(run_id, number, entry.abandoned))
        if self._due:
            due_times.append(self._due[0][0])
        return Claims(claimed, now, bool(self._ready), min(due_times, default=None), self._sweep_gates(now))

    async def release(self, claim: Claim, worker: str, again: Job | None = None) -> bool:
        run_id = claim.run_id
        if self._leases.jobs_of(worker).get(run_id) == claim.number:
            entry = self._entries[run_id]
            self._displace(entry)
            self._vacate(entry)
            keeps_thread = again is not None and again.due is None
            goes_on = keeps_thread and not (again and again.waits)
            was_woken_on_thread = entry.woken is not None and entry.woken.thread == entry.job.thread
            if not keeps_thread and not was_woken_on_thread:
                self._leave_thread(entry)
            if entry.woken and (not goes_on or entry.woken.priority == URGENT):
                again = entry.woken
            del self._entries[run_id]
            if again:
                remaining = self._add(again, entry.joined)
                remaining.invited = entry.invited
                self._place(remaining, at_front=keeps_thread)
        return bool(self._ready)

    async def postpone(self, run_id: str, worker: str, seconds: float) -> None:
        entry = self._entries.get(run_id)
        if entry and entry.worker == worker:
            self._displace(entry)
            self._apply_wake(entry)
            self._park(entry, self._now() + seconds)

    async def turns(self, thread: str, limit: int) -> list[str]:
        return list(islice(self._turns.get(thread, ()), limit))

    async def backlog(self) -> Backlog:
        running = self._leases.count_jobs()
        return Backlog(
            ready=len(self._ready),
            blocked=len(self._entries) - len(self._ready) - running - len(self._due),
            running=running,
            parked=len(self._due),
            age=self._ready.age(),
            gates={
                name: GateStatus(state=pace.state(self._now()), waiting=self._waiting_at(name))
                for name, pace in self._paces.items()
            },
        )

    # Calls through gates

    async def enter(self, run_id: str, worker: str, call_id: str, gate: Gate, *, insist: bool = False) -> Passage:
        now = self._now()
        pace = self._paces.setdefault(gate.name, Pace())
        wait = max(0, pace.next_turn() - now)
        entry = self._entries[run_id] if run_id in self._leases.jobs_of(worker) else None
        if entry:
            self._give_back_place(entry, gate.name, run_id)
            self._give_back_place(entry, gate.name, call_id)
        granted = (insist and not pace.is_shut) or self._may_pass(entry, worker, gate, wait, now)
        if granted:
            pace.take_turn(gate.cost, now)
            if entry and entry.invited and entry.invited.name == gate.name:
                pace.invited_until += gate.cost - entry.invited.cost  # The estimate may have changed while it waited.
                entry.invited = None
            if entry and gate.places:
                self._take_place(entry, Place(gate.name, worker, call_id))
        return Passage(granted, wait, pace.state(now))

    async def leave(self, run_id: str, call_id: str, gate: str, report: CallReport) -> bool:
        if entry := self._entries.get(run_id):
            self._give_back_place(entry, gate, call_id)
        self._paces.setdefault(gate, Pace()).note(run_id, report, self._now())
        return self._lines.first(gate) is not None

    def _may_pass(self, entry: _Entry | None, worker: str, gate: Gate, wait: float, now: float) -> bool:
        pace = self._paces[gate.name]
        invited = bool(entry and entry.invited and entry.invited.name == gate.name)
        if wait > pace.longest_wait(now, invited=invited) or not self._places.has_room(gate.name, worker, gate.places):
            return False
        if invited:
            return True
        if pace.is_shut or entry is None:
            return self._lines.first(gate.name) is None
        return self._lines.overtake(gate.name, entry.job)

    def _call_from_line(self, name: str, worker: str, now: float) -> float | None:
        """Wakes the jobs whose turn is near. Returns when to do so again, unless that takes a free place or a job."""
        pace = self._paces[name]
        for _ in range(MAX_INVITATIONS):
            # A job that came to wait for a turn has no deadline. If the gate has shut since, it is woken to set one.
            surprised = self._lines.first(f"{name}/limit") if pace.is_shut else None
            first = surprised or self._lines.first(name)
            if first is None:
                return None
            entry = self._entries[first.run_id]
            gate = next(wait.gate for wait in entry.job.waits if wait.gate.name == name)
            if not surprised:
                if pace.next_invitation() > now:
                    return pace.next_invitation() + TICK
                if not self._places.has_room(name, worker, gate.places):
                    return None
            self._unpark(entry)
            if not surprised and entry.state == "ready":
                pace.invite(gate.cost, now)
                entry.invited = gate
                if gate.places:
                    self._take_place(entry, Place(name, worker, first.run_id))
        return now

    def _sweep_gates(self, now: float) -> list[str]:
        """Forgets the idle gates, and returns the names of the watched ones."""
        watched = []
        for name, pace in list(self._paces.items()):
            anyone_waits = self._waiting_at(name) > 0
            if not anyone_waits and pace.is_idle(now):
                del self._paces[name]
            elif anyone_waits or pace.state(now) != "open":
                watched.append(name)
        return watched

    def _waiting_at(self, name: str) -> int:
        return self._lines.length(name) + self._lines.length(f"{name}/backoff")

    # Leases

    async def renew(self, worker: str) -> int:
        silent = self._leases.renew(worker)
        return sum(map(self._free_jobs, silent))

    async def retire(self, worker: str) -> None:
        self._free_jobs(worker)

    async def transfer(self, run_id: str, worker: str, to: str) -> Claim | None:
        entry = self._entries.get(run_id)
        if entry is None or entry.worker != worker:
            return None
        self._displace(entry)
        return Claim(run_id, self._lease(entry, to))

    async def leases(self, worker: str) -> Claims:
        claims = [Claim(run_id, number) for run_id, number in sorted(self._leases.jobs_of(worker).items())]
        return Claims(claims, self._now())

    async def confirm_lease(self, run_id: str, worker: str) -> bool:
        entry = self._entries.get(run_id)
        if entry is None or entry.worker != worker:
            return False
        if not self._must_wait_for_thread(entry):
            return True
        self._displace(entry)
        self._apply_wake(entry)
        self._place(entry)
        return False

    # Repair

    async def begin_repair(self, worker: str, interval: float) -> Repair | None:
        return self._repairs.begin(worker, interval)

    async def restore(self, job: Job, worker: str | None = None) -> bool:
        if entry := self._entries.get(job.run_id):
            self._change_terms(entry, job)
            return worker is None and entry.state != "leased" and self._bring_forward(entry, job)
        entry = self._add(job)
        if worker:
            self._join_thread(entry)
            self._take_job_place(entry)
            self._lease(entry, worker)
        else:
            self._place(entry)
        return True

    async def end_repair(self, worker: str, *, completed: bool) -> None:
        self._repairs.end(worker, completed=completed)

    # Places

    def _take_place(self, entry: _Entry, place: Place) -> None:
        self._places.take(place)
        entry.places[place.gate, place.holder] = place

    def _give_back_place(self, entry: _Entry, gate: str, holder: str) -> None:
        if place := entry.places.pop((gate, holder), None):
            self._places.give_back(place)

    def _has_place_for(self, job: Job) -> bool:
        if job.gate is None or job.priority == URGENT:
            return True
        return self._places.has_room(job.gate.name, FLEET, job.gate.places)

    def _take_job_place(self, entry: _Entry) -> None:
        job = entry.job
        if job.gate and job.priority != URGENT:
            self._take_place(entry, Place(job.gate.name, FLEET, job.run_id))

    def _fill_places(self, name: str) -> None:
        while (first := self._lines.first(name)) and self._has_place_for(self._entries[first.run_id].job):
            entry = self._entries[first.run_id]
            self._leave_lines(entry)
            self._take_job_place(entry)
            self._make_ready(entry)

    def _vacate(self, entry: _Entry) -> None:
        """Gives back all that a job holds behind any gate."""
        while entry.places:
            _, place = entry.places.popitem()
            self._places.give_back(place)
            if place.worker == FLEET:
                self._fill_places(place.gate)

    def _admit(self, entry: _Entry, *, at_front: bool = False) -> None:
        """For a job that its thread does not hold back."""
        job = entry.job
        if job.gate and not self._has_place_for(job):
            entry.state = "blocked"
            entry.positions.append(self._lines.join(job.gate.name, job, at_front=at_front))
        else:
            self._take_job_place(entry)
            self._make_ready(entry, at_front=at_front)

    def _leave_lines(self, entry: _Entry) -> None:
        while entry.positions:
            self._lines.leave(entry.positions.pop())

    # Threads

    def _join_thread(self, entry: _Entry) -> None:
        if entry.job.thread and not entry.joined:
            entry.joined = entry.job.thread
            self._turns.setdefault(entry.joined, {})[entry.job.run_id] = None

    def _first_turn(self, thread: str) -> _Entry:
        return self._entries[next(iter(self._turns[thread]))]

    def _must_wait_for_thread(self, entry: _Entry) -> bool:
        if entry.job.priority == URGENT or entry.joined is None:
            return False
        return self._first_turn(entry.joined) is not entry

    def _leave_thread(self, entry: _Entry) -> None:
        thread, entry.joined = entry.joined, None
        if thread is None:
            return
        del self._turns[thread][entry.job.run_id]
        if not self._turns[thread]:
            del self._turns[thread]
            return
        following = self._first_turn(thread)
        if following.state == "blocked" and not following.positions:
            self._admit(following)

    # Moving between states

    def _add(self, job: Job, joined: str | None = None) -> _Entry:
        entry = self._entries[job.run_id] = _Entry(job, joined=joined)
        return entry

    def _park(self, entry: _Entry, due: float) -> None:
        self._vacate(entry)
        entry.state = "parked"
        entry.score = due
        self._due.add((due, entry.job.run_id))

    def _make_ready(self, entry: _Entry, *, at_front: bool = False) -> None:
        entry.state = "ready"
        entry.score = self._ready.add(entry.job, at_front=at_front)

    def _line_up(self, entry: _Entry, invited: str | None) -> None:
        """One that was invited, and then refused, is again at the front of that line."""
        job = entry.job
        for wait in job.waits:
            name = wait.gate.name
            if name not in self._paces or self._repairs.needs_rebuild:  # A rebuild learns of outages from the jobs.
                pace = self._paces.setdefault(name, Pace())
                if wait.kind == "outage":
                    pace.shut(self._now())
            for line in lines_of(wait):
                entry.positions.append(self._lines.join(line, job, at_front=name == invited))
        self._park(entry, job.deadline or inf)

    def _unpark(self, entry: _Entry) -> None:
        """One that was at a gate has started already, and so goes before those that have not."""
        was_at_gate = bool(entry.job.waits)
        self._displace(entry)
        entry.job = replace(entry.job, waits=())
        self._place(entry, at_front=was_at_gate)

    def _place(self, entry: _Entry, *, at_front: bool = False) -> None:
        """Puts a job that is in no state yet into the one that it belongs in."""
        self._vacate(entry)
        invited = entry.invited.name if entry.invited else None
        entry.invited = None
        if (due := entry.job.due) is not None:
            entry.job = replace(entry.job, due=None)
            if due > self._now():
                self._park(entry, due)
                return
        self._join_thread(entry)
        if self._must_wait_for_thread(entry):
            entry.state = "blocked"
            entry.job = replace(entry.job, waits=())
        elif entry.job.waits:
            self._line_up(entry, invited)
        else:
            self._admit(entry, at_front=at_front)

    def _displace(self, entry: _Entry) -> None:
        """Takes a job out of its state. It stays in its thread, and keeps its places."""
        self._leave_lines(entry)
        run_id = entry.job.run_id
        if entry.state == "parked":
            self._due.remove((entry.score, run_id))
        elif entry.state == "ready":
            self._ready.remove(entry.job, entry.score)
        elif entry.worker:
            self._leases.remove(entry.worker, run_id)
            entry.worker = None

    def _lease(self, entry: _Entry, worker: str) -> int:
        """Returns the lease's number."""
        entry.state = "leased"
        entry.worker = worker
        return self._leases.add(worker, entry.job.run_id)

    def _bring_forward(self, entry: _Entry, job: Job) -> bool:
        """For a job that is not leased. Returns whether `job` was any sooner."""
        became_urgent = job.priority == URGENT and job.due is None and entry.job.priority != URGENT
        due_sooner = entry.state == "parked" and not job.waits and (job.due or 0) < entry.score
        if became_urgent or due_sooner:
            self._displace(entry)
            entry.job = job
            self._place(entry)
        return became_urgent or due_sooner

    def _change_terms(self, entry: _Entry, job: Job) -> None:
        """Gives a job another weight or gate. One that is in line at its gate keeps its position."""
        old = entry.job
        if URGENT in (old.priority, job.priority) or (old.weight, old.gate) == (job.weight, job.gate):
            return
        entry.job = replace(old, flow=job.flow, weight=job.weight, gate=job.gate)
        if old.gate:
            self._give_back_place(entry, old.gate.name, old.run_id)
        is_in_line = entry.state == "blocked" and bool(entry.positions)
        if entry.state == "leased":
            self._take_job_place(entry)
        elif is_in_line and job.gate:
            self._fill_places(job.gate.name)
        elif is_in_line or entry.state == "ready":
            self._displace(entry)
            self._admit(entry)

    def _apply_wake(self, entry: _Entry) -> None:
        if entry.woken:
            entry.job, entry.woken = entry.woken, None

    def _free_jobs(self, worker: str) -> int:
        run_ids = sorted(self._leases.jobs_of(worker))
        for run_id in run_ids:
            entry = self._entries[run_id]
            self._displace(entry)
            self._apply_wake(entry)
            entry.abandoned = True
            self._place(entry, at_front=True)
        self._leases.forget(worker)
        return len(run_ids)
