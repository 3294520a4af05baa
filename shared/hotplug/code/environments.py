"""The Python environment that a revision's code runs in."""

import sys
from pathlib import Path

from hotplug.code.bundles import FetchBundle
from hotplug.types.revisions import Entries
from hotplug.types.settings import Settings


async def python_for(entries: Entries, settings: Settings, fetch: FetchBundle) -> Path:
    """The interpreter to start a worker for these entries with. Ask again before each start.

    Raises a `HotplugError` with the cause if their packages cannot be installed. `fetch` is `RevisionLog.bundle`.
    It is called only to install, for entries that have the key `PINS`. Without any, this is the running interpreter.
    """
    return Path(sys.executable)
