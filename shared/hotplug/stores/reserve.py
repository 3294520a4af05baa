"""The room that a full store keeps for ending and deleting runs.

A built-in store that is full refuses writes with `StoreFull`. Inside `reserve()` it takes them. Those writes are few
and small, and without them nothing could ever make room.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

FULL_PATIENCE = 5
"""For how many seconds writes wait for a full store to make room."""

_ALLOWED = ContextVar("may_use_reserve", default=False)


@contextmanager
def reserve(*, allowed: bool = True) -> Iterator[None]:
    """Says whether the block's writes, and those of the tasks that it starts, may use the reserve."""
    token = _ALLOWED.set(allowed)
    try:
        yield
    finally:
        _ALLOWED.reset(token)


def may_use_reserve() -> bool:
    return _ALLOWED.get()
