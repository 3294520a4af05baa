"""What lets a small change among many components be checked without looking at them all."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from hotplug.types.revisions import Entries


class Baseline:
    """The last entries that were found to have no problems, and which of them need what."""

    def __init__(self) -> None:
        self.entries: Entries = {}
        self._needs: dict[str, set[str]] = {}
        self._dependents: defaultdict[str, set[str]] = defaultdict(set)

    def differing(self, entries: Entries) -> list[str]:
        """The components whose entries are not the very ones that it has."""
        own = self.entries
        if entries is own:
            return []
        return [component for component, entry in entries.items() if own.get(component) is not entry]

    def dependents(self, ids: Iterable[str]) -> set[str]:
        """The components that name any of these as a need."""
        return {dependent for each in ids for dependent in self._dependents.get(each, ())}

    def move_to(self, entries: Entries, changed_needs: dict[str, set[str]]) -> None:
        """`changed_needs` has the needs of each component that differs, and none for each that is gone."""
        self.entries = entries
        for component, needs in changed_needs.items():
            for need in self._needs.pop(component, ()):
                self._dependents[need].remove(component)
                if not self._dependents[need]:
                    del self._dependents[need]
            for need in needs:
                self._dependents[need].add(component)
            if needs:
                self._needs[component] = needs


def with_needs(components: Iterable[str], needs_of: Callable[[str], Iterable[str | None]]) -> list[str]:
    """The components, and all that they need at any depth. Every cycle through one of them lies among these."""
    found = list(components)
    seen = set(found)
    for component in found:  # It grows meanwhile.
        for need in needs_of(component):
            if need and need not in seen:
                seen.add(need)
                found.append(need)
    return found
