"""A run: what starts it, what is stored of it, and what its stores are given."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, TypeAlias, TypedDict

from pydantic import Field

from hotplug.types.base import Json, Record, StrictModel, decode, encode
from hotplug.types.errors import ErrorInfo, InvalidRequest, LimitExceeded
from hotplug.types.events import Event
from hotplug.types.ids import RunId, ThreadId
from hotplug.types.messages import NO_USAGE, Message, Usage
from hotplug.types.parsing import read_body
from hotplug.types.policy import Limits, RuntimePolicy
from hotplug.types.struct import Struct

Status: TypeAlias = Literal["queued", "running", "interrupted", "completed", "failed", "cancelled"]
FINISHED: tuple[Status, ...] = ("completed", "failed", "cancelled")
ACTIVE: tuple[Status, ...] = ("queued", "running")


class RunConfig(Limits):
    if_busy: Literal["wait", "reject", "cancel"] = "wait"
    """What to do when an earlier turn of the thread has not ended."""
    tools: tuple[str, ...] = ()
    """Run-time tools, each of which a registered resolver must accept."""


class Invoke(StrictModel):
    """The body of the message that starts a run."""

    input: Json
    run_id: RunId | None = None
    thread_id: ThreadId | None = None
    tags: tuple[str, ...] = ()
    metadata: dict[str, Json] = Field(default_factory=dict)
    context: Json = Field(default_factory=dict)
    """For tools and children only: it reaches neither the model nor an event."""
    config: RunConfig | None = None


class InvokeOptions(TypedDict, total=False):
    """The fields of `Invoke`, as keyword arguments."""

    run_id: str | None
    thread_id: str | None
    tags: Sequence[str]
    metadata: Mapping[str, Json]
    context: Json
    config: RunConfig | Mapping[str, Json] | None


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
    return invoke


def new_invoke(input: Json, options: InvokeOptions, policy: RuntimePolicy) -> Invoke:
    """An invoke from Python values, as it would be after a trip over the wire."""
    try:
        body = decode(encode({"input": input, **options}))
    except ValueError as error:
        raise InvalidRequest(f"An invoke must be JSON: {error}.") from None
    return read_invoke(body, policy)


class Interrupt(Record):
    """A question that a paused run waits on."""

    id: str
    payload: Json
    answer_schema: dict[str, Json] | None = None

    @property
    def is_approval(self) -> bool:
        """Whether it asks for leave to call a tool."""
        asked = self.payload
        return isinstance(asked, dict) and asked.get("type") == "approval" and {"tool", "call_id"} <= asked.keys()


class Approval(StrictModel):
    approved: Annotated[bool, Field(strict=True)]
    by: str | None = None
    reason: str | None = None


class RunInfo(Record):
    """What callers see of a run. Lists leave `output` out."""

    run_id: str
    root_run_id: str
    parent_run_id: str | None = None
    component: str | None = None
    """The agent or graph that was invoked."""
    thread_id: str | None = None
    status: Status = "queued"
    attempt: int = 0
    revision: int | None = None
    replica: str | None = None
    tags: tuple[str, ...] = ()
    created: datetime
    updated: datetime
    output: Json = None
    error: ErrorInfo | None = None
    traceback: str | None = None
    usage: Usage = NO_USAGE
    interrupts: tuple[Interrupt, ...] = ()
    """Those still open."""
    answers: dict[str, Json] = Field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return self.status in FINISHED


class RunRecord(RunInfo):
    """A run as the run store keeps it."""

    version: int = 1
    """Rises by one with each write."""
    invoke: Invoke | None = None
    """Absent from children, from lists, and from the marker that a cancel leaves for a run not yet seen."""
    ticket: str | None = None
    """Names the queued message that owns the run."""
    queue_seq: int | None = None
    """Where that message is in the queue."""
    abort: ErrorInfo | None = None
    """Set when the run must end with this error and do no more work."""
    crashes: int = 0
    active_seconds: float = 0
    steps_stored: int = 0
    """How many steps the run had when an attempt last ended. A later one that finds fewer knows that some were lost."""
    traceparent: str | None = None
    enqueued: datetime | None = None
    """When the invoke was stored in the queue. Kept only where telemetry is on."""

    @property
    def is_marker(self) -> bool:
        return self.component is None and self.ticket is None

    @property
    def if_busy(self) -> str:
        return self.invoke.config.if_busy if self.invoke and self.invoke.config else "wait"

    @property
    def labels(self) -> list[str]:
        """The lists that the run appears in."""
        if self.parent_run_id:
            return [f"root:{self.root_run_id}"]
        if self.is_marker:
            return ["marker"]
        return ["all", f"status:{self.status}", *([f"thread:{self.thread_id}"] if self.thread_id else [])]

    @property
    def cursor(self) -> str:
        """Sorts by age within a list."""
        return _cursor(self.created, self.run_id)

    @property
    def thread_key(self) -> str | None:
        """The name under which the stores keep the run's thread."""
        return self.thread_id

    @property
    def thread_lease(self) -> "Lease":
        """For what a thread keeps. That outlives the run, whose id may be used again, so the cursor names the run."""
        return Lease(self.cursor, self.attempt)

    @property
    def data_key(self) -> str:
        """The name under which the run's session data and artifacts are kept: its thread's, or else its own."""
        return thread_owner(self.thread_id) if self.thread_id else f"run:{self.root_run_id}"

    def info(self) -> RunInfo:
        return RunInfo.model_construct(**{name: getattr(self, name) for name in RunInfo.model_fields})


@lru_cache(maxsize=8192)
def _cursor(created: datetime, run_id: str) -> str:
    return f"{round(created.timestamp() * 1e6):017d}:{run_id}"


def thread_owner(thread_id: str) -> str:
    return f"thread:{thread_id}"


class Lease(NamedTuple):
    """The right to write for a root run. A store refuses it once it has seen a later attempt."""

    run_id: str
    attempt: int


class RunPage(Record):
    runs: list[RunInfo]
    next: str | None = None
    """Pass this as `after` for the next page."""


class EventPage(Struct, frozen=True):
    """Its status is the run's, read before the events."""

    events: list[Event]
    more: bool
    status: Status


class MessagePage(Record):
    messages: list[Message]
    next: int | None = None
    """Pass this as `after` for the next page."""
