"""`.hotplug/`, the data folder of `hotplug dev`. One fleet at a time has it, and clients find that fleet by it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hotplug.types.errors import Conflict, InvalidRequest

FOLDER = Path(".hotplug")
_LOCK = "lock"
"""Locked for as long as any process of the fleet lives. It holds the address of NATS."""


@contextmanager
def occupied(data: Path, nats_url: str) -> Iterator[int]:
    """Gives the lock's descriptor. Children must inherit it, as they outlive a parent that is killed."""
    try:
        data.mkdir(parents=True, exist_ok=True)
        lock = (data / _LOCK).open("a")
    except OSError as error:
        raise InvalidRequest(f"Cannot write to {data}: {error.strerror}. Start in a folder of your own.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _running(data) from None
        lock.truncate(0)
        print(nats_url, file=lock, flush=True)
        yield lock.fileno()


def check_vacant(data: Path) -> None:
    if _address(data):
        raise _running(data)


def _running(data: Path) -> Conflict:
    return Conflict(
        "`hotplug dev` is running in this folder already. Use that one, or press Ctrl-C in its terminal. "
        f"If that is gone: kill $(lsof -t {os.path.relpath(data / _LOCK)})"
    )


def _address(data: Path) -> str | None:
    """That of the fleet which has the folder now. Another user's fleet is none of ours."""
    with suppress(OSError), (data / _LOCK).open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            if os.fstat(lock.fileno()).st_uid == os.geteuid():
                return lock.read().strip()
    return None


def nearest_fleet() -> str | None:
    """The NATS address of the `hotplug dev` that runs in this folder, or in one above it."""
    with suppress(OSError):
        for folder in (Path.cwd(), *Path.cwd().parents):
            if address := _address(folder / FOLDER):
                return address
    return None
