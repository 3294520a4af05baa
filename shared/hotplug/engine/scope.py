"""A place in a run tree, and `step`: the one primitive that makes work durable."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import blake2b
from typing import Any, NoReturn, TypeAlias, TypeVar

from hotplug.engine.effects import Playback
from hotplug.engine.journal import Journal, Phase, Suspended
from hotplug.engine.models.gates import Gates, GateTime
from hotplug.engine.waiting.waits import Wait
from hotplug.events.pipeline import wants_debug
from hotplug.events.redaction import masked, masked_values
from hotplug.extensions.facade import Extensions
from hotplug.extensions.secrets import MASKER
from hotplug.extensions.stores import FencedDataStore, offers
from hotplug.stores.selection import Stores
from hotplug.support.tasks import Tasks
from hotplug.types.base import Json
from hotplug.types.charges import Charge
from hotplug.types.errors import (
    Cancelled,
    ErrorInfo,
    Fenced,
    HotplugError,
    LimitExceeded,
    OutcomeUnknown,
    TimedOut,
    Unavailable,
    Unsupported,
    describe,
)
from hotplug.types.events import Event, Level, RunRef
from hotplug.types.gates import GateWait
from hotplug.types.ids import kind_of
from hotplug.types.messages import Message, Usage
from hotplug.types.policy import Limits, RuntimePolicy
from hotplug.types.runs import Interrupt, Invoke, RunConfig, RunRecord, Signal, Waiting, WaitReason
from hotplug.types.steps import Child, Execution, Step, StepKind

T = TypeVar("T")

StartRun: TypeAlias = Callable[[str, str, Invoke, str], Awaitable[RunRecord]]
"""Given an id, a target, an invoke and a cause, starts a root run unless the id is taken. Returns the id's record.

One cause starts one run, even if that has been deleted since.
"""


async def start_no_run(run_id: str, component: str, invoke: Invoke, cause: str) -> RunRecord:
    """For an attempt that has no worker."""
    raise Unsupported("This run has no scheduler, so it cannot submit another.")


Report: TypeAlias = Callable[[Any, ErrorInfo | None], None]
"""Given a step's value or its error, emits the event that closes the step."""


@dataclass(slots=True)
class Tree:
    """What every scope of one attempt shares."""

    record: RunRecord
    extensions: Extensions
    """Pinned to the run's revision."""
    stores: Stores
    policy: RuntimePolicy
    """The runtime's own, before any agent or invoke has changed it."""
    journal: Journal
    perform: "Callable[[Scope, Json], Awaitable[Json]]"
    """Runs the agent or graph that a scope is for."""
    gates: Gates
    start_run: StartRun
    live: Extensions
    """The live revision, whose plans limit the run."""
    playback: Playback | None
    """Set in a backtest, where it stands in for tools and steps."""
    unreserved: list[Charge] = field(default_factory=list)
    """What `ctx.add_usage` has reported, and the budgets have not been charged yet."""
    settling: Tasks = field(default_factory=Tasks)
    """The charges that are on their way to the budgets. The attempt waits for them before it ends."""
    gate_time: GateTime = field(default_factory=GateTime)
    has_history: bool = False
    """Whether the thread has any turn. Reading that before the first event lets the first steps go in one write."""
    signals: tuple[Signal, ...] = field(init=False)
    """The record's, as this attempt last heard of them."""
    expiries: dict[str, datetime] = field(init=False)
    """When the questions that the run last paused with expire, by interrupt id."""

    def __post_init__(self) -> None:
        self.signals = self.record.signals
        self.expiries = {each.id: each.expires for each in self.record.interrupts if each.expires}

    @property
    def config(self) -> RunConfig | None:
        return self.record.invoke.config if self.record.invoke else None


