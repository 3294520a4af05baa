"""The `code` section, and the code that a manifest's entries carry with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from hotplug.code import requirements
from hotplug.code.bundles import Bundle, is_file_target
from hotplug.code.packing import Disk, Packer
from hotplug.code.versions import has_file_target, runs_code
from hotplug.types.base import Json, StrictModel
from hotplug.types.errors import HotplugError, InvalidManifest, Problem
from hotplug.types.parsing import findings
from hotplug.types.revisions import CODE, REQUIREMENTS, Entries
from hotplug.types.settings import Settings
from hotplug.types.specs import Entry

SECTION = "code"


class CodeSection(StrictModel):
    """What this manifest's Python needs beside the files that its imports reach."""

    requirements: str | tuple[str, ...] | None = None
    """A `requirements.txt` or `pyproject.toml`, relative to the manifest, or a list such as `[humanize==4.9.0]`."""
    include: str | tuple[str, ...] | None = None
    """Patterns such as `templates/**`, for files that travel with the code."""


class ManifestCode:
    """Reads the code of one manifest. It adds what is wrong to `problems`, and each file that it tries to `files`."""

    def __init__(self, folder: Path, disk: Disk, files: set[Path], problems: list[Problem]) -> None:
        self._folder = folder
        self._disk = disk
        self._files = files
        self._problems = problems
        self._requirements: set[str] = set()

    @cached_property
    def _packer(self) -> Packer:
        return Packer(self._folder, Settings.load().max_bundle_bytes, self._disk, self._files)

    def read_section(self, written: Json) -> None:
        """Comes before any entry is added."""
        try:
            section = CodeSection.model_validate(written)
        except ValidationError as error:
            for path, message in findings(CodeSection, error):
                self._problems.append(InvalidManifest.problem(message, path=[SECTION, *path]))
            return
        if isinstance(section.requirements, str):
            with self._noting(None, SECTION, "requirements"):
                file = self._folder / section.requirements.replace("\\", "/")
                self._requirements.update(requirements.read(file, self._disk, self._files))
        else:
            for index, requirement in enumerate(section.requirements or ()):
                with self._noting(None, SECTION, "requirements", index):
                    self._requirements.add(requirements.normalized(requirement))
        patterns = (section.include,) if isinstance(section.include, str) else section.include
        for index, pattern in enumerate(patterns or ()):
            with self._noting(None, SECTION, "include", index):
                self._packer.include(pattern)

    def add(self, component: str, entry: Entry) -> None:
        if self._requirements and runs_code(component, entry):
            entry[REQUIREMENTS] = sorted(self._requirements)
        if has_file_target(component, entry):
            with self._noting(component, "target"):
                self._packer.add(entry["target"])
                if is_file_target(entry.get("deps")):
                    self._packer.add_beside(entry["deps"], entry["target"])

    def attach(self, entries: Entries) -> dict[str, Bundle]:
        """Gives each entry that names a file the digest of its bundle, and returns the bundles."""
        with_files = [entry for component, entry in entries.items() if has_file_target(component, entry)]
        if not with_files:
            return {}
        by_place = {place: bundle for bundle in self._packer.bundles() for place in bundle.targets}
        used = {}
        for entry in with_files:
            if bundle := by_place.get(entry["target"].rpartition(":")[0]):
                entry[CODE] = bundle.digest
                used[bundle.digest] = bundle
        return used

    @contextmanager
    def _noting(self, component: str | None, *path: str | int) -> Iterator[None]:
        try:
            yield
        except HotplugError as error:
            self._problems.append(error.problem(error.message, component, path))
