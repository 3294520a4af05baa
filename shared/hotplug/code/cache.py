"""The folder in which a machine keeps unpacked code and installed packages.

Processes share it. One that uses a subfolder holds a shared `flock` on it, which ends with the process however that
dies. A subfolder that nobody holds may be removed.
"""

import atexit
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from hotplug.types.errors import ChangeRefused
from hotplug.types.settings import Settings

_REMEDY = "Set HOTPLUG_CACHE_DIR to a folder that this user can write to."


def folder(settings: Settings, name: str) -> Path:
    """A folder in the cache, made if need be."""
    with explaining_disk_errors():
        path = (settings.cache_dir or _default_folder()).resolve() / name
        path.mkdir(parents=True, exist_ok=True)
    return path


def _default_folder() -> Path:
    path = Path(tempfile.gettempdir(), f"hotplug-{os.getuid()}")
    path.mkdir(mode=0o700, exist_ok=True)
    if path.lstat().st_uid != os.getuid():  # Its owner could change the code that runs here.
        raise ChangeRefused(f"{path} belongs to another user. {_REMEDY}")
    return path


@contextmanager
def explaining_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ChangeRefused(f"Cannot write code or packages to disk ({error}). {_REMEDY}") from None


@contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def remove_unless_held(path: Path) -> None:
    """It is renamed first, so that a crash cannot leave half of it under its own name."""
    with suppress(BlockingIOError, FileNotFoundError), locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
        removed = path.rename(tempfile.mkdtemp(dir=path.parent.parent / "scratch"))
        shutil.rmtree(removed, ignore_errors=True)


@contextmanager
def scratch(settings: Settings) -> Iterator[Path]:
    """An empty folder for the length of the block. Those that dead processes left behind are removed first."""
    parent = folder(settings, "scratch")
    with ExitStack() as stack:
        with explaining_disk_errors(), locked(parent):
            for other in list(parent.iterdir()):
                remove_unless_held(other)
            path = Path(tempfile.mkdtemp(dir=parent))
            stack.enter_context(locked(path, fcntl.LOCK_SH))
        stack.callback(shutil.rmtree, path, ignore_errors=True)
        yield path


def process_folder(settings: Settings) -> Path:
    """A scratch folder that lasts as long as this process."""
    return _process_folder(settings.cache_dir)


@cache
def _process_folder(cache_dir: Path | None) -> Path:
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(scratch(Settings.model_construct(cache_dir=cache_dir)))
