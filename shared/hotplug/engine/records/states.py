"""A run's states, and every way between them. Each is one compare-and-set in the run store.

queued ──claim──▶ running ───end────▶ completed | failed | cancelled
  ▲  ▲             │ │ ▲
  │  └──hand over──┘ │ └── claim, after a crash
  └──answer── interrupted ◀──pause───┘

A parked run is `queued`, with `waiting`. Its time, a signal that it waits for or an abort ends that.
"""

from collections.abc import Callable, Mapping
from datetime import datetime

from hotplug.extensions.stores import RunStore
from hotplug.support.replica_ids import replica_of
from hotplug.types.approvals import long_answer
from hotplug.types.base import Json
from hotplug.types.errors import (
    Conflict,
    ErrorInfo,
    Fenced,
    InvalidRequest,
    LimitExceeded,
    NotFound,
    Unavailable,
    suggest,
)
from hotplug.types.policy import RuntimePolicy
from hotplug.types.runs import Interrupt, RunRecord, Signal
from hotplug.types.schemas import violation

Edit = Callable[[RunRecord], RunRecord | None]


class RunStateMachine:
    """Makes every change of a run's record, so that two writers cannot both win."""

    def __init__(self, store: RunStore, policy: RuntimePolicy, now: Callable[[], datetime]) -> None:
        self._store = store
        self._policy = policy
        self._now = now

    async def get(self, run_id: str) -> RunRecord:
        if (record := await self._store.get(run_id)) is None:
            days = self._policy.retention / 86400
            raise NotFound(
                f"There is no run {run_id}. No runtime has taken it yet, or it ended over {days:g} days ago."
            )
        if record.tombstone:
            raise NotFound.deleted(run_id)
        return record

    async def get_run(self, run_id: str) -> RunRecord:
        """Like `get`, but a marker is no run."""
        record = await self.get(run_id)
        if record.is_marker and record.abort:
            raise NotFound(f"There is no run {run_id}. The id was cancelled, so an invoke with it will end at once.")
        if record.is_marker:
            raise NotFound(f"There is no run {run_id} yet. Signals are being kept for an invoke with that id.")
        return record

    async def get_or_mark(self, run_id: str) -> RunRecord:
        """The record under that id. If there is none, a new marker: it keeps what is meant for an invoke to come."""
        if record := await self._store.get(run_id):
            return record
        now = self._now()
        record, _ = await self.create(RunRecord(run_id=run_id, root_run_id=run_id, created=now, updated=now))
        return record

    async def root(self, record: RunRecord) -> RunRecord:
        return await self.get(record.root_run_id) if record.parent_run_id else record

    async def swap(self, old: RunRecord, new: RunRecord) -> RunRecord | None:
        """None if the record has changed since `old` was read."""
        new = new.replace(version=old.version + 1, updated=self._now())
        return new if await self._store.swap(old, new) else None

    async def update(self, record: RunRecord, edit: Edit) -> RunRecord:
        """Applies `edit` to the latest record. It returns None to leave the record as it is."""
        while (new := edit(record)) is not None:
            if stored := await self.swap(record, new):
                return stored
            record = await self.get(record.run_id)
        return record

    async def note_once(self, ended: RunRecord, field: str, value: Json) -> RunRecord:
        """Sets a field of a finished run's record unless it is set. Its `updated` goes on saying when it ended."""
        while getattr(ended, field) is None:
            noted = ended.replace(version=ended.version + 1, **{field: value})
            ended = noted if await self._store.swap(ended, noted) else await self.get(ended.run_id)
        return ended

    async def create(self, record: RunRecord) -> tuple[RunRecord, bool]:
        """The stored record, and whether it is this one.

        In place of a marker or of an earlier run's tombstone, it is stored queued.
        """
        while not await self._store.swap(None, record):
            found = await self._store.get(record.run_id)
            if found is None:
                continue
            if not _gives_way(found, record):
                return found, False
            unclaimed = record.replace(status="queued", revision=None, revision_digest=None, replica=None)
            unclaimed = unclaimed.replace(attempt=found.attempt)  # A deleted run's fences may still stand.
            if found.signals:
                unclaimed = unclaimed.replace(signals=found.signals, signal_ids=found.signal_ids)
            if found.abort:
                unclaimed = unclaimed.replace(abort=found.abort, waiting=None)
            if stored := await self.swap(found, unclaimed):
                return stored, False
        return record, True

    def claimed(self, record: RunRecord, worker: str, revision: int, digest: str | None = None) -> RunRecord:
        """The record as its next attempt would store it. One found running was left by a crash."""
        is_first_attempt = record.revision is None
        return record.replace(
            status="running",
            waiting=None,
            wake_at=None,
            awaited_signals=(),
            gate_waits=(),
            attempt=record.attempt + 1,
            replica=replica_of(worker),
            worker=worker,
            revision=revision if is_first_attempt else record.revision,
            revision_digest=digest if is_first_attempt else record.revision_digest,
            unbuildable_since=None,
            crashes=crashes_of(record),
            abort=self.reason_to_abort(record),
        )

    def reason_to_abort(self, record: RunRecord) -> ErrorInfo | None:
        """The error that the run's next attempt must end it with, doing no more work."""
        crashes = crashes_of(record)
        limit = self._policy.max_takeovers
        if record.abort or crashes <= limit:
            return record.abort
        return LimitExceeded(
            f"The run's host died {crashes} times, over max_takeovers ({limit}). "
            "Look for a tool that exits the process or exhausts its memory."
        ).info

    async def end_attempt(
        self, claimed: RunRecord, was_read: Callable[[Signal], bool] | None = None, **outcome: Json
    ) -> RunRecord:
        """Stores the outcome. A run neither pauses nor parks if an answer, its signal or an abort came meanwhile."""

        def edit(record: RunRecord) -> RunRecord | None:
            if record.attempt != claimed.attempt:
                raise Fenced(f"Attempt {record.attempt} owns run {record.run_id}.")
            if record.status != "running":
                return None
            record = record.replace(**outcome)
            if record.signals and was_read:
                record = record.replace(signals=tuple(each for each in record.signals if not was_read(each)))
            still_open = tuple(each for each in record.interrupts if each.id not in record.answers)
            if record.abort or len(still_open) < len(record.interrupts):
                return _woken(record.replace(interrupts=still_open))
            return woken_if_signalled(record)

        return await self.update(claimed, edit)

    async def abort(self, record: RunRecord, error: ErrorInfo) -> RunRecord:
        """Notes that the run must end with `error`. Whoever owns it, now or next, ends it."""

        def edit(record: RunRecord) -> RunRecord | None:
            if record.finished or record.abort:
                return None
            return _woken(record.replace(abort=error))

        return await self.update(record, edit)

    async def answer(self, record: RunRecord, answers: Mapping[str, Json]) -> RunRecord:
        """Stores answers. A paused run becomes queued."""

        def edit(record: RunRecord) -> RunRecord | None:
            if not (fresh := _fresh_answers(record, answers, self._now())):
                return None
            still_open = tuple(each for each in record.interrupts if each.id not in fresh)
            return _woken(record.replace(answers=record.answers | fresh, interrupts=still_open))

        return await self.update(record, edit)


