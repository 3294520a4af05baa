"""A run: what starts it, what is stored of it, and what its stores are given."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from hashlib import blake2b
from math import isfinite
from typing import Annotated, Literal, NamedTuple, Self, TypeAlias, TypedDict

from pydantic import AwareDatetime, Field, model_validator

from hotplug.types.base import Json, Record, StrictModel, decode, encode
from hotplug.types.caller_tools import CallerSchema, CallerTools, ToolChoice
from hotplug.types.charges import Charge
from hotplug.types.durations import Duration
from hotplug.types.errors import Conflict, ErrorInfo, InvalidRequest, LimitExceeded
from hotplug.types.events import Event
from hotplug.types.gates import GateWait
from hotplug.types.ids import (
    ANY_KIND,
    DEFAULT_PRIORITY,
    OwnerName,
    PlanName,
    Priority,
    RunId,
    ThreadId,
    kind_of,
    name_of,
)
from hotplug.types.messages import NO_SAMPLING, NO_USAGE, Message, Sampling, Usage
from hotplug.types.parsing import read_body
from hotplug.types.policy import Limits, RuntimePolicy
from hotplug.types.rollouts import SideName
from hotplug.types.struct import Struct

Status: TypeAlias = Literal["queued", "running", "interrupted", "completed", "failed", "cancelled"]
IfBusy: TypeAlias = Literal["wait", "reject", "cancel"]
WaitReason: TypeAlias = Literal["start", "sleep", "signal", "provider", "limit"]
FINISHED: tuple[Status, ...] = ("completed", "failed", "cancelled")
ACTIVE: tuple[Status, ...] = ("queued", "running")
RUNNABLE = "runnable"
"""The label of the queued runs that wait for nothing but their turn."""
DELETING = "deleting"
"""The label of a tombstone while the run's data may still be there."""
DELETED = "deleted"
"""The label of a tombstone once the run's data is erased."""
BACKTEST_TICKET = "backtest"
"""The `ticket` of a run in a backtest, whose record is only ever in memory."""
CAUSED_BY = "caused-by:"
"""Starts the `ticket` of a run that came from no message. The rest names the tick or the `ctx.submit` that made it."""
_OWNED = "\x1fowned:"
"""Starts the key of a thread that has an owner. An id that starts so is hashed too, and so cannot pass for one."""


class RunConfig(Limits):
    """Options for one run. Its limits can only lower those of the agent and the runtime."""

    if_busy: IfBusy = "wait"
    """What to do when an earlier turn of the thread has not ended."""
    tools: tuple[str, ...] = ()
    """Run-time tools, each of which a registered resolver must accept."""
    fail_fast: bool = False
    """Makes the default of `outage_wait` 0, for a caller that holds a connection open."""
    caller_tools: CallerTools = Field(default=(), exclude_if=lambda value: not value)
    """Tools that the caller runs. A call of one is an interrupt, whose answer is its result."""
    tool_choice: ToolChoice = Field(default="auto", exclude_if=lambda value: value == "auto")
    """With `required`, the agent may not answer before it has called one of `caller_tools`."""
    output_schema: CallerSchema | None = Field(default=None, exclude_if=lambda value: value is None)
    """The JSON Schema of the answer, for an agent that has none of its own."""
    instructions: str = Field(default="", exclude_if=lambda value: not value)
    """Follows the agent's own instructions, in this run alone."""
    sampling: Sampling = Field(default_factory=Sampling, exclude_if=lambda value: value == NO_SAMPLING)
    """Model settings for this run."""

    @model_validator(mode="after")
    def _has_tools_to_choose_from(self) -> Self:
        if self.tool_choice == "required" and not self.caller_tools:
            raise ValueError("`tool_choice` requires a call, but there are no `caller_tools`. Add one.")
        return self


