"""The form in which code travels to the replicas, and the targets that point into it."""

import posixpath
from collections.abc import Awaitable, Callable
from functools import cached_property
from hashlib import sha256
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, model_validator

from hotplug.types.base import Json, Record
from hotplug.types.errors import InvalidManifest, Unsupported

FORMAT = 2


def _inside(path: str) -> str:
    if path.startswith("/") or ".." in PurePosixPath(path).parts:
        raise ValueError("A bundle's paths must stay below its top folder.")
    return path


BundlePath = Annotated[str, AfterValidator(_inside)]
"""A path below the bundle's top folder, with forward slashes. The top folder itself is `.`."""


class TargetFile(Record):
    """A file that entries name as their target, and how imports are looked up from it."""

    path: BundlePath
    roots: tuple[BundlePath, ...]
    """The folders that absolute imports search: that of the file or of its package, then the manifest's."""
    reaches: tuple[BundlePath, ...]
    """The modules whose imports search those folders: the ones that it imports, and no earlier target does."""


class Bundle(Record):
    """A tree of files, named by its content: the Python that targets reach, and what `code.include` adds."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    format: int = FORMAT
    targets: dict[str, TargetFile] = {}
    """By the file's path as the manifest writes it."""
    files: dict[BundlePath, str] = {}
    """The source of each module."""
    data: dict[BundlePath, bytes] = {}
    """The other files."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Json) -> Json:
        """Format 1 has no number. It has one target, `main`, and does not say how the manifest wrote it."""
        if stored.get("format", FORMAT) > FORMAT:
            raise Unsupported("This code was packed by a newer Hotplug. Upgrade this replica.")
        if "main" not in stored:
            return stored
        target = TargetFile(path=stored["main"], roots=stored["roots"], reaches=tuple(stored["files"]))
        return {"targets": {"": target}, "files": stored["files"]}

    @cached_property
    def digest(self) -> str:
        return sha256(self.encode()).hexdigest()[:32]

    @property
    def manifest_folder(self) -> str:
        return next((target.roots[-1] for target in self.targets.values()), ".")

    def from_manifest(self, path: str) -> str:
        """One of its paths, as seen from the manifest's folder."""
        return posixpath.relpath(f"/{path}", f"/{self.manifest_folder}")

    def contents(self) -> dict[str, bytes]:
        """Every file, by its path from the manifest's folder."""
        files = {path: source.encode() for path, source in self.files.items()} | self.data
        return {self.from_manifest(path): data for path, data in files.items()}

    def path_of(self, place: str) -> str:
        """The file that a target such as `shop/tools.py:refund` means by `shop/tools.py`."""
        target = self.targets.get(place) or self.targets.get("")
        if target is None:
            raise InvalidManifest(f"The entry's code does not hold {place}. Use `hotplug apply`.")
        return target.path


FetchBundle = Callable[[str], Awaitable[Bundle]]
"""Gives the bundle with a digest."""


def split_target(target: str) -> tuple[str, str]:
    """`tools.py:add` is a file and a name in it; `package.module:add` is installed code."""
    place, _, name = target.rpartition(":")
    if not place or not all(part.isidentifier() for part in name.split(".")):
        raise InvalidManifest(f"{target!r} is not a target. Write 'file.py:name' or 'package.module:name'.")
    return place, name


def is_file_target(target: object) -> bool:
    return isinstance(target, str) and target.rpartition(":")[0].endswith(".py")