def _woken(record: RunRecord) -> RunRecord:
    """The record of a run that is no longer paused or parked."""
    status = "queued" if record.status == "interrupted" else record.status
    return record.replace(status=status, waiting=None, wake_at=None, awaited_signals=())


def woken_if_signalled(record: RunRecord) -> RunRecord:
    """The record of a run that goes on if it has an unread signal that it waits for."""
    if any(signal.name in record.awaited_signals for signal in record.signals):
        return _woken(record)
    return record


def _gives_way(found: RunRecord, new: RunRecord) -> bool:
    """Whether a new run may take its id from the record that has it."""
    if new.is_marker:
        return False
    if found.tombstone is None:
        return found.is_marker
    queued_until = found.tombstone.queued_until
    if found.came_with(new) or found.retried_as or (queued_until and new.created <= queued_until):
        return False
    if not found.tombstone.erased:
        raise Unavailable(f"An earlier run with the id {new.run_id} is being deleted. Try again in a moment.")
    return True


def crashes_of(record: RunRecord) -> int:
    """How many workers have died with the run. To one that has just leased it, `running` means that the last did."""
    return record.crashes + (record.status == "running")


def _fresh_answers(record: RunRecord, answers: Mapping[str, Json], now: datetime) -> dict[str, Json]:
    waiting = {interrupt.id: interrupt for interrupt in record.interrupts}
    fresh = {}
    for interrupt_id, value in answers.items():
        if interrupt_id in record.answers:
            if long_answer(value) != long_answer(record.answers[interrupt_id]):
                raise Conflict(f"Interrupt {interrupt_id} has a different answer already, which stands.")
        elif record.finished or record.abort:
            raise Conflict(f"Run {record.run_id} has ended or is ending, so it takes no answers.")
        elif interrupt_id not in waiting:
            raise NotFound(
                f"Run {record.run_id} has no open interrupt {interrupt_id[:80]!r}. {suggest(interrupt_id, waiting)}"
            )
        else:
            _check_answer(waiting[interrupt_id], value, now)
            fresh[interrupt_id] = value
    return fresh


def _check_answer(interrupt: Interrupt, answer: Json, now: datetime) -> None:
    if interrupt.expires and interrupt.expires <= now:
        raise Conflict(f"Interrupt {interrupt.id} expired at {interrupt.expires.isoformat()}, so it takes no answer.")
    schema = interrupt.answer_schema
    if schema and (fault := violation(schema, answer)):
        remedy = schema.get("description", "")
        raise InvalidRequest(f"The answer to {interrupt.id} does not fit its schema. {fault}. {remedy}".strip())
