"""A manifest: entries by section, the code that they name, and where each was written."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from hotplug.data.base import Json
from hotplug.data.errors import HotplugError, InvalidManifest, Problem, refusal, suggest
from hotplug.data.ids import KIND_OF, SECTION_OF, kind_of, name_of
from hotplug.data.revisions import CODE, Change, Entries, Revision
from hotplug.data.settings import Settings
from hotplug.data.specs import Entry, Spec
from hotplug.extensions.facade import Extensions
from hotplug.extensions.factories import FactoryRegistry, Host
from hotplug.registry.assembly import Assembly, Workshop
from hotplug.registry.bundles import Bundle, is_file_target, pack, split_target
from hotplug.registry.changes import FLEET_STORES, propose
from hotplug.registry.importer import Importer
from hotplug.registry.source import Source
from hotplug.registry.validation import Validator, type_of


class Manifest:
    def __init__(self, sections: Mapping[str, Any] | None = None, folder: Path | str = ".") -> None:
        """From sections as data. The files that targets name are read now, relative to `folder`."""
        self.entries: Entries = {}
        self.bundles: dict[str, Bundle] = {}
        self.files: set[Path] = set()
        """All that it was read from."""
        self.problems: list[Problem] = []
        """Those found in reading it. `validate` finds the rest."""
        self._folder = Path(folder).resolve()
        self._digests: dict[str, str] = {}
        self._file: Path | None = None
        self._source: Source | None = None
        self._add_sections(sections)

    @classmethod
    def load(cls, file: Path | str, factories: FactoryRegistry | None = None) -> Self:
        """Reads a YAML or JSON file."""
        manifest = cls(folder=Path(file).parent)
        try:
            data = Path(file).read_bytes()
        except OSError as error:
            raise InvalidManifest(f"Cannot read {file}: {error.strerror}. `hotplug init` writes a manifest.") from None
        manifest._file, manifest._source = Path(file), Source(data)
        manifest.files.add(Path(file).resolve())
        manifest.problems += manifest._source.problems
        manifest._add_sections(manifest._source.value)
        manifest._respell(manifest._source, factories or FactoryRegistry.installed())
        return manifest

    def _add_sections(self, sections: Json) -> None:
        if not isinstance(sections or {}, Mapping):
            self.problems.append(InvalidManifest.problem("A manifest is a mapping of sections, such as `agents:`."))
            return
        for section, entries in (sections or {}).items():
            if section.startswith(("x-", "$")):  # A place for anchors, and `$schema`.
                continue
            if section not in KIND_OF:
                message = f"Unknown section. {suggest(section, KIND_OF)}"
                self.problems.append(InvalidManifest.problem(message, path=[section]))
            elif not isinstance(entries or {}, Mapping):
                message = "A section is a mapping from names to entries, not a list or a value."
                self.problems.append(InvalidManifest.problem(message, path=[section]))
            else:
                for name, entry in (entries or {}).items():
                    self.add(f"{KIND_OF[section]}:{name}", entry)

    def add(self, component: str, entry: Json, **options: Json) -> None:
        """Adds or replaces an entry: a mapping, a spec such as `Agent(…)`, or for an alias its target."""
        if isinstance(entry, Spec):
            entry = entry.model_dump(mode="json", by_alias=True, exclude_unset=True)
        elif isinstance(entry, str) and kind_of(component) == "alias":
            entry = {"target": entry}
        if not isinstance(entry or {}, Mapping):
            self.problems.append(InvalidManifest.problem("An entry is a mapping of keys to values.", component))
            return
        self.entries[component] = entry = {**(entry or {}), **options}
        if entry.get("type") == "python" and is_file_target(entry.get("target")):
            try:
                entry[CODE] = self._pack(split_target(entry["target"])[0])
            except HotplugError as error:
                self.problems.append(error.problem(error.message, component, ["target"]))

    def _pack(self, file: str) -> str:
        if file not in self._digests:
            path = self._folder / file.replace("\\", "/")
            bundle = pack(path, self._folder, Settings.load().max_bundle_bytes, self.files)
            self._digests[file] = bundle.digest
            self.bundles[bundle.digest] = bundle
        return self._digests[file]

    def _respell(self, source: Source, factories: FactoryRegistry) -> None:
        """Where text is wanted, `model: 1.10` means the text "1.10"."""
        for component in {f"{KIND_OF.get(str(path[0]))}:{path[1]}" for path in source.numerals if len(path) > 2}:
            entry: Entry = self.entries.get(component, {})
            try:
                factories.spec(kind_of(component), type_of(component, entry)).model_validate(entry)
            except (HotplugError, KeyError):
                continue
            except ValidationError as error:
                for path in (fault["loc"] for fault in error.errors() if fault["type"] == "string_type"):
                    if spelling := source.numerals.get((*_place(component), *path)):
                        parent: Any = reduce(getitem, path[:-1], entry)  # type: ignore[arg-type]
                        parent[path[-1]] = None if parent[path[-1]] is None else spelling

    @contextmanager
    def located(self) -> Iterator[None]:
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
        if self._source is None or (
            problem.component and problem.component not in self.entries and problem not in self.problems
        ):
            return problem
        path = (*(_place(problem.component) if problem.component else ()), *problem.path)
        return problem.model_copy(update={"file": str(self._file), "line": problem.line or self._source.line(path)})

    def validate(self, validator: Validator | None = None, beside: Entries = FLEET_STORES) -> Entries:
        """Raises with every problem that it would have in a new fleet. It needs no servers or secrets."""
        validator = validator or Validator(FactoryRegistry.installed(), Settings.load(), fleet=True)
        with self.located():
            proposal = propose(validator, Revision(entries=beside), Change(put=self.entries), beside)
        self.check_read()
        return proposal.entries

    def check_read(self) -> None:
        if self.problems:
            raise self._refusal(())

    async def bundle(self, digest: str) -> Bundle:
        return self.bundles[digest]

    async def into_extensions(self, factories: FactoryRegistry | None = None, *, queue: bool = False) -> Extensions:
        """Builds, starts and health-checks every entry in dependency order. `aclose()` closes them in reverse."""
        settings = Settings.load(queue=queue)
        validator = Validator(factories or FactoryRegistry.installed(), settings, fleet=False)
        entries = self.validate(validator, beside={})
        assembly = Assembly(Workshop(validator, Host(settings, Importer(self.bundle))), Extensions(queue=queue))
        with self.located():
            staged = await assembly.stage(entries)
            if problems := (await assembly.examine(staged, entries))[1]:
                await assembly.discard(staged)
                raise refusal(problems)
        assembly.commit(staged)
        assembly.extensions.on_close(assembly.aclose)
        return assembly.extensions


def _place(component: str) -> tuple[str, str]:
    return SECTION_OF.get(kind_of(component), ""), name_of(component)
