"""The registry's state, and changes to it."""

import json
from collections.abc import Iterable
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from hotplug.types.base import Json, Record, StrictModel
from hotplug.types.edits import Action, Edits
from hotplug.types.errors import Problem
from hotplug.types.gates import GateStatus
from hotplug.types.ids import STORE_KINDS, kind_of
from hotplug.types.migrations import MigrationProgress
from hotplug.types.rollouts import Canary, Rollout, RolloutStep
from hotplug.types.specs import Entry

Entries: TypeAlias = dict[str, Entry]
"""By component id."""

CODE = "$code"
"""The key under which an entry names its code bundle."""
REQUIREMENTS = "$requirements"
"""The key under which an entry lists the packages that its manifest asks for."""
PINS = "$pins"
"""The key for what the whole revision's requirements resolved to: `versions`, and the `bundle` with their hashes."""
RELOADED = "$reloaded"
"""The key whose change rebuilds an entry that is otherwise the same."""

Note = Annotated[str, Field(max_length=2000)]
Author = Annotated[str, Field(max_length=256)]


class Difference(Record):
    """How one component differs between two revisions."""

    component: str
    action: Action
    before: Entry | None = None
    after: Entry | None = None

    @property
    def keys(self) -> list[str]:
        """The keys that differ."""
        before = self.before or {}
        after = self.after or {}
        return [key for key in before | after if not same(before.get(key), after.get(key))]


class Migration(Record):
    """A move of the fleet's data to other stores. While the latest revision has one, runtimes write nothing."""

    id: str
    copier: str | None = None
    """The runtime that copies the data. A hold for a backup has none."""
    differences: tuple[Difference, ...] = ()
    """What is to change about the stores."""
    overwrite: bool = False
    """Whether data in the new stores that the fleet does not have may be deleted."""
    abandon_data: bool = False


def store_differences(differences: Iterable[Difference]) -> tuple[Difference, ...]:
    """Those of stores, and of the aliases that lead to one."""

    def is_of_store(each: Difference) -> bool:
        if kind_of(each.component) != "alias":
            return kind_of(each.component) in STORE_KINDS
        return any(kind_of(entry["target"]) in STORE_KINDS for entry in (each.before, each.after) if entry)

    return tuple(filter(is_of_store, differences))


class Change(StrictModel):
    """What a caller asks of the registry. All of it takes effect, or none."""

    put: Entries = {}
    """The entries to add or replace, by component id."""
    expect: Literal["any", "absent", "present"] = "any"
    """Whether the components in `put` may exist already."""
    remove: tuple[str, ...] = ()
    """The ids of components to remove."""
    reload: tuple[str, ...] = ()
    """The ids of components to build again."""
    prune: bool = False
    """Remove whatever is not in `put`."""
    rollback: Annotated[int, Field(ge=-1)] | None = None
    """Go back to this revision; -1 undoes the last change of entries."""
    canary: Canary | None = None
    """Commit it as a candidate, for a share of new runs."""
    step: RolloutStep | None = None
    """Widen, promote or abort the canary that is running."""
    locked: bool | None = None
    """Lock or unlock the registry."""
    hold: Migration | None = None
    """Holds the fleet still for this migration, in the place of any other."""
    migration: Literal["plan", "finish", "abort"] | None = None
    """`plan` is a dry run that lets stores move. `finish` commits the move, and `abort` lets the fleet go without."""
    migration_id: str | None = None
    """The migration that is meant. An abort may leave it out."""
    validate_only: bool = False
    """Stop before any replica is asked."""
    dry_run: bool = False
    """Stop before the commit."""
    abandon_data: bool = False
    """Go on even if stored data would be left behind."""
    force: bool = False
    """Pass replicas that refuse, as long as one runtime agrees."""
    message: Note | None = None
    """Why it is made."""
    author: Author | None = None
    """Who makes it, by their own account."""
    id: str | None = None
    """Makes a retry harmless."""
    progress_to: Annotated[str, Field(pattern=r"^_INBOX\.\S+$", max_length=256)] | None = None
    """An inbox that is sent a line of text as requirements are resolved and installed."""


def same(left: Json, right: Json) -> bool:
    """Stricter than `==`, for which 1 and true are alike."""
    return left is right or (left == right and repr(left) == repr(right))


def changed(entries: Entries, differences: Iterable[Difference]) -> Entries:
    entries = dict(entries)
    for each in differences:
        if each.after is None:
            entries.pop(each.component, None)
        else:
            entries[each.component] = each.after
    return entries


def digest_of(entries: Entries) -> str:
    """Identifies entries by their content. Run records store it, so the way it is computed must never change.

    It is the sum of the entries' own hashes, so their order does not count, and `digest_after` need only read a change.
    """
    return _as_digest(sum(_entry_hash(component, entry) for component, entry in entries.items()))


def digest_after(digest: str, differences: Iterable[Difference]) -> str:
    """The digest that entries have once they are `changed`."""
    total = int(digest, 16)
    for each in differences:
        if each.before is not None:
            total -= _entry_hash(each.component, each.before)
        if each.after is not None:
            total += _entry_hash(each.component, each.after)
    return _as_digest(total)


_DIGEST_JSON = json.JSONEncoder(skipkeys=True, default=lambda value: type(value).__name__)
"""Only in process can an entry hold an object. That has no content to read, and counts by its class."""


def _entry_hash(component: str, entry: Entry) -> int:
    """A reload changes no content. Nor does the order of an entry's own keys, though a deeper order may matter."""
    fields = [(key, entry[key]) for key in sorted(entry, key=str) if key != RELOADED]
    return int.from_bytes(sha256(_DIGEST_JSON.encode([component, fields]).encode()).digest())


