"""How much work a fleet has."""

from collections.abc import Set

from hotplug.types.base import Record
from hotplug.types.gates import GATE_STATES, GateStatus

SLOW_DOWN_AT = 0.8
"""From this share of Redis's memory on, runtimes use fewer slots, and admit only invokes that can start at once."""
STOP_INTAKE_AT = 0.9
"""From here on invokes stay in NATS, and each runtime starts one of the admitted runs at a time."""
STOP_STARTING_AT = 0.97
"""From here on queued runs wait too. Runs in flight have the rest of the memory to end in."""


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
    disk_is_full: bool = False
    """Whether the disk of a store in PostgreSQL is."""
    gates: dict[str, GateStatus] = {}
    """The gates that calls pass, by name. One that is open and idle may be absent."""
    runtimes: tuple[str, ...] | None = None
    """The ids of the runtimes that the scheduler takes to be alive. None if that is not known.

    While users' code blocks a runtime's event loop, that runtime is listed here, though it sends no heartbeats.
    """

    def has_no_runtime_but(self, replicas: Set[str]) -> bool:
        """Whether it is certain that every runtime which may be at work is among those replicas."""
        return self.runtimes is not None and set(self.runtimes) <= replicas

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
    def fullness(self) -> float:
        """The share that is in use of the room in the fullest store."""
        return 1 if self.disk_is_full else self.memory_used

    @property
    def shortage(self) -> str | None:
        """Why runs are held back, if memory or a disk is short."""
        if self.disk_is_full:
            return "PostgreSQL's disk is full, so new invokes wait in NATS. Give it more space."
        if self.memory_used < SLOW_DOWN_AT:
            return None
        effect = "fewer runs start at once" if self.memory_used < STOP_INTAKE_AT else "new invokes wait in NATS"
        return (
            f"Redis is {min(self.memory_used, 1):.0%} full, so {effect}. "
            "Raise its maxmemory, delete threads or runs, or shorten HOTPLUG_RETENTION."
        )

    @property
    def queued(self) -> int:
        return self.ready + self.blocked
