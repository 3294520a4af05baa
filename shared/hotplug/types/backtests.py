"""A backtest's cases, its requests and its report."""

from datetime import datetime
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import AwareDatetime, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from hotplug.types.base import Json, Record, StrictModel
from hotplug.types.evaluation import Outcome, RecordedCall
from hotplug.types.ids import RunId
from hotplug.types.messages import Turn
from hotplug.types.run_filter import RunFilter
from hotplug.types.runs import Invoke

Verdict: TypeAlias = Literal["same", "changed", "failed", "unrecorded"]
Token = Annotated[str, Field(pattern=r"^[\w-]{1,128}$")]


class RecordedQuestion(StrictModel):
    """A question or an approval that a run paused with."""

    payload: Json
    """As the run's events show it, without a `call_id`."""
    answer: Json = None
    answered: AwareDatetime | None = None
    """None if nobody answered."""


class RecordedSignal(StrictModel):
    """A signal that a run has read."""

    name: str
    value: Json = None
    sent: AwareDatetime


class Case(StrictModel):
    """A past run, with all that is needed to run it again. It is one line in a file of cases."""

    format: Literal[1] = 1
    run_id: RunId
    component: str
    started: AwareDatetime
    invoke: Invoke
    summary: str = ""
    """Of the thread's turns before those in `history`."""
    history: list[Turn] = []
    questions: list[RecordedQuestion] = []
    signals: list[RecordedSignal] = []
    outcome: Outcome


class Comparison(Record):
    """One run as it was, beside the same run on the trial. The outcomes leave their calls out."""

    run_id: str
    component: str
    verdict: Verdict
    old: Outcome
    new: Outcome
    calls_dropped: list[RecordedCall] = []
    """Those that only the old run made, without their results."""
    calls_added: list[RecordedCall] = []
    old_evaluator_errors: dict[str, str] = {}
    new_evaluator_errors: dict[str, str] = {}
    spent_usd: float | None = None
    """On the new run and on judges. None if a model has no price."""

    @property
    def has_regressed(self) -> bool:
        return self.verdict == "failed" and self.old.status == "completed"


class Trial(Record):
    """A revision that is stored only to be backtested. It has no number, and is never live."""

    id: str


class RunCase(StrictModel):
    """Asks for one case to be run on a trial. While the reply has no `comparison`, ask again with its `worker`."""

    id: Token
    """Chosen by the caller, and the same each time that it asks."""
    trial: Token
    """The id that `registry.trial` gave."""
    run_id: RunId | None = None
    """A run that the fleet still has."""
    case: Case | None = None
    """In place of `run_id`: a case that was exported."""
    worker: Token | None = None
    """While a reply has no `comparison`, ask again with its `worker`."""

    @model_validator(mode="after")
    def _has_one_case(self) -> Self:
        if (self.run_id is None) == (self.case is None):
            raise ValueError("Give either `run_id` or `case`.")
        return self


class CaseProgress(Record):
    """How far a case has come, and which worker has it."""

    worker: str
    comparison: Comparison | None = None
    is_gone: bool = False
    """The run has expired or was deleted since it was chosen."""

    @property
    def is_done(self) -> bool:
        return self.is_gone or self.comparison is not None


class BacktestOptions(StrictModel):
    """Which runs a backtest takes, and what it holds them to."""

    filters: RunFilter = RunFilter()
    """Those of `runs.list`. Without a `status`, the runs that have completed or failed."""
    sample: PositiveInt | None = None
    """Only so many, chosen at random. The same runs give the same sample."""
    tolerance: NonNegativeFloat = 0.05
    """How far an evaluator's mean may fall."""
    max_cost: PositiveFloat | None = None
    """In US dollars. No run starts that is expected to take the backtest over it."""
    concurrency: Annotated[int, Field(ge=1, le=256)] = 32
    """How many runs go on at once."""


class Measure(Record):
    """The mean of one measure over the runs that have it on both sides."""

    runs: int
    old: float
    new: float
    difference: float
    margin: float | None
    """The true difference lies within this much of `difference`, with 95% confidence. None for a single run."""


class BacktestReport(Record):
    """What a backtest found. `same`, `changed`, `failed` and `unrecorded` add up to `runs`."""

    runs: int
    same: int
    changed: int
    failed: int
    unrecorded: int
    regressed: int
    """Of those that failed, how many had completed."""
    skipped: int
    """Chosen, but not run: they were gone by then, or the cap on cost was reached."""
    passed: bool
    failures: list[str]
    """Why it did not pass."""
    notes: list[str]
    spent_usd: float | None
    measures: dict[str, Measure]
    """`input_tokens`, `output_tokens`, `cost_usd` and `seconds`, for a run."""
    scores: dict[str, Measure]
    """By evaluator."""
    results: list[Comparison]
    finished: datetime

    def assert_passed(self) -> None:
        if not self.passed:
            raise AssertionError("\n".join(self.failures))
