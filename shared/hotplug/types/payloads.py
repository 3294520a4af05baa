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
    """A stable name for the kind of error."""
    message: str
    """The cause and the remedy."""


class Failed(Record):
    """An agent or a graph has failed."""

    error: Failure
    """What went wrong."""


class RunStarted(Record):
    """The root run has begun, or goes on in a new attempt."""

    replica: str | None
    """The replica that works on it."""


class Positioned(Record):
    """The first event of a call that a graph's node makes says which of the node's calls it is."""

    index: int | None = None
    """Of the item, under `each`. It counts from 0."""
    round: int | None = None
    """Under `until`. It counts from 1."""


class Started(Positioned):
    """An agent or a graph has begun, as the root or as a child."""

    input: Json
    """What it was given."""


class Completed(Record):
    """The root run, an agent or a graph has ended with an output."""

    output: Json
    """Its result."""
    usage: Usage
    """The tokens that it used, children included."""


class RunFailed(Failed):
    """The root run has ended without an output."""

    usage: Usage
    """The tokens that it used, children included."""


class RunInterrupted(Record):
    """The run is paused until someone answers."""

    interrupts: list[Interrupt]
    """Every open question in its tree."""


class InterruptAnswered(Record):
    """A question has been answered."""

    id: str
    """The interrupt's id."""
    answer: Json
    """The answer."""


class Compacted(Record):
    """The oldest part of the history has been summarised, to fit the model's context."""

    turns: int
    """How many of the thread's turns the summary stands for."""
    messages: int
    """And how many of this run's messages."""


class Withheld(Failed):
    """The provider answered once a part of the history was left out."""

    count: int
    """How many pictures, files or turns are now left out. `error` is what the provider said while they were in."""


class Handoff(Record):
    """Another agent goes on with the conversation."""

    target: str
    """The id of the agent that goes on. The event's component is the one that hands off."""


class StepPayload(Record):
    """A `ctx.step` has begun, or has returned. Its result is in no event."""

    name: str
    """As it was given to `ctx.step`."""


class StepFailed(StepPayload, Failed):
    """A `ctx.step` has ended with an error."""


class ModelCallPayload(Record):
    call_id: str
    """The same in all events of one try of a model call, or of one tool call."""


class ModelStarted(ModelCallPayload):
    """A try of a model call has begun. Each try has its own `call_id`."""

    purpose: str | None = None
    """Set on a call that the engine makes for itself, such as a summary."""


class ModelDelta(ModelCallPayload):
    """A piece of a model's answer or of its reasoning. It counts only if its call reaches `model.completed`."""

    text: str
    """The piece."""


class ModelCompleted(ModelStarted):
    """The model has answered."""

    text: str
    """The whole answer."""
    tool_calls: list[ToolCall]
    """The calls that the model asks for."""
    model: str
    """The server's name for the model."""
    usage: Usage
    """The tokens that the call used."""
    raw: Json = None
    """The provider's own payload, where its entry asks for that."""


class ModelFailed(ModelStarted):
    """A try of a model call has failed."""

    error: Failure | None
    """What went wrong."""
    retry_in: float | None = None
    """Seconds until the next try, if the same provider is tried again."""
    model: str | None = None
    """The server's name for the model."""
    usage: Usage | None = None
    """Given, with `model`, if the provider reported tokens for this try."""


class ToolPayload(ModelCallPayload):
    name: str
    """The tool's name."""


class ToolStarted(ToolPayload, Positioned):
    """A tool call has begun."""

    arguments: Json
    """What the tool is given."""


class ToolProgress(ModelCallPayload):
    """A tool has called `ctx.progress`."""

    message: str
    """What it reported."""


class ToolCompleted(ToolPayload):
    """A tool has returned."""

    output: Json
    """Its result."""


class ToolFailed(ToolPayload, Failed, Positioned):
    """A tool call has ended with an error."""

    arguments: Json = None
    """Given if the call never started, as when it was refused or denied."""


class NodePayload(Record):
    node: str
    """The node's name."""


class NodeStarted(NodePayload):
    """A graph's node has begun. A skipped node has no such event."""

    kind: str
    """What the node does, such as `tool` or `ask`."""
    target: str | None
    """The tool, agent or graph that it runs."""


class CheckpointSaved(NodePayload):
    """A node's result has been stored."""

    checkpoint_id: str
    """Names the stored result."""


class NodeCompleted(CheckpointSaved):
    """A node has its result."""

    output: Json
    """That result."""
    skipped: bool
    """Whether its `if` did not hold."""


class NodeFailed(NodePayload, Failed):
    """A node has failed."""


class RouteSelected(NodePayload):
    """A node has decided how to go on. Where they apply, the payload also has `index`, `round` and `tries`."""

    route: Literal["run", "skip", "on_error", "retry", "repeat", "done", "max"]
    """`run` or `skip` for `if`; `repeat`, `done` or `max` for `until`; `retry`; or `on_error`."""
    error: Failure | None = None
    """The failure that led to this."""


class ComponentChanged(Record):
    """A change is committed. It is outside any run, and after a registry's crash it may come again with the same id."""

    keys: list[str]
    """The keys of the entry that differ."""


class RolloutMoved(Record):
    """A canary has taken a step. It is outside any run, and an abort has the level `warning`."""

    live: int
    """The revision that was live when the rollout started."""
    candidate: int
    """The revision that is being tried."""
    percent: float
    """Its share of new runs."""
    reason: str | None = None
    """Why the step was taken."""
    author: str | None = None
    """Who took it: `hotplug` for an automatic step."""


class ValidationFailed(Record):
    """A change was refused. It is outside any run."""

    problems: list[Problem]
    """Each of its faults."""


class AliasResolved(Record):
    """A run has looked up an alias. It has the level `debug`."""

    target: str
    """The id of the component that it points at."""


class Resolving(Record):
    """Resolvers are asked for a run-time tool. If none accepts it, `resolve_declined` has the level `warning`."""

    name: str
    """The tool's name."""


class ListenerFailed(Failed):
    """A listener or a transformer has raised or timed out."""

    event: str
    """The id of the event that it failed on."""


class Source(Record):
    source: str
    """The document that the passage is from."""
    score: float
    """Its cosine similarity to the query."""


class Retrieved(Record):
    """A search of documents has ended."""

    passages: list[Source]
    """What it found."""
    provider: str | None = None
    """With `model` and `usage`, it is there if the embedding provider counts tokens."""
    model: str | None = None
    """The embedding model."""
    usage: Usage | None = None
    """The tokens of the query."""


class Instantiating(Record):
    """A replica builds a component. It has the level `debug`."""

    replica: str | None = None
    """That replica. It is absent in process."""


class Empty(Record):
    """A run looks up the component that the envelope names. It has the level `debug`."""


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
    StepPayload: ("agent.step_started", "agent.step_completed"),
    StepFailed: ("agent.step_failed",),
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
