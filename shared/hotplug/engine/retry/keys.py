"""Steps' keys as paths."""

from collections.abc import Iterator


def parent_of(key: str) -> str:
    return key.rpartition("/")[0]


def enclosing(key: str) -> Iterator[str]:
    """The keys of the scopes around this one, the nearest first."""
    while key := parent_of(key):
        yield key
