"""Checks a whole set of entries, with no servers, no secrets and no user code."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from pydantic import ValidationError

from hotplug.data.base import Json
from hotplug.data.errors import (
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
from hotplug.data.forms import findings
from hotplug.data.ids import SECTION_OF, STORE_KINDS, check_component, kind_of, name_of
from hotplug.data.revisions import CODE, RELOADED, Entries
from hotplug.data.settings import Settings
from hotplug.data.specs import PUBLIC, VERBATIM, Descriptor, Entry, Need, Spec
from hotplug.extensions import secrets
from hotplug.extensions.facade import QUEUE_GATE
from hotplug.extensions.factories import FactoryRegistry

IMPLIED_TYPES = {"agent": "agent", "graph": "graph", "alias": "alias"}


def type_of(component: str, entry: Entry) -> str:
    return str(entry.get("type") or IMPLIED_TYPES.get(kind_of(component), ""))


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
    """It remembers each entry's spec and needs, so a change to one entry among thousands parses only that one."""

    def __init__(self, factories: FactoryRegistry, settings: Settings, *, fleet: bool) -> None:
        self.factories = factories
        self._settings = settings
        self._fleet = fleet
        self._known: dict[str, tuple[Entry, Spec, list[Need]]] = {}

    def spec(self, component: str, entry: Entry) -> Spec:
        """The entry's typed form, references unresolved. Raises with all of its problems."""
        return self._parsed(component, entry)[1]

    def needs(self, component: str, entry: Entry) -> list[Need]:
        return self._parsed(component, entry)[2]

    def _parsed(self, component: str, entry: Entry) -> tuple[Entry, Spec, list[Need]]:
        known = self._known.get(component)
        if known is None or (known[0] is not entry and not same(known[0], entry)):
            spec = self._parse(component, entry)
            known = self._known[component] = (entry, spec, list(spec.needs()))
        return known

    def resolved(self, component: str, entry: Entry) -> Spec:
        """The typed form with each reference resolved here."""
        spec = self.spec(component, entry)
        config = _config(entry)
        resolved = {
            key: value
            if VERBATIM in (marks := _marks(type(spec), key))
            else secrets.resolve(value, secret=PUBLIC not in marks)
            for key, value in config.items()
        }
        return spec if resolved == config else self._typed(component, type(spec), resolved)

    def _parse(self, component: str, entry: Entry) -> Spec:
        model = self._model(component, entry)
        config = _config(entry)
        problems = [
            InvalidManifest.problem(
                "A secret must not be written here. Use a reference: ${NAME} or ${file:/path}.", component, path
            )
            for key, value in config.items()
            if VERBATIM not in _marks(model, key)
            for path in secrets.literal_secrets(value, (key,))
        ]
        try:
            spec = self._typed(component, model, config)
        except HotplugError as error:
            raise refusal([*error.problems, *problems]) from None
        if problems := [*problems, *_of(component, spec.problems())]:
            raise refusal(problems)
        return spec

    def _model(self, component: str, entry: Entry) -> type[Spec]:
        path: tuple[str, ...] = ()
        try:
            kind = kind_of(check_component(component))
            if kind == "event_publisher" and not self._settings.queue:
                raise Unsupported(QUEUE_GATE)
            path = ("type",)
            if not (type_name := type_of(component, entry)):
                raise InvalidManifest(f"This key is required. One of: {', '.join(self.factories.types(kind))}.")
            model = self.factories.spec(kind, type_name)
            if model.in_memory and self._fleet:
                shared = ", ".join(name for name in self.factories.types(kind) if name != type_name)
                raise TypeMismatch(f"An in-memory store cannot serve a fleet. Use one of: {shared}.")
        except HotplugError as error:
            raise refusal([error.problem(error.message, component, path)]) from None
        return model

    @staticmethod
    def _typed(component: str, model: type[Spec], config: Entry) -> Spec:
        try:
            return model.model_validate(config)
        except ValidationError as error:
            faults = findings(model, error)
            raise refusal([InvalidManifest.problem(text, component, path) for path, text in faults]) from None

    def problems(self, entries: Entries, removed: Mapping[str, object] = {}) -> list[Problem]:
        """All that is wrong with `entries` as a whole state."""
        if len(entries) > (most := self._settings.max_components):
            return [LimitExceeded.problem(f"{len(entries):,} components is over max_components ({most:,}).")]
        problems: list[Problem] = []
        edges: dict[str, list[str]] = {}
        for component, entry in entries.items():
            try:
                needs = self.needs(component, entry)
            except HotplugError as error:
                problems += error.problems
                continue
            for need in needs:
                if found := resolve(entries, need.component):
                    edges.setdefault(component, []).append(found)
                else:
                    problems.append(_missing(component, need, entries, removed))
        self._known = {component: known for component, known in self._known.items() if component in entries}
        return [*problems, *_cycles(edges), *_shadows(entries), *self._stores(entries)]

    def conflicts(self, entries: Entries, descriptors: Mapping[str, Json], changed: set[str]) -> list[Problem]:
        """What is wrong between valid entries and their dependencies, where either has changed."""

        def described(component: str) -> Descriptor | None:
            found = descriptors.get(resolve(entries, component) or "")
            return Descriptor.model_validate(found) if found else None

        names = {name_of(component) for component in changed}  # By name, so that aliases count.
        names |= {
            name_of(alias)
            for alias, entry in entries.items()
            if kind_of(alias) == "alias" and entry["target"] in changed
        }
        return [
            problem
            for component, (_, spec, needs) in self._known.items()
            if component in entries and (component in changed or any(need.name in names for need in needs))
            for problem in _of(component, spec.conflicts(described))
        ]

    def _stores(self, entries: Entries) -> Iterator[Problem]:
        for kind in STORE_KINDS:
            if not store_in_use(entries, kind) and (self._fleet or any(kind_of(each) == kind for each in entries)):
                message = f"The engine needs one of {SECTION_OF[kind]}. Keep exactly one, or name one 'default'."
                yield MissingDependency.problem(message, f"{kind}:default")


