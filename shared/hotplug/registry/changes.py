"""What a change does to the registry's state, and whether it may."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from secrets import token_hex

from hotplug.data.base import Json, utc_now
from hotplug.data.errors import (
    ComponentNotFound,
    DataLoss,
    DuplicateComponent,
    NotFound,
    Problem,
    RegistrationLocked,
    refusal,
    suggest,
)
from hotplug.data.ids import STORE_KINDS, kind_of
from hotplug.data.revisions import RELOADED, Change, Difference, Entries, Revision
from hotplug.data.specs import Entry
from hotplug.registry.validation import Validator, same, store_in_use

FLEET_STORES: Entries = {f"{kind}:default": {"type": "redis"} for kind in STORE_KINDS} | {
    "artifact_store:default": {"type": "jetstream"}
}


@dataclass(frozen=True)
class Proposal:
    """A valid state that no replica has seen yet."""

    base: Revision
    change: Change
    entries: Entries
    differences: tuple[Difference, ...]

    @property
    def locked(self) -> bool:
        return self.base.locked if self.change.locked is None else self.change.locked

    @property
    def is_empty(self) -> bool:
        """There is nothing to prepare or commit."""
        return self.change.validate_only or not (self.differences or self.locked != self.base.locked)

    @property
    def changed(self) -> set[str]:
        return {difference.component for difference in self.differences}

    @property
    def undescribed(self) -> list[str]:
        """The components for which the replicas must supply descriptors."""
        changed = self.changed
        return [each for each in self.entries if each in changed or each not in self.base.descriptors]

    def revision(self, validator: Validator, described: Mapping[str, Json], found: Sequence[Problem]) -> Revision:
        """The revision to commit, given what the replicas described and `found`. Raises if it may not be."""
        descriptors = {each: known for each in self.entries if (known := described.get(each) or self._kept(each))}
        problems = [
            *found,
            *validator.conflicts(self.entries, descriptors, self.changed),
            *self._abandoned(descriptors),
        ]
        if problems := [each for each in problems if not (self.change.abandon_data and each.code == DataLoss.code)]:
            raise refusal(problems)
        return Revision.model_construct(
            number=self.base.number + 1,
            time=utc_now(),
            recent_changes=dict(
                [*self.base.recent_changes.items(), (self.change.id or "", self.base.number + 1)][-100:]
            ),
            locked=self.locked,
            differences=self.differences,
            entries=self.entries,
            descriptors=descriptors,
        )

    def _kept(self, component: str) -> Json:
        return (
            self.base.descriptors.get(component)
            if self.base.entries.get(component) is self.entries[component]
            else None
        )

    def _abandoned(self, descriptors: Mapping[str, Json]) -> Iterator[Problem]:
        """Stores whose data nothing would reach any more, or that the engine would stop using."""
        for kind in STORE_KINDS:
            before = _identities(self.base.descriptors, kind)
            after = _identities(descriptors, kind)
            in_use = store_in_use(self.base.entries, kind)
            for store, identity in before.items():
                heir = store_in_use(self.entries, kind) if store == in_use else store
                if identity not in ([after.get(heir)] if heir in self.entries else after.values()):
                    message = (
                        "This change would leave the store's data behind. Point it at the same data, "
                        "copy the data over first, or pass --abandon-data."
                    )
                    yield DataLoss.problem(message, store)


def _identities(descriptors: Mapping[str, Json], kind: str) -> dict[str, str]:
    prefix = f"{kind}:"
    return {each: found["identity"] for each, found in descriptors.items() if each.startswith(prefix)}


async def starting_point(
    base: Revision, change: Change, defaults: Entries, read: Callable[[int], Awaitable[Revision]]
) -> Entries:
    """The entries that a change goes on top of."""
    if change.rollback is None:
        return defaults if change.prune else base.entries
    number = change.rollback
    if number < 0:
        latest = base
        while latest.number and not latest.differences:  # A lock or an unlock is nothing to roll back.
            latest = await read(latest.number - 1)
        number = latest.number - 1
    if not 0 <= number <= base.number:
        raise NotFound(
            f"There is no such revision to roll back to: the latest is {base.number}. See `hotplug history`."
        )
    return (await read(number)).entries


def propose(validator: Validator, base: Revision, change: Change, start: Entries) -> Proposal:
    """Applies `change` on top of its `starting_point`.

    Raises with every problem that can be found without building anything.
    """
    entries = {
        component: _unless_same(base.entries.get(component), new) for component, new in (start | change.put).items()
    }
    problems = list(_unexpected(base.entries, change))
    for component in change.reload:
        if component in entries:
            entries[component] = entries[component] | {RELOADED: token_hex(4)}
    for component in change.remove:
        entries.pop(component, None)
    differences = tuple(_differences(base.entries, entries))
    proposal = Proposal(base, change, entries, differences)
    if differences and base.locked and proposal.locked:
        raise RegistrationLocked("Registration is locked. Unlock it to make changes: hotplug unlock.")
    removed = {each.component: each for each in differences if each.action == "removed"}
    if problems := [
        *problems,
        *validator.problems(entries, removed),
        *validator.conflicts(entries, {}, proposal.changed),
    ]:
        raise refusal(problems)
    return proposal


def _unless_same(old: Entry | None, new: Entry) -> Entry:
    """The old entry, with its reload mark, where the new one says nothing else."""
    if old is None or old is new:
        return new
    return (
        old if same(*({key: entry[key] for key in sorted(entry) if key != RELOADED} for entry in (old, new))) else new
    )


def _unexpected(entries: Entries, change: Change) -> Iterator[Problem]:
    for component in change.put if change.expect == "absent" else ():
        if component in entries:
            yield DuplicateComponent.problem("It is already registered. Replace it, or apply it.", component)
    for component in (*(change.put if change.expect == "present" else ()), *change.remove, *change.reload):
        if component not in entries:
            alike = [each for each in entries if kind_of(each) == kind_of(component)] or entries
            yield ComponentNotFound.problem(f"It is not registered. {suggest(component, alike)}", component)


def _differences(before: Entries, after: Entries) -> Iterator[Difference]:
    for component in before | after:
        old, new = before.get(component), after.get(component)
        if old is not new:
            yield Difference(
                component=component,
                action="added" if old is None else "removed" if new is None else "replaced",
                before=old,
                after=new,
            )
