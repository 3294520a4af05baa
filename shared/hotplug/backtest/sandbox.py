"""Carries one case to its end in memory, with the engine that carries every run."""

import asyncio
from datetime import datetime, timedelta
from random import uniform

from hotplug.backtest.isolation import GuestGates, NoReaders, Overlay
from hotplug.backtest.playback import CasePlayback
from hotplug.backtest.recording import Recording, interrupts_in
from hotplug.engine.attempt import Attempt
from hotplug.engine.records.queries import RunQueries
from hotplug.engine.records.states import RunStateMachine
from hotplug.engine.threads.history import SUMMARY_KEY, Summary
from hotplug.extensions.facade import Extensions
from hotplug.scheduler.jobs import new_record
from hotplug.stores.selection import Stores
from hotplug.types.backtests import Case
from hotplug.types.base import Json, utc_now
from hotplug.types.errors import Conflict, InvalidRequest, Unrecorded
from hotplug.types.evaluation import Outcome
from hotplug.types.events import Event
from hotplug.types.policy import RuntimePolicy
from hotplug.types.runs import BACKTEST_TICKET, Invoke, Lease, RunRecord, Signal

GATE_PAUSE = 0.5
"""About how many seconds pass before a call that a gate has refused asks again."""
MAX_WAITS = 1000
"""Time passes at once here, so a run that sleeps in a loop would otherwise spin until its step limit."""


class Sandbox:
    """Does for one run what the scheduler and the run's callers would do, and is then thrown away.

    The run's clock starts when the case started. It jumps over sleeps, and to the times of answers and signals.
    """

    def __init__(
        self, case: Case, trial: Extensions, gates: GuestGates, policy: RuntimePolicy, live_stores: Stores
    ) -> None:
        self._case = case
        self._trial = trial
        self._gates = gates
        self._policy = policy
        self._playback = CasePlayback(case)
        self._offset = case.started - utc_now()
        self._record = new_record(case.run_id, case.component, None, case.invoke, self._now(), ticket=BACKTEST_TICKET)
        is_first_turn = not (case.history or case.summary)
        later_data = self._record.data_key if is_first_turn else None  # It was all written after the run began.
        self._stores = Stores(
            session_data=Overlay(live_stores.session_data, later_data),
            artifact=Overlay(live_stores.artifact, later_data),
        )
        self._states = RunStateMachine(self._stores.run, policy, self._now)

    def _now(self) -> datetime:
        return utc_now() + self._offset

    def _jump_to(self, time: datetime) -> None:
        self._offset += max(time - self._now(), timedelta())

    async def run(self) -> Outcome:
        await self._store_history()
        await self._states.create(self._record)
        waits = 0
        while True:
            await self._attempt()
            if self._record.finished:
                return (await Recording.read(self._stores, self._record)).outcome()
            if self._record.gate_waits:
                await self._wait_at_gates()
                continue
            try:
                waits += 1
                if waits > MAX_WAITS:
                    raise Unrecorded(f"The run has waited {MAX_WAITS:,} times, and has not ended.")
                await self._end_wait()
            except Unrecorded as error:
                self._record = await self._states.abort(self._record, error.info)

    async def _store_history(self) -> None:
        case = self._case
        record = self._record
        if record.thread_key is None:
            return
        for place, turn in enumerate(case.history):
            await self._stores.session.put(record.thread_key, Lease(str(place), 0), turn)
        await self._stores.session_data.put(record.data_key, SUMMARY_KEY, Summary(text=case.summary).encode())

    async def _attempt(self) -> None:
        claimed = await self._states.swap(self._record, self._states.claimed(self._record, BACKTEST_TICKET, 0))
        assert claimed
        attempt = Attempt(
            claimed,
            self._trial,
            self._stores,
            self._policy,
            NoReaders(),
            self._now,
            self._gates,
            self._submit_nothing,
            playback=self._playback,
        )
        try:
            self._record = await attempt.run()
        finally:
            self._gates.forget()

    async def _submit_nothing(self, run_id: str, component: str, invoke: Invoke, cause: str) -> RunRecord:
        return new_record(run_id, component, None, invoke, self._now())

    async def _wait_at_gates(self) -> None:
        """This wait is real, since the provider is."""
        record = self._record
        seconds = GATE_PAUSE * uniform(0.5, 1.5)
        if record.waiting and record.waiting.until and all(wait.kind == "backoff" for wait in record.gate_waits):
            seconds = (record.waiting.until - self._now()).total_seconds()
        await asyncio.sleep(seconds)

    async def _end_wait(self) -> None:
        """Brings about the next thing that the run waits for. Raises `Unrecorded` if that never happened."""
        record = self._record
        if record.interrupts and await self._answer_questions():
            return
        until = record.waiting.until if record.waiting else record.wake_at
        signal = self._playback.next_signal(record.awaited_signals)
        if signal and (until is None or signal.sent <= until):
            self._playback.note_delivered(signal)
            self._jump_to(signal.sent)
            delivered = Signal(id=str(record.attempt), name=signal.name, value=signal.value, sent=signal.sent)
            self._record = record.replace(signals=(*record.signals, delivered))
        elif until:
            self._jump_to(until)
        else:
            awaited = f"the signal {record.awaited_signals[0]!r}" if record.awaited_signals else "an answer"
            raise Unrecorded(f"The run waits for {awaited}, which it never got.")

    async def _answer_questions(self) -> bool:
        """Returns whether any got an answer. One that nobody answered then stays open."""
        line = await RunQueries(self._stores, self._states).last_event(self._record.run_id)
        shown = interrupts_in(Event.decode(line)) if line else {}
        answers: dict[str, Json] = {}
        latest = self._now()
        for interrupt in self._record.interrupts:
            recorded = self._playback.question(interrupt.id, shown[interrupt.id]) if interrupt.id in shown else None
            if recorded and recorded.answered:
                answers[interrupt.id] = recorded.answer
                latest = max(latest, recorded.answered)
            elif recorded is None and interrupt.is_approval:  # The call goes on to get a recorded result, or none.
                self._playback.unapproved.add(interrupt.payload["call_id"])
                answers[interrupt.id] = True
            elif recorded is None:
                raise Unrecorded("The run asks a question that it did not ask then.")
        try:
            self._record = await self._states.answer(self._record, answers)
        except (InvalidRequest, Conflict) as error:
            raise Unrecorded(f"The recorded answer no longer fits. {error.message}") from None
        self._jump_to(latest)
        return bool(answers)
