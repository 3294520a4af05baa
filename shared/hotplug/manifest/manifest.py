"""A manifest: entries by section, the code that they name, and where each was written."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from pydantic import ValidationError

from hotplug.code.bundles import Bundle
from hotplug.code.importer import Importer
from hotplug.code.packing import Disk
from hotplug.code.versions import has_file_target
from hotplug.events.listeners import flush
from hotplug.extensions.facade import Extensions
from hotplug.extensions.factories import FactoryRegistry, Host
from hotplug.manifest import code_section
from hotplug.manifest.code_section import ManifestCode
from hotplug.manifest.overlays import Overlays
from hotplug.registry.builder import ComponentBuilder
from hotplug.registry.changes import FLEET_STORES, Proposal, propose
from hotplug.registry.component_set import ComponentSet
from hotplug.registry.diff import DiffRequest
from hotplug.registry.entries import type_of
from hotplug.registry.validation import Validator
from hotplug.types.base import Json
from hotplug.types.errors import HotplugError, InvalidManifest, Problem, refusal, suggest
from hotplug.types.ids import KIND_OF, SECTION_OF, kind_of, name_of
from hotplug.types.parsing import KeyPath, read
from hotplug.types.revisions import Change, Diff, Entries, Revision
from hotplug.types.settings import Settings
from hotplug.types.specs import Spec

File: TypeAlias = str | PathLike[str]
ManifestLike: TypeAlias = "Manifest | Mapping[str, Any] | File | Sequence[File]"

T = TypeVar("T")


class Manifest:
    """The components that a file or a mapping describes, with the Python code that they name.

    Apply it to a fleet or a `Registry`, check it with `validate`, or build it in process with `into_extensions`.
    Mistakes are collected as it is read, and are raised together, each with its line, when it is used.
    """

    def __init__(
        self, sections: Mapping[str, Any] | None = None, folder: Path | str = ".", *, disk: Disk | None = None
    ) -> None:
        """From sections as data. The files that targets name are read now, relative to `folder`."""
        self.entries: Entries = {}
        self.bundles: dict[str, Bundle] = {}
        self.files: set[Path] = set()
        """All that it was read from."""
        self.problems: list[Problem] = []
        """Those found in reading it. `validate` finds the rest."""
        self._code = ManifestCode(Path(folder).resolve(), disk or Disk(), self.files, self.problems)
        self._source: Overlays | None = None
        self._add_sections(sections)

    @classmethod
    def of(cls, given: ManifestLike) -> "Manifest":
        """From a file's path, a list of them, or sections as a mapping."""
        if isinstance(given, Manifest):
            return given
        return cls(given) if isinstance(given, Mapping) else cls.load(given)

    @classmethod
    def load(
        cls, file: File | Sequence[File], factories: FactoryRegistry | None = None, *, disk: Disk | None = None
    ) -> Self:
        """Reads a YAML or JSON file. Of several, later ones override earlier, and paths are relative to the first."""
        files = [Path(file)] if isinstance(file, str | PathLike) else list(map(Path, file))
        if not files:
            raise InvalidManifest("The list of manifest files is empty. Name one at least.")
        manifest = cls(folder=files[0].parent, disk=disk)
        manifest._source = Overlays(files, disk)
        manifest.files.update(each.resolve() for each in files)
        manifest.problems += manifest._source.problems
        manifest._add_sections(manifest._source.value)
        manifest._respell(manifest._source, factories or FactoryRegistry.installed())
        return manifest

    def _add_sections(self, sections: Json) -> None:
        sections = sections or {}
        if not isinstance(sections, Mapping):
            self.problems.append(InvalidManifest.problem("A manifest is a mapping of sections, such as `agents:`."))
            return
        if code := sections.get(code_section.SECTION):
            self._code.read_section(code)
        for section, entries in sections.items():
            if section == code_section.SECTION:
                continue
            if str(section).startswith(("x-", "$")):  # A place for anchors, and `$schema`.
                continue
            if section not in KIND_OF:
                message = f"Unknown section. {suggest(str(section), [*KIND_OF, code_section.SECTION])}"
                self.problems.append(InvalidManifest.problem(message, path=[section]))
            elif not isinstance(entries or {}, Mapping):
                message = "A section is a mapping from names to entries, not a list or a value."
                self.problems.append(InvalidManifest.problem(message, path=[section]))
            else:
                for name, entry in (entries or {}).items():
                    self._add(f"{KIND_OF[section]}:{name}", entry, {})
        self.bundles = self._code.attach(self.entries)

    def add(self, component: str, entry: Json, **options: Json) -> None:
        """Adds or replaces an entry: a mapping, a spec such as `Agent(…)`, or for an alias its target."""
        self._add(component, entry, options)
        if has_file_target(component, self.entries.get(component, {})):
            self.bundles = self._code.attach(self.entries)

    def _add(self, component: str, entry: Json, options: Mapping[str, Json]) -> None:
        if isinstance(entry, Spec):
            entry = entry_of(component, entry, FactoryRegistry.installed())
        elif isinstance(entry, str) and kind_of(component) == "alias":
            entry = {"target": entry}
        if not isinstance(entry or {}, Mapping):
            message = "An entry is a mapping of keys to values, such as {type: python, target: 'tools.py:search'}."
            self.problems.append(InvalidManifest.problem(message, component))
            return
        self.entries[component] = _copied({**(entry or {}), **options})
        self._code.add(component, self.entries[component])

    def _respell(self, source: Overlays, factories: FactoryRegistry) -> None:
        """Where text is wanted, `model: 1.10` means the text "1.10"."""
        spelt: dict[str, dict[KeyPath, str]] = {}
        for path, spelling in source.spellings.items():
            if len(path) > 2:
                spelt.setdefault(f"{KIND_OF.get(str(path[0]))}:{path[1]}", {})[path[2:]] = spelling
        for component in spelt.keys() & self.entries.keys():
            entry = self.entries[component]
            for fault in _faults(component, entry, factories):
                for end in range(1, len(fault) + 1):  # A fault's path may go on with the name of a union's member.
                    if fault[:end] in spelt[component]:
                        _replace_unless_null(entry, fault[:end], spelt[component][fault[:end]])

    @contextmanager
    def _located(self) -> Iterator[None]:
        """Gives the problems of an error raised inside their file and line, and adds those found in reading."""
        try:
            yield
        except HotplugError as error:
            if not error.problems:
                raise
            raise self._refusal(error.problems) from None

    def _refusal(self, problems: Sequence[Problem]) -> HotplugError:
        faulty = {(problem.component, problem.path) for problem in self.problems if problem.component}
        problems = [*self.problems, *(each for each in problems if (each.component, each.path) not in faulty)]
        return refusal(sorted(map(self._locate, problems), key=lambda problem: problem.line or 0))

    def _locate(self, problem: Problem) -> Problem:
        is_about_other_entry = problem.component and problem.component not in self.entries
        if self._source is None or (is_about_other_entry and problem not in self.problems):
            return problem
        path = tuple(problem.path)
        if problem.component:
            path = (*_place(problem.component), *path)
        file, line = self._source.place(path)
        return problem.replace(file=problem.file or file, line=problem.line or line)

    async def send(self, to: Callable[[Change, Mapping[str, Bundle]], Awaitable[T]], **fields: Json) -> T:
        """Makes it a `Change`. One that could not be read whole is only validated, so all problems show at once."""
        change = read(Change, fields).replace(put=self.entries, validate_only=bool(self.problems))
        with self._located():
            applied = await to(change, self.bundles)
        self.check_read()
        return applied

    async def compare(self, to: Callable[[DiffRequest], Awaitable[Diff]], *, prune: bool) -> Diff:
        with self._located():
            found = await to(DiffRequest(put=self.entries, prune=prune, bundles=self.bundles))
        self.check_read()
        return found

    def validate(self, factories: FactoryRegistry | None = None) -> Entries:
        """The entries that a new fleet would have, or raises with every problem. It needs no servers or secrets."""
        validator = Validator(factories or FactoryRegistry.installed(), Settings.load(), fleet=True)
        return self._propose(validator, FLEET_STORES).entries

    def _propose(self, validator: Validator, beside: Entries) -> Proposal:
        with self._located():
            proposal = propose(validator, Revision(entries=beside), Change(put=self.entries), beside)
        self.check_read()
        return proposal

    def check_read(self) -> None:
        if self.problems:
            raise self._refusal(())

    async def bundle(self, digest: str) -> Bundle:
        return self.bundles[digest]

    async def into_extensions(self, factories: FactoryRegistry | None = None, *, queue: bool = False) -> Extensions:
        """Builds, starts and health-checks every entry in dependency order. `aclose()` closes them in reverse."""
        settings = Settings.load(queue=queue)
        validator = Validator(factories or FactoryRegistry.installed(), settings, fleet=False)
        proposal = self._propose(validator, beside={})
        component_set = ComponentSet(
            ComponentBuilder(validator, Host(settings, Importer(self.bundle, settings))), Extensions(queue=queue)
        )
        with self._located():
            await component_set.adopt(proposal)
        component_set.extensions.on_close(component_set.aclose)
        component_set.extensions.on_close(lambda: flush(component_set.extensions))
        return component_set.extensions


