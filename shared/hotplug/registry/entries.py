"""From one entry, as it was written, to its typed form and all that is wrong with it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pydantic import ValidationError

from hotplug.extensions import secrets
from hotplug.types.base import Json
from hotplug.types.errors import HotplugError, InvalidManifest, InvalidName, Problem, refusal
from hotplug.types.ids import check_component, kind_of
from hotplug.types.parsing import KeyPath, findings
from hotplug.types.revisions import CODE, PINS, RELOADED, REQUIREMENTS
from hotplug.types.specs import PUBLIC, VERBATIM, Entry, Need, Spec

IMPLIED_TYPES = {"agent": "agent", "graph": "graph", "alias": "alias", "schedule": "schedule", "plan": "plan"}
_NOT_IN_SPECS = ("type", CODE, REQUIREMENTS, PINS, RELOADED)
_LITERAL = "A secret must not be written here, even as a default. Use a reference: ${NAME} or ${file:/path}."
_UNKNOWN_FORM = (
    "This `${` starts no known reference. Write ${NAME}, ${NAME:-default} or ${file:/path}, "
    "or `$${` for the characters themselves."
)
_STAND_INS = (1, 1000)
"""Numbers to try in the place of a reference. One of them is within the range of nearly any key."""


class Parsed(NamedTuple):
    """An entry with all that can be known of it where its references are not resolved."""

    entry: Entry
    spec: Spec | None
    """References unresolved. Where keys are faulty it is the rest, if that is sound."""
    needs: list[Need]
    problems: list[Problem]
    unknown_references: Sequence[Problem] = ()
    """These refuse a change that puts the entry. In a stored revision such text stays as it is."""


def type_of(component: str, entry: Entry) -> str:
    return str(entry.get("type") or IMPLIED_TYPES.get(kind_of(component), ""))


def parse(component: str, entry: Entry, model: type[Spec]) -> Parsed:
    config = _config(entry)
    problems = name_problems(component)
    unknown = []
    for path, value in _settings(model, config):
        if secrets.is_literal_secret(path, value):
            problems.append(InvalidManifest.problem(_LITERAL, component, path))
        elif secrets.has_unknown_form(value):
            unknown.append(InvalidManifest.problem(_UNKNOWN_FORM, component, path))
    for path, _, stand_in in _number_references(model, config):
        config = _replaced(config, path, stand_in)

    try:
        spec = _typed(component, model, config)
    except HotplugError as error:
        rest, needs = _without_faults(model, config, error.problems)
        return Parsed(entry, rest, needs, [*problems, *error.problems], unknown)
    own = problems_of(component, spec.problems())
    return Parsed(entry, None if own else spec, list(spec.needs()), problems + own, unknown)


def _without_faults(model: type[Spec], config: Entry, faults: Iterable[Problem]) -> tuple[Spec | None, list[Need]]:
    """What the entry's sound keys say, so that one typo does not hide its other problems."""
    faulty = {problem.path[0] for problem in faults if problem.path}
    sound = {key: value for key, value in config.items() if key not in faulty}
    try:
        spec = model.model_validate(sound)
    except ValidationError:
        return None, []
    needs = [need for need in spec.needs() if need.path and need.path[0] in sound]
    return None if any(spec.problems()) else spec, needs


def resolved(component: str, entry: Entry, spec: Spec) -> Spec:
    """The typed form with each reference resolved here."""
    model = type(spec)
    written = config = _config(entry)
    numbers = list(_number_references(model, config))
    for path, text, _ in numbers:  # A number is no secret: masking it would hide that number everywhere.
        config = _replaced(config, path, secrets.resolve(text, secret=False))
    filled = dict(config)
    for key, value in config.items():
        marks = _marks(model, key)
        if VERBATIM not in marks:
            filled[key] = secrets.resolve(value, secret=PUBLIC not in marks)
    if filled == written:
        return spec
    spec = _typed(component, model, filled)
    if numbers and (problems := problems_of(component, spec.problems())):
        raise refusal(problems)
    return spec


def _number_references(model: type[Spec], config: Entry) -> Iterator[tuple[KeyPath, str, Json]]:
    """Each reference in a place that takes a number: its path, its text, and a value to check the entry with."""
    for path, text in _settings(model, config):
        if not isinstance(text, str) or not secrets.has_reference(text) or _fits(model, config, path, text):
            continue
        number = next((number for number in _STAND_INS if _fits(model, config, path, number)), None)
        if number is not None:
            default = secrets.with_defaults(text)
            yield path, text, number if secrets.has_reference(default) else default


def _fits(model: type[Spec], config: Entry, path: KeyPath, value: Json) -> bool:
    """Whether the model takes `value` at `path`, whatever else is wrong with the entry."""
    try:
        model.model_validate(_replaced(config, path, value))
    except ValidationError as error:
        return not any(_leads_to(fault["loc"], path) for fault in error.errors())
    return True


def _leads_to(location: KeyPath, path: KeyPath) -> bool:
    """Pydantic's location of a fault is the path to the value, with the names of a union's members in between."""
    remaining = iter(location)
    return all(key in remaining for key in path)


def _replaced(container: Json, path: KeyPath, value: Json) -> Json:
    """A copy of a mapping or a list, with `value` at `path`."""
    if not path:
        return value
    copy = container.copy()
    copy[path[0]] = _replaced(container[path[0]], path[1:], value)
    return copy


def name_problems(component: str) -> list[Problem]:
    try:
        check_component(component)
    except InvalidName as error:
        return [error.problem(error.message, component)]
    return []


def problems_of(component: str, problems: Iterable[Problem]) -> list[Problem]:
    return [problem.replace(component=component) for problem in problems]


def _typed(component: str, model: type[Spec], config: Entry) -> Spec:
    try:
        return model.model_validate(config)
    except ValidationError as error:
        faults = findings(model, error)
        raise refusal([InvalidManifest.problem(text, component, path) for path, text in faults]) from None


def _settings(model: type[Spec], config: Entry) -> Iterator[tuple[KeyPath, Json]]:
    """Every single value that may hold a reference or a secret, which is all but content such as instructions."""
    for key, value in config.items():
        if VERBATIM not in _marks(model, key):
            yield from secrets.scalars(value, (key,))


def _config(entry: Entry) -> Entry:
    """The keys that the spec reads. One with no value, as YAML gives for `tools:`, counts as left out."""
    return {key: value for key, value in entry.items() if value is not None and key not in _NOT_IN_SPECS}


def _marks(model: type[Spec], key: str) -> list[object]:
    field = model.model_fields.get(key)
    return field.metadata if field else []
