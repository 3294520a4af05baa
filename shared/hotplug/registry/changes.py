"""What a change does to the registry's state, and whether it may."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from secrets import token_hex

from hotplug.code.pins import pins_in, with_pins
from hotplug.code.requirements import problems_in_process
from hotplug.registry import holds, rollouts, safety
from hotplug.registry.baseline import with_needs
from hotplug.registry.validation import Validator, resolve, unmet
from hotplug.types.base import Json, utc_now
from hotplug.types.errors import (
    ComponentNotFound,
    DuplicateComponent,
    NotFound,
    Problem,
    RegistrationLocked,
    refusal,
    suggest,
)
from hotplug.types.ids import STORE_KINDS, kind_of
from hotplug.types.revisions import (
    RELOADED,
    Applied,
    Change,
    Difference,
    Entries,
    Migration,
    Revision,
    digest_after,
    digest_of,
    same,
)
from hotplug.types.rollouts import Rollout
from hotplug.types.specs import Entry

FLEET_STORES: Entries = {f"{kind}:default": {"type": "redis"} for kind in STORE_KINDS} | {
    "artifact_store:default": {"type": "jetstream"}
}
POSTGRES_STORES: Entries = {store: {"type": "postgres"} for store in FLEET_STORES}
"""What a new fleet has in their place where `HOTPLUG_POSTGRES_URL` is set."""
REMEMBERED_CHANGES = 100

ReadRevision = Callable[[int], Awaitable[Revision]]


@dataclass(frozen=True)
class Proposal:
    """The entries that a change would leave, once they are validated and before any replica has built them."""

    validator: Validator
    base: Revision
    change: Change
    entries: Entries
    differences: tuple[Difference, ...]
    implicit_stores_in_use: Callable[[], Sequence[str]] = tuple
    """In process, gives the kinds of store for which runs have used the runtime's own memory."""

    @property
    def locked(self) -> bool:
        return self.base.locked if self.change.locked is None else self.change.locked

    @property
    def migration(self) -> Migration | None:
        return holds.migration_after(self.base, self.change)

    @cached_property
    def rollout(self) -> Rollout | None:
        return rollouts.rollout_after(self.base, self.change, self.differences)

    @property
    def is_empty(self) -> bool:
        """There is nothing to prepare or commit."""
        base = self.base
        is_as_before = (self.locked, self.migration, self.rollout) == (base.locked, base.migration, base.rollout)
        return self.change.validate_only or (is_as_before and not self.differences)

    def not_committed(self) -> Applied:
        """The outcome of a dry run, or of a change that is empty."""
        return Applied(
            revision=self.base.live_number,
            committed=False,
            differences=() if self.is_empty else self.differences,
            rollout=self.base.rollout if self.change.step else None,
        )

    def outcome(self, revision: Revision) -> Applied:
        """The reply to the change, once its `revision` has been committed or, in a dry run, checked."""
        return self.not_committed() if self.change.dry_run else Applied.of(revision)

    @cached_property
    def changed(self) -> set[str]:
        return {difference.component for difference in self.differences}

    @property
    def removed(self) -> set[str]:
        return {each for each in self.changed if each not in self.entries}

    @property
    def to_examine(self) -> list[str]:
        """What replicas must check and describe: what changes, and the stores whose data bears on the change."""
        put = [each.component for each in self.differences if each.after is not None]
        known = self.base.descriptors
        unseen = [each for each in FLEET_STORES if each in self.entries and "identity" not in known.get(each, ())]
        components = put + unseen
        if any(map(self._bears_on_vectors, put)):
            components += [each for each in self.entries if each.startswith("embedding_store:")]
        return list(dict.fromkeys(components))

    def _bears_on_vectors(self, component: str) -> bool:
        needs = (need.component for need in self.validator.needs(component, self.entries[component]))
        return any(each.startswith("embedding_") for each in (component, *needs))

    def revision(self, described: Mapping[str, Json], found: Sequence[Problem] = ()) -> Revision:
        """The revision to commit, given what the replicas described and `found`. Raises if it may not be."""
        if found:
            raise refusal(found)
        base = self.base
        number = base.number + 1
        removed = self.removed
        descriptors = {**base.descriptors, **described}
        for component in removed:
            descriptors.pop(component, None)
        recent_changes = [*base.recent_changes.items(), (self.change.id or "", number)]
        revision = Revision.model_construct(
            number=number,
            time=utc_now(),
            recent_changes=dict(recent_changes[-REMEMBERED_CHANGES:]),
            locked=self.locked,
            migration=self.migration,
            differences=self.differences,
            digest=digest_after(base.digest or digest_of(base.entries), self.differences),
            message=self.change.message,
            author=self.change.author,
            rollback_to=self.change.rollback,
            rollout=self.rollout,
            live=rollouts.live_after(base, self.rollout, self.differences),
            entries=self.entries,
            descriptors=descriptors,
        )
        problems = list(unmet(self.entries, self._to_recheck(descriptors, described), removed))
        problems += safety.mixed_default_stores(revision)
        problems += self.validator.conflicts(self.entries, descriptors, self.changed)
        if not self.change.abandon_data:
            problems += self._losses(revision, described)
        if problems:
            raise refusal(problems)
        if self.change.canary and self.differences:
            live = {"entries": base.entries, "descriptors": base.descriptors, "digest": base.digest}
            return revision.replace(candidate=self.differences, differences=(), **live)
        return revision

    def _to_recheck(self, descriptors: Mapping[str, Json], described: Mapping[str, Json]) -> Mapping[str, Json]:
        """The descriptors whose needs may be unmet now. Only a removal or an alias takes from those that stay."""
        if self.removed or any(kind_of(each) == "alias" for each in self.changed):
            return descriptors

        def needs_of(component: str) -> list[str | None]:
            return [resolve(self.entries, need) for need in descriptors.get(component, {}).get("dependencies", ())]

        return {each: descriptors[each] for each in with_needs(described, needs_of) if each in descriptors}

    def _losses(self, revision: Revision, described: Mapping[str, Json]) -> Iterator[Problem]:
        if self.change.migration not in ("plan", "finish"):
            yield from safety.abandoned(self.base, revision)
        yield from safety.displaced(self.base, revision, self.implicit_stores_in_use())
        for store, descriptor in described.items():
            if models := descriptor.get("models"):
                yield from safety.foreign_vectors(self.base, revision, store, set(models))