class Invoke(StrictModel):
    """The body of the message that starts a run."""

    input: Json
    """For an agent: text, or `{"messages": […]}` in the Chat Completions form. Other JSON reaches its model as JSON
    text. For a graph: any JSON."""
    run_id: RunId | None = None
    """It matches `[A-Za-z0-9][A-Za-z0-9_-]{0,63}`. An id that is sent again starts nothing. By default one is made."""
    thread_id: ThreadId | None = None
    """The thread to continue or to begin: any text of up to 256 characters."""
    tags: tuple[str, ...] = ()
    """Labels, which are copied into every event, and by which runs can be listed."""
    metadata: dict[str, Json] = Field(default_factory=dict)
    """Copied into every event. With `tags`, it may take 64 KiB."""
    context: Json = Field(default_factory=dict)
    """For tools and children only: it reaches neither the model nor an event."""
    config: RunConfig | None = None
    """Options for this run."""
    tenant: OwnerName | None = None
    """The customer organisation that owns the run: any text of up to 256 characters."""
    user: OwnerName | None = None
    """The person who owns the run, likewise. A thread's id counts within its tenant and user."""
    plan: PlanName | None = None
    """The entry of `plans` that limits the tenant. By default `default`, if there is one."""
    priority: Priority | None = None
    """1 (first) to 5. By default the agent's or graph's own, or else 3."""
    delay: Duration | None = None
    """The run starts no sooner than this long after the invoke was stored, and joins its thread's order then."""
    start_at: AwareDatetime | None = None
    """Like `delay`, as a time with its zone."""
    side: SideName | None = Field(default=None, exclude_if=lambda value: value is None)
    """During a rollout, the revision to run on, whatever the share. Such a run does not count in the comparison."""

    def start_time(self, stored: datetime) -> datetime | None:
        return stored + timedelta(seconds=self.delay) if self.delay else self.start_at


class Owner(TypedDict, total=False):
    """Whose a run or a thread is, as keyword arguments."""

    tenant: str | None
    user: str | None


class InvokeOptions(Owner, total=False):
    """The fields of `Invoke`, as keyword arguments."""

    run_id: str | None
    thread_id: str | None
    tags: Sequence[str]
    metadata: Mapping[str, Json]
    context: Json
    config: RunConfig | Mapping[str, Json] | None
    plan: str | None
    priority: int | None
    delay: float | str | timedelta | None
    start_at: datetime | str | None
    side: SideName | None


MAX_ENVELOPE_BYTES = 64 * 1024
"""Tags and metadata are copied into every event."""


def read_invoke(body: dict[str, Json], policy: RuntimePolicy) -> Invoke:
    """Checks a decoded body."""
    invoke = read_body(Invoke, body)
    policy.checked(invoke.input, "The input")
    if invoke.context:
        policy.checked(invoke.context, "The context")
    if (invoke.tags or invoke.metadata) and len(
        policy.checked([invoke.tags, invoke.metadata], "The metadata")
    ) > MAX_ENVELOPE_BYTES:
        raise LimitExceeded(f"Tags and metadata may take {MAX_ENVELOPE_BYTES:,} bytes. Put large values in `context`.")
    if invoke.delay is not None and invoke.start_at is not None:
        raise InvalidRequest("An invoke has either `delay` or `start_at`. Leave one out.")
    return _with_owner_in_context(invoke)


def _with_owner_in_context(invoke: Invoke) -> Invoke:
    owner = {key: name for key, name in (("tenant", invoke.tenant), ("user", invoke.user)) if name is not None}
    if not owner or not isinstance(invoke.context, dict):
        return invoke
    for key, name in owner.items():
        if invoke.context.get(key, name) != name:
            raise InvalidRequest(f"`context.{key}` differs from the invoke's `{key}`. Leave it out of the context.")
    return invoke.replace(context=invoke.context | owner)


def new_invoke(input: Json, options: InvokeOptions, policy: RuntimePolicy) -> Invoke:
    """An invoke from Python values, as it would be after a trip over the wire."""
    delay = options.get("delay")
    if isinstance(delay, timedelta):
        options = {**options, "delay": delay.total_seconds()}
    elif isinstance(delay, float) and not isfinite(delay):  # As JSON it would be null, and the run would start at once.
        raise InvalidRequest(f"delay: {delay} is not a duration. Write seconds, or text such as 90s, 5m, 24h or 3d.")
    try:
        body = decode(encode({"input": input, **options}))
    except ValueError as error:
        raise InvalidRequest(f"An invoke must be JSON: {error}.") from None
    return read_invoke(body, policy)


class Interrupt(Record):
    """A question that a paused run waits on."""

    id: str
    """The key under which `runs.resume` takes its answer."""
    payload: Json
    """The question. For an approval, it has the tool and its arguments."""
    answer_schema: dict[str, Json] | None = None
    """The JSON Schema that the answer must fit."""
    timeout: float | None = Field(default=None, exclude_if=lambda value: value is None)
    """How many seconds it stays open, counted from when the run first pauses with it."""
    expires: datetime | None = Field(default=None, exclude_if=lambda value: value is None)
    """When that time is over."""

    @property
    def is_approval(self) -> bool:
        """Whether it asks for leave to call a tool."""
        return self._is_about_call("approval")

    @property
    def is_tool_call(self) -> bool:
        """Whether it is a call of one of the caller's tools, and asks for the result."""
        return self._is_about_call("tool_call")

    def _is_about_call(self, type: str) -> bool:
        asked = self.payload
        return isinstance(asked, dict) and asked.get("type") == type and {"tool", "call_id"} <= asked.keys()


