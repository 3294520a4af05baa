"""How much work a fleet has."""

from hotplug.types.base import Record
from hotplug.types.gates import GATE_STATES, GateStatus


class Backlog(Record):
    """The scheduler's runs, by what they are doing."""

    ready: int = 0
    """Waiting for a slot."""
    blocked: int = 0
    """Waiting for an earlier turn of their thread, or for a place at the gate that their job names."""
    running: int = 0
    parked: int = 0
    """Waiting for a time, a signal or a provider."""
    age: float = 0
    """For how many seconds the oldest ready run has waited."""
    memory_used: float = 0
    """The share of its `maxmemory` that the scheduler's Redis uses; 0 if it has no limit."""
    gates: dict[str, GateStatus] = {}
    """The gates that calls pass, by name. One that is open and idle may be absent."""

    @property
    def providers(self) -> dict[str, GateStatus]:
        """By the provider's name. One that was swapped can have two gates for a while, and the worse state counts."""
        providers: dict[str, GateStatus] = {}
        for gate, status in self.gates.items():
            name = gate.rpartition("@")[0]
            other = providers.get(name, GateStatus())
            state = max(status.state, other.state, key=GATE_STATES.index)
            providers[name] = GateStatus(state=state, waiting=status.waiting + other.waiting)
        return providers

    @property
    def queued(self) -> int:
        return self.ready + self.blocked
