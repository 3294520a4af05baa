"""What the engine needs of its host in order to pass gates. See `hotplug.types.gates`."""

from time import monotonic
from typing import Protocol

from hotplug.types.gates import CallReport, Gate, Passage

PASSED = Passage(granted=True)


class Gates(Protocol):
    """Decides when a model call may be made: within its provider's limits, and not during an outage."""

    default_outage_wait: float
    """For how many seconds a call waits out an outage, where nothing sets `outage_wait`."""

    async def enter(self, run_id: str, call_id: str, gate: Gate, *, insist: bool) -> Passage:
        """Returns when the call may be made, or soon if it may not. A call that insists is refused only when shut."""

    async def leave(self, run_id: str, call_id: str, gate: Gate, report: CallReport) -> None:
        """Must follow each call that was let in."""


class NoGates:
    """For an attempt with no scheduler around it. Every call passes."""

    default_outage_wait = 0.0

    async def enter(self, run_id: str, call_id: str, gate: Gate, *, insist: bool) -> Passage:
        return PASSED

    async def leave(self, run_id: str, call_id: str, gate: Gate, report: CallReport) -> None:
        """There is nobody to tell."""


NO_GATES = NoGates()


class GateTime:
    """For how long an attempt has had a call waiting in place at a gate. That does not count toward `run_timeout`."""

    def __init__(self) -> None:
        self._calls = 0
        self._since = 0.0
        self._earlier = 0.0

    def __enter__(self) -> None:
        if not self._calls:
            self._since = monotonic()
        self._calls += 1

    def __exit__(self, *exc_info: object) -> None:
        self._earlier = self.seconds
        self._since = monotonic()
        self._calls -= 1

    @property
    def seconds(self) -> float:
        if not self._calls:
            return self._earlier
        return self._earlier + (monotonic() - self._since)
