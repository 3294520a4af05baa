"""What one attempt knows of its run: the steps taken, the questions still open, and what has yet to be stored."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum, auto
from typing import Any

from hotplug.engine.waiting.waits import Waits
from hotplug.events.pipeline import Pipeline
from hotplug.types.base import Json, encode_quickly
from hotplug.types.charges import Charge, merged
from hotplug.types.errors import ErrorInfo, OutcomeUnknown, TimedOut
from hotplug.types.events import DELTAS, Event
from hotplug.types.messages import NO_USAGE, Message, Usage
from hotplug.types.runs import Interrupt, Lease, Signal
from hotplug.types.steps import Step, StepKind, read_step

MAX_UNCOMMITTED_BYTES = 2 * 2**20


class Suspended(BaseException):
    """This branch of the run cannot go on in this attempt: it waits for something, or the attempt is stopping.

    Whoever raises it in order to wait first notes in the journal what for, as `Scope.ask` and `Scope.suspend` do.
    It is not an `Exception`, so that an agent's own `except Exception` lets it pass.
    """


class Phase(IntEnum):
    """How far an attempt has come. It only moves down this list."""

    RUNNING = auto()
    """The only phase in which a step may start."""
    DRAINING = auto()
    """The steps in progress may finish."""
    LEAVING = auto()
    """The steps in progress are cancelled, and left to the next attempt."""
    ABORTING = auto()
    """The steps in progress are cancelled, and the run ends with `Journal.abort_error`."""
    CLOSED = auto()
    """The work is over. What a stray task or thread still does is dropped."""


@dataclass(slots=True)
class Uncommitted:
    """What the journal has gained since the last commit. Each `lines` holds the same items, encoded."""

    steps: list[Step] = field(default_factory=list)
    step_lines: list[bytes] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    event_lines: list[bytes] = field(default_factory=list)
    waiters: list[asyncio.Future[None]] = field(default_factory=list)
    due: bool = False
    """Whether it should be committed now. Token deltas alone can wait."""
    published: int = 0
    """How many of the events went out ahead of the commit, as deltas do."""
    room: int = MAX_UNCOMMITTED_BYTES
    """How many more bytes of events it takes. Below zero, a stream of events must wait for the commit."""


class Journal:
    """The state of one attempt, in memory. Scopes add to it, and the `Committer` stores what they have added."""

    def __init__(self, lease: Lease, pipeline: Pipeline, now: Callable[[], datetime]) -> None:
        self.lease = lease
        self.pipeline = pipeline
        self.now = now

        self.phase = Phase.RUNNING
        self.abort_error: ErrorInfo | None = None
        self.failure: BaseException | None = None
        """Why the attempt broke off, with no outcome."""
        self.work: asyncio.Future[Any] | None = None
        """The task to cancel when the phase calls for that."""

        self.steps: dict[str, Step] = {}
        """The results, by key."""
        self.messages: list[Message] = []
        """What the run adds to its thread."""
        self.turn_state: dict[str, Json] = {}
        """What it keeps with those messages, by name."""
        self.interrupts: dict[str, Interrupt] = {}
        """The open questions, by the key of the scope that asks."""
        self.waits = Waits(now)
        self._entries: dict[tuple[StepKind, str, str], Step] = {}
        """All the steps, by kind, key and name."""
        self._in_doubt: set[str] = set()
        """The keys of the calls that are not idempotent, and have no result that says whether they took effect."""
        self._usage: dict[str, Usage] = {}
        """By a scope's key, what the steps below it have used. `_charges` is the same, with the cost."""
        self._charges: dict[str, list[Charge]] = {}

        self.last_seq = 0
        self.uncommitted = Uncommitted()
        self.changed = asyncio.Event()
        """Wakes the committer."""

    def __len__(self) -> int:
        return len(self._entries)

    # Phases

    @property
    def is_given_up(self) -> bool:
        """Whether the steps in progress are left to another attempt, after a handover, a takeover or a failure."""
        return self.phase in (Phase.LEAVING, Phase.CLOSED)

    def drain(self) -> None:
        self._advance(Phase.DRAINING)

    def leave(self) -> None:
        self._advance(Phase.LEAVING)

    def abort(self, error: ErrorInfo) -> None:
        if self._advance(Phase.ABORTING):
            self.abort_error = error

    def close(self) -> None:
        self._advance(Phase.CLOSED)
        self.changed.set()

    def fail(self, failure: BaseException) -> None:
        """Breaks the attempt off. It stores nothing more, and raises `failure` to its host."""
        self.failure = self.failure or failure
        self.close()

    def _advance(self, phase: Phase) -> bool:
        """Returns False, and does nothing, if the attempt has reached or passed that phase."""
        if phase <= self.phase:
            return False
        self.phase = phase
        if phase is Phase.DRAINING:
            self.waits.suspend_all()
        elif self.work:
            self.work.cancel()
        return True

    # Adding

    def restore(self, lines: Iterable[bytes]) -> list[Step]:
        """Takes in the steps that earlier attempts stored, and returns them."""
        steps = [read_step(line) for line in lines]
        for step in steps:
            self._index(step)
        return steps

    def add_step(self, step: Step, line: bytes | None = None) -> None:
        """`line` is the step encoded, if the caller has that already."""
        if self.phase is Phase.CLOSED:
            return
        self._index(step)
        self.uncommitted.steps.append(step)
        self.uncommitted.step_lines.append(line or step.encode())
        self.commit_soon()

    def add_event(self, event: Event) -> None:
        if self.phase is Phase.CLOSED:
            return
        is_delta = event.kind in DELTAS
        if not is_delta or self.pipeline.redacts_deltas:
            event = self.pipeline.redact(event)
        line = encode_quickly(event)
        new = self.uncommitted
        if not is_delta:
            self.commit_soon()
        elif len(new.events) == new.published:  # For those that follow it, the committer has been woken already.
            self.changed.set()
        new.events.append(event)
        new.event_lines.append(line)
        new.room -= len(line)
        self.last_seq = event.seq

    def mark_read(self, signal: Signal) -> None:
        """Notes that the run has had this signal, so that no replay gets it twice."""
        self.add_step(Step("mark", "", f"signal.{signal.id}", {"name": signal.name, "sent": signal.sent.isoformat()}))

    def commit_soon(self) -> None:
        """Wakes the committer, without waiting for it."""
        if not self.uncommitted.due:
            self.uncommitted.due = True
            self.changed.set()

    async def flush(self) -> None:
        """Waits for a commit that starts after this call, and so proves that the attempt still owns the run."""
        if self.phase is not Phase.CLOSED:
            committed = asyncio.get_running_loop().create_future()
            self.uncommitted.waiters.append(committed)
            self.commit_soon()
            await committed
        if self.phase is Phase.CLOSED:
            raise Suspended

    def _index(self, step: Step) -> None:
        """Brings all that the journal derives from its steps up to date with one more."""
        self._entries[step.kind, step.key, step.name] = step
        if step.kind == "intent":
            self._in_doubt.add(step.key)
        elif step.kind == "turn_state":
            self.turn_state[step.name] = step.value
        elif step.kind == "result":
            self.steps[step.key] = step
            cut_short = step.error and step.error.code in (TimedOut.code, OutcomeUnknown.code)
            if not cut_short:
                self._in_doubt.discard(step.key)
        if step.sensitive:
            self.pipeline.sensitive.add(step.value)
        if step.message:
            self.messages.append(step.message)
        key = step.key
        while step.usage and key:  # It counts for each scope above the step.
            key = key.rpartition("/")[0]
            self._usage[key] = self._usage[key] + step.usage if key in self._usage else step.usage
            self._charges.setdefault(key, []).extend(step.charges)

    # Asking

    def find(self, kind: StepKind, key: str, name: str = "") -> Step | None:
        return self._entries.get((kind, key, name))

    def has_read(self, signal: Signal) -> bool:
        return self.find("mark", "", f"signal.{signal.id}") is not None

    def usage(self, key: str) -> Usage:
        """The tokens that all the steps below `key` have used."""
        return self._usage.get(key, NO_USAGE)

    def charges(self, key: str) -> tuple[Charge, ...]:
        """The same by day and model, with their cost."""
        return merged(self._charges.get(key, ()))

    def in_doubt(self, key: str) -> bool:
        """Whether work at or below `key` that is not idempotent was cut short, and so may have had its effect."""
        return any(_within(each, key) for each in self._in_doubt)

    def withdraw(self, key: str) -> None:
        """Takes back the questions and the waits at or below `key`, whose branches have been given up."""
        for by_key in (self.interrupts, self.waits.suspended):
            given_up = [each for each in by_key if _within(each, key)]
            for each in given_up:
                del by_key[each]


def _within(key: str, above: str) -> bool:
    return key == above or key.startswith(f"{above}/")
