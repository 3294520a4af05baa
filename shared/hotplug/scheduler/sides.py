"""Which side of a rollout a run is on: the live revision's or the candidate's."""

from hashlib import blake2b
from typing import Protocol

from hotplug.types.base import encode
from hotplug.types.rollouts import Rollout, SideName
from hotplug.types.runs import RunRecord


class RunObserver(Protocol):
    """Is told what becomes of runs while a rollout is running. No method waits or raises."""

    def ended(self, record: RunRecord) -> None: ...

    def could_not_start(self) -> None:
        """A run had to go to the live revision, because the candidate could not be built."""

    def scored(self, record: RunRecord, name: str, value: float) -> None:
        """`record` is the run's from before it got that feedback."""


class Sides:
    """A worker's view of the latest rollout."""

    def __init__(self) -> None:
        self.rollout: Rollout | None = None
        self.observer: RunObserver | None = None
        """Set only while the rollout is running."""

    def follow(self, rollout: Rollout | None, observer: RunObserver) -> None:
        self.rollout = rollout
        self.observer = observer if rollout and rollout.state == "running" else None

    def new_target(self, name: str) -> str | None:
        """The id of the agent or graph with that name or id, if only the candidate has it."""
        if self.rollout is None or self.rollout.state != "running":
            return None
        for component in (name, f"agent:{name}", f"graph:{name}"):
            if component in self.rollout.new_targets:
                return component
        return None

    def moved(self, record: RunRecord) -> RunRecord | None:
        """The record on its side's revision, for a run that is about to start and must change sides first.

        A run takes the candidate's side at its first claim. It keeps that, unless it has yet to start when the
        candidate is withdrawn or turns out not to build. A retry keeps the revision that it has, or gets the live one.
        """
        rollout = self.rollout
        if rollout is None or record.status != "queued" or record.origin or record.abort:
            return None
        if record.revision is None:
            if rollout.state == "running" and takes_candidate(rollout, record):
                return record.replace(revision=rollout.candidate_revision, revision_digest=rollout.candidate_digest)
        elif not record.attempt and side_of(rollout, record) == "candidate":
            if rollout.state == "aborted":
                return record.replace(revision=None, revision_digest=None, unbuildable_since=None)
            if rollout.state == "running" and record.unbuildable_since:
                return record.replace(revision=rollout.live_revision, revision_digest=rollout.live_digest)
        return None


def takes_candidate(rollout: Rollout, record: RunRecord) -> bool:
    """By a hash of the run's user, or else its thread or id. So a person stays on one side as the share grows."""
    if record.component in rollout.new_targets:
        return True
    if side := chosen_side(record):
        return side == "candidate"
    who = [record.tenant, record.user] if record.user else record.thread_key or record.run_id
    place = int.from_bytes(blake2b(encode([rollout.id, who]), digest_size=8).digest()) / 2**64
    return 100 * place < rollout.percent or rollout.percent == 100


def chosen_side(record: RunRecord) -> SideName | None:
    """The side that the run's invoke asks for. Such a run is no fair sample of either."""
    return record.invoke.side if record.invoke else None


def side_of(rollout: Rollout, record: RunRecord) -> SideName | None:
    """None for a run of neither revision."""
    if (record.revision, record.revision_digest) == (rollout.candidate_revision, rollout.candidate_digest):
        return "candidate"
    return "live" if record.revision_digest == rollout.live_digest else None
