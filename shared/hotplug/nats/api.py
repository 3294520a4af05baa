"""Every request that the services answer, under `<namespace>.api.`. A refusal is `{"error": {"code", "message"}}`."""

from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Annotated, Generic, TypeVar

from pydantic import ConfigDict, Field

from hotplug.manifest.export import Export
from hotplug.registry.diff import DiffRequest
from hotplug.types import requests as r
from hotplug.types.backtests import Case, CaseProgress, RunCase, Trial
from hotplug.types.base import Json, Record, StrictModel
from hotplug.types.budgets import Budgets, BudgetsRequest
from hotplug.types.errors import ErrorInfo
from hotplug.types.revisions import Applied, Change, Diff, FleetStatus, HistoryEntry
from hotplug.types.rollouts import RolloutReport
from hotplug.types.runs import EventPage, MessagePage, RunInfo, RunPage
from hotplug.types.schedules import Schedules
from hotplug.types.specs import Descriptor
from hotplug.types.steps import Execution
from hotplug.types.struct import Struct
from hotplug.types.threads import ListThreads, ThreadPage
from hotplug.types.traffic import TrafficReport, TrafficRequest
from hotplug.types.usage import UsageReport, UsageRequest

Q = TypeVar("Q", bound=Record)
A = TypeVar("A", bound=Record | Struct)


@dataclass(frozen=True)
class Endpoint(Generic[Q, A]):
    """One request: its name in the subject, the types of its body and its reply, and what it does."""

    name: str
    request: type[Q]
    reply: type[A]
    summary: str
    _: KW_ONLY
    read_only: bool = False
    """It changes nothing that is stored, so it is answered even during a migration or a backup."""
    long_running: bool = False
    """It may take minutes, so its caller listens for the replica's pulse meanwhile. See `hotplug.nats.pulse`."""

    @property
    def service(self) -> str:
        return "registry" if self.name.startswith("registry.") else "runtime"


class Refusal(Record):
    """The reply to a request that has failed."""

    error: ErrorInfo


class RunIds(Record):
    run_ids: list[str]


class Deleted(Record):
    runs: int


class Forgotten(Record):
    runs: int
    """How many were deleted."""
    more: bool = False
    """There was too much for one request. Send it again."""


class TurnCount(Record):
    turns: int
    """How many were dropped, or copied."""


class Executions(Record):
    executions: list[Execution]


class ArtifactNames(Record):
    names: list[str]


