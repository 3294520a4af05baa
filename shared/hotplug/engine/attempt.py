"""One owner's turn at a run: pick up what earlier ones left, do the work, and store how it ended."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from datetime import datetime
from time import monotonic

from hotplug.engine.history import pair_tool_results
from hotplug.engine.journal import Journal, Suspended
from hotplug.engine.perform import perform
from hotplug.engine.scope import Scope, Tree, as_failure, run_component, span_id
from hotplug.engine.states import RunStateMachine
from hotplug.engine.writer import EventSink
from hotplug.events.redaction import masked
from hotplug.extensions.facade import Extensions
from hotplug.extensions.secrets import MASKER
from hotplug.stores.selection import Stores
from hotplug.types.base import Json
from hotplug.types.errors import Cancelled, Conflict, ErrorInfo, Fenced, HotplugError, TimedOut
from hotplug.types.events import Event, RunRef
from hotplug.types.ids import Position, kind_of
from hotplug.types.messages import Turn
from hotplug.types.policy import RuntimePolicy
from hotplug.types.runs import Lease, RunRecord, Status
from hotplug.types.specs import Agent
from hotplug.types.steps import Step

END = "#end"
"""The step that decides the outcome. All that is written after it follows from it, so anyone can finish the job."""


class Attempt:
    def __init__(
        self,
        record: RunRecord,
        pinned: Extensions,
        stores: Stores,
        policy: RuntimePolicy,
        outlet: EventSink,
        now: Callable[[], datetime],
    ) -> None:
        """`record` has been claimed."""
        self.record = record
        self.was_decided = False
        """Whether an earlier attempt had reached the outcome, and left only writes to finish."""
        self._lease = Lease(record.run_id, record.attempt)
        self._turn_lease = Lease(record.cursor, record.attempt)
        """A thread outlives its runs, so a later run may come to have the same id."""
        self._journal = Journal(
            record, pinned, stores, outlet, now, lambda *args, **named: self._scope.emit(*args, **named), self.abort
        )
        self._tree = Tree(
            record, pinned, stores, RunStateMachine(stores.run, policy, now), policy, self._journal, perform
        )
        self._tree.ending = record.abort
        self._scope = _root_scope(self._tree)
        self._work: asyncio.Task[Json] | None = None
        self._began = monotonic()
        self._traceback: str | None = None

    def abort(self, error: ErrorInfo) -> None:
        """Stops the work now, and ends the run with `error`."""
        if self._tree.ending is None:
            self._tree.ending, self._tree.leaving = error, False
            self._stop_work()

    def hand_over(self, *, now: bool = False) -> None:
        """Starts no further step, and gives the run back once those in progress have ended; or `now`."""
        self._journal.halted = True
        if now and self._tree.ending is None:
            self._tree.leaving = True
            self._stop_work()

    def lose(self) -> None:
        """For a host that has learnt of a later attempt before any write did."""
        self._journal.writer.fail(Fenced(f"A later attempt owns run {self.record.run_id}."))

    def _stop_work(self) -> None:
        self._journal.halted = True
        if self._work:
            self._work.cancel()

    async def run(self) -> RunRecord:
        """The record as this attempt left it. Raises `Fenced` if a later attempt took the run."""
        try:
            async with asyncio.TaskGroup() as group:
                resumed = self.record.attempt > 1 and await self._recover()
                pump = group.create_task(self._journal.writer.pump())
                self.was_decided = END in self._journal.steps
                if not self.was_decided:
                    await self._advance(resumed)
                record = await self._settle()
                pump.cancel()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            self._journal.sealed = self._journal.halted = True
            await self._journal.pipeline.aclose()
        return record

    async def _recover(self) -> bool:
        """Fences every store, then finishes the last owner's writes. True if the run had logged anything."""
        stores, lease, journal = self._tree.stores, self._lease, self._journal
        (lines, unlogged), end = await asyncio.gather(stores.snapshot.open(lease), stores.runtime_event.open(lease))
        journal.restore(lines)
        await stores.execution.put(lease, [step.execution for step in journal.steps.values() if step.execution])
        if self.record.thread_id:
            await stores.session.open(self.record.thread_id, self._turn_lease)
        if unlogged and (missing := unlogged.after(end)).lines:
            with suppress(Conflict):  # The store has lost the events before these, and the gap cannot be closed.
                await stores.runtime_event.append(lease, missing)
                end = missing.end
        await journal.pipeline.restore(self._logged(Position()))
        return end > Position()

    async def _logged(self, after: Position) -> AsyncIterator[Event]:
        while batches := await self._tree.stores.runtime_event.read(self.record.run_id, after, 1000):
            after = batches[-1].end
            for line in (line for batch in batches for line in batch.lines):
                yield Event.decode(line)

    async def _advance(self, resumed: bool) -> None:
        """Works until the run ends, pauses or is handed over, and emits the event that says which."""
        if thread_id := self.record.thread_id:
            self._tree.has_history = bool(await self._tree.stores.session.turns(thread_id, 0, 1))
        if not self._tree.ending:
            self._scope.emit("run.resumed" if resumed else "run.started", {"replica": self.record.replica})
        output, error, suspended = None, None, False
        try:
            output = await self._supervise()
        except Suspended:
            suspended = True
        except Exception as failure:
            error = as_failure(failure).info
            self._traceback = MASKER.mask("".join(traceback.format_exception(failure)))[-16_000:]
        if suspended and self._tree.ending:
            error, suspended = self._tree.ending, False
        paused = suspended and not self._journal.halted and bool(self._journal.interrupts)
        self._journal.halted = True
        if self._journal.pipeline.decisive and (paused or not suspended):
            await self._let_readers_finish()
            if self._tree.ending and not error:
                error, suspended, paused = self._tree.ending, False, False
        self._journal.writer.withhold()
        if paused:
            self._scope.emit(
                "run.interrupted", {"interrupts": [each.model_dump() for each in self._journal.interrupts.values()]}
            )
        elif not suspended:
            self._end(output, error)
        else:
            self._journal.interrupts.clear()
        self._journal.sealed = True

    async def _supervise(self) -> Json:
        """The root's output. Raises `Suspended` if the work paused or was stopped."""
        if self._journal.halted or self._tree.ending or self.record.invoke is None:
            raise Suspended
        limit = self._scope.policy.run_timeout
        late = TimedOut(f"The run was active for over run_timeout ({limit:g} s).")
        timer = asyncio.get_running_loop().call_later(limit - self.record.active_seconds, lambda: self.abort(late.info))
        self._work = asyncio.create_task(self._work_to_rest(self.record.invoke.input))
        try:
            return await self._work
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            if not self._journal.halted:
                raise HotplugError("The run's own code raised CancelledError.") from None
            raise Suspended from None
        finally:
            timer.cancel()

    async def _work_to_rest(self, input: Json) -> Json:
        journal, invoked = self._journal, self.record.component or ""
        performer = "agent:one-shot" if kind_of(invoked) == "chat_provider" else self._scope.resolve(invoked)
        try:
            return await run_component(self._scope.enter("root", performer), input)
        except Suspended:
            await journal.quiet()
            raise

    async def _let_readers_finish(self) -> None:
        """What transformers derive, and what listeners report, must be in the log before the ending."""
        writer, seq = self._journal.writer, None
        while seq != writer.seq:
            seq = writer.seq
            await writer.published()
            await self._journal.pipeline.settle()

    def _end(self, output: Json, error: ErrorInfo | None) -> None:
        usage = self._scope.usage.model_dump()
        if error is None:
            self._scope.emit("run.completed", {"output": output, "usage": usage})
        else:
            status = _status(error)
            self._scope.emit(
                f"run.{status}", {"error": error.brief(), "usage": usage}, "error" if status == "failed" else "info"
            )
        step = Step(END, value=self._traceback if error else output, error=error)
        self._journal.record(step, step.encode())

    async def _settle(self) -> RunRecord:
        """Steps first; then events and history; then the record; and only then is the last event published."""
        journal, writer = self._journal, self._journal.writer
        outcome: dict[str, Json] = {"status": "queued"}
        if end := journal.steps.get(END):
            result = {"traceback" if end.error else "output": end.value}
            outcome = {"status": _status(end.error), "error": end.error, "interrupts": (), **result}
        elif journal.interrupts:
            outcome = {"status": "interrupted", "interrupts": tuple(journal.interrupts.values())}
        await writer.steps_written()
        if self.record.thread_id and journal.messages and outcome["status"] != "queued":
            messages = pair_tool_results(journal.messages, paused=end is None)
            turn = Turn(run_id=self.record.run_id, began=self.record.created, messages=messages)
            await self._tree.stores.session.put(self.record.thread_id, self._turn_lease, turn)
        await writer.logged()
        writer.shed()
        seconds = self.record.active_seconds + monotonic() - self._began
        record = await self._tree.states.settle(self.record, **outcome, usage=self._scope.usage, active_seconds=seconds)
        await writer.release()
        return record


def _status(error: ErrorInfo | None) -> Status:
    return "completed" if error is None else "cancelled" if error.code == Cancelled.code else "failed"


def _root_scope(tree: Tree) -> Scope:
    record, policy = tree.record, tree.policy
    with suppress(HotplugError, KeyError):
        if isinstance(agent := tree.extensions.get(record.component or ""), Agent):
            policy = policy.replaced(agent.limits)
    run = RunRef(
        run_id=record.run_id, root_run_id=record.run_id, thread_id=record.thread_id, span_id=span_id(record, "")
    )
    metadata = masked(record.invoke.metadata) if record.invoke else {}
    return Scope(tree, "", record.component, run, record.tags, metadata, policy.tightened(tree.config))