def same(left: Entry | None, right: Entry | None) -> bool:
    """Stricter than `==`, for which 1 and true are alike."""
    return left is right or (left == right and repr(left) == repr(right))


def _config(entry: Entry) -> Entry:
    """The keys that the spec reads. One with no value, as YAML gives for `tools:`, counts as left out."""
    return {key: value for key, value in entry.items() if value is not None and key not in ("type", CODE, RELOADED)}


def _marks(model: type[Spec], key: str) -> list[object]:
    field = model.model_fields.get(key)
    return field.metadata if field else []


def _of(component: str, problems: Iterator[Problem]) -> list[Problem]:
    return [problem.model_copy(update={"component": component}) for problem in problems]


def _missing(component: str, need: Need, entries: Entries, removed: Mapping[str, object]) -> Problem:
    kind, alias = kind_of(need.component), f"alias:{need.name}"
    if need.component in removed or alias in removed:
        message = f"It needs {need.component}, which this change removes. Remove or edit {component} as well."
    elif alias in entries and kind_of(target := str(entries[alias].get("target"))) != kind:
        return TypeMismatch.problem(f"It needs a {kind}, but {alias} points at {target}.", component, need.path)
    else:
        known = (name_of(other) for other in entries if kind_of(other) == kind)
        message = f"It needs {need.component}, which is not in {SECTION_OF[kind]}. {suggest(need.name, known)}"
    return MissingDependency.problem(message, component, need.path)


def _cycles(edges: dict[str, list[str]]) -> Iterator[Problem]:
    while True:
        try:
            TopologicalSorter(edges).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            yield InvalidManifest.problem(f"These need each other: {' → '.join(cycle)}. Break the cycle.", cycle[0])
            del edges[cycle[0]]
        else:
            return


def _shadows(entries: Entries) -> Iterator[Problem]:
    for alias, entry in entries.items():
        if alias.startswith("alias:") and (twin := f"{kind_of(str(entry.get('target')))}:{name_of(alias)}") in entries:
            yield DuplicateComponent.problem(f"{twin} has that name already. Rename one of them.", alias)
