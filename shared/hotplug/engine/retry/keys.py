"""Steps' keys as paths, and the id of a retry."""

from collections.abc import Iterator
from hashlib import blake2b

from hotplug.types.runs import RunRecord


def retry_id(old: RunRecord) -> str:
    return "r" + blake2b(f"retry {old.cursor}".encode(), digest_size=12).hexdigest()


def parent_of(key: str) -> str:
    return key.rpartition("/")[0]


def enclosing(key: str) -> Iterator[str]:
    """The keys of the scopes around this one, the nearest first."""
    while key := parent_of(key):
        yield key
