"""What a replica has refused. Should `force` commit such an entry, it is health-checked again before it is used."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hotplug.types.errors import HotplugError
from hotplug.types.revisions import Entries, same
from hotplug.types.specs import Entry


class _Refused(NamedTuple):
    """One entry of a change that was proposed on top of the revision `base`."""

    base: int
    component: str
    entry: Entry

    def is_in(self, entries: Entries) -> bool:
        return same(entries.get(self.component), self.entry)


class RefusedEntries:
    """Remembers the entries of each build that failed, until one that has them succeeds or the log has moved on."""

    def __init__(self) -> None:
        self._refused: list[_Refused] = []

    @contextmanager
    def building(self, base: int, live: Entries, entries: Entries, examine: Collection[str]) -> Iterator[set[str]]:
        """Goes around a build of `entries`, and gives the components to health-check: `examine`, and any refused."""
        again = {each.component for each in self._refused if each.is_in(entries) and not each.is_in(live)}
        try:
            yield again.union(examine)
        except HotplugError:
            self._refused += [_Refused(base, component, entries[component]) for component in examine]
            raise
        self._refused = [each for each in self._refused if not each.is_in(entries)]

    def forget_before(self, base: int) -> None:
        self._refused = [each for each in self._refused if each.base >= base]
