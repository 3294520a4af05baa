"""Names, ids and their rules."""

import re
from secrets import token_hex
from typing import Annotated, NamedTuple

from pydantic import Field, StringConstraints

from hotplug.types.errors import InvalidName, InvalidRequest, suggest

NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")
RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
NO_RUN = "_"
"""The root of events that belong to no run."""

ANY_KIND = "any"
"""Stands for `agent` or `graph` in the subject of an invoke whose sender could not ask which its target is."""

RunId = Annotated[str, StringConstraints(pattern=f"^{RUN_ID.pattern}$")]
ThreadId = Annotated[str, StringConstraints(min_length=1, max_length=256)]
OwnerName = Annotated[str, StringConstraints(min_length=1, max_length=256)]
"""A tenant or a user."""
PlanName = Annotated[str, StringConstraints(min_length=1, max_length=64)]
SignalName = Annotated[str, StringConstraints(min_length=1, max_length=256)]
Priority = Annotated[int, Field(ge=1, le=5, strict=True)]
"""1 goes first."""
DEFAULT_PRIORITY = 3

POINTS = (
    "chat_providers",
    "embedding_providers",
    "tools",
    "context_adapters",
    "session_stores",
    "execution_stores",
    "embedding_stores",
    "artifact_stores",
    "run_stores",
    "event_publishers",
    "session_data_stores",
    "runtime_event_stores",
    "snapshot_stores",
)
"""The 13 extension points."""

_OTHERS = ("agents", "graphs", "middleware", "resolvers", "listeners", "transformers", "redactors", "resources")
_SECTIONS = (*POINTS, *_OTHERS, "evaluators", "schedules", "plans")
KIND_OF = {section: section.removesuffix("s") for section in _SECTIONS} | {"aliases": "alias"}
SECTION_OF = {kind: section for section, kind in KIND_OF.items()}
STORE_KINDS = tuple(kind for kind in SECTION_OF if kind.endswith("_store"))


def check_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise InvalidName(
            f"{name[:80]!r} is not a valid name. Use up to 64 of a-z, 0-9, '_' and '-', and start with a letter."
        )
    return name


def check_run_id(run_id: str) -> str:
    if not RUN_ID.fullmatch(run_id):
        raise InvalidRequest(
            f"{run_id[:80]!r} is not a valid run id. Use up to 64 letters, digits, '_' and '-', "
            "and start with a letter or a digit."
        )
    return run_id


def check_signal_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= 256:
        raise InvalidRequest(f"A signal's name is text of 1 to 256 characters, and {name!r:.80} is not.")
    return name


def kind_of(component: str) -> str:
    return component.partition(":")[0]


def name_of(component: str) -> str:
    return component.partition(":")[2]


def check_component(component: str) -> str:
    """A component id is `<kind>:<name>`."""
    if (kind := kind_of(component)) not in SECTION_OF:
        raise InvalidName(
            f"{component[:80]!r} is not a component id such as 'tool:search': it starts with no kind. "
            f"{suggest(kind, SECTION_OF)}"
        )
    check_name(name_of(component))
    return component


def new_run_id() -> str:
    return "r" + token_hex(12)


class Position(NamedTuple):
    """A place in a run's log. `Position()` comes before the first event."""

    attempt: int = 0
    seq: int = 0

    @classmethod
    def of(cls, event_id: str | None) -> "Position":
        if not event_id:
            return cls()
        if not (match := re.fullmatch(r"[\w-]+\.(\d{1,6})\.(\d{1,9})", event_id, re.ASCII)):
            raise InvalidRequest(f"{event_id[:80]!r} is not an event id such as 'r1.1.7'.")
        return cls(int(match[1]), int(match[2]))
