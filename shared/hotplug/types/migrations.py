"""How far a move of the fleet's data has come."""

from typing import Literal, TypeAlias

from hotplug.types.base import Record
from hotplug.types.errors import ErrorInfo

Stage: TypeAlias = Literal["stopping", "still", "checking", "clearing", "copying", "verifying", "done", "failed"]


class MigrationProgress(Record):
    """What a runtime says of the migration that holds it. All but the one that copies stay at `still`."""

    id: str
    stage: Stage = "stopping"
    store: str | None = None
    """The one that is being worked on."""
    items: dict[str, int] = {}
    """For each store, how many items have been through the latest stage that it reached."""
    error: ErrorInfo | None = None
