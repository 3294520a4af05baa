"""`type: rules`: a redactor that needs no code."""

from collections.abc import Iterator

from hotplug.data.errors import InvalidManifest, Problem
from hotplug.data.events import EventFilter
from hotplug.data.specs import Spec
from hotplug.events.redaction import Rules


class RulesSpec(Spec, Rules):
    """Masks by key and by pattern, or keeps no content at all."""

    filter: EventFilter = EventFilter()

    def problems(self) -> Iterator[Problem]:
        if not (self.summary or self.keys or self.patterns):
            yield InvalidManifest.problem("It would redact nothing. Give `keys`, `patterns` or `summary: true`.")
