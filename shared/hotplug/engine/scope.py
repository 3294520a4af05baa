"""A place in a run tree, and `step`: the one primitive that makes work durable."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Protocol, TypeVar

from hotplug.engine.journal import Journal, Suspended
from hotplug.engine.states import RunStateMachine
from hotplug.events.pipeline import wants_debug
from hotplug.events.redaction import masked_values
from hotplug.extensions.facade import Extensions
from hotplug.extensions.secrets import MASKER
from hotplug.stores.selection import Stores
from hotplug.types.base import Json
from hotplug.types.errors import Cancelled, ErrorInfo, HotplugError, LimitExceeded, OutcomeUnknown, describe
from hotplug.types.events import Level, RunRef
from hotplug.types.ids import kind_of
from hotplug.types.messages import Message, Usage
from hotplug.types.policy import RuntimePolicy
from hotplug.types.runs import Interrupt, RunConfig, RunRecord
from hotplug.types.steps import Execution, Step

T = TypeVar("T")


class Report(Protocol):
    def __call__(self, value: Any, error: ErrorInfo | None, /) -> None:
        """Emits the event that closes a step."""


@dataclass(slots=True)
class Tree:
    """What every scope of one attempt shares."""

    record: RunRecord
    extensions: Extensions
    """Pinned to the run's revision."""
    stores: Stores
    states: RunStateMachine
    policy: RuntimePolicy
    """The runtime's own, before any agent or invoke has changed it."""
    journal: Journal
    perform: "Callable[[Scope, Json], Awaitable[Json]]"
    """Runs the agent or graph that a scope is for."""
    ending: ErrorInfo | None = None
    """Why the work is being cancelled, unless it is only being left to another attempt."""
    leaving: bool = False
    has_history: bool = False
    """Whether the thread has any turn. Reading that before the first event lets the first steps go in one write."""

    @property
    def config(self) -> RunConfig | None:
        return self.record.invoke.config if self.record.invoke else None


@dataclass(slots=True)
class Scope:
    """One span: a run, a node, a model call or a tool call."""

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
    spent: Usage | None = None
    """Set by a step's work, to be recorded with it."""
    execution: Execution | None = None
    """Likewise."""
    sensitive: bool = False
    """Whether the result of this scope's step is to be kept out of the run's later events."""

    def enter(self, name: str, component: str | None = None) -> "Scope":
        """The scope below this one. `name` holds no `/`, and is the same on every replay."""
        key = f"{self.key}/{name}"
        below = self.run.replace(span_id=span_id(self.tree.record, key), parent_span_id=self.run.span_id)
        component = component or self.component
        return Scope(self.tree, key, component, below, self.tags, self.metadata, self.policy, self.depth)

    @property
    def usage(self) -> Usage:
        """All that was used below this scope, in this attempt and before."""
        return self.tree.journal.usage(self.key)

    @property
    def abort_error(self) -> ErrorInfo | None:
        """The error that the run is ending with, if it was cancelled or ran out of time."""
        return self.tree.ending

    def suspend_if_stopping(self) -> None:
        """Raises `Suspended` if this attempt may start no more work."""
        if self.tree.journal.halted:
            raise Suspended

    async def apply_backpressure(self) -> None:
        """For work that never waits: lets other tasks run, and waits for the stores if they are far behind."""
        await self.tree.journal.writer.apply_backpressure()

    def emit(self, kind: str, payload: dict[str, Json], level: Level = "info", component: str | None = None) -> None:
        self.tree.journal.emit(kind, payload, level, component or self.component, self.run, self.tags, self.metadata)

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
        if journal.halted:
            raise Suspended
        with journal:
            try:
                self._check_steps()
                value = await work()
                self._record(value, None, report)
            except asyncio.CancelledError:
                if report and not self.tree.leaving:
                    report(None, self.tree.ending or Cancelled("It was stopped, as the work around it was.").info)
                raise
            except Exception as error:
                failure = as_failure(error)
                journal.withdraw(self.key)
                self._record(None, failure.info, report)
                raise failure from error.__cause__ if failure is error else error
        return value

    def _check_steps(self) -> None:
        if len(self.tree.journal.steps) >= (most := self.policy.max_steps):
            raise LimitExceeded(f"The run has taken max_steps ({most:,}) steps. Split the work over several runs.")

    def _record(self, value: Json, error: ErrorInfo | None, report: Report | None) -> None:
        step = Step(
            key=self.key, value=value, error=error, usage=self.spent, execution=self.execution, sensitive=self.sensitive
        )
        line = step.encode()
        if error is None and len(line) > self.policy.max_value_bytes:
            self.policy.checked(value, f"The result of {self.component}")
        if report:
            report(value, error)
        self.tree.journal.record(step, line)

    def first_time(self, name: str, message: Message | None = None) -> bool:
        """True once in the life of the run: a mark that is stored with whatever is emitted next."""
        if (key := f"{self.key}#{name}") in self.tree.journal.steps:
            return False
        step = Step(key, message=message)
        self.tree.journal.record(step, step.encode())
        return True

    def remember(self, name: str, message: Message) -> None:
        """Adds a message to the thread's history, once, if this is the root run of a turn."""
        if self.run.thread_id and not self.depth:
            self.first_time(f"said.{name}", message)

    async def intend(self, *, idempotent: bool, announce: Callable[[], None] | None = None) -> None:
        """Stores the intent to cause an effect, which also proves that this attempt still owns the run.

        Raises `OutcomeUnknown` if an earlier attempt had that intent, unless the effect is idempotent.
        """
        if not self.first_time("repeatable" if idempotent else "intent") and not idempotent:
            raise OutcomeUnknown(
                "A crash cut this call short, and it may or may not have taken effect. Check before you repeat it."
            )
        if announce:
            announce()
        await self.confirm_ownership()

    async def confirm_ownership(self) -> None:
        """Returns once a fenced write has gone through. An attempt that has lost the run is cancelled here."""
        if self.tree.journal.sealed:
            raise Suspended
        await self.tree.journal.writer.prove_lease()

    def ask(self, payload: Json, schema: dict[str, Json] | None = None) -> Json:
        """A person's answer. Until there is one, it raises `Suspended`, and the run pauses with the question."""
        interrupt_id = f"i{self.run.span_id}"
        if interrupt_id not in self.tree.record.answers:
            self.tree.journal.interrupts[self.key] = Interrupt(
                id=interrupt_id, payload=masked_values(payload), answer_schema=schema
            )
            raise Suspended
        answer = self.tree.record.answers[interrupt_id]
        if self.first_time("answered"):
            self.emit("interrupt.answered", {"id": interrupt_id, "answer": answer})
        return answer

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


