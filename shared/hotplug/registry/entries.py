"""From one entry, as it was written, to its typed form and all that is wrong with it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from pydantic import ValidationError

from hotplug.extensions import secrets
from hotplug.types.errors import HotplugError, InvalidManifest, InvalidName, Problem, refusal
from hotplug.types.ids import check_component, kind_of
from hotplug.types.parsing import findings
from hotplug.types.revisions import CODE, RELOADED
from hotplug.types.specs import PUBLIC, VERBATIM, Entry, Need, Spec

IMPLIED_TYPES = {"agent": "agent", "graph": "graph", "alias": "alias"}
_LITERAL = "A secret must not be written here. Use a reference: ${NAME} or ${file:/path}."


class Parsed(NamedTuple):
    entry: Entry
    spec: Spec | None
    """References unresolved. Where keys are faulty it is the rest, if that is sound."""
    needs: list[Need]
    problems: list[Problem]


def type_of(component: str, entry: Entry) -> str:
    return str(entry.get("type") or IMPLIED_TYPES.get(kind_of(component), ""))


def parse(component: str, entry: Entry, model: type[Spec]) -> Parsed:
    config, spec = _config(entry), None
    problems = [*name_problems(component), *_literal_secrets(component, config, model)]
    try:
        spec = _typed(component, model, config)
    except HotplugError as error:
        problems += error.problems
        faulty = {problem.path[0] for problem in error.problems if problem.path}
        config = {key: value for key, value in config.items() if key not in faulty}
        with suppress(ValidationError):  # So that one typo does not hide the entry's other problems.
            spec = model.model_validate(config)
        needs = [need for need in spec.needs() if need.path and need.path[0] in config] if spec else []
        return Parsed(entry, spec if spec and not any(spec.problems()) else None, needs, problems)
    own = problems_of(component, spec.problems())
    return Parsed(entry, None if own else spec, list(spec.needs()), problems + own)


def resolved(component: str, entry: Entry, spec: Spec) -> Spec:
    """The typed form with each reference resolved here."""
    config = _config(entry)
    filled = {
        key: value
        if VERBATIM in (marks := _marks(type(spec), key))
        else secrets.resolve(value, secret=PUBLIC not in marks)
        for key, value in config.items()
    }
    return spec if filled == config else _typed(component, type(spec), filled)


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


def _literal_secrets(component: str, config: Entry, model: type[Spec]) -> Iterator[Problem]:
    for key, value in config.items():
        for path in () if VERBATIM in _marks(model, key) else secrets.literal_secrets(value, (key,)):
            yield InvalidManifest.problem(_LITERAL, component, path)


def _config(entry: Entry) -> Entry:
    """The keys that the spec reads. One with no value, as YAML gives for `tools:`, counts as left out."""
    return {key: value for key, value in entry.items() if value is not None and key not in ("type", CODE, RELOADED)}


def _marks(model: type[Spec], key: str) -> list[object]:
    field = model.model_fields.get(key)
    return field.metadata if field else []
