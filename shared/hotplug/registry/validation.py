"""Checks a whole set of entries, with no servers, no secrets and no user code."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from hotplug.extensions.facade import QUEUE_GATE
from hotplug.extensions.factories import FactoryRegistry
from hotplug.registry.baseline import Baseline, with_needs
from hotplug.registry.entries import Parsed, name_problems, parse, problems_of, resolved, type_of
from hotplug.types.base import Json
from hotplug.types.errors import (
    DuplicateComponent,
    HotplugError,
    InvalidManifest,
    LimitExceeded,
    MissingDependency,
    Problem,
    TypeMismatch,
    Unsupported,
    refusal,
    suggest,
)
from hotplug.types.ids import SECTION_OF, STORE_KINDS, kind_of, name_of
from hotplug.types.revisions import Entries, same
from hotplug.types.settings import Settings
from hotplug.types.specs import Descriptor, Entry, Need, Spec

MAX_SEARCHES = 20
"""Finding a near name, or a cycle, takes a pass over all components, so it is done for this many problems."""
_FAR_REACHING = {"alias", "event_publisher", *STORE_KINDS}
"""The kinds whose entries can be at odds with others that they do not need."""


def resolve(entries: Entries, component: str) -> str | None:
    """The id of the entry that `component` names, through an alias if need be."""
    if component in entries:
        return component
    target = entries.get(f"alias:{name_of(component)}", {}).get("target")
    return target if isinstance(target, str) and kind_of(target) == kind_of(component) and target in entries else None


def store_in_use(entries: Entries, kind: str) -> str | None:
    """The store named `default`, or else the only one."""
    if default := resolve(entries, f"{kind}:default"):
        return default
    stores = [component for component in entries if kind_of(component) == kind]
    return stores[0] if len(stores) == 1 else None


class Validator:
    """Finds what is wrong with each entry, and between entries.

    It remembers what it has parsed and found sound, so a change to one entry among thousands checks little else.
    """

    def __init__(self, factories: FactoryRegistry, settings: Settings, *, fleet: bool) -> None:
        self.factories = factories
        self.fleet = fleet
        self._settings = settings
        self._known: dict[str, Parsed] = {}
        self._baseline = Baseline()

    def spec(self, component: str, entry: Entry) -> Spec:
        """The entry's typed form, references unresolved. Raises with all of its problems."""
        parsed = self._parsed(component, entry)
        if parsed.problems or parsed.spec is None:
            raise refusal(parsed.problems)
        return parsed.spec

    def resolved(self, component: str, entry: Entry) -> Spec:
        """The typed form with each reference resolved here."""
        return resolved(component, entry, self.spec(component, entry))

    def needs(self, component: str, entry: Entry) -> list[Need]:
        """As far as the entry can be read."""
        return self._parsed(component, entry).needs

    def unknown_references(self, entries: Entries) -> Iterator[Problem]:
        """For the entries that a change puts. Those that are stored already may keep such text."""
        for component, entry in entries.items():
            yield from self._parsed(component, entry).unknown_references

    def forget_all_but(self, entries: Entries) -> None:
        for component in self._known.keys() - entries:
            del self._known[component]

    def _parsed(self, component: str, entry: Entry) -> Parsed:
        known = self._known.get(component)
        if known and known.entry is entry:
            return known
        if known and same(known.entry, entry):
            parsed = known._replace(entry=entry)
        else:
            parsed = self._parse(component, entry)
        self._known[component] = parsed
        return parsed

    def _parse(self, component: str, entry: Entry) -> Parsed:
        kind = kind_of(component)
        if kind not in SECTION_OF:
            return Parsed(entry, None, [], name_problems(component))
        try:
            model = self._model(kind, type_of(component, entry))
        except HotplugError as error:
            problem = error.problem(error.message, component, ["type"])
            return Parsed(entry, None, [], [*name_problems(component), problem])
        return parse(component, entry, model)

    def _model(self, kind: str, type_name: str) -> type[Spec]:
        if kind == "event_publisher" and not self._settings.queue:
            raise Unsupported(QUEUE_GATE)
        if not type_name:
            raise InvalidManifest(f"This key is required. One of: {', '.join(self.factories.types(kind))}.")
        model = self.factories.spec(kind, type_name)
        if model.in_memory and self.fleet:
            shared = ", ".join(name for name in self.factories.types(kind) if name != type_name)
            raise TypeMismatch(f"An in-memory store cannot serve a fleet. Use one of: {shared}.")
        return model

    def problems(self, entries: Entries, removed: Collection[str] = ()) -> list[Problem]:
        """All that is wrong with `entries` as a whole state."""
        limit = self._settings.max_components
        if len(entries) > limit:
            return [LimitExceeded.problem(f"{len(entries):,} components is over max_components ({limit:,}).")]
        differing = self._baseline.differing(entries)
        gone = self._baseline.entries.keys() - entries.keys()
        problems: list[Problem] = []
        if gone or not self._is_sound_around(entries, differing):
            problems += self._problems_among(entries, entries, removed)
            problems += [*_shadows(entries), *self._clashes(entries), *self._stores(entries)]
        if len(self._known) > len(entries):
            self.forget_all_but(entries)
        if not problems:
            needs = {each: {need.component for need in self.needs(each, entries[each])} for each in differing}
            self._baseline.move_to(entries, needs | {each: set() for each in gone})
        return problems

    def _is_sound_around(self, entries: Entries, differing: list[str]) -> bool:
        """Whether a look at what differs from the baseline, and at what that needs, proves all the entries sound."""
        if not self._baseline.entries:
            return False
        if any(kind_of(each) in _FAR_REACHING or f"alias:{name_of(each)}" in entries for each in differing):
            return False

        def needs_of(component: str) -> list[str | None]:
            return [resolve(entries, need.component) for need in self.needs(component, entries[component])]

        return not self._problems_among(with_needs(differing, needs_of), entries, ())

    def _problems_among(self, components: Iterable[str], entries: Entries, removed: Collection[str]) -> list[Problem]:
        """Their own problems, their needs that are missing, and the cycles between them."""
        problems: list[Problem] = []
        edges: dict[str, list[str]] = {}
        for component in components:
            parsed = self._parsed(component, entries[component])
            problems += parsed.problems
            for need in parsed.needs:
                found = resolve(entries, need.component)
                if not found:
                    problems.append(_missing(component, need, entries, removed, len(problems) < MAX_SEARCHES))
                elif not need.is_handoff:
                    edges.setdefault(component, []).append(found)
        return [*problems, *_cycles(edges)]

    def conflicts(self, entries: Entries, descriptors: Mapping[str, Json], changed: set[str]) -> list[Problem]:
        """What is wrong between entries and their dependencies, where either has changed."""

        def described(component: str) -> Descriptor | None:
            found = descriptors.get(resolve(entries, component) or "")
            return Descriptor.model_validate(found) if found else None

        differing = self._baseline.differing(entries)

        def around(ids: set[str]) -> list[str]:
            """At least the components that have these ids or need one of them."""
            return sorted(each for each in {*ids, *differing, *self._baseline.dependents(ids)} if each in entries)

        aliases = {each for each in changed if each.startswith("alias:")}
        for component in around(changed):
            if component.startswith("alias:") and str(entries[component].get("target")) in changed:
                aliases.add(component)
        touched = changed | {f"{kind}:{name_of(alias)}" for alias in aliases for kind in SECTION_OF}
        problems: list[Problem] = []
        for component in around(touched):
            parsed = self._parsed(component, entries[component])
            is_affected = component in changed or any(need.component in touched for need in parsed.needs)
            if parsed.spec and is_affected:
                problems += problems_of(component, parsed.spec.conflicts(described))
        return problems

    def _clashes(self, entries: Entries) -> Iterator[Problem]:
        earlier: dict[str, Spec] = {}
        for component, entry in entries.items():
            if component.startswith("event_publisher:") and (spec := self._parsed(component, entry).spec):
                yield from problems_of(component, spec.clashes(earlier))
                earlier[component] = spec

    def _stores(self, entries: Entries) -> Iterator[Problem]:
        """A fleet needs a store of every kind. In process, a kind that has no entry is kept in memory."""
        kinds = list(STORE_KINDS)
        if not self.fleet:
            present = {each.partition(":")[0] for each in entries}
            kinds = [kind for kind in kinds if kind in present]
        for kind in kinds:
            if not store_in_use(entries, kind):
                message = f"The engine needs one of {SECTION_OF[kind]}. Keep exactly one, or name one 'default'."
                yield MissingDependency.problem(message, f"{kind}:default")


