"""One worker's attempt at a run: pick up what earlier attempts left, do the work, and store the outcome."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from time import monotonic

from hotplug.engine.commit import Committer, EventSink, steps_lost
from hotplug.engine.effects import Playback
from hotplug.engine.journal import Journal, Phase, Suspended
from hotplug.engine.models.accounts import pay_unreserved
from hotplug.engine.models.gates import NO_GATES, Gates
from hotplug.engine.outcomes import Completed, Failed, HandedOver, Outcome, Parked, Paused, record_fields
from hotplug.engine.plans import check_plan
from hotplug.engine.records.queries import logged_lines
from hotplug.engine.records.states import RunStateMachine
from hotplug.engine.scope import StartRun, Tree, as_failure, root_scope, run_component, start_no_run
from hotplug.engine.targets import perform
from hotplug.engine.threads.history import pair_tool_results
from hotplug.events.pipeline import Pipeline, Readers
from hotplug.extensions.facade import Extensions
from hotplug.extensions.secrets import MASKER
from hotplug.stores.reserve import reserve
from hotplug.stores.selection import Stores
from hotplug.support.stuck import abandonable
from hotplug.types.base import Json
from hotplug.types.charges import total_cost
from hotplug.types.errors import (
    DataLoss,
    ErrorInfo,
    Fenced,
    HotplugError,
    NotFound,
    StoreFull,
    TimedOut,
)
from hotplug.types.events import Event, Level
from hotplug.types.ids import Position, kind_of
from hotplug.types.messages import Turn
from hotplug.types.policy import RuntimePolicy
from hotplug.types.runs import Interrupt, Lease, RunRecord, Signal
from hotplug.types.steps import Step, ThreadTurn
from hotplug.types.threads import entry_of

MAX_TRACEBACK_LENGTH = 16_000
CANCEL_PATIENCE = 2
"""Seconds that a run's code has to stop once it is cancelled. Then the attempt ends without it."""


