"""`type: rules`: a redactor that needs no code."""

from collections.abc import Iterator

from hotplug.events.redaction import Rules
from hotplug.types.errors import InvalidManifest, Problem
from hotplug.types.events import EventFilter
from hotplug.types.specs import Spec


class RulesSpec(Spec, Rules):
    """Masks by key and by pattern, or keeps no content at all."""

    filter: EventFilter = EventFilter()
    """Which events it applies to."""

    def problems(self) -> Iterator[Problem]:
        if not (self.summary or self.keys or self.patterns):
            yield InvalidManifest.problem("It would redact nothing. Give `keys`, `patterns` or `summary: true`.")
