"""A rollout: a candidate revision that gets a share of the new runs, beside the live revision."""

from collections import Counter
from datetime import datetime
from typing import Annotated, Literal, TypeAlias

from pydantic import ConfigDict, Field, PositiveInt

from hotplug.types.base import Record, StrictModel
from hotplug.types.durations import Duration

Percent = Annotated[float, Field(gt=0, le=100)]
SideName: TypeAlias = Literal["live", "candidate"]

AUTO_STEPS = (25, 50, 100)


class Auto(StrictModel):
    """What a rollout waits for at each step before it moves on by itself."""

    runs: PositiveInt = 200
    """Of the candidate."""
    time: Duration = 300.0


class Canary(StrictModel):
    """Makes a change a candidate, for that share of new runs."""

    percent: Percent
    auto: Auto | None = None


class RolloutStep(StrictModel):
    """Moves the rollout that is running."""

    action: Literal["promote", "abort"]
    percent: Percent | None = None
    """The share to widen to. A promotion without one makes the candidate the live revision."""
    candidate: PositiveInt | None = None
    """If it is given, the step is refused unless this is the rollout's candidate."""


class Rollout(Record):
    """The state of a rollout. Each step appends it to the revision log again."""

    id: str
    state: Literal["running", "promoted", "aborted"] = "running"
    percent: float
    """The share of new runs that the candidate gets, or last got."""
    auto: Auto | None = None
    live_revision: int
    """The one that was live when it started."""
    live_digest: str | None
    candidate_revision: int
    candidate_digest: str
    new_targets: tuple[str, ...] = ()
    """The agents and graphs that only the candidate has. It gets all their runs."""
    started: datetime
    step: int
    """The number of its last step in the history."""
    updated: datetime
    """The time of that step."""
    reason: str | None = None
    """Why that step was taken."""


class Sum(Record):
    """Some numbers, added up."""

    model_config = ConfigDict(frozen=False)

    count: int = 0
    total: float = 0

    def add(self, total: float, count: int = 1) -> None:
        self.count += count
        self.total += total

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None


class Tally(Record):
    """How some runs have ended. Tallies from several workers add up."""

    model_config = ConfigDict(frozen=False)

    runs: int = 0
    failed: int = 0
    tool_errors: int = 0
    """Runs in which a tool call ended with an error."""
    bad: int = 0
    """Runs that failed, or had a tool's error, or both."""
    cost_usd: Sum = Field(default_factory=Sum)
    """Of the runs whose models have prices."""
    latency: Counter[int] = Field(default_factory=Counter)
    """A histogram of active time. See `hotplug.types.latency`."""
    scores: dict[str, Sum] = Field(default_factory=dict)

    def add_score(self, name: str, total: float, count: int = 1) -> None:
        self.scores.setdefault(name, Sum()).add(total, count)

    def add(self, other: "Tally") -> None:
        self.runs += other.runs
        self.failed += other.failed
        self.tool_errors += other.tool_errors
        self.bad += other.bad
        self.cost_usd.add(other.cost_usd.total, other.cost_usd.count)
        self.latency.update(other.latency)
        for name, scores in other.scores.items():
            self.add_score(name, scores.total, scores.count)


class Tallies(Record):
    """All that has been counted in a rollout, by one worker or by all of them."""

    live: Tally = Field(default_factory=Tally)
    candidate: Tally = Field(default_factory=Tally)
    earlier: Tally = Field(default_factory=Tally)
    """The live revision's last runs before the rollout."""
    runs_by_step: Counter[int] = Field(default_factory=Counter)
    """How many of the candidate's runs ended at each step."""

    def of(self, side: SideName) -> Tally:
        return self.live if side == "live" else self.candidate

    def add(self, other: "Tallies") -> None:
        self.live.add(other.live)
        self.candidate.add(other.candidate)
        self.earlier.add(other.earlier)
        self.runs_by_step.update(other.runs_by_step)


class Score(Record):
    mean: float
    count: int


class Side(Record):
    """How one revision's runs have ended during a rollout."""

    revision: int
    runs: int
    failed: int
    tool_errors: int
    """Runs in which a tool call ended with an error."""
    bad: int
    """Runs that failed, or had a tool's error, or both."""
    p50_seconds: float | None
    """The median of their active time, to within 5%."""
    p95_seconds: float | None
    cost_usd: float | None
    """The mean cost of a run."""
    scores: dict[str, Score]


class RolloutReport(Rollout):
    """A rollout, with its two revisions side by side."""

    live: Side
    candidate: Side
    earlier: Side
    """The live revision's last runs before the rollout. Their bad runs count with those of `live`."""
    runs_at_step: int
    """How many of the candidate's runs have ended since the last step."""
