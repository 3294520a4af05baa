"""How fast calls may pass a gate, given its rate and its health. `lua/pace.lua` is the twin."""

from dataclasses import dataclass, field

from hotplug.types.gates import CallReport, GateState

BURST = 0.25
"""How many seconds' worth of its rate an idle gate saves up."""
LOOKAHEAD = 0.06
"""A parked run is woken this long before its turn, which is about what it takes to get going."""
TICK = 0.02
"""Runs whose turns are this close together are woken by one claim."""
HORIZON = 0.12
"""Turns are given out this far ahead, and no further, since a more urgent call could not overtake them."""
SHORT_WAIT = 2
"""How long the call that is next may wait in place."""
FAILURES_TO_SHUT = 5
"""So many different runs must fail, with no answer in between."""
PROBE_INTERVAL = 1
OPENING_RATE = 10
"""Calls a second, as a gate begins to open. That doubles every second."""
OPENING_SECONDS = 10
FORGET_AFTER = 300
"""Seconds after which the failures at a gate that nobody uses are forgotten."""


@dataclass(slots=True)
class Pace:
    """One gate's rate and health. Each call moves `free_at` on by its cost, and the next passes no sooner."""

    free_at: float = 0
    last_turn: float = 0
    """The time of the latest turn that was given out."""
    invited_until: float = 0
    """Where `free_at` will be once the runs that were woken from the line have come."""
    opens_at: float = 0
    """When it began to open, or will begin to after a pause."""
    is_shut: bool = False
    failed_runs: set[str] = field(default_factory=set)
    reported_at: float = 0

    def state(self, now: float) -> GateState:
        if self.is_shut:
            return "shut"
        if now < self.opens_at:
            return "paused"
        if now < self.opens_at + OPENING_SECONDS:
            return "opening"
        return "failing" if self.failed_runs else "open"

    def next_turn(self) -> float:
        return max(self.free_at, self.opens_at)

    def next_invitation(self) -> float:
        return max(self.next_turn(), self.invited_until) - LOOKAHEAD

    def longest_wait(self, now: float, *, invited: bool) -> float:
        """For how long a call may wait in place."""
        if invited:
            return SHORT_WAIT
        if self.is_shut:
            return 0
        return SHORT_WAIT if self.last_turn <= now + TICK else HORIZON

    def take_turn(self, cost: float, now: float) -> None:
        self.last_turn = max(self.next_turn(), now)
        self.free_at = self._after_call(self.next_turn(), cost, now)

    def invite(self, cost: float, now: float) -> None:
        self.invited_until = self._after_call(max(self.next_turn(), self.invited_until), cost, now)

    def _after_call(self, turn: float, cost: float, now: float) -> float:
        """When the gate is free again, after a call that could have passed at `turn`."""
        if self.is_shut:
            return max(turn, now) + max(cost, PROBE_INTERVAL)
        if now < self.opens_at + OPENING_SECONDS:
            turn = max(turn, now)
            return turn + max(cost, 0.5 ** (turn - self.opens_at) / OPENING_RATE)
        return max(turn, now - BURST) + cost

    def note(self, run_id: str, report: CallReport, now: float) -> None:
        self.reported_at = now
        if report.extra_cost:
            self.free_at = max(self.free_at, now - BURST) + report.extra_cost
            self.invited_until += report.extra_cost
        if report.outcome == "answered":
            self.failed_runs.clear()
            if self.is_shut:
                self.is_shut = False
                self.opens_at = max(self.opens_at, now)
        elif report.outcome == "failed" and not self.is_shut:
            self.failed_runs.add(run_id)
            if len(self.failed_runs) >= FAILURES_TO_SHUT:
                self.shut(now)
        if report.retry_after:
            self.opens_at = max(self.opens_at, now + report.retry_after)

    def shut(self, now: float) -> None:
        self.is_shut = True
        self.free_at = max(self.free_at, now + PROBE_INTERVAL)
        self.reported_at = now

    def is_idle(self, now: float) -> bool:
        """Whether a gate with no line is as good as a new one."""
        if self.next_turn() > now - BURST:
            return False
        return self.state(now) == "open" or now > self.reported_at + FORGET_AFTER
