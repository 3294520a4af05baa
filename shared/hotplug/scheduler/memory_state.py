"""Three parts of `MemoryScheduler`: the jobs that are ready, the workers' leases, and whose turn it is to repair."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import count, islice
from math import inf
from time import monotonic

from sortedcontainers import SortedList

from hotplug.scheduler.interface import MAX_URGENT_CLAIMS, URGENT, Job, Repair


class ReadyQueue:
    """The jobs that wait only for a worker, in the order of their priority and then of their virtual time.

    Each job moves its flow's virtual time on by `1 / weight`, so flows take turns in proportion to their weights.
    """

    def __init__(self) -> None:
        self._order: SortedList[tuple[int, float, str]] = SortedList()
        """Each job's priority, virtual time and run id."""
        self._since: dict[str, float] = {}
        """By run id, when the job became ready. The oldest is first."""
        self._clocks: defaultdict[int, float] = defaultdict(float)
        """By priority, the latest virtual time that has been claimed."""
        self._flows: dict[tuple[int, str], float] = {}
        """By priority and flow, the earliest virtual time of the flow's next job."""

    def __len__(self) -> int:
        return len(self._since)

    def add(self, job: Job, *, at_front: bool) -> float:
        """Returns the job's virtual time, which `remove` needs."""
        virtual_time = 0 if at_front else self._next_virtual_time(job)
        self._order.add((job.priority, virtual_time, job.run_id))
        self._since[job.run_id] = monotonic()
        return virtual_time

    def remove(self, job: Job, virtual_time: float) -> None:
        self._order.remove((job.priority, virtual_time, job.run_id))
        del self._since[job.run_id]
        if not self._since:
            self._flows.clear()  # With nobody waiting, no flow owes another a turn.

    def goes_before(self, job: Job) -> bool:
        """Whether a job in the queue has the priority of this one, or a better one."""
        return bool(self._since) and self._order[0][0] <= job.priority

    def choose(self, limit: int) -> list[str]:
        """The run ids to claim next: the urgent ones, and `limit` others. The clocks move on to their times."""
        urgent = islice(self._order.irange(maximum=(URGENT, inf, "")), MAX_URGENT_CLAIMS)
        others = islice(self._order.irange(minimum=(URGENT, inf, "")), limit)
        run_ids = []
        for priority, virtual_time, run_id in [*urgent, *others]:
            self._clocks[priority] = max(self._clocks[priority], virtual_time)
            run_ids.append(run_id)
        return run_ids

    def age(self) -> float:
        """For how many seconds the oldest job has been ready."""
        oldest = next(iter(self._since.values()), None)
        return 0 if oldest is None else monotonic() - oldest

    def _next_virtual_time(self, job: Job) -> float:
        """A flow that has been idle starts at the clock, and so before every flow that has a backlog."""
        flow = (job.priority, job.flow)
        start = max(self._clocks[job.priority], self._flows.get(flow, 0))
        self._flows[flow] = start + 1 / job.weight
        return start


class Leases:
    """Which jobs each worker has, and until when. All of a worker's leases end together."""

    def __init__(self, now: Callable[[], float], seconds: float) -> None:
        self._now = now
        self._seconds = seconds
        self._numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """By worker and run id. See `Claim.number`."""
        self._counter = count(1)
        self._ends: dict[str, float] = {}
        self._steady_since: dict[str, float] = {}
        """By worker, since when it has renewed its lease without a gap."""

    def count_jobs(self) -> int:
        return sum(map(len, self._numbers.values()))

    def jobs_of(self, worker: str) -> Mapping[str, int]:
        """Their numbers, by run id."""
        return self._numbers.get(worker, {})

    def is_live(self, worker: str) -> bool:
        return self._ends.get(worker, 0) > self._now()

    def begin(self, worker: str) -> None:
        """Gives the worker a lease, unless it has one."""
        if worker not in self._ends:
            self._ends[worker] = self._now() + self._seconds

    def add(self, worker: str, run_id: str) -> int:
        self.begin(worker)
        number = next(self._counter)
        self._numbers[worker][run_id] = number
        return number

    def remove(self, worker: str, run_id: str) -> None:
        del self._numbers[worker][run_id]

    def renew(self, worker: str) -> list[str]:
        """Returns the workers whose leases have ended.

        It names none until this worker has renewed steadily for half a lease. After an outage that stopped them all,
        the others then have time to renew too.
        """
        now = self._now()
        half = self._seconds / 2
        if worker not in self._steady_since or self._ends[worker] < now + half:
            self._steady_since[worker] = now
        self._ends[worker] = now + self._seconds
        if now - self._steady_since[worker] < half:
            return []
        return [other for other, ends in self._ends.items() if ends <= now]

    def forget(self, worker: str) -> None:
        self._numbers.pop(worker, None)
        self._ends.pop(worker, None)
        self._steady_since.pop(worker, None)


class Repairs:
    """Lets one worker at a time repair the scheduler, and knows which kind of repair comes next."""

    def __init__(self, now: Callable[[], float], leases: Leases, first: Repair) -> None:
        self._now = now
        self._leases = leases
        self._next = first
        self._repairer: str | None = None
        self._last_completed = -inf

    @property
    def needs_rebuild(self) -> bool:
        """Until that is done the scheduler is closed: it starts no job, and takes only those that are restored."""
        return self._next == Repair.REBUILD

    def begin(self, worker: str, interval: float) -> Repair | None:
        if self._repairer and self._repairer != worker and self._leases.is_live(self._repairer):
            return None
        if self._next == Repair.ROUTINE and self._now() < self._last_completed + interval:
            return None
        self._leases.begin(worker)
        self._repairer = worker
        return self._next

    def end(self, worker: str, *, completed: bool) -> None:
        if self._repairer != worker:
            return
        self._repairer = None
        if completed:
            self._next = Repair.FULL if self.needs_rebuild else Repair.ROUTINE
            self._last_completed = self._now()
