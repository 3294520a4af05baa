"""Reads the packages that a manifest asks for.

No message quotes more of a line than a package's name or an option, since an address may hold a password.
"""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from hotplug.code.packing import Disk
from hotplug.types.errors import InvalidManifest, Problem
from hotplug.types.revisions import REQUIREMENTS, Entries

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_COMMENT = re.compile(r"(^|\s)#.*")
_HASH = re.compile(r"\s--hash[=\s]\s*\S+")
_OTHER_FILE = re.compile(r"(?:-r\s*|--requirement[=\s]\s*)(?!\w+://)(\S.*)")
_OPTION = re.compile(r"--[a-z-]+|-[a-z]")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--no-index", "--trusted-host")


def parse(text: str) -> "Requirement":
    """With the package's name in its canonical form."""
    from packaging.requirements import Requirement  # It is slow to import, and most programs have no requirements.
    from packaging.utils import canonicalize_name

    requirement = Requirement(text)
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def normalized(text: str) -> str:
    """One requirement, such as `humanize>=4.9`, always spelt the same way."""
    if option := _OPTION.match(text):
        if option[0] in _INDEX_OPTIONS:
            raise InvalidManifest(f"Remove {option[0]}. The replicas name their index, in UV_DEFAULT_INDEX.")
        raise InvalidManifest(f"The option {option[0]} is not supported. List packages by name and version.")
    if "/" in text or text.endswith((".whl", ".tar.gz", ".zip")):
        raise InvalidManifest("A package cannot come from an address or a path. Put its wheel on the replicas' index.")
    try:
        return str(parse(text))
    except ValueError as error:
        cause = str(error).splitlines()[0]
        raise InvalidManifest(f"This is not a requirement such as `humanize==4.9.0`. {cause}.") from None


def read(file: Path, disk: Disk, tried: set[Path]) -> list[str]:
    """Those of a `requirements.txt` or a `pyproject.toml`. Each file that it tries to read is added to `tried`."""
    tried.add(file)
    try:
        text = disk.read(file).decode("utf-8-sig")
    except OSError as error:
        remedy = "Name a file relative to the manifest, or write a list such as [humanize==4.9.0]."
        raise InvalidManifest(f"Cannot read {file}: {error.strerror}. {remedy}") from None
    except ValueError:
        raise InvalidManifest(f"{file.name} is not UTF-8 text. Save it as UTF-8.") from None

    requirements = []
    lines = _dependencies(file, text) if file.suffix.lower() == ".toml" else _lines(text)
    for place, line in lines:
        try:
            if other := _OTHER_FILE.fullmatch(line):
                other_file = Path(os.path.normpath(file.parent / other[1].replace("\\", "/")))
                if other_file not in tried:
                    requirements += read(other_file, disk, tried)
            else:
                requirements.append(normalized(line))
        except InvalidManifest as error:
            raise InvalidManifest(f"{file.name}, {place}: {error.message}") from None
    return requirements


def _lines(text: str) -> Iterator[tuple[str, str]]:
    """Each line that says something, joined with those that continue it, and where it starts."""
    lines = enumerate((_COMMENT.sub("", line).strip() for line in text.splitlines()), 1)
    for number, line in lines:
        while line.endswith("\\"):
            _, following = next(lines, (0, ""))
            line = f"{line[:-1]} {following}"
        if line := " ".join(_HASH.sub("", line).split()):
            yield f"line {number}", line


def _dependencies(file: Path, text: str) -> Iterator[tuple[str, str]]:
    try:
        project = tomllib.loads(text).get("project")
    except tomllib.TOMLDecodeError as error:
        raise InvalidManifest(f"{file.name} is not valid TOML: {error}.") from None
    dependencies = None
    if isinstance(project, dict) and "dependencies" not in project.get("dynamic", ()):
        dependencies = project.get("dependencies", [])
    if not isinstance(dependencies, list):
        raise InvalidManifest(f"{file.name} has no list of `dependencies` under [project]. Use a requirements.txt.")
    for number, dependency in enumerate(dependencies, 1):
        yield f"dependency {number}", str(dependency)


def requirements_of(entries: Entries) -> list[str]:
    """Those of all entries together. One environment serves a whole revision."""
    return sorted({each for entry in entries.values() for each in entry.get(REQUIREMENTS, ())})


def unmet(requirements: Iterable[str]) -> Iterator[str]:
    """What the running interpreter lacks, in words."""
    for requirement in map(parse, requirements):
        if requirement.marker and not requirement.marker.evaluate():
            continue
        try:
            version = metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            yield f"{requirement} is not installed"
            continue
        if not requirement.specifier.contains(version, prereleases=True):
            yield f"{requirement} is needed, but {version} is installed"


def problems_in_process(entries: Entries) -> list[Problem]:
    """A running process cannot change its own packages, so it must have what the entries ask for."""
    remedy = "In process Hotplug installs nothing: install it yourself, or use a fleet (`hotplug dev`)."
    return [
        InvalidManifest.problem(f"{lack}. {remedy}", path=["code", "requirements"])
        for lack in unmet(requirements_of(entries))
    ]
