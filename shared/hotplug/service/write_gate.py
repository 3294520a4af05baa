"""Keeps a replica from changing stored data while a migration or a backup copies it."""

from collections.abc import Iterator
from contextlib import contextmanager

from hotplug.types.errors import Unavailable


class WriteGate:
    """Lets work that writes to the stores through while it is open, and counts what is inside."""

    def __init__(self) -> None:
        self.is_open = True
        self.inside = 0

    def check_is_open(self) -> None:
        if not self.is_open:
            raise Unavailable("The fleet is held still for a migration or a backup. Try again after that.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.check_is_open()
        self.inside += 1
        try:
            yield
        finally:
            self.inside -= 1
