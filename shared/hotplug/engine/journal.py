"""What one attempt knows of its run tree: the steps taken, the events emitted, and the questions still open."""

import asyncio
from collections.abc import Callable, Iterable
from datetime import datetime

from hotplug.engine.writer import EventSink, Writer
from hotplug.events.pipeline import Emit, Pipeline
from hotplug.extensions.facade import Extensions
from hotplug.stores.selection import Stores
from hotplug.types.base import Json
from hotplug.types.errors import ErrorInfo, OutcomeUnknown, TimedOut
from hotplug.types.events import Event, Level, RunRef
from hotplug.types.messages import NO_USAGE, Message, Usage
from hotplug.types.runs import Interrupt, Lease, RunRecord
from hotplug.types.steps import Step


class Suspended(BaseException):
    """The run cannot go on in this attempt: it waits for an answer, or its host is stopping.

    Not an `Exception`, so that an agent's own `except Exception` lets it pass.
    """


class Journal:
    def __init__(
        self,
        record: RunRecord,
        pinned: Extensions,
        stores: Stores,
        outlet: EventSink,
        now: Callable[[], datetime],
        emit: Emit,
        abort: Callable[[ErrorInfo], None],
    ) -> None:
        self.lease = lease = Lease(record.run_id, record.attempt)
        self.now = now
        self.pipeline = Pipeline(pinned, emit, record, abort, outlet.publish)
        self.writer = Writer(lease, stores, outlet, self.pipeline.deliver)
        self.steps: dict[str, Step] = {}
        self.messages: list[Message] = []
        """What the run adds to its thread."""
        self.interrupts: dict[str, Interrupt] = {}
        """By the key of the scope that asks."""
        self._in_doubt: set[str] = set()
        self.halted = False
        """No further step may start."""
        self.sealed = False
        """The attempt's work is over. What a stray task or thread still does is dropped."""
        self._revision = record.revision or 0
        self._usage: dict[str, Usage] = {}
        self._active = 0
        self._quiet = asyncio.Event()

    def restore(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            self._note(Step.decode(line))
            self.writer.steps_stored += 1

    def record(self, step: Step, line: bytes) -> None:
        if not self.sealed:
            self._note(step)
            self.writer.add_step(step, line)

    def _note(self, step: Step) -> None:
        self.steps[step.key] = step
        if step.key.endswith("#intent"):
            self._in_doubt.add(step.key.removesuffix("#intent"))
        elif not (step.error and step.error.code in (TimedOut.code, OutcomeUnknown.code)):
            self._in_doubt.discard(step.key)
        if step.sensitive:
            self.pipeline.sensitive.add(step.value)
        if step.message:
            self.messages.append(step.message)
        key = step.key
        while step.usage and key:
            key = key.rpartition("/")[0]
            self._usage[key] = self._usage[key] + step.usage if key in self._usage else step.usage

    def usage(self, key: str) -> Usage:
        """The tokens that all the steps below `key` have used."""
        return self._usage.get(key, NO_USAGE)

    def in_doubt(self, key: str) -> bool:
        """Whether work at or below `key` that is not idempotent was cut short, and so may have had its effect."""
        return any(_within(each, key) for each in self._in_doubt)

    def withdraw(self, key: str) -> None:
        """Takes back the questions at or below `key`, whose answers nothing waits for any more."""
        for each in [each for each in self.interrupts if _within(each, key)]:
            del self.interrupts[each]

    def emit(
        self,
        kind: str,
        payload: dict[str, Json],
        level: Level,
        component: str | None,
        run: RunRef,
        tags: tuple[str, ...],
        metadata: dict[str, Json],
    ) -> None:
        if self.sealed:
            return
        attempt, seq = self.lease.attempt, self.writer.seq + 1
        event_id = f"{self.lease.run_id}.{attempt}.{seq}"
        event = Event(
            event_id, attempt, seq, self.now(), kind, level, component, self._revision, run, tags, metadata, payload
        )
        self.writer.add_event(self.pipeline.redact(event))

    def __enter__(self) -> None:
        """A step is in progress for the block."""
        self._active += 1

    def __exit__(self, *exc_info: object) -> None:
        self._active -= 1
        if not self._active:
            self._quiet.set()

    async def quiet(self) -> None:
        """Returns once no step is in progress, even in a task that its parent no longer waits for."""
        while self._active:
            self._quiet.clear()
            await self._quiet.wait()
            for _ in range(5):  # Time for a branch whose step has ended to start its next.
                await asyncio.sleep(0)


def _within(key: str, above: str) -> bool:
    return key == above or key.startswith(f"{above}/")
