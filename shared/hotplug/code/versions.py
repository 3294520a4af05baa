"""Which code a revision's entries run."""

from collections.abc import Iterator
from hashlib import sha256

from hotplug.code.bundles import is_file_target
from hotplug.types.revisions import CODE, PINS, RELOADED, Entries
from hotplug.types.specs import Entry


def code_version(entries: Entries) -> str:
    """Equal for two revisions exactly when a worker of one can serve the other. Empty if they run no user code."""
    parts = {part for component, entry in entries.items() for part in _parts(component, entry)}
    if not parts:
        return ""
    return sha256("\n".join(sorted(parts)).encode()).hexdigest()[:16]


def _parts(component: str, entry: Entry) -> Iterator[str]:
    yield from (f"bundle {digest}" for digest in bundles_of(entry))
    if CODE in entry and RELOADED in entry:  # A reload imports bundled code again, which takes a new process.
        yield f"reload {entry[RELOADED]}"
    if CODE not in entry and runs_code(component, entry):
        yield f"module {entry['target'].rpartition(':')[0]}"


def runs_code(component: str, entry: Entry) -> bool:
    """Whether the entry has a target in Python, be it in a file or in an installed module."""
    target = entry.get("target")
    return isinstance(target, str) and ":" in target and not component.startswith("alias:")


def has_file_target(component: str, entry: Entry) -> bool:
    return runs_code(component, entry) and is_file_target(entry["target"])


def apart_from_code(entry: Entry) -> Entry:
    """The entry as it was written, without the keys that Hotplug adds for its code and packages."""
    return {key: value for key, value in entry.items() if not key.startswith("$")}


def bundles_of(entry: Entry) -> Iterator[str]:
    """The digests of the bundles that an entry names."""
    if CODE in entry:
        yield entry[CODE]
    if PINS in entry:
        yield entry[PINS]["bundle"]
