"""Every extension point, in one place."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, cast

from hotplug.extensions import protocols as p
from hotplug.extensions import stores as s
from hotplug.extensions.point import ExtensionPoint, Hold, Holds
from hotplug.support.refcount import RefCount
from hotplug.types.errors import ComponentNotFound, Unsupported, suggest
from hotplug.types.evaluation import Judge
from hotplug.types.ids import KIND_OF, POINTS, kind_of, name_of
from hotplug.types.plans import Plan
from hotplug.types.specs import Agent, Alias, Spec

T = TypeVar("T")

QUEUE_GATE = (
    "event_publishers needs the queue, which is off. "
    "Use Extensions(queue=True) in process, or unset HOTPLUG_QUEUE=false in a fleet."
)


@dataclass
class _Shared:
    """What copies of a facade have in common, beside its points."""

    holds: Holds = field(default_factory=Holds)
    closing: AsyncExitStack = field(default_factory=AsyncExitStack)
    """What `on_close` was given."""
    revision: int | None = None
    digest: str | None = None
    debug: bool = False
    """This and the two above are set by `stamp`."""
    derived: dict[object, Any] = field(default_factory=dict)
    """What `derived` has computed, by key."""
    snapshot: "tuple[int, Hold[Extensions]] | None" = None
    """What `pin` last gave, after the version of the entries that it was made from."""


class Extensions:
    """The components that the runtime reads from, with one `ExtensionPoint` for each section of a manifest.

    A copy shares its entries, and dropping one closes nothing.
    """

    # What can be invoked, and when
    agents: ExtensionPoint[Agent | p.AgentFunction]
    graphs: ExtensionPoint[Spec]
    schedules: ExtensionPoint[Spec]

    # What a run calls
    chat_providers: ExtensionPoint[p.ChatProvider]
    embedding_providers: ExtensionPoint[p.EmbeddingProvider]
    tools: ExtensionPoint[p.Tool | p.Toolset | Callable[..., Any]]
    resolvers: ExtensionPoint[p.Resolver]
    context_adapters: ExtensionPoint[p.ContextAdapter]
    middleware: ExtensionPoint[p.Middleware]
    resources: ExtensionPoint[Any]

    # Where data is kept
    run_stores: ExtensionPoint[s.RunStore]
    session_stores: ExtensionPoint[s.SessionStore]
    session_data_stores: ExtensionPoint[s.SessionDataStore]
    snapshot_stores: ExtensionPoint[s.SnapshotStore]
    runtime_event_stores: ExtensionPoint[s.RuntimeEventStore]
    execution_stores: ExtensionPoint[s.ExecutionStore]
    artifact_stores: ExtensionPoint[s.ArtifactStore]
    embedding_stores: ExtensionPoint[s.EmbeddingStore]

    # What reads events. `event_publishers` is a property below, as it needs the queue.
    listeners: ExtensionPoint[p.Listener]
    transformers: ExtensionPoint[p.Transformer]
    redactors: ExtensionPoint[p.Redactor]

    # Limits, scores, and other names for components
    plans: ExtensionPoint[Plan]
    evaluators: ExtensionPoint[Judge | p.Evaluator]
    aliases: ExtensionPoint[Alias]

    def __init__(self, *, queue: bool = False) -> None:
        self.queue = queue
        self._shared = _Shared()
        self._points: dict[str, ExtensionPoint[Any]] = {}
        """The points above, by kind."""
        for section, kind in KIND_OF.items():
            point: ExtensionPoint[Any] = ExtensionPoint(kind, self._shared.holds)
            if kind != "event_publisher":
                self._points[kind] = point
                setattr(self, section, point)
            elif queue:
                self._points[kind] = point

    @property
    def event_publishers(self) -> ExtensionPoint[p.EventPublisher]:
        return self.point("event_publisher")

    def point(self, kind: str) -> ExtensionPoint[Any]:
        if kind in self._points:
            return self._points[kind]
        if kind == "event_publisher":
            raise Unsupported(QUEUE_GATE)
        raise ComponentNotFound(f"There is no kind {kind[:80]!r}. {suggest(kind, self._points)}")

    def copy(self) -> Self:
        """Another facade over the same entries."""
        return copy(self)

    def populated_categories(self) -> int:
        """How many of the 13 points have an entry."""
        return sum(bool(self._points.get(KIND_OF[section])) for section in POINTS)

    def resolve(self, component: str) -> str:
        """The id of the component that `component` stands for: itself, unless it is an alias."""
        kind = kind_of(component)
        name = name_of(component)
        if name in self.aliases and name not in self.point(kind):
            target = self.aliases.get(name).target
            return target if kind_of(target) == kind else component
        return component

    def get(self, component: str) -> Any:
        """The instance under an id such as `tool:search`, through an alias if need be."""
        return self.point(kind_of(component)).get(name_of(self.resolve(component)))

    def target(self, name: str) -> str | None:
        """What a bare name invokes: the agent, or else the graph."""
        for component in (f"agent:{name}", f"graph:{name}"):
            if name_of(self.resolve(component)) in self.point(kind_of(component)):
                return component
        return None

    def default(self, kind: str) -> Any | None:
        """The component named `default`, or else the only one; None if there is none."""
        point = self.point(kind)
        if len(point) < 2:
            return next((instance for _, instance in point.items()), None)
        if (name := name_of(self.resolve(f"{kind}:default"))) not in point:
            raise ComponentNotFound(f"There are several {kind}s ({', '.join(point.names())}). Name one 'default'.")
        return point.get(name)

    @property
    def revision(self) -> int:
        """The registry's revision where there is one; otherwise the number of changes so far."""
        return self._shared.holds.version if self._shared.revision is None else self._shared.revision

    @property
    def digest(self) -> str | None:
        """Identifies the revision by its content, whatever its number. None where there is no registry."""
        return self._shared.digest

    @property
    def debug(self) -> bool:
        """Whether something outside this process asks for debug events."""
        return self._shared.debug

    def stamp(
        self, revision: int, digest: str | None = None, users: RefCount | None = None, *, debug: bool = False
    ) -> None:
        """Marks the present entries as those of a revision. From now on, pins and holds are counted in `users`."""
        shared = self._shared
        shared.revision = revision
        shared.digest = digest
        shared.debug = debug
        shared.holds.revision_users = users or RefCount()
        shared.holds.version += 1

    def pin(self) -> Hold["Extensions"]:
        """`with extensions.pin() as pinned`: the entries as they are now, beyond later swaps, and all held."""
        shared = self._shared
        if shared.snapshot is None or shared.snapshot[0] != shared.holds.version:
            shared.snapshot = (shared.holds.version, self._snapshot())
        return shared.snapshot[1]

    def _snapshot(self) -> Hold["Extensions"]:
        snapshot = Extensions(queue=self.queue)
        snapshot.stamp(self.revision, self.digest, debug=self.debug)
        instances: list[object] = []
        for kind, point in self._points.items():
            snapshot._points[kind]._entries.update(point._entries)
            instances += point._entries.values()
        return Hold(self._shared.holds, snapshot, instances)

    def derived(self, key: object, compute: Callable[[], T]) -> T:
        """Something computed from a pinned snapshot, once for all the runs that share it."""
        if key not in self._shared.derived:
            self._shared.derived[key] = compute()
        return cast("T", self._shared.derived[key])

    def on_close(self, close: Callable[[], Any]) -> None:
        self._shared.closing.push_async_callback(close)

    async def aclose(self) -> None:
        """Closes what `into_extensions` started. What you registered yourself is yours to close."""
        await self._shared.closing.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