@dataclass(slots=True)
class Scope:
    """One span of a run: an agent, a graph, a node, a model call or a tool call.

    The code that runs it emits events, takes steps and asks questions through it, and `enter`s the scopes below it.
    """

    tree: Tree
    key: str
    """The path from the root, such as `/call.1.0/model.2`. It names the scope's step."""
    component: str | None
    run: RunRef
    tags: tuple[str, ...]
    metadata: dict[str, Json]
    policy: RuntimePolicy
    depth: int = 0
    """How many runs are above this one."""
    fails_fast: bool = False
    """Whether something above handles a provider's failure, so that calls wait out no outage unless told to."""
    spent: Usage | None = None
    """Set by a step's work, to be recorded with it."""
    charges: tuple[Charge, ...] = ()
    """The same by model, with its cost."""
    execution: Execution | None = None
    """Set by a tool call's work, to be recorded with it."""
    sensitive: bool = False
    """Whether the result of this scope's step is to be kept out of the run's later events."""
    child: Child | None = None
    """Set if this scope is a child run."""
    position: dict[str, int] | None = None
    """For a call that a node makes under `each` or `until`, its `index` or `round`. Its first event tells them."""

    def enter(self, name: str, component: str | None = None) -> "Scope":
        """The scope below this one. `name` holds no `/`, and is the same on every replay."""
        key = f"{self.key}/{name}"
        below = self.run.replace(span_id=span_id(self.tree.record, key), parent_span_id=self.run.span_id)
        component = component or self.component
        return Scope(
            self.tree, key, component, below, self.tags, self.metadata, self.policy, self.depth, self.fails_fast
        )

    def part(self, name: str) -> "Scope":
        """Like `enter`, but within this span: a place for more steps, such as those of one try or one item."""
        key = f"{self.key}/{name}"
        return Scope(
            self.tree, key, self.component, self.run, self.tags, self.metadata, self.policy, self.depth, self.fails_fast
        )

    @property
    def usage(self) -> Usage:
        """All that was used below this scope, in this attempt and before."""
        return self.tree.journal.usage(self.key)

    @property
    def abort_error(self) -> ErrorInfo | None:
        """The error that the run is ending with, if it was cancelled or ran out of time."""
        return self.tree.journal.abort_error

    def suspend_if_stopping(self) -> None:
        """Raises `Suspended` if this attempt may start no more work."""
        if self.tree.journal.phase is not Phase.RUNNING:
            raise Suspended

    async def apply_backpressure(self) -> None:
        """For work that never waits: lets other tasks run, and waits for the stores if they are far behind."""
        if self.tree.journal.uncommitted.room < 0:
            await self.tree.journal.flush()
        else:
            await asyncio.sleep(0)

    def emit(self, kind: str, payload: dict[str, Json], level: Level = "info", component: str | None = None) -> None:
        """Adds an event to the run's log."""
        journal = self.tree.journal
        run_id, attempt = journal.lease
        seq = journal.last_seq + 1
        event = Event(
            id=f"{run_id}.{attempt}.{seq}",
            attempt=attempt,
            seq=seq,
            time=journal.now(),
            kind=kind,
            level=level,
            component=component or self.component,
            revision=self.tree.record.revision or 0,
            run=self.run,
            tags=self.tags,
            metadata=self.metadata,
            payload=payload,
        )
        journal.add_event(event)

    async def step(
        self, work: Callable[[], Awaitable[T]], report: Report | None = None, read: Callable[[Json], T] | None = None
    ) -> T:
        """The recorded result, or else does the work and records it. An error is a result too, and is raised again.

        `report` is called as the result is recorded, and never on replay. `read` rebuilds a value from its JSON.
        """
        journal = self.tree.journal
        if recorded := journal.steps.get(self.key):
            if recorded.error:
                raise recorded.error.exception()
            return read(recorded.value) if read else recorded.value
        self.suspend_if_stopping()
        journal.waits.step_started(self.key)
        try:
            self._check_step_limit()
            value = await work()
            self._record_result(value, None, report)
        except asyncio.CancelledError:
            if journal.phase is not Phase.LEAVING:
                if report:
                    report(None, self.abort_error or Cancelled("It was stopped, as the work around it was.").info)
                self.record_spending()
            raise
        except Suspended:
            self.record_spending()
            raise
        except Exception as error:
            failure = as_failure(error)
            journal.withdraw(self.key)
            self._record_result(None, failure.info, report)
            if failure is error:
                del failure  # Its traceback has this frame, and that cycle would keep the run's input.
                raise
            raise failure from error
        finally:
            journal.waits.step_ended(self.key)
        return value

    def _check_step_limit(self) -> None:
        limit = self.policy.max_steps
        if len(self.tree.journal) >= limit:
            raise LimitExceeded(f"The run has taken max_steps ({limit:,}) steps. Split the work over several runs.")

    def _record_result(self, value: Json, error: ErrorInfo | None, report: Report | None) -> None:
        step = Step(
            "result",
            self.key,
            value=value,
            error=error,
            usage=self.spent,
            charges=self.charges,
            execution=self.execution,
            sensitive=self.sensitive,
            child=self.child,
        )
        line = step.encode()
        if error is None and len(line) > self.policy.max_value_bytes:
            self.policy.checked(value, f"The result of {self.component}")  # Raises if the value alone is too large.
        self.spent = None
        self.charges = ()
        if report:
            report(value, error)
        self.tree.journal.add_step(step, line)

    def spend(self, usage: Usage, charge: Charge) -> None:
        """Notes what a call has used, to be recorded with this scope's step."""
        self.spent = self.spent + usage if self.spent else usage
        self.charges += (charge,)

    def record_spending(self) -> None:
        """Records what was spent without waiting for the step's result.

        Call it with an event that reports the usage, so that a crash keeps both or neither.
        """
        if self.charges:
            journal = self.tree.journal
            name = f"spent.{self.tree.record.run_id}.{journal.lease.attempt}.{journal.last_seq}"
            journal.add_step(Step("mark", self.key, name, usage=self.spent, charges=self.charges))
            self.spent = None
            self.charges = ()

    def first_time(self, name: str) -> bool:
        """True once in the life of the run. The mark that it leaves is stored with whatever is emitted next."""
        return self._add_once("mark", name)

    def _add_once(self, kind: StepKind, name: str = "", message: Message | None = None, value: Json = None) -> bool:
        if self.tree.journal.find(kind, self.key, name):
            return False
        self.tree.journal.add_step(Step(kind, self.key, name, value, message=message))
        return True

    def remember(self, name: str, message: Message) -> None:
        """Adds a message to the thread's history, once, if this is the root run of a turn."""
        if self.run.thread_id and not self.depth:
            self._add_once("message", name, message)

    async def intend(
        self, *, idempotent: bool, announce: Callable[[], None] | None = None, digest: str | None = None
    ) -> None:
        """Stores the intent to cause an effect, which also proves that this attempt still owns the run.

        Raises `OutcomeUnknown` if an earlier attempt had that intent, unless the effect is idempotent. `digest` stands
        for a call's arguments, which events may hide.
        """
        if idempotent:
            self._add_once("idempotent_intent", value=digest)
        elif not self._add_once("intent", value=digest):
            raise OutcomeUnknown(
                "A crash cut this call short, and it may or may not have taken effect. Check before you repeat it."
            )
        if announce:
            announce()
        await self.confirm_ownership()

    async def confirm_ownership(self) -> None:
        """Returns once a fenced write has gone through. An attempt that has lost the run is cancelled here."""
        await self.tree.journal.flush()

    async def use_store(self, call: Awaitable[T]) -> T:
        """Awaits a call to one of the run's stores.

        A store that is away, or that knows of a later attempt, says nothing about the work. So that error never becomes
        a step's result. It breaks the attempt off, and the next one goes on from the last commit.
        """
        try:
            return await call
        except (Unavailable, Fenced) as error:
            self.tree.journal.fail(error)
        except (ConnectionError, TimeoutError) as error:
            self.tree.journal.fail(Unavailable(f"A store did not answer ({MASKER.mask(describe(error))})."))
        raise Suspended

    async def put_data(self, store: Any, owner: str, key: str, value: bytes | None) -> None:
        """Writes session data or an artifact, once the steps that led to it are stored.

        Storing them proves that this attempt owns the run, which is the only check that a store with no fence gets.
        """
        await self.confirm_ownership()
        if offers(store, FencedDataStore):
            await self.use_store(store.put_fenced(owner, self.tree.record.thread_lease, key, value))
        else:
            await self.use_store(store.put(owner, key, value))

    async def abort_run(self, error: ErrorInfo) -> NoReturn:
        """Ends the whole run with `error`. Unlike one that is raised, no model is told of it and no code catches it."""
        self.tree.journal.abort(error)
        await asyncio.sleep(0)  # The abort cancels the work, which may be this very task.
        raise Suspended

    def suspend(
        self, reason: WaitReason, until: datetime | None, signal: str | None = None, gates: tuple[GateWait, ...] = ()
    ) -> NoReturn:
        """Stops this branch for this attempt. Once all the others are at rest too, the run is parked.

        It is replayed at `until` at the latest. That may be sooner, for another branch, so the caller checks again.
        """
        self.tree.journal.waits.suspended[self.key] = Wait(Waiting(reason=reason, until=until), signal, gates)
        raise Suspended

    async def wait(self, reason: WaitReason, until: datetime | None, signal: str | None = None) -> None:
        """Like `suspend`, but waits in place while other branches work. It returns if the time or a signal comes."""
        self.suspend_if_stopping()
        if not await self.tree.journal.waits.in_place(self.key, Wait(Waiting(reason=reason, until=until), signal)):
            self.suspend(reason, until, signal)

    def ask(
        self,
        payload: Json,
        schema: dict[str, Json] | None = None,
        timeout: float | None = None,
        shown: Callable[[Json], Json] = lambda answer: answer,
    ) -> Json:
        """A person's answer. Until there is one, it raises `Suspended`, and the run pauses with the question.

        Raises `TimedOut` if the question expires first. `shown` gives what events may say of the answer.
        """
        record = self.tree.record
        journal = self.tree.journal
        interrupt_id = f"i{self.run.span_id}"
        expiry_key = f"{self.key}/expiry"
        if (expiry := journal.steps.get(expiry_key)) and expiry.error:
            raise expiry.error.exception()
        if interrupt_id in record.answers:
            answer = record.answers[interrupt_id]
            if self.first_time("answered"):
                self.emit("interrupt.answered", {"id": interrupt_id, "answer": shown(answer)})
            return answer

        expires = self.tree.expiries.get(interrupt_id)
        if expires and expires <= record.updated:  # It had expired when the run was claimed, so no answer can come.
            error = TimedOut(f"Nobody answered within the timeout ({timeout or 0:g} s).")
            journal.add_step(Step("result", expiry_key, error=error.info))
            raise error
        journal.interrupts[self.key] = Interrupt(
            id=interrupt_id, payload=masked_values(payload), answer_schema=schema, timeout=timeout, expires=expires
        )
        raise Suspended

    def resolve(self, component: str) -> str:
        """The id that `component` stands for: itself, unless it is an alias."""
        target = self.tree.extensions.resolve(component)
        if target != component and wants_debug(self.tree.extensions):
            self.emit("registry.alias_resolved", {"target": target}, "debug", component)
        return target

    def lookup(self, component: str) -> Any:
        """The instance under a component id, in the run's revision."""
        extensions = self.tree.extensions
        if not wants_debug(extensions):
            return extensions.get(component)
        self.emit("registry.lookup_started", {}, "debug", component)
        target = self.resolve(component)
        instance = extensions.get(component)
        self.emit("registry.lookup_completed", {}, "debug", target)
        return instance


