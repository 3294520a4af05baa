"""The payload of each built-in kind of event, as a type. `parse` gives an event's payload in that form.

The engine emits plain dicts, so nothing here runs unless a reader asks. Tests hold what is emitted to these types, and
the JSON Schema of events is generated from them.
"""

from typing import Literal

from pydantic import ValidationError

from hotplug.types.base import Json, Record
from hotplug.types.errors import Problem
from hotplug.types.events import Event
from hotplug.types.messages import ToolCall, Usage
from hotplug.types.runs import Interrupt, Waiting


class Failure(Record):
    code: str
    message: str


class Failed(Record):
    error: Failure


class RunStarted(Record):
    replica: str | None


class Started(Record):
    input: Json


class Completed(Record):
    output: Json
    usage: Usage
    """Children included."""


class RunFailed(Failed):
    usage: Usage


class RunInterrupted(Record):
    interrupts: list[Interrupt]


class InterruptAnswered(Record):
    id: str
    answer: Json


class Compacted(Record):
    turns: int
    """How many of the thread's turns the summary stands for."""
    messages: int
    """And how many of this run's messages."""


class Withheld(Failed):
    count: int
    """How many pictures, files or turns are now left out. `error` is what the provider said while they were in."""


class Handoff(Record):
    target: str
    """The id of the agent that goes on. The event's component is the one that hands off."""


class ModelCallPayload(Record):
    call_id: str


class ModelStarted(ModelCallPayload):
    """Each try of a model call has its own `call_id`."""

    purpose: str | None = None
    """Set on a call that the engine makes for itself, such as a summary."""


class ModelDelta(ModelCallPayload):
    """It counts only if its call reaches `model.completed`."""

    text: str


class ModelCompleted(ModelStarted):
    text: str
    tool_calls: list[ToolCall]
    model: str
    usage: Usage
    raw: Json = None
    """The provider's own payload, where its entry asks for that."""


class ModelFailed(ModelStarted):
    error: Failure | None
    retry_in: float | None = None
    """Seconds until the next try."""
    model: str | None = None
    usage: Usage | None = None
    """Given, with `model`, if the provider reported tokens for this try."""


class ToolPayload(ModelCallPayload):
    name: str


class ToolStarted(ToolPayload):
    arguments: Json


class ToolProgress(ModelCallPayload):
    message: str


class ToolCompleted(ToolPayload):
    output: Json


class ToolFailed(ToolPayload, Failed):
    pass


class NodePayload(Record):
    node: str


class NodeStarted(NodePayload):
    kind: str
    target: str | None


class CheckpointSaved(NodePayload):
    checkpoint_id: str


class NodeCompleted(CheckpointSaved):
    output: Json
    skipped: bool


class NodeFailed(NodePayload, Failed):
    pass


class RouteSelected(NodePayload):
    route: Literal["run", "skip", "on_error", "retry", "repeat", "done", "max"]
    error: Failure | None = None


class ComponentChanged(Record):
    keys: list[str]
    """Those of the entry that differ."""


class RolloutMoved(Record):
    live: int
    """The revision that was live when the rollout started."""
    candidate: int
    percent: float
    reason: str | None = None
    author: str | None = None
    """`hotplug` for an automatic step."""


class ValidationFailed(Record):
    problems: list[Problem]


class AliasResolved(Record):
    target: str


class Resolving(Record):
    name: str


class ListenerFailed(Failed):
    event: str
    """The id of the event that it failed on."""


class Source(Record):
    source: str
    score: float


class Retrieved(Record):
    passages: list[Source]
    provider: str | None = None
    """With `model` and `usage`, it is there if the embedding provider counts tokens."""
    model: str | None = None
    usage: Usage | None = None


class Instantiating(Record):
    replica: str | None = None
    """Absent in process."""


class Empty(Record):
    """The envelope says it all."""


PAYLOADS: dict[type[Record], tuple[str, ...]] = {
    RunStarted: ("run.started", "run.resumed"),
    RunFailed: ("run.failed", "run.cancelled"),
    RunInterrupted: ("run.interrupted",),
    Waiting: ("run.waiting",),
    InterruptAnswered: ("interrupt.answered",),
    Started: ("agent.started", "graph.started"),
    Completed: ("run.completed", "agent.completed", "graph.completed"),
    Failed: ("agent.failed", "graph.failed"),
    Compacted: ("agent.compacted",),
    Withheld: ("agent.withheld",),
    Handoff: ("agent.handoff",),
    ModelStarted: ("model.started",),
    ModelDelta: ("model.delta", "model.reasoning"),
    ModelCompleted: ("model.completed",),
    ModelFailed: ("model.failed",),
    ToolStarted: ("tool.started",),
    ToolProgress: ("tool.progress",),
    ToolCompleted: ("tool.completed",),
    ToolFailed: ("tool.failed",),
    NodeStarted: ("graph.node_started",),
    NodeCompleted: ("graph.node_completed",),
    NodeFailed: ("graph.node_failed",),
    CheckpointSaved: ("graph.checkpoint_saved",),
    RouteSelected: ("graph.route_selected",),
    ComponentChanged: ("registry.component_registered", "registry.component_replaced", "registry.component_removed"),
    RolloutMoved: tuple(f"registry.rollout_{step}" for step in ("started", "widened", "promoted", "aborted")),
    ValidationFailed: ("registry.validation_failed",),
    AliasResolved: ("registry.alias_resolved",),
    Resolving: ("registry.resolve_started", "registry.resolve_completed", "registry.resolve_declined"),
    Empty: ("registry.lookup_started", "registry.lookup_completed"),
    Instantiating: ("registry.instantiate_started", "registry.instantiate_completed"),
    Retrieved: ("retrieval.completed",),
    ListenerFailed: ("listener.failed",),
}
"""The kinds of event that carry each type."""

TYPE_OF_KIND = {kind: payload for payload, kinds in PAYLOADS.items() for kind in kinds}


def parse(event: Event) -> Record | None:
    """The event's payload as its type, such as `ToolCompleted`.

    It is None for a kind that is not built in, and for a payload that lacks fields because it was redacted or was too
    large for a NATS message. `event.payload` has whatever there is.
    """
    payload_type = TYPE_OF_KIND.get(event.kind)
    if payload_type is None:
        return None
    try:
        return payload_type.model_validate(event.payload)
    except ValidationError:
        if event.payload.get("redacted") or "$ref" in event.payload:
            return None
        raise
