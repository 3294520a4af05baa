"""What a change may do during a rollout, and what it does to that rollout.

Each step of a rollout is an append to the revision log, and so a compare-and-set. The entries of the log's head stay
those of the live revision until the candidate is promoted. The first step holds the candidate, as its differences.
"""

from collections.abc import Iterator, Sequence
from secrets import token_hex

from hotplug.types.base import utc_now
from hotplug.types.errors import ChangeRefused, Conflict, InvalidRequest, NotFound, Problem, RegistrationLocked
from hotplug.types.ids import STORE_KINDS, kind_of, name_of
from hotplug.types.revisions import Change, Difference, Revision, digest_after, digest_of
from hotplug.types.rollouts import Canary, Rollout, RolloutStep

SHARED_KINDS = {*STORE_KINDS, "event_publisher", "plan", "schedule"}
"""Both sides of a rollout use the same components of these kinds."""
NO_ROLLOUT = "There has been no rollout. Start one with `hotplug apply FILE --canary 5`."


def check_allowed(base: Revision, change: Change) -> None:
    """Raises unless a change that is to be committed fits the state of the rollout."""
    edits_entries = bool(change.put or change.remove or change.reload or change.prune)
    if change.step and (edits_entries or change.canary or change.rollback is not None):
        raise InvalidRequest("A step of a rollout cannot be part of another change. Send it by itself.")
    if change.canary and (change.abandon_data or change.rollback is not None or change.migration):
        raise InvalidRequest("A canary cannot abandon data, migrate it or roll back. Do that without --canary.")
    only_checks = change.validate_only or (change.dry_run and not change.migration)
    rollout = base.running_rollout
    if rollout and edits_entries and not only_checks:
        raise Conflict(
            f"Revision {rollout.candidate_revision} is being rolled out, at {rollout.percent:g}%. "
            "Finish that first with `hotplug promote`, or withdraw it with `hotplug abort`."
        )


def not_for_canary(differences: Sequence[Difference]) -> Iterator[Problem]:
    """The differences that a candidate may not have."""
    for each in differences:
        kinds = {kind_of(each.component)}
        if kinds == {"alias"}:
            kinds = {kind_of(str(entry.get("target"))) for entry in (each.before, each.after) if entry}
        if kinds & SHARED_KINDS:
            cause = "Stores, publishers, plans and schedules cannot differ between the live revision and a candidate."
            remedy = "Apply this first, without --canary."
            if each.action == "replaced" and all(key.startswith("$") for key in each.keys):
                remedy = "Its code or packages change. Give it a manifest of its own, or apply without --canary."
            yield ChangeRefused.problem(f"{cause} {remedy}", each.component)


def finishes(base: Revision, change: Change) -> Rollout | None:
    """The rollout whose candidate the change makes live, if it does."""
    step = change.step
    return base.running_rollout if step and step.action == "promote" and step.percent is None else None


def rollout_after(base: Revision, change: Change, differences: Sequence[Difference]) -> Rollout | None:
    """The latest rollout once the change is made. It is that of `base` unless the change takes a step."""
    if change.canary and differences:
        return _started(base, change.canary, differences).replace(reason=change.message)
    rollout = base.rollout
    if change.step:
        rollout = _after_step(base, change.step)
    elif change.rollback is not None and base.running_rollout:
        rollout = base.running_rollout.replace(state="aborted")
    if rollout is None or rollout == base.rollout:
        return base.rollout
    return rollout.replace(step=base.number + 1, updated=utc_now(), reason=change.message)


def _started(base: Revision, canary: Canary, differences: Sequence[Difference]) -> Rollout:
    live_digest = base.digest or digest_of(base.entries)
    now = utc_now()
    return Rollout(
        id=token_hex(8),
        percent=canary.percent,
        auto=canary.auto,
        live_revision=base.live_number,
        live_digest=live_digest,
        candidate_revision=base.number + 1,
        candidate_digest=digest_after(live_digest, differences),
        new_targets=tuple(_new_targets(base, differences)),
        started=now,
        step=base.number + 1,
        updated=now,
    )


def _new_targets(base: Revision, differences: Sequence[Difference]) -> Iterator[str]:
    for each in differences:
        if each.before is None and each.after is not None:
            kind = kind_of(each.component)
            name = name_of(each.component)
            if kind == "alias":
                kind = kind_of(str(each.after.get("target")))
            if kind in ("agent", "graph") and not {f"{kind}:{name}", f"alias:{name}"} & base.entries.keys():
                yield f"{kind}:{name}"


def _after_step(base: Revision, step: RolloutStep) -> Rollout:
    """A step that has been taken already changes nothing."""
    rollout = base.rollout
    if rollout is None:
        raise NotFound(NO_ROLLOUT)
    candidate = rollout.candidate_revision
    if step.candidate not in (None, candidate):
        raise Conflict(f"The latest rollout is that of revision {candidate}, not {step.candidate}.")
    if step.action == "abort":
        if rollout.state == "promoted":
            raise Conflict(f"Revision {candidate} has been promoted already. To undo that: hotplug rollback.")
        return rollout.replace(state="aborted")
    if rollout.state == "aborted":
        raise Conflict(f"Revision {candidate} was withdrawn. {rollout.reason or ''}".strip() + " Apply it again.")
    if rollout.state == "promoted" or step.percent == rollout.percent:
        return rollout
    if base.locked:
        raise RegistrationLocked("Registration is locked. Unlock it to promote the candidate: hotplug unlock.")
    if step.percent is None:
        return rollout.replace(state="promoted", percent=100.0)
    if step.percent < rollout.percent:
        raise Conflict(f"The candidate has {rollout.percent:g}% already, and a share only grows. See `hotplug abort`.")
    return rollout.replace(percent=step.percent)


def live_after(base: Revision, rollout: Rollout | None, differences: Sequence[Difference]) -> int | None:
    """The revision that is live after a change. None if that is the change itself, as it is outside a rollout."""
    if rollout is None or (rollout.state != "running" and rollout.step <= base.number):
        return None
    if rollout.state == "promoted":
        return rollout.candidate_revision
    if rollout.state == "aborted" and differences:  # A rollback to a revision before the live one.
        return None
    return rollout.live_revision