def root_scope(tree: Tree) -> Scope:
    """The scope of the `run.*` events, above the agent or graph that was invoked."""
    record = tree.record
    policy = tree.policy
    with suppress(HotplugError, KeyError):  # A target that is missing fails the run later, with an event.
        target = tree.extensions.get(record.component or "")
        limits = getattr(target, "limits", None)
        if isinstance(limits, Limits):
            policy = policy.replaced(limits)
    run = RunRef(
        run_id=record.run_id, root_run_id=record.run_id, thread_id=record.thread_id, span_id=span_id(record, "")
    )
    metadata = masked(record.invoke.metadata) if record.invoke else {}
    return Scope(tree, "", record.component, run, record.tags, metadata, policy.tightened(tree.config))


async def run_component(scope: Scope, input: Json) -> Json:
    """Runs the scope's agent or graph between its `started` event and its `completed` or `failed`."""
    kind = kind_of(scope.component or "")

    async def work() -> Json:
        if not scope.tree.journal.find("mark", scope.key, "started"):
            scope.tree.journal.add_step(Step("mark", scope.key, "started", child=scope.child))
            scope.emit(f"{kind}.started", {"input": input} | (scope.position or {}))
        return await scope.tree.perform(scope, input)

    def report(output: Json, error: ErrorInfo | None) -> None:
        if error:
            scope.emit(f"{kind}.failed", {"error": error.brief()}, "error")
        else:
            scope.emit(f"{kind}.completed", {"output": output, "usage": scope.usage.model_dump()})

    return await scope.step(work, report)


