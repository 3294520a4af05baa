"""The entries of a run's journal."""

from datetime import datetime

from hotplug.types.base import Json
from hotplug.types.errors import ErrorInfo
from hotplug.types.messages import Message, Usage
from hotplug.types.struct import Struct


class Execution(Struct, frozen=True):
    """One tool call, as the execution store keeps it. Its key is unique within the root run."""

    key: str
    run_id: str
    call_id: str
    tool: str
    started: datetime
    seconds: float
    error: ErrorInfo | None = None


class Step(Struct, frozen=True, omit_defaults=True):
    """A finished piece of work. Its key is its place in the run's structure, the same on every replay."""

    key: str
    value: Json = None
    error: ErrorInfo | None = None
    usage: Usage | None = None
    execution: Execution | None = None
    message: Message | None = None
    """Joins the thread's history."""
    sensitive: bool = False
    """The value is kept out of the run's later events."""