def entry_of(component: str, spec: Spec, factories: FactoryRegistry) -> dict[str, Json]:
    """The entry that says what `spec` does. A class that is no registered type shows up as an unknown one."""
    name = factories.type_of(kind_of(component), type(spec)) or type(spec).__name__
    fields = spec.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return fields if name == type_of(component, {}) else {"type": name, **fields}


def _copied(value: Json) -> Json:
    """So that the caller's later edits are changes. What is passed to Python code stays the caller's own."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {
            str(key): dict(item) if key == "options" and isinstance(item, dict) else _copied(item)
            for key, item in value.items()
        }
    return list(map(_copied, value)) if isinstance(value, list | tuple) else value


def _faults(component: str, entry: dict[str, Json], factories: FactoryRegistry) -> list[KeyPath]:
    """The places where a value is not of the type that the entry's spec wants."""
    try:
        factories.spec(kind_of(component), type_of(component, entry)).model_validate(entry)
    except ValidationError as error:
        return [fault["loc"] for fault in error.errors() if fault["type"].endswith("_type")]
    except HotplugError:
        pass
    return []


def _replace_unless_null(entry: Json, path: KeyPath, text: str) -> None:
    parent = entry
    for key in path[:-1]:
        parent = parent[key]
    if parent[path[-1]] is not None:
        parent[path[-1]] = text


def _place(component: str) -> tuple[str, str]:
    return SECTION_OF.get(kind_of(component), ""), name_of(component)
