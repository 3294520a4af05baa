"""Removes the bundles that no revision names. The others stay for good, since any revision can be rolled back to."""

import asyncio
import logging
from datetime import timedelta

from hotplug.code.versions import bundles_of
from hotplug.nats.bundle_store import KEEP_UNUSED
from hotplug.nats.revision_log import RevisionLog
from hotplug.types.errors import Unavailable

log = logging.getLogger(__name__)

INTERVAL = timedelta(hours=6)


async def remove_unused_bundles(revisions: RevisionLog, older_than: timedelta = KEEP_UNUSED) -> None:
    """Every entry of a revision was once the outcome of a change, so it is enough to read what each one changed."""
    used: set[str] = set()
    number = 0
    while revision := await revisions.after(number):
        number = revision.number
        for difference in revision.differences + revision.candidate:
            used.update(bundles_of(difference.before or {}), bundles_of(difference.after or {}))
    if number:  # An empty log may have been lost, and be about to be restored.
        await revisions.bundles.remove_all_but(used, older_than)


async def keep_removing_unused_bundles(revisions: RevisionLog) -> None:
    while True:
        await asyncio.sleep(INTERVAL.total_seconds())
        try:
            await remove_unused_bundles(revisions)
        except Unavailable as error:
            log.warning("Unused bundles were not removed. %s", error.message)