class Data(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    data: bytes
    """In base64, with the URL-safe alphabet."""


class PartRequest(StrictModel):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    index: Annotated[int, Field(ge=0)]


class MessageRequest(StrictModel):
    seq: Annotated[int, Field(ge=1)]
    """From the queue's acknowledgement."""


class Target(Record):
    component: str | None


class Components(Record):
    components: list[Descriptor]
    revision: int
    next: str | None = None


class Revisions(Record):
    revisions: list[HistoryEntry]


class DeadLetter(Record):
    """An invoke that could not start a run, and why."""

    seq: int = 0
    run_id: str
    time: datetime
    subject: str
    error: ErrorInfo
    body: str
    """With its `context` and any secrets masked, and bytes that are not UTF-8 escaped. Lists show 2,000 characters."""
    size: int


class DeadLetters(Record):
    dead_letters: list[DeadLetter]


GET_RUN = Endpoint("runs.get", r.RunRequest, RunInfo, "A run's status, output and error.", read_only=True)
READ_EVENTS = Endpoint("runs.events", r.ReadEvents, EventPage, "A page of a run's stored events.", read_only=True)
CANCEL = Endpoint("runs.cancel", r.RunRequest, RunInfo, "Cancels a queued, running or paused run, with its children.")
RESUME = Endpoint("runs.resume", r.Resume, RunInfo, "Answers some or all of a paused run's interrupts.")
DELETE_RUN = Endpoint(
    "runs.delete", r.RunRequest, Deleted, "Deletes a run that is not active, and all that it stored.", long_running=True
)
RETRY = Endpoint("runs.retry", r.Retry, RunInfo, "Carries on a failed or cancelled run as a new one.")
SIGNAL = Endpoint("runs.signal", r.SendSignal, RunInfo, "Delivers a signal, which is kept until the run reads it.")
SCORE = Endpoint("runs.score", r.ScoreRun, RunInfo, "Attaches feedback to a run: a number from 0 to 1.")
LIST_RUNS = Endpoint(
    "runs.list", r.ListRuns, RunPage, "The root runs that match every filter, newest first.", read_only=True
)
ADMIT = Endpoint("runs.admit", MessageRequest, RunInfo, "Gives a queued invoke its record now.")
TARGET = Endpoint("runs.target", r.NameRequest, Target, "Whether a name is an agent's or a graph's.", read_only=True)
EXECUTIONS = Endpoint(
    "runs.executions", r.RunRequest, Executions, "A run's tool calls, with their durations.", read_only=True
)
ARTIFACTS = Endpoint(
    "runs.artifacts", r.RunRequest, ArtifactNames, "The artifacts of a run, or of its thread.", read_only=True
)
ARTIFACT = Endpoint("runs.artifact", r.ArtifactRequest, Data, "One artifact.", read_only=True)
LIST_THREADS = Endpoint(
    "threads.list", ListThreads, ThreadPage, "The threads of a tenant or a user, the latest first.", read_only=True
)
THREAD_RUNS = Endpoint("threads.runs", r.ThreadRuns, RunPage, "A thread's runs, newest first.", read_only=True)
THREAD_MESSAGES = Endpoint(
    "threads.messages", r.ThreadMessages, MessagePage, "A thread's history, oldest first.", read_only=True
)
REWIND = Endpoint(
    "threads.rewind", r.Rewind, TurnCount, "Drops a turn and the later ones, and cancels their runs.", long_running=True
)
FORK = Endpoint("threads.fork", r.Fork, TurnCount, "Copies the turns before one to a new thread.", long_running=True)
DELETE_THREAD = Endpoint(
    "threads.delete", r.ThreadRequest, Deleted, "Deletes a thread and all that its runs stored.", long_running=True
)
FORGET = Endpoint(
    "forget", r.Forget, Forgotten, "Cancels and erases all that a tenant or a user owns.", long_running=True
)
CANCEL_REVISION = Endpoint(
    "revisions.cancel", r.RevisionRequest, RunIds, "Cancels every unfinished run of a revision.", long_running=True
)
SCHEDULES = Endpoint(
    "schedules.list", r.EmptyRequest, Schedules, "The schedules, with their next ticks.", read_only=True
)
USAGE = Endpoint(
    "usage", UsageRequest, UsageReport, "Runs, tokens and cost, added up by one dimension.", read_only=True
)
TRAFFIC = Endpoint(
    "traffic", TrafficRequest, TrafficReport, "Runs, failures, latency and cost over time.", read_only=True
)
BUDGETS = Endpoint("budgets", BudgetsRequest, Budgets, "How much of their budgets tenants have used.", read_only=True)
EXPORT_CASE = Endpoint("backtests.case", r.RunRequest, Case, "A run that has ended, as a case for backtests.")
RUN_CASE = Endpoint("backtests.run", RunCase, CaseProgress, "Runs one case on a trial, with no effects, and compares.")
TRIAL = Endpoint("registry.trial", Change, Trial, "Stores the revision that a change would make, to be backtested.")
CHANGE = Endpoint("registry.change", Change, Applied, "Makes one change on every replica.", long_running=True)
COMPONENTS = Endpoint("registry.components", r.ListComponents, Components, "Descriptors, sorted by id.", read_only=True)
COMPONENT = Endpoint("registry.component", r.ComponentRequest, Descriptor, "One descriptor.", read_only=True)
HISTORY = Endpoint(
    "registry.history", r.History, Revisions, "Revisions with their differences, newest first.", read_only=True
)
DIFF = Endpoint("registry.diff", DiffRequest, Diff, "What a change would do. It runs no code.", read_only=True)
EXPORT = Endpoint(
    "registry.export", r.ExportRevision, Export, "A revision as a manifest, with its files.", read_only=True
)
ROLLOUT = Endpoint(
    "registry.rollout", r.EmptyRequest, RolloutReport, "The latest rollout, with its two sides.", read_only=True
)
STATUS = Endpoint("registry.status", r.EmptyRequest, FleetStatus, "The replicas and the queue.", read_only=True)
DEAD_LETTERS = Endpoint(
    "registry.dead_letters", r.History, DeadLetters, "Invokes that could not start, newest first.", read_only=True
)

ENDPOINTS: list[Endpoint[Json, Json]] = [value for value in list(vars().values()) if isinstance(value, Endpoint)]

PART = "parts.get"
"""Takes `PartRequest`, and answers with the raw bytes of that part of a reply that came by reference."""