def _as_digest(total: int) -> str:
    return f"{total % 2**128:032x}"


class RevisionInfo(Record):
    """A line of the registry's history."""

    number: int = 0
    time: datetime | None = None
    locked: bool = False
    migration: Migration | None = None
    differences: tuple[Difference, ...] = ()
    digest: str | None = None
    """Identifies its entries by their content. The history of release 0.1 has none."""
    message: str | None = None
    author: str | None = None
    rollback_to: int | None = None
    """The revision whose entries it brings back, if it is a rollback."""
    rollout: Rollout | None = None
    """The latest, whether or not it has ended."""
    candidate: tuple[Difference, ...] = ()
    """If it starts a rollout, how the candidate differs from the live revision. It then has no `differences`."""
    live: int | None = None
    """The revision that is live from here on, if that is not this one. Only rollouts set it."""

    @property
    def live_number(self) -> int:
        return self.number if self.live is None else self.live

    @property
    def running_rollout(self) -> Rollout | None:
        return self.rollout if self.rollout and self.rollout.state == "running" else None

    @property
    def rollout_step(self) -> Rollout | None:
        """The rollout, if this is one of its steps."""
        return self.rollout if self.rollout and self.rollout.step == self.number else None

    def is_same_commit(self, other: "RevisionInfo") -> bool:
        """A number alone does not tell, since a log that was lost gives its numbers out again."""
        return (self.number, self.time) == (other.number, other.time)


class HistoryEntry(RevisionInfo):
    edits: Edits = Edits()


class Revision(RevisionInfo):
    """The whole state after a change. Revision 0 is that of a new fleet, and is never stored."""

    entries: Entries = {}
    descriptors: dict[str, dict[str, Json]] = {}
    recent_changes: dict[str, int] = {}
    """The revisions that the last changes became, by their ids, so that a repeated request is recognised."""

    def as_named(self) -> "Revision":
        """What its number stands for in a run's record or a command: the candidate, if it starts a rollout."""
        if not self.candidate or self.rollout is None:
            return self
        entries = changed(self.entries, self.candidate)
        return self.replace(entries=entries, digest=self.rollout.candidate_digest, live=None)

    def info(self) -> RevisionInfo:
        return RevisionInfo(**{name: getattr(self, name) for name in RevisionInfo.model_fields})


class PrepareResult(Record):
    """One replica's answer to a proposed change."""

    replica: str
    service: str
    problems: tuple[Problem, ...] = ()
    stale: tuple[str, ...] = ()
    """The stores that the change points at an old copy of their data."""
    descriptors: dict[str, dict[str, Json]] = {}


class Applied(Record):
    """What came of a change."""

    revision: int
    """The live revision now; or the candidate, if the change has started a rollout."""
    committed: bool
    """False for a dry run, and when nothing differed."""
    differences: tuple[Difference, ...] = ()
    edits: Edits = Edits()
    verdicts: tuple[PrepareResult, ...] = ()
    rollout: Rollout | None = None
    """If the change is a step of one."""

    @classmethod
    def of(cls, committed: RevisionInfo) -> "Applied":
        return cls(
            revision=committed.number if committed.candidate else committed.live_number,
            committed=True,
            differences=committed.candidate or committed.differences,
            rollout=committed.rollout_step,
        )


class Diff(Record):
    """What applying a manifest would change."""

    revision: int
    """The one that it was compared with."""
    differences: tuple[Difference, ...] = ()
    edits: Edits = Edits()


class WorkerStatus(Record):
    """One of the processes in which a runtime or a publisher runs users' code."""

    id: str
    pid: int
    role: Literal["live", "candidate", "draining", "on_demand"]
    revisions: tuple[int, ...] = ()
    """Those that it has in use."""
    code: str | None = None
    """Identifies the version of the code that it has loaded, if it has any."""
    runs: int = 0
    memory: int = 0
    """Resident bytes; 0 where the system does not tell."""


class Replica(Record):
    """What a service process says of itself with each heartbeat."""

    service: str
    id: str
    revision: int = 0
    ready: bool = False
    problem: str | None = None
    """Why it is not ready."""
    stopping: bool = False
    runs: int = 0
    slots: int = 0
    draining: tuple[str, ...] = ()
    """Replaced components that runs in flight still hold."""
    workers: tuple[WorkerStatus, ...] = ()
    """The live one comes first."""
    details: dict[str, Json] = {}
    migration: MigrationProgress | None = None

    def is_still_for(self, migration: Migration) -> bool:
        """Whether it has seen that migration, and has stopped writing."""
        progress = self.migration
        return progress is not None and progress.id == migration.id and progress.stage != "stopping"


class FleetStatus(Record):
    """The replicas that are up, and the work that waits for them."""

    revision: int
    locked: bool
    migration: str | None = None
    """The id of the migration that holds the fleet still."""
    rollout: Rollout | None = None
    """The one that is running."""
    replicas: tuple[Replica, ...]
    may_lack_replicas: bool = False
    """True if NATS is unsteady, the scheduler did not answer, or it counts a runtime as alive that is not listed."""
    queued: int
    """Runs that wait for a slot, or for an earlier turn of their thread."""
    in_flight: int
    waiting: int = 0
    """Runs that are parked, and need no slot."""
    dead_letters: int
    shortages: tuple[str, ...] = ()
    """What is running out, what that holds back, and the remedy."""
    publishers: dict[str, dict[str, Json]] = {}
    providers: dict[str, GateStatus] = {}
    """Each chat provider's state, and how many runs wait for it."""
    rate_limits: dict[str, Json] = {}
    """The `rate_limit` of each chat provider whose entry has one."""
