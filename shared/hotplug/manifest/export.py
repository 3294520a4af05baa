"""Turns a revision back into a manifest, with the files that it names."""

import glob
import posixpath
from collections import Counter
from pathlib import Path

import yaml
from pydantic import ConfigDict

from hotplug.code.bundles import Bundle, FetchBundle, is_file_target
from hotplug.code.packing import MemoryDisk, Packer
from hotplug.code.requirements import requirements_of
from hotplug.code.versions import apart_from_code
from hotplug.manifest import code_section
from hotplug.manifest.source import is_read_as_text
from hotplug.types.base import Json, Record
from hotplug.types.errors import Unsupported
from hotplug.types.ids import SECTION_OF, kind_of, name_of
from hotplug.types.revisions import CODE, Entries, Revision


class Export(Record):
    """A revision as it could have been written."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    revision: int
    manifest: dict[str, Json]
    """Entries by section. Secrets are the references that they were written as."""
    files: dict[str, bytes] = {}
    """By the path relative to the manifest; in base64, with the URL-safe alphabet."""

    def as_yaml(self) -> str:
        return yaml.dump(self.manifest, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


async def export(revision: Revision, unwritten: Entries, fetch: FetchBundle) -> Export:
    """It leaves out the entries that are as in `unwritten`: the stores that the fleet began with."""
    entries = {component: entry for component, entry in revision.entries.items() if entry != unwritten.get(component)}
    files: dict[str, bytes] = {}
    folders: dict[str, str] = {}
    included: set[str] = set()
    for digest, _ in Counter(entry[CODE] for entry in entries.values() if CODE in entry).most_common():
        bundle = await fetch(digest)
        contents = bundle.contents()
        has_other_version = any(files.get(path, data) != data for path, data in contents.items())
        folder = _folder_apart(bundle) if has_other_version else ""
        folders[digest] = folder
        files |= {posixpath.normpath(folder + path): data for path, data in contents.items()}
        included.update(glob.escape(folder + path) for path in _not_imported(bundle))

    manifest: dict[str, Json] = {}
    requirements = requirements_of(entries)
    code = {"requirements": requirements, "include": sorted(included)}
    if requirements or included:
        manifest[code_section.SECTION] = {key: value for key, value in code.items() if value}
    for component, entry in entries.items():
        if not isinstance(entry.get("target", ""), str):
            raise Unsupported(f"{component} is an object of this process, which no manifest can hold. Name its file.")
        written = apart_from_code(entry)
        if CODE in entry:
            written["target"] = folders[entry[CODE]] + entry["target"]
            if is_file_target(entry.get("deps")):
                written["deps"] = folders[entry[CODE]] + entry["deps"]
        manifest.setdefault(SECTION_OF[kind_of(component)], {})[name_of(component)] = written
    return Export(revision=revision.number, manifest=manifest, files=files)


def _folder_apart(bundle: Bundle) -> str:
    """For code that entries have kept from an earlier apply, whose files have changed since."""
    return posixpath.normpath(f"code-{bundle.digest[:8]}/{bundle.manifest_folder}") + "/"


def _not_imported(bundle: Bundle) -> set[str]:
    """The files that only `code.include` can have added, relative to the manifest."""
    modules = {f"/{path}": source for path, source in bundle.files.items()}
    imported: set[Path] = set()
    packer = Packer(Path("/", bundle.manifest_folder), len(bundle.encode()), MemoryDisk(modules), imported)
    for target in bundle.targets.values():
        packer.add_file(f"/{target.path}")
    others = [path for path in (*bundle.files, *bundle.data) if Path("/", path) not in imported]
    return set(map(bundle.from_manifest, others))


class _Dumper(yaml.SafeDumper):
    """Writes YAML that a manifest's reader takes for the same values, with each prompt as a block of lines."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None
        if "\n" in text:
            style = "|"
        elif not is_read_as_text(text):
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
