"""Gates, which hold runs back: what is asked at one, and what it answers.

A gate has places, a rate, or both, and a line in the order of ready runs: by priority, and then each flow in its turn.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, get_args

from hotplug.types.base import Record

GateState: TypeAlias = Literal["open", "failing", "opening", "paused", "shut"]
"""From best to worst.

`failing`: the last call failed, which holds nobody back yet. `opening`: the rate is rising after a bad spell.
`paused`: the provider asked for a pause. `shut`: several runs failed in a row, and only probes pass.
"""
GATE_STATES: tuple[GateState, ...] = get_args(GateState)


@dataclass(frozen=True, slots=True)
class Gate:
    """A gate, and what it takes to pass. Limits travel with each request, so the scheduler needs no configuration."""

    name: str
    """It has no spaces."""
    places: int | None = None
    """How many may be inside at once: jobs in the whole fleet, or calls on each worker."""
    cost: float = 0
    """How many seconds' worth of the gate's rate a call uses."""

    @property
    def is_limited(self) -> bool:
        return bool(self.places or self.cost)


@dataclass(frozen=True, slots=True)
class GateWait:
    """A run's wait for a call through a gate."""

    gate: Gate
    kind: Literal["limit", "outage", "backoff"]
    """`limit`: it waits for its turn, and is woken early if the gate shuts, so that it can try its fallbacks.
    `outage`: it waits for its turn at a gate that it knows to be shut.
    `backoff`: its own call has failed. It is counted at the gate, but takes no turn."""


class Passage(NamedTuple):
    """A gate's answer to a call that asks to pass."""

    granted: bool
    wait: float = 0
    """In seconds. If it is granted, the call must wait this long first. If not, nobody passes any sooner."""
    state: GateState = "open"


@dataclass(frozen=True, slots=True)
class CallReport:
    """How a call went."""

    outcome: Literal["answered", "failed", "abandoned"]
    """Any answer shows that the provider is up, even one that rejects the request."""
    extra_cost: float = 0
    """What it cost beyond its estimate. It may be negative."""
    retry_after: float | None = None


class GateStatus(Record):
    """A gate's state, and how many runs wait for it."""

    state: GateState = "open"
    waiting: int = 0
