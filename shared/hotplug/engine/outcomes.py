"""The five ways in which an attempt can end."""

from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

from hotplug.types.base import Json
from hotplug.types.errors import Cancelled, ErrorInfo
from hotplug.types.gates import GateWait
from hotplug.types.runs import Interrupt, Status, Waiting


@dataclass(frozen=True, slots=True)
class Completed:
    """The run has its output."""

    output: Json


@dataclass(frozen=True, slots=True)
class Failed:
    """The run ends with an error, which may be that it was cancelled."""

    error: ErrorInfo
    traceback: str | None = None

    @property
    def status(self) -> Status:
        return "cancelled" if self.error.code == Cancelled.code else "failed"


@dataclass(frozen=True, slots=True)
class Paused:
    """The run waits for people's answers."""

    interrupts: tuple[Interrupt, ...]
    wake_at: datetime | None = None
    """When it goes on even with no answer."""
    signals: tuple[str, ...] = ()
    """The names of the signals that other branches wait for."""


@dataclass(frozen=True, slots=True)
class Parked:
    """The run waits for a time, a signal, a provider or a limit."""

    waiting: Waiting
    signals: tuple[str, ...] = ()
    """The names of the signals that end the wait."""
    gates: tuple[GateWait, ...] = ()
    interrupts: tuple[Interrupt, ...] = ()
    """The open questions that the run has paused with before. They still take answers, and their time runs on."""


@dataclass(frozen=True, slots=True)
class HandedOver:
    """The host is stopping, and another attempt will go on."""


Outcome: TypeAlias = Completed | Failed | Paused | Parked | HandedOver


def record_fields(outcome: Outcome) -> dict[str, Json]:
    """What the outcome changes in the run's record."""
    match outcome:
        case Completed(output):
            return {"status": "completed", "output": output, "error": None, "interrupts": ()}
        case Failed(error, trace):
            return {"status": outcome.status, "error": error, "traceback": trace, "interrupts": ()}
        case Paused(interrupts, wake_at, signals):
            return {"status": "interrupted", "interrupts": interrupts, "wake_at": wake_at, "awaited_signals": signals}
        case Parked(waiting, signals, gates, interrupts):
            return {
                "status": "queued",
                "interrupts": interrupts,
                "waiting": waiting,
                "awaited_signals": signals,
                "gate_waits": gates,
            }
        case HandedOver():
            return {"status": "queued"}