async def run_component(scope: Scope, input: Json) -> Json:
    """Runs the scope's agent or graph between its `started` event and its `completed` or `failed`."""
    kind = kind_of(scope.component or "")

    async def work() -> Json:
        if scope.first_time("started"):
            scope.emit(f"{kind}.started", {"input": input})
        return await (_recorded(scope, input) if scope.depth else scope.tree.perform(scope, input))

    def report(output: Json, error: ErrorInfo | None) -> None:
        if error:
            scope.emit(f"{kind}.failed", {"error": error.brief()}, "error")
        else:
            scope.emit(f"{kind}.completed", {"output": output, "usage": scope.usage.model_dump()})

    return await scope.step(work, report)


async def run_child(scope: Scope, input: Json, tags: Sequence[str] = ()) -> Json:
    """Makes a fresh scope, whose component is an agent or a graph, into a child run, and runs it."""
    if scope.depth >= (most := scope.policy.max_depth):
        raise LimitExceeded(f"{scope.component} would be over max_depth ({most}) runs deep. Flatten the tree.")
    scope.run = scope.run.replace(run_id=f"c{scope.run.span_id}", parent_run_id=scope.run.run_id)
    target = scope.tree.extensions.get(scope.component or "")
    scope.tags = tuple(dict.fromkeys((*scope.tags, *getattr(target, "tags", ()), *tags)))
    scope.depth += 1
    return await run_component(scope, input)


async def _recorded(scope: Scope, input: Json) -> Json:
    """Keeps the child's record, so that `runs.get` can answer for it."""
    root, now = scope.tree.record, scope.tree.journal.now()
    shared = root.model_dump(include={"root_run_id", "thread_id", "attempt", "revision", "replica"})
    own: dict[str, Json] = {
        "run_id": scope.run.run_id,
        "parent_run_id": scope.run.parent_run_id,
        "component": scope.component,
    }
    await scope.confirm_ownership()
    record, _ = await scope.tree.states.create(
        RunRecord(**shared, **own, status="running", tags=scope.tags, created=now, updated=now)
    )

    async def end(**outcome: Json) -> None:
        await scope.confirm_ownership()
        with suppress(HotplugError):  # The run was deleted meanwhile.
            await scope.tree.states.update(record, lambda found: found.replace(**shared, **outcome, usage=scope.usage))

    try:
        output = await scope.tree.perform(scope, input)
    except Exception as error:
        await end(status="failed", error=as_failure(error).info)
        raise
    await end(status="completed", output=output, error=None)
    return output


def span_id(record: RunRecord, key: str) -> str:
    """Unique even among runs that used one id at different times."""
    return blake2b(f"{record.cursor} {key}".encode(), digest_size=8).hexdigest()


def as_failure(error: BaseException, kind: type[HotplugError] = HotplugError) -> HotplugError:
    """An error of ours with no secret in it. One that is not ours becomes a `kind`."""
    message = MASKER.mask(describe(error))
    if not isinstance(error, HotplugError):
        return kind(message)
    return error if message == error.message else ErrorInfo(code=error.code, message=message).exception()