class Approval(StrictModel):
    approved: Annotated[bool, Field(strict=True)]
    by: str | None = None
    reason: str | None = None


class Waiting(Record):
    """Why a queued run is not going on."""

    reason: WaitReason
    """A delayed start, a sleep, a signal, a provider's outage, or a provider's limit."""
    until: datetime | None = None
    """When it goes on at the latest, if that is known."""

    @property
    def keeps_thread(self) -> bool:
        """Whether the later turns of the run's thread wait behind it."""
        return self.reason in ("provider", "limit")


class Signal(Record):
    """A message for a run, which is kept in its record until the run has read it."""

    id: str
    """A digest of its name and key, or random if it had no key."""
    name: str
    value: Json = None
    sent: datetime


class Lease(NamedTuple):
    """The right to write for a root run. A store refuses it once it has seen a later attempt."""

    run_id: str
    attempt: int


class OldTurn(Record):
    """The turn that a run left in its thread, and the lease under which it was stored."""

    run_id: str
    began: datetime
    lease: Lease


class Origin(Record):
    """What a retry knows of the runs before it. The id and the time are those of the very first."""

    run_id: str
    created: datetime
    turn: OldTurn | None = None
    replaces_turn: bool | None = None
    """Whether the retry's turn takes the place of `turn`. None until the retry starts."""


class ScheduleState(Record):
    """What a schedule's timer remembers between ticks."""

    name: str
    timing: str
    """The schedule's, as it was when the timer was set."""
    last_run_id: str | None = None


class RunInfo(Record):
    """What callers see of a run. Lists leave `output` out."""

    run_id: str
    """The run's id."""
    root_run_id: str
    """The run at the top of its tree, which may be itself."""
    parent_run_id: str | None = None
    """The run that started it, if it is a child."""
    component: str | None = None
    """The agent or graph that was invoked."""
    thread_id: str | None = None
    """Its thread."""
    tenant: str | None = None
    """The tenant that owns it."""
    user: str | None = None
    """The user who owns it."""
    plan: str | None = None
    """The plan that the invoke named."""
    priority: int = DEFAULT_PRIORITY
    """1 (first) to 5."""
    status: Status = "queued"
    """`interrupted` means that it is paused until someone answers."""
    waiting: Waiting | None = None
    """What it waits for, while it is parked."""
    attempt: int = 0
    """How many attempts have begun."""
    revision: int | None = None
    """The revision that it runs on."""
    replica: str | None = None
    """The replica that last worked on it."""
    tags: tuple[str, ...] = ()
    """The invoke's tags."""
    retry_of: str | None = None
    """The run that this one carries on."""
    retried_as: str | None = None
    """The run that carries this one on."""
    rewound_at: datetime | None = None
    """When a rewind dropped the run from its thread's history."""
    created: datetime
    """When its invoke was stored."""
    updated: datetime
    """When the record last changed."""
    output: Json = None
    """Its result, once it has completed."""
    error: ErrorInfo | None = None
    """Why it failed or was cancelled."""
    traceback: str | None = None
    """Where it failed, with secrets masked."""
    usage: Usage = NO_USAGE
    """The tokens that it used, children included."""
    cost_usd: float | None = None
    """What `usage` cost. None until the run first ends or waits, and if a model's price is not known."""
    interrupts: tuple[Interrupt, ...] = ()
    """The questions that are still open."""
    answers: dict[str, Json] = Field(default_factory=dict)
    """The answers that it got, by interrupt id."""
    scores: dict[str, float] = Field(default_factory=dict)
    """Feedback from 0 to 1, by name."""

    @property
    def finished(self) -> bool:
        return self.status in FINISHED

    def check_same_run(self, component: str, invoke: Invoke) -> None:
        """Raises `Conflict` unless an invoke with this run's id has its target, its thread and its owner too."""
        same_name = name_of(self.component or "") == name_of(component)
        same_target = self.component == component or (kind_of(component) == ANY_KIND and same_name)
        same_owner = (self.tenant, self.user) == (invoke.tenant, invoke.user)
        if not (same_target and same_owner and self.thread_id == invoke.thread_id):
            raise Conflict(
                f"The run id {self.run_id} is taken by a run with another target, thread or owner, "
                "so nothing was started. Give each run an id of its own."
            )


