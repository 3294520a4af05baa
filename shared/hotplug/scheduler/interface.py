"""What a scheduler does. It orders ids and nothing else: a run's record is the truth, and rebuilds the scheduler.

A job is in one of four states:

    parked ──due──▶ blocked ──first of its thread──▶ ready ──claim──▶ leased ──release──▶ gone
       ▲               ▲                               ▲                 │
       └───────────────┴───────────────────────────────┴─────────────────┘
                       released with more to do, postponed, or its worker died

A job is blocked by its thread, and then by the gate that it names. A leased job's calls pass gates too. If one is
refused, the job parks in that gate's line, and is invited back when its turn is near. The turn itself is taken only
as the call is about to be made, so however late the invited jobs come, they cannot exceed the gate's rate.

Waking a run needlessly is harmless, since the worker that claims it reads the record first.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from msgspec import Struct

from hotplug.types.errors import Unavailable
from hotplug.types.gates import CallReport, Gate, GateWait, Passage
from hotplug.types.status import Backlog

URGENT = 0
"""The priority of a job that has only bookkeeping to do, such as ending a cancelled run. It needs no free slot, and
does not wait for its thread."""

MAX_URGENT_CLAIMS = 100
"""How many urgent jobs one claim takes beyond its limit."""

MAX_INVITATIONS = 200
"""How many jobs one claim wakes from the line of one gate."""

ALL_TURNS = 2**31
"""As the `limit` of `Scheduler.turns`."""
CLOSED = "The scheduler is being rebuilt from the runs' records. Try again in a moment."


class WrongWorker(Unavailable):
    """This worker is not the one to carry a run. Nothing has failed."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Job(Struct, frozen=True, omit_defaults=True):
    """What the scheduler knows of a run."""

    run_id: str
    flow: str
    """Jobs of one flow start in order. Flows of one priority take turns."""
    priority: int
    """1 goes first and 5 last, after `URGENT`."""
    weight: float
    """The flow's share of the turns."""
    thread: str | None = None
    """Jobs of one thread go one at a time, in the order in which they joined it. The text has no spaces."""
    due: float | None = None
    """The job is parked until this time, in seconds since 1970, and joins its thread only then. It may be infinite."""
    gate: Gate | None = None
    """The job holds one of this gate's places, which the whole fleet shares, while it is ready or leased."""
    waits: tuple[GateWait, ...] = ()
    """The job is parked until one of these gates invites it. It keeps its thread, and has no `due`."""
    deadline: float | None = None
    """When a job with `waits` goes on, invited or not."""


class Claim(NamedTuple):
    """A job that is leased to a worker."""

    run_id: str
    number: int
    """Each lease has a new one. So a release that is late, or is sent twice, cannot end a later lease of the job."""
    abandoned: bool = False
    """An earlier worker died with it, and so may not have told anyone what it last stored."""


class Claims(NamedTuple):
    """The jobs that a worker was given, and when it is worth asking again."""

    claimed: Sequence[Claim]
    now: float
    """The scheduler's clock, which alone decides what is due."""
    more_ready: bool = False
    next_due: float | None = None
    watched_gates: Sequence[str] = ()
    """Those that have a line or are not simply open. A call with no limits can pass any other without asking."""


class Repair(StrEnum):
    """How much of the records must be compared with the scheduler."""

    ROUTINE = "routine"
    """The runs that are running or could run, in case a wake-up was lost."""
    FULL = "full"
    """Every unfinished run: the scheduler's server has restarted or failed over, and may have gone back in time."""
    REBUILD = "rebuild"
    """Every unfinished run: the scheduler is new or was flushed. It stays closed until this repair has ended."""


class Scheduler(Protocol):
    """Every call is safe to repeat. While it is closed, nothing can be started, added or claimed."""

    async def start(self, job: Job, worker: str) -> Claim | None:
        """Leases a new job to the worker if nothing is ahead of it, and otherwise changes nothing.

        An urgent job is also taken from wherever it waits. If the worker has its lease already, that becomes urgent.
        """

    async def wake(self, job: Job) -> None:
        """Adds a job, or brings it forward if it is parked until later or has become urgent.

        A job that is leased is claimed once more after its release. Raises `Unavailable` while the scheduler is closed.
        """

    async def claim(self, worker: str, limit: int) -> Claims:
        """Leases the urgent jobs, and up to `limit` others: by priority, and then each flow in its turn."""

    async def release(self, claim: Claim, worker: str, again: Job | None = None) -> bool:
        """Ends a lease, if the worker still has it. Returns whether any job is ready.

        `again` is what remains to be done. Unless it has a `due`, it keeps its thread and goes first in its priority.
        A job that was woken while it was leased keeps its thread too.
        """

    async def postpone(self, run_id: str, worker: str, seconds: float) -> None:
        """Ends a lease, and parks the job for a while. It keeps its thread."""

    async def turns(self, thread: str, limit: int) -> list[str]:
        """The first jobs that have joined a thread."""

    async def backlog(self) -> Backlog: ...

    # Calls through gates

    async def enter(self, run_id: str, worker: str, call_id: str, gate: Gate, *, insist: bool = False) -> Passage:
        """Gives a leased job's call a turn and a place, if nobody is ahead of it and the wait is short.

        A call that insists gets the next turn, however far off, unless the gate is shut. A repeat costs another turn.
        """

    async def leave(self, run_id: str, call_id: str, gate: str, report: CallReport) -> bool:
        """Frees the call's place, and notes how it went. Returns whether anyone is in the gate's line.

        The end of a lease frees places too. A repeat counts the extra cost again.
        """

    # Leases

    async def renew(self, worker: str) -> int:
        """Keeps all of a worker's leases alive, and frees some jobs of workers that fell silent. Returns how many.

        A worker that was itself silent a moment ago frees none, as the scheduler may have been away for everyone.
        """

    async def retire(self, worker: str) -> None:
        """Frees all the jobs of a worker that is known to be gone."""

    async def transfer(self, run_id: str, worker: str, to: str) -> Claim | None:
        """Leases a job to another worker, if this one still has it."""

    async def leases(self, worker: str) -> Claims:
        """All that is leased to the worker."""

    async def confirm_lease(self, run_id: str, worker: str) -> bool:
        """Whether the worker has the lease, and may start an attempt.

        A repair that read a stale record can lease a job that is not first in its thread. That job goes back in line.
        """

    # Repair

    async def begin_repair(self, worker: str, interval: float) -> Repair | None:
        """The repair that this worker must now make. None if another is at it, or the last is under `interval` old."""

    async def restore(self, job: Job, worker: str | None = None) -> bool:
        """Like `wake`, also while closed, but it leaves a leased job alone. Returns whether anything was amiss.

        With a `worker`, a job that is missing comes back as leased to that one. A job that is there, leased or not,
        takes on the flow, the weight and the gate of `job`, which is how a change of plan reaches it.
        """

    async def end_repair(self, worker: str, *, completed: bool) -> None:
        """Lets another worker make the next repair. One that was completed opens the scheduler."""
