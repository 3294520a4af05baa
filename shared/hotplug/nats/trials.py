"""Keeps trials: revisions that exist only to be backtested.

They are stored as bundles, apart from the revision log. No revision names them, so they are removed after a day.
"""

from hotplug.code.bundles import Bundle
from hotplug.nats.bundle_store import BundleStore
from hotplug.types.base import decode, encode
from hotplug.types.errors import NotFound
from hotplug.types.revisions import Entries

_FILE = "trial-v1.json"


async def put_trial(bundles: BundleStore, entries: Entries) -> str:
    """Returns the trial's id, which follows from its content."""
    bundle = Bundle(data={_FILE: encode(entries)})
    await bundles.put(bundle)
    return bundle.digest


async def get_trial(bundles: BundleStore, trial: str) -> Entries:
    try:
        entries: Entries = decode((await bundles.get(trial)).data[_FILE])
    except (NotFound, KeyError):
        raise NotFound(f"There is no trial {trial}. One is kept for a day. Start the backtest again.") from None
    return entries