def unmet(entries: Entries, descriptors: Mapping[str, Json], removed: Collection[str]) -> Iterator[Problem]:
    """An agent or a graph that is built in code shows what it needs only once it has been built."""
    edges: dict[str, list[str]] = {}
    for component, descriptor in descriptors.items():
        for need in descriptor.get("dependencies", ()):
            if found := resolve(entries, need):
                edges.setdefault(component, []).append(found)
            elif descriptor["type"] == "python":
                yield _missing(component, Need(need), entries, removed, search=True)
        for target in descriptor.get("handoffs", ()):
            if descriptor["type"] == "python" and not resolve(entries, target):
                yield _missing(component, Need(target), entries, removed, search=True)
    yield from _cycles(edges)


def _missing(component: str, need: Need, entries: Entries, removed: Collection[str], search: bool) -> Problem:
    kind = kind_of(need.component)
    alias = f"alias:{need.name}"
    target = str(entries.get(alias, {}).get("target"))
    if need.component in removed or alias in removed:
        message = f"It needs {need.component}, which this change removes. Remove or edit {component} as well."
    elif alias in entries and kind_of(target) != kind:
        return TypeMismatch.problem(f"It needs a {kind}, but {alias} points at {target}.", component, need.path)
    else:
        known = [name_of(other) for other in entries if kind_of(other) == kind] if search else []
        remedy = suggest(need.name, known) if known else "Add it."
        message = f"It needs {need.component}, which is not in {SECTION_OF[kind]}. {remedy}"
    return MissingDependency.problem(message, component, need.path)


def _cycles(edges: dict[str, list[str]]) -> Iterator[Problem]:
    inner: dict[str, list[str]] = {}  # Only a dependency that has dependencies of its own can be in a cycle.
    for component, needs in edges.items():
        if onward := [need for need in needs if need in edges]:
            inner[component] = onward
    for _ in range(MAX_SEARCHES):
        try:
            TopologicalSorter(inner).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            yield InvalidManifest.problem(f"These need each other: {' → '.join(cycle)}. Break the cycle.", cycle[0])
            del inner[cycle[0]]
        else:
            return


def _shadows(entries: Entries) -> Iterator[Problem]:
    for alias, entry in entries.items():
        if not alias.startswith("alias:"):
            continue
        twin = f"{kind_of(str(entry.get('target')))}:{name_of(alias)}"
        if twin in entries:
            yield DuplicateComponent.problem(f"{twin} has that name already. Rename one of them.", alias)
