"""What every process that serves does first."""

import gc
import resource
from contextlib import suppress

from hotplug.service import logs
from hotplug.types.settings import Settings


def prepare_to_serve(name: str) -> Settings:
    """Reads the settings, and sets up the log, the limits and the garbage collector."""
    settings = Settings.load()
    logs.configure(settings, name)
    _allow_many_connections()
    gc.set_threshold(20_000, 10, 10)
    return settings


def _allow_many_connections() -> None:
    """Each model call and each stream holds a file descriptor, and many systems start a process with 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard, 10_240), hard))