async def run_child(scope: Scope, input: Json, tags: Sequence[str] = ()) -> Json:
    """Makes a fresh scope, whose component is an agent or a graph, into a child run, and runs it."""
    limit = scope.policy.max_depth
    if scope.depth >= limit:
        raise LimitExceeded(f"{scope.component} would be over max_depth ({limit}) runs deep. Flatten the tree.")
    run_id = f"c{_digest(scope.tree.record.cursor, scope.key)}"
    scope.run = scope.run.replace(run_id=run_id, parent_run_id=scope.run.run_id)
    target = scope.tree.extensions.get(scope.component or "")
    scope.tags = tuple(dict.fromkeys((*scope.tags, *getattr(target, "tags", ()), *tags)))
    scope.depth += 1
    scope.child = Child(
        scope.run.run_id, scope.run.parent_run_id, scope.component, scope.tags, scope.tree.journal.now()
    )
    return await run_component(scope, input)


def span_id(record: RunRecord, key: str) -> str:
    """Unique even among runs that used one id at different times. A retry keeps those of the first run."""
    return _digest(record.first_cursor, key)


def _digest(cursor: str, key: str) -> str:
    return blake2b(f"{cursor} {key}".encode(), digest_size=8).hexdigest()


def as_failure(error: BaseException, kind: type[HotplugError] = HotplugError) -> HotplugError:
    """An error of ours with no secret in it. One that is not ours becomes a `kind`."""
    message = MASKER.mask(describe(error))
    if not isinstance(error, HotplugError):
        return kind(message)
    if message == error.message:
        return error
    return ErrorInfo(code=error.code, message=message).exception()