class Attempt:
    """Carries a claimed run until it ends, pauses, is parked or is handed over.

    It has two tasks. The work replays the recorded steps, and adds new ones to the journal. Meanwhile the task that
    called `run` commits the journal to the stores.
    """

    def __init__(
        self,
        record: RunRecord,
        pinned: Extensions,
        stores: Stores,
        policy: RuntimePolicy,
        sink: EventSink,
        now: Callable[[], datetime],
        gates: Gates = NO_GATES,
        start_run: StartRun = start_no_run,
        live: Extensions | None = None,
        playback: Playback | None = None,
    ) -> None:
        """`pinned` is the run's own revision, and `live` the one whose plans limit it. A backtest gives `playback`."""
        self.record = record
        self.was_decided = False
        """Whether an earlier attempt had reached the outcome, and left only writes to finish."""
        self._sink = sink
        self._states = RunStateMachine(stores.run, policy, now)
        self._pipeline = Pipeline(pinned, record)
        self._journal = Journal(Lease(record.run_id, record.attempt), self._pipeline, now)
        self._tree = Tree(
            record, pinned, stores, policy, self._journal, perform, gates, start_run, live or pinned, playback
        )
        self._scope = root_scope(self._tree)
        self._readers = Readers(pinned, self._pipeline, self._scope.emit, self._journal.abort, sink.publish)
        self._committer = Committer(record, self._journal, stores, self._readers, sink)
        self._began = monotonic()
        self._working: asyncio.Future[Outcome] | None = None
        self._timer: asyncio.TimerHandle | None = None
        if record.abort:
            self.abort(record.abort)

    def abort(self, error: ErrorInfo) -> None:
        """Stops the work now, and ends the run with `error`."""
        self._journal.abort(error)

    def hand_over(self, *, now: bool = False) -> None:
        """Starts no further step, and gives the run back once those in progress have ended; or `now`."""
        if now:
            self._journal.leave()
        else:
            self._journal.drain()

    def receive(self, signals: tuple[Signal, ...]) -> None:
        """Takes in the record's signals again, since more have come after the run was claimed."""
        self._tree.signals = signals
        self._journal.waits.wake_for_signals({signal.name for signal in signals})

    def lose(self) -> None:
        """Stops the work and stores nothing more, because another worker has taken the run over."""
        self._journal.fail(Fenced(f"A later attempt owns run {self.record.run_id}."))

    async def run(self) -> RunRecord:
        """Returns the record as this attempt left it.

        Raises `Fenced` if a later attempt took the run, and `Unavailable` if a store is away. In the second case the
        record still says `running`, and the host must see to another attempt.
        """
        try:
            return await self._run()
        except DataLoss as loss:
            return await self._end_after(loss.info)
        except StoreFull as full:
            return await self._end_after(self._journal.abort_error or full.info)

    async def _run(self) -> RunRecord:
        has_past = self.record.attempt > 1 or self.record.steps_stored > 0
        with reserve(allowed=self.record.abort is not None):  # An attempt that only ends its run writes little.
            try:
                resumed = has_past and await self._recover()
                outcome = self._recorded_outcome()
                self.was_decided = outcome is not None
                if outcome is None:
                    outcome = await self._work_and_commit(resumed)
                return await self._store_outcome(outcome)
            finally:
                self._journal.close()
                self._pipeline.close()
                await self._readers.aclose()
                await self._tree.settling.join()

    # Picking up

    async def _recover(self) -> bool:
        """Takes over from earlier attempts. True if they had logged anything."""
        log_end = await self._committer.recover()
        if await self._steps_are_missing():
            self.abort(steps_lost(self.record).info)
        await self._readers.restore(self._logged_events())
        return log_end > Position()

    async def _steps_are_missing(self) -> bool:
        """The record counts the steps at each pause. After a crash, the log shows whether there were any."""
        if stored := self._committer.steps_stored:
            return stored < self.record.steps_stored
        kinds = {event.kind async for event in self._logged_events()}
        return self.record.steps_stored > 0 or "agent.started" in kinds or "graph.started" in kinds

    async def _logged_events(self) -> AsyncIterator[Event]:
        async for line in logged_lines(self._tree.stores, self.record.run_id):
            yield Event.decode(line)

    def _recorded_outcome(self) -> Outcome | None:
        """The ending that an earlier attempt reached, if it did."""
        if (end := self._journal.find("end", "")) is None:
            return None
        return Failed(end.error, traceback=end.value) if end.error else Completed(end.value)

    # Working

    async def _work_and_commit(self, resumed: bool) -> Outcome:
        """Starts the work in a task of its own, and commits what it adds until it has an outcome."""
        if (thread := self.record.thread_key) and not self._journal.abort_error:
            self._tree.has_history = bool(await self._tree.stores.session.turns(thread, 0, 1))
        work = abandonable(partial(self._work, resumed), CANCEL_PATIENCE)
        self._working = work
        work.add_done_callback(self._end_if_abandoned)
        try:
            await self._committer.commit_until_closed()
        finally:
            self._journal.close()
            if not work.done():
                work.cancel()
                await asyncio.wait([work])
        if self._journal.failure:
            raise self._journal.failure
        if work.cancelled():
            return self._outcome_of_suspension()
        return work.result()

    def _end_if_abandoned(self, work: asyncio.Future[Outcome]) -> None:
        """The run's code has swallowed its cancellation, so the work will not record the outcome itself."""
        if work.cancelled() and self._journal.phase is not Phase.CLOSED:
            self._record_outcome(self._outcome_of_suspension())
            self._journal.close()

    async def _work(self, resumed: bool) -> Outcome:
        """Runs the root, records the outcome, and closes the journal."""
        journal = self._journal
        try:
            if not journal.abort_error:
                self._scope.emit("run.resumed" if resumed else "run.started", {"replica": self.record.replica})
            outcome = await self._run_root()
            journal.drain()
            with suppress(Suspended):  # The store is away, and the journal has been told.
                await pay_unreserved(self._scope)
            if self._readers.can_affect_run and not isinstance(outcome, HandedOver):
                await self._let_readers_finish()
            if journal.abort_error and not isinstance(outcome, Failed):
                outcome = Failed(journal.abort_error)
            self._record_outcome(outcome)
            return outcome
        finally:
            journal.close()

    async def _run_root(self) -> Outcome:
        journal = self._journal
        if journal.phase is not Phase.RUNNING or self.record.invoke is None:
            return self._outcome_of_suspension()
        self._watch_time()
        journal.work = self._working
        try:
            return Completed(await self._root_output(self.record.invoke.input))
        except Suspended:
            return self._outcome_of_suspension()
        except asyncio.CancelledError:
            if journal.phase is Phase.RUNNING:
                return Failed(HotplugError("The run's own code raised CancelledError.").info)
            return self._outcome_of_suspension()
        except Exception as error:
            trace = MASKER.mask("".join(traceback.format_exception(error)))
            return Failed(as_failure(error).info, trace[-MAX_TRACEBACK_LENGTH:])
        finally:
            journal.work = None
            if self._timer:
                self._timer.cancel()

    async def _root_output(self, input: Json) -> Json:
        if self.record.attempt == 1:
            check_plan(self.record, self._tree.live)
        invoked = self.record.component or ""
        is_one_shot = kind_of(invoked) == "chat_provider"  # A model that is invoked runs as an agent with no tools.
        component = "agent:one-shot" if is_one_shot else self._scope.resolve(invoked)
        try:
            return await run_component(self._scope.enter("root", component), input)
        except Suspended:
            await self._journal.waits.until_idle()
            raise

    def _active_seconds(self) -> float:
        """What counts toward `run_timeout`: the time of all attempts, without this one's waits at gates."""
        return self.record.active_seconds + monotonic() - self._began - self._tree.gate_time.seconds

    def _watch_time(self) -> None:
        seconds_left = self._scope.policy.run_timeout - self._active_seconds()
        self._timer = asyncio.get_running_loop().call_later(max(seconds_left, 0.01), self._check_time)

    def _check_time(self) -> None:
        if self._active_seconds() < self._scope.policy.run_timeout:
            self._watch_time()
            return
        self.abort(TimedOut(f"The run was active for over run_timeout ({self._scope.policy.run_timeout:g} s).").info)

    def _outcome_of_suspension(self) -> Outcome:
        """Why the work stopped short of a result."""
        journal = self._journal
        if journal.abort_error:
            return Failed(journal.abort_error)
        if journal.phase is not Phase.RUNNING:
            return HandedOver()
        waiting = journal.waits.combined()
        signals = journal.waits.awaited_signals()
        gates = journal.waits.gate_waits()
        if journal.interrupts and not gates:  # A call at a gate is work in progress, which ends before a pause.
            interrupts = tuple(map(self._with_expiry, journal.interrupts.values()))
            times = [waiting.until if waiting else None, *(each.expires for each in interrupts)]
            return Paused(interrupts, min(filter(None, times), default=None), signals)
        shown = {each.id for each in self.record.interrupts}
        still_open = tuple(each for each in journal.interrupts.values() if each.id in shown)
        return Parked(waiting, signals, gates, still_open) if waiting else HandedOver()

    def _with_expiry(self, interrupt: Interrupt) -> Interrupt:
        """A question's time starts when people can first see it."""
        if interrupt.timeout is None or interrupt.expires:
            return interrupt
        return interrupt.replace(expires=self._journal.now() + timedelta(seconds=interrupt.timeout))

    async def _let_readers_finish(self) -> None:
        """What transformers derive, and what listeners report, must be in the log before the last event."""
        seq = None
        while seq != self._journal.last_seq:
            seq = self._journal.last_seq
            await self._journal.flush()
            await self._readers.caught_up()

    def _record_outcome(self, outcome: Outcome) -> None:
        """Emits the attempt's last event. An ending is a step too, so that any later attempt can finish storing it."""
        scope = self._scope
        match outcome:
            case Completed(output):
                scope.emit("run.completed", {"output": output, "usage": scope.usage.model_dump()})
                self._journal.add_step(Step("end", "", value=output))
            case Failed(error, trace):
                payload = {"error": error.brief(), "usage": scope.usage.model_dump()}
                level: Level = "error" if outcome.status == "failed" else "info"
                scope.emit(f"run.{outcome.status}", payload, level)
                self._journal.add_step(Step("end", "", value=trace, error=error))
            case Paused(interrupts):
                scope.emit("run.interrupted", {"interrupts": [each.model_dump(mode="json") for each in interrupts]})
            case Parked(waiting):
                scope.emit("run.waiting", waiting.model_dump(mode="json"))

    # Finishing

    async def _store_outcome(self, outcome: Outcome) -> RunRecord:
        """The last commit, then the record, and only then the last events: their readers find the record ready."""
        self._journal.close()
        last = await self._committer.commit(self._turn(outcome))
        await self._tree.settling.join()
        charges = self._journal.charges("")
        try:
            record = await self._states.end_attempt(
                self.record,
                self._journal.has_read,
                **record_fields(outcome),
                usage=self._scope.usage,
                charges=charges,
                cost_usd=total_cost(charges),
                steps_stored=self._committer.steps_stored,
                active_seconds=self._active_seconds(),
            )
        except NotFound:
            raise steps_lost(self.record) from None
        await self._committer.publish(last)
        return record

    def _turn(self, outcome: Outcome) -> ThreadTurn | None:
        """What the run has added to its thread, or None if there is nothing to store yet."""
        record = self.record
        if record.thread_key is None or not self._journal.messages or isinstance(outcome, HandedOver):
            return None
        if isinstance(outcome, Parked) and outcome.waiting.keeps_thread:
            return None
        if record.origin and record.origin.replaces_turn is None:  # A retry that ends before it has started.
            return None
        paused = isinstance(outcome, Paused | Parked)
        messages = pair_tool_results(self._journal.messages, paused=paused)
        turn = Turn(
            run_id=record.run_id,
            began=record.created,
            messages=messages,
            paused=paused,
            state=self._journal.turn_state or None,
            thread=entry_of(record, self._journal.now()),
        )
        if isinstance(outcome, Completed):
            turn = turn.replace(ending="completed")
        elif isinstance(outcome, Failed):
            turn = turn.replace(ending=outcome.status, error_code=outcome.error.code)
        return ThreadTurn(record.thread_key, record.thread_lease, turn)

    async def _end_after(self, error: ErrorInfo) -> RunRecord:
        """Fails the run in one more attempt, whose writes need none of those that were lost or refused."""
        tree = self._tree
        claimed = self.record.replace(attempt=self.record.attempt + 1, abort=error)
        stored = await tree.stores.run.get(claimed.run_id)
        if stored is None:
            claimed = claimed.replace(invoke=None)
            still_owned = True
        elif stored.tombstone:
            raise NotFound.deleted(stored.run_id)
        else:
            claimed = claimed.replace(version=stored.version + 1)
            still_owned = (stored.created, stored.attempt) == (self.record.created, self.record.attempt)
        if not still_owned or not await tree.stores.run.swap(stored, claimed):
            raise Fenced(f"A later attempt owns run {claimed.run_id}.")
        self.record = claimed
        last = Attempt(claimed, tree.extensions, tree.stores, tree.policy, self._sink, self._journal.now)
        return await last._run()