async def with_rollback_target(base: Revision, change: Change, read: ReadRevision) -> Change:
    """Gives a rollback that is to undo the last change the number of the revision before that.

    If that change was a canary, there is no more to undo than the canary, even if it has just withdrawn itself.
    """
    if change.rollback != -1:
        return change
    while base.number:
        undone = base
        if undone.rollout_step and not undone.differences:
            return change.replace(rollback=undone.live_number)
        base = await read(base.number - 1)
        if any(each.action != "replaced" or each.keys != [RELOADED] for each in undone.differences):
            return change.replace(rollback=base.live_number)  # A lock, an unlock or a reload is nothing to undo.
    raise NotFound("There is nothing to roll back: no change has been applied yet.")


async def starting_point(base: Revision, change: Change, read: ReadRevision) -> Entries:
    """The entries that a change goes on top of. A rollback must have its target."""
    if rollout := rollouts.finishes(base, change):
        return (await revision_named(rollout.candidate_revision, base, read)).entries
    if change.rollback is None:
        return (await read(0)).entries if change.prune else base.entries
    return (await revision_named(change.rollback, base, read)).entries


async def revision_named(number: int | None, head: Revision, read: ReadRevision) -> Revision:
    """The revision that a person means by that number. By default the live one."""
    if number is None:
        return head.replace(number=head.live_number)
    if number > head.number:
        raise NotFound(f"There is no revision {number}: the latest is {head.number}. See `hotplug history`.")
    return (await read(number)).as_named()


