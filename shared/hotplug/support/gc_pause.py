"""Building many objects at once."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def in_bulk() -> Iterator[None]:
    """Holds the garbage collector off for a block that never awaits.

    It would search what is being built for cycles again and again, which takes longer than building it.
    """
    if not gc.isenabled():  # Perhaps for another thread's block, which may end before this one.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
