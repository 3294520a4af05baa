"""Redaction before the bus: secrets always, and then whatever the revision's `redactors` say."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from hotplug.events.redaction import Rules, carrying, detached, masked
from hotplug.extensions.facade import Extensions
from hotplug.extensions.secrets import MASK
from hotplug.types.base import decode, encode
from hotplug.types.errors import RedactionFailure
from hotplug.types.events import DELTAS, Event, EventFilter

log = logging.getLogger(__name__)


class Registered(NamedTuple):
    """One of a revision's redactors, and the events that it is given."""

    component: str
    filter: EventFilter
    redactor: Any


def redactors(pinned: Extensions) -> list[Registered]:
    """In the order of their names."""
    return pinned.derived(
        redactors,
        lambda: [Registered(f"redactor:{name}", _reach(each), each) for name, each in pinned.redactors.items()],
    )


def _reach(redactor: object) -> EventFilter:
    """Debug events must not slip past a filter that says nothing of levels."""
    wanted = getattr(redactor, "filter", None) or EventFilter()
    return wanted if "level" in wanted.model_fields_set else wanted.replace(level="debug")


def without_secrets(event: Event) -> Event:
    """Deltas are masked as they are made, where a secret that is split between two can be seen."""
    if event.kind in DELTAS or (clean := masked(event.payload)) is event.payload:
        return event
    if event.kind == "model.completed" and "raw" in clean and clean | {"raw": None} != event.payload | {"raw": None}:
        clean = clean | {"raw": MASK}  # It has the same secret, in pieces.
    return carrying(event, clean)


def redacted(event: Event, chain: list[Registered]) -> Event:
    event = without_secrets(event)
    for component, wanted, redactor in chain:
        if wanted.matches(event):
            try:
                event = redactor.apply(event) if isinstance(redactor, Rules) else _called(redactor, event)
            except (Exception, SystemExit) as error:
                return _withheld(event, component, error)
    return event


def _called(redactor: Any, event: Event) -> Event:
    payload = redactor(detached(event))
    if not isinstance(payload, Mapping):
        raise TypeError("A redactor must return the payload, as a mapping.")
    line = encode(dict(payload))
    return event if line == encode(event.payload) else carrying(event, decode(line))


def _withheld(event: Event, component: str, error: BaseException) -> Event:
    """The exception's own words are left out, since they may quote the payload."""
    failure = RedactionFailure(
        f"Redaction failure: {component} failed with {type(error).__name__}, so the payload is withheld. "
        "It must return a JSON mapping for every event that it is given."
    )
    log.log(logging.DEBUG if event.kind in DELTAS else logging.ERROR, "%s The event was %s", failure, event.kind)
    return carrying(event, {"error": failure.info.brief()})