class Tombstone(Record):
    """Says that a run was deleted. Its record then has nothing of the run but the id, the times and the counters."""

    thread: str | None = None
    """The `thread_digest` of the run's thread, if it had one."""
    queued_until: datetime | None = None
    """An invoke with the run's id that the queue had stored by then is a copy, and starts nothing."""
    erased: bool = False
    """Whether the run's data has left the other stores."""

    @property
    def labels(self) -> list[str]:
        labels = [DELETED if self.erased else DELETING]
        if self.thread:
            labels.append(f"{DELETED}:{self.thread}")
        return labels


class RunRecord(RunInfo):
    """A run as the run store keeps it."""

    version: int = 1
    """Rises by one with each write."""
    invoke: Invoke | None = None
    """Absent from children, from lists, and from the marker that a cancel leaves for a run not yet seen."""
    ticket: str | None = None
    """Tells the invoke that made this record from any other with the same run id."""
    queue_seq: int | None = None
    """Set by version 0.1 alone, whose runs kept their message in the NATS queue until they ended."""
    revision_digest: str | None = None
    """Names the revision by its content, since a NATS that has lost its disk gives the numbers out again."""
    unbuildable_since: datetime | None = None
    """When a replica first failed to build the run's revision."""
    abort: ErrorInfo | None = None
    """Set when the run must end with this error and do no more work."""
    wake_at: datetime | None = None
    """When a paused run goes on even with no answer: a question expires, or another branch's wait is over."""
    awaited_signals: tuple[str, ...] = ()
    """The names of the signals that wake the run."""
    gate_waits: tuple[GateWait, ...] = ()
    """The gates that a waiting run is in line for."""
    signals: tuple[Signal, ...] = ()
    """Those that the run had not read when an attempt last ended, and those sent since."""
    signal_ids: tuple[str, ...] = ()
    """Those of all the signals so far."""
    delayed_until: datetime | None = None
    """The time that the invoke's `delay` or `start_at` stood for."""
    schedule: ScheduleState | None = None
    """Set if this is no run, but a schedule's timer. Its next tick is at `wake_at`."""
    if_busy: IfBusy = "wait"
    """The invoke's, kept here too because lists leave the invoke out."""
    origin: Origin | None = None
    """Set for a retry."""
    retry_is_latest: bool | None = None
    """Whether this run's retry takes the live revision. Set just before that is made."""
    charges: tuple[Charge, ...] | None = None
    """What the ledger has counted for the run. None until it has counted the run itself."""
    crashes: int = 0
    suspect: bool = False
    """A worker died while it was executing this run, so the run now gets a worker of its own."""
    worker: str | None = None
    """Which of its replica's workers last claimed it."""
    active_seconds: float = 0
    steps_stored: int = 0
    """How many steps the run had when an attempt last ended. A later one that finds fewer knows that some were lost."""
    traceparent: str | None = None
    enqueued: datetime | None = None
    """When the invoke was stored in the queue. Kept only where telemetry is on."""
    tombstone: Tombstone | None = None
    """Set once the run is deleted. `attempt` is then the one before which its writers stay fenced."""

    @property
    def is_marker(self) -> bool:
        """Whether this is no run, but what a cancel or a signal has left for an invoke to come, or a timer."""
        return self.component is None and self.ticket is None and self.tombstone is None

    def came_with(self, new: "RunRecord") -> bool:
        """Whether this stored record was made by the same invoke as `new`, and not by another with its id."""
        if new.ticket and new.ticket.startswith(CAUSED_BY):  # Each time that it is repeated, it has a new `created`.
            return self.ticket == new.ticket
        return (self.ticket, self.created) == (new.ticket, new.created)

    @property
    def labels(self) -> list[str]:
        """The lists that the run appears in."""
        if self.tombstone:
            return self.tombstone.labels
        if self.parent_run_id:
            return [f"root:{self.root_run_id}"]
        if self.is_marker:
            return ["schedule" if self.schedule else "marker"]
        labels = ["all", f"status:{self.status}"]
        if self.thread_id:
            labels.append(f"thread:{self.thread_key}")
        if self.status == "queued" and self.waiting is None:
            labels.append(RUNNABLE)
        return labels

    @property
    def search_labels(self) -> list[str]:
        """What a store with indexes files the run under, besides its `labels`. See `RunFilter.label_groups`."""
        if self.parent_run_id or self.is_marker:
            return []
        is_owned = self.tenant is not None or self.user is not None
        is_graph = kind_of(self.component or "") == "graph"
        values = {
            "graph" if is_graph else "component": self.component_name,
            "revision": self.revision,
            "tenant": self.tenant,
            "user": self.user,
            "owned_thread": self.thread_id if is_owned else None,
            "error": self.error and self.error.code,
            "waiting": self.waiting and self.waiting.reason,
        }
        labels = [f"{kind}:{value}" for kind, value in values.items() if value is not None]
        return labels + [f"tag:{tag}" for tag in dict.fromkeys(self.tags)]

    @property
    def component_name(self) -> str | None:
        return self.component and name_of(self.component)

    @property
    def cursor(self) -> str:
        """Sorts by age within a list."""
        return _cursor(self.created, self.run_id)

    @property
    def first_run_id(self) -> str:
        """The root's id; or for a retry, that of the run which it all began with."""
        return self.origin.run_id if self.origin else self.root_run_id

    @property
    def first_cursor(self) -> str:
        return _cursor(self.origin.created, self.origin.run_id) if self.origin else self.cursor

    @property
    def replaced_turn(self) -> OldTurn | None:
        """The turn whose place this retry takes."""
        return self.origin.turn if self.origin and self.origin.replaces_turn else None

    @property
    def thread_key(self) -> str | None:
        """The name under which the stores keep the run's thread."""
        return thread_key(self.thread_id, self.tenant, self.user) if self.thread_id else None

    @property
    def thread_lease(self) -> Lease:
        """For what a thread keeps. That outlives the run, whose id may be used again, so the cursor names the run."""
        if turn := self.replaced_turn:
            return Lease(turn.lease.run_id, turn.lease.attempt + self.attempt)
        return Lease(self.cursor, self.attempt)

    @property
    def data_key(self) -> str:
        """The name under which the run's session data and artifacts are kept: its thread's, or else its own.

        A retry takes over what the run before it kept.
        """
        if thread := self.thread_key:
            return thread_data_key(thread)
        return run_data_key(self.first_run_id)

    def info(self) -> RunInfo:
        return RunInfo.model_construct(**{name: getattr(self, name) for name in RunInfo.model_fields})


