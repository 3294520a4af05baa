"""Evaluators, and the view of a run that they are given."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from hotplug.types.base import Json, StrictModel
from hotplug.types.errors import ErrorInfo
from hotplug.types.messages import NO_USAGE, Message, Usage
from hotplug.types.runs import Status
from hotplug.types.specs import VERBATIM, Need, Spec


class RecordedCall(StrictModel):
    """A call of a tool, or a `ctx.step`, and what came of it."""

    kind: Literal["tool", "step", "other"] = "tool"
    """`other` is a call that reached no tool: one of an agent, a handoff or a caller's tool, or one that middleware
    answered."""
    name: str
    arguments: Json = {}
    """As the run's events show them. A step has none."""
    digest: str | None = None
    """Stands for the real arguments, where events hide some of them."""
    output: Json = None
    error: ErrorInfo | None = None
    finished: bool = True
    """False if the run ended before the call did."""
    sensitive: bool = False
    """Whether events hide its output."""


class Outcome(StrictModel):
    """What a run did, how it ended and what it took."""

    status: Status = "completed"
    output: Json = None
    error: ErrorInfo | None = None
    calls: list[RecordedCall] = []
    """In order, those of child runs included."""
    usage: Usage = NO_USAGE
    cost_usd: float | None = None
    """None if a model has no price."""
    seconds: float = 0
    """Active time, without waits."""
    scores: dict[str, float] = {}


class EvaluatedRun(Outcome):
    """What an evaluator is given."""

    run_id: str
    component: str
    input: Json
    context: Json = None
    history: list[Message] = []
    """The messages of the thread's earlier turns."""


class Judge(Spec):
    """An evaluator that has a model answer a question about a run."""

    model: str = "default"
    """A chat provider."""
    question: Annotated[str, Field(min_length=1), VERBATIM]
    """Word it so that yes is good: yes scores 1, and no scores 0."""

    def needs(self) -> Iterator[Need]:
        yield Need(f"chat_provider:{self.model}", ("model",))