def propose(validator: Validator, base: Revision, change: Change, start: Entries, pins: Json = None) -> Proposal:
    """Applies `change` on top of its `starting_point`. Without new `pins`, requirements keep those that they had.

    Raises with every problem that can be found without building anything.
    """
    wanted = _wanted(validator, change, start)
    pins = pins or pins_in(start) or pins_in(base.entries)
    if pins:
        wanted = with_pins(wanted, pins)
    old = base.entries
    written = (each for each, entry in wanted.items() if old.get(each) is not entry)
    entries = wanted | {each: _unless_same(old.get(each), wanted[each]) for each in written}
    mark = {RELOADED: token_hex(4)}  # The same for all, so that those from one file go on sharing its module.
    for component in entries.keys() & change.reload:
        entries[component] = entries[component] | mark
    proposal = Proposal(validator, base, change, entries, tuple(_differences(old, entries)))
    if proposal.differences and base.locked and proposal.locked:
        raise RegistrationLocked("Registration is locked. Unlock it to make changes: hotplug unlock.")
    holds.check(base, change, proposal.differences, in_fleet=validator.fleet)
    problems = list(_unexpected(base.entries, change))
    if change.canary:
        problems += rollouts.not_for_canary(proposal.differences)
    problems += validator.unknown_references(change.put)
    if not validator.fleet:
        problems += problems_in_process(change.put)
    problems += validator.problems(entries, proposal.removed)
    problems += validator.conflicts(entries, {}, proposal.changed)
    if problems:
        raise refusal(problems)
    return proposal


def _wanted(validator: Validator, change: Change, start: Entries) -> Entries:
    entries = start | change.put
    for component in change.remove:
        entries.pop(component, None)
    built_in = f"{kind_of(str(change.put.get('alias:default', {}).get('target')))}:default"
    is_unwritten = built_in in FLEET_STORES and built_in not in change.put
    if is_unwritten and entries.get(built_in) in (FLEET_STORES[built_in], POSTGRES_STORES[built_in]):
        del entries[built_in]  # A default store that nobody wrote gives way to an alias of that name.
    if not validator.fleet:  # A manifest may count on a fleet's default stores. In process they are in memory.
        needed = {need.component for each, entry in change.put.items() for need in validator.needs(each, entry)}
        for store in sorted(needed & FLEET_STORES.keys()):
            if not any(kind_of(each) == kind_of(store) for each in entries):
                entries[store] = {"type": "memory"}
    return entries


def _unless_same(old: Entry | None, new: Entry) -> Entry:
    """The old entry, with its reload mark, where the new one says nothing else."""
    if old is None:
        return new
    if same(old, new):
        return old
    alike = all(same(old.get(key), new.get(key)) for key in old | new if key != RELOADED)
    return old if alike else new


def _unexpected(entries: Entries, change: Change) -> Iterator[Problem]:
    """The components that exist though the change expects them not to, and the other way round."""
    must_exist = [*change.remove, *change.reload]
    if change.expect == "present":
        must_exist = [*change.put, *must_exist]
    elif change.expect == "absent":
        for component in change.put:
            if component in entries:
                yield DuplicateComponent.problem("It is already registered. Replace it, or apply it.", component)
    for component in must_exist:
        if component not in entries:
            alike = [each for each in entries if kind_of(each) == kind_of(component)] or entries
            yield ComponentNotFound.problem(f"It is not registered. {suggest(component, alike)}", component)


def _differences(before: Entries, after: Entries) -> Iterator[Difference]:
    for component in before | after:
        old = before.get(component)
        new = after.get(component)
        if old is new:
            continue
        if old is None:
            yield Difference(component=component, action="added", after=new)
        elif new is None:
            yield Difference(component=component, action="removed", before=old)
        else:
            yield Difference(component=component, action="replaced", before=old, after=new)