@lru_cache(maxsize=8192)
def _cursor(created: datetime, run_id: str) -> str:
    return cursor_at(created) + run_id


def cursor_at(time: datetime) -> str:
    """Sorts after the cursors of runs that were created before that time, and before all others."""
    microseconds = round(time.timestamp() * 1e6)
    return f"{min(max(microseconds, 0), 10**17 - 1):017d}:"


def thread_key(thread_id: str, tenant: str | None, user: str | None) -> str:
    """The name under which the stores keep a thread. That of a thread with no owner is its id."""
    if tenant is None and user is None and not thread_id.startswith(_OWNED):
        return thread_id
    return _OWNED + blake2b(encode([tenant, user, thread_id]), digest_size=20).hexdigest()


def thread_digest(thread: str) -> str:
    """Stands for a thread's key in what outlives the thread."""
    return blake2b(thread.encode(), digest_size=16).hexdigest()


def run_data_key(run_id: str) -> str:
    return f"run:{run_id}"


def thread_data_key(thread: str) -> str:
    return f"thread:{thread}"


def memory_key(tenant: str | None, user: str) -> str:
    """The owner of a user's `ctx.memory` in the session data store."""
    return f"memory:{blake2b(encode([tenant, user]), digest_size=20).hexdigest()}"


def memories_key(tenant: str | None) -> str:
    """The owner in the session data store that has the `memory_key` of each of a tenant's users as a key."""
    return f"memories:{blake2b(encode(tenant), digest_size=20).hexdigest()}"


class RunPage(Record):
    runs: list[RunInfo]
    next: str | None = None
    """Pass this as `after` for the next page."""


class EventPage(Struct, frozen=True):
    """Its status is the run's, read before the events."""

    events: list[Event]
    more: bool
    status: Status


class TurnInfo(Record):
    """Says which run made some of a page's messages, and how that run ended."""

    run_id: str
    began: datetime | None = None
    start: int
    """The index of its first message in the page's `messages`."""
    count: int
    """How many messages it has."""
    status: Status | None = None
    """The run's. None for a turn of version 0.1 whose run is no longer kept."""
    error_code: str | None = None
    pending_calls: tuple[str, ...] = ()
    """The ids of the tool calls that still wait. Their results in `messages` only stand in."""


class MessagePage(Record):
    messages: list[Message]
    turns: list[TurnInfo] = Field(default_factory=list)
    next: int | None = None
    """Pass this as `after` for the next page."""
