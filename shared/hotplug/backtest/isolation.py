"""What keeps a backtest's run apart from the fleet: which components it has, its stores, and its way through gates."""

from collections.abc import Collection, Sequence
from secrets import token_hex

from hotplug.extensions.facade import Extensions
from hotplug.extensions.stores import ArtifactStore, SessionDataStore
from hotplug.scheduler.gatekeeper import Gatekeeper
from hotplug.types.events import Event
from hotplug.types.gates import CallReport, Gate, Passage
from hotplug.types.ids import kind_of
from hotplug.types.revisions import Entries

KINDS = (
    "chat_provider",
    "embedding_provider",
    "embedding_store",
    "tool",
    "context_adapter",
    "agent",
    "graph",
    "middleware",
    "resolver",
    "redactor",
    "resource",
    "evaluator",
    "alias",
)
"""The components that a backtest has. It has no listener, publisher, schedule or plan, and no store for runs."""


def entries_of_kinds(entries: Entries, kinds: Collection[str] = KINDS) -> Entries:
    """Those of a trial that are to be built, since starting any other could have an effect."""

    def kind_behind(component: str) -> str:
        return kind_of(entries[component]["target"] if kind_of(component) == "alias" else component)

    return {component: entry for component, entry in entries.items() if kind_behind(component) in kinds}


def isolated(pinned: Extensions) -> Extensions:
    """The same instances in a facade of their own, without any that are of another kind."""

    def build() -> Extensions:
        extensions = Extensions(queue=pinned.queue)
        for kind in KINDS:
            for name, instance in pinned.point(kind).items():
                extensions.point(kind).register(name, instance)
        return extensions

    return pinned.derived(isolated, build)


class Overlay:
    """A session data store or an artifact store that reads another, and keeps what is written to itself."""

    def __init__(self, below: SessionDataStore | ArtifactStore, hidden_owner: str | None) -> None:
        """The data of `hidden_owner` is not read."""
        self._below = below
        self._hidden_owner = hidden_owner
        self._written: dict[tuple[str, str], bytes | None] = {}

    async def identity(self) -> str:
        return "overlay"

    async def get(self, owner: str, name: str) -> bytes | None:
        if (owner, name) in self._written or owner == self._hidden_owner:
            return self._written.get((owner, name))
        return await self._below.get(owner, name)

    async def put(self, owner: str, name: str, data: bytes | None) -> None:
        self._written[owner, name] = data

    async def names(self, owner: str) -> list[str]:
        names: set[str] = set()
        if owner != self._hidden_owner and hasattr(self._below, "names"):
            names.update(await self._below.names(owner))
        names.update(name for its_owner, name in self._written if its_owner == owner)
        return sorted(name for name in names if self._written.get((owner, name), b"") is not None)

    async def delete(self, owner: str) -> None:
        for name in await self.names(owner):
            self._written[owner, name] = None


class NoReaders:
    """An `EventSink` that tells nobody."""

    async def publish(self, events: Sequence[Event], lines: Sequence[bytes]) -> None:
        pass

    def logged(self, run_id: str) -> None:
        pass


class GuestGates:
    """See `Gates`. A backtest's calls count toward the fleet's rate limits, behind every run that is in line.

    How they went is never reported, so that a trial with a bad key cannot shut the gate that live runs use.
    """

    default_outage_wait = 0.0

    def __init__(self, keeper: Gatekeeper) -> None:
        self._keeper = keeper
        self._id = f"backtest.{token_hex(8)}"
        """The scheduler has no job of this id, and so lets its calls pass only where there is no line."""

    async def enter(self, run_id: str, call_id: str, gate: Gate, *, insist: bool) -> Passage:
        return await self._keeper.enter(self._id, call_id, gate, insist=insist)

    async def leave(self, run_id: str, call_id: str, gate: Gate, report: CallReport) -> None:
        await self._keeper.leave(self._id, call_id, gate, CallReport("abandoned", report.extra_cost))

    def forget(self) -> None:
        """For when an attempt is over."""
        self._keeper.forget(self._id)
