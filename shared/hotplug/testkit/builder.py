"""A registry for one test, in memory, put together in one expression."""

from collections.abc import Generator, Mapping
from os import PathLike
from typing import Any, Self

from hotplug.local.registry import Registry
from hotplug.manifest.manifest import Manifest
from hotplug.testkit.determinism import Clock, RunIds
from hotplug.testkit.fakes import FakeAgent, FakeTool
from hotplug.testkit.model import ScriptedModel
from hotplug.testkit.offline import offline, tool_options
from hotplug.types.base import Json
from hotplug.types.ids import name_of
from hotplug.types.policy import RuntimePolicy


class TestRegistry:
    """Each `with_*` takes what `Registry.register` does, and replaces the manifest's entry of that name, if any."""

    __test__ = False

    def __init__(self, policy: RuntimePolicy | None = None, *, clock: Clock | None = None) -> None:
        self._policy = policy
        self._clock = clock
        self._manifest: Mapping[str, Any] | str | PathLike[str] = {}
        self._given: dict[str, tuple[Any, dict[str, Json]]] = {}

    def with_manifest(self, manifest: Mapping[str, Any] | str | PathLike[str]) -> Self:
        """Starts from a file, or its sections as a mapping, with stand-ins for what needs a server or a secret."""
        self._manifest = manifest
        return self

    def with_component(self, component: str, given: Any, **options: Json) -> Self:
        """Any kind, by an id such as `resource:db`."""
        self._given[component] = given, options
        return self

    def with_model(self, name: str, provider: Any, **options: Json) -> Self:
        return self.with_component(f"chat_provider:{name}", provider, **options)

    def with_tool(self, tool: Any, name: str | None = None, **options: Json) -> Self:
        return self.with_component(f"tool:{name or _own_name(tool)}", tool, **options)

    def with_agent(self, agent: Any, name: str | None = None, **options: Json) -> Self:
        return self.with_component(f"agent:{name or _own_name(agent)}", agent, **options)

    def with_graph(self, graph: Any, name: str | None = None, **options: Json) -> Self:
        return self.with_component(f"graph:{name or _own_name(graph)}", graph, **options)

    def with_listener(self, listener: Any, name: str | None = None, **options: Json) -> Self:
        return self.with_component(f"listener:{name or f'test-{len(self._given) + 1}'}", listener, **options)

    def build(self) -> "Building":
        """Await it for a `Registry`; or use it in `async with`, which also closes that and checks the scripts."""
        return Building(self)

    async def _registry(self) -> Registry:
        clock = self._clock or Clock()
        start = clock.time
        registry = Registry(self._policy, queue=True, now=clock, new_id=RunIds())
        try:
            await registry.apply(self._whole_manifest(registry))
        except BaseException:
            await registry.aclose()
            raise
        clock.time = start  # So a snapshot does not depend on how many components there are.
        clock.drive(registry.runtime)
        return registry

    def _whole_manifest(self, registry: Registry) -> Manifest:
        manifest = Manifest.of(self._manifest)
        manifest.entries = offline(manifest.entries)
        fake_tools = [name_of(each) for each, (given, _) in self._given.items() if isinstance(given, FakeTool)]
        for component, (given, options) in self._given.items():
            if isinstance(given, FakeAgent) and given.tools is None:
                given.tools = fake_tools
            kept = tool_options(component, manifest.entries.get(component, {}))
            manifest.add(component, registry._entry(component, given), **kept | options)
        return manifest


class Building:
    """What `TestRegistry.build` returns: a registry that is built when this is awaited or entered."""

    def __init__(self, builder: TestRegistry) -> None:
        self._builder = builder

    def __await__(self) -> Generator[Any, None, Registry]:
        return self._builder._registry().__await__()

    async def __aenter__(self) -> Registry:
        self._registry = await self
        return self._registry

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self._registry.aclose()
        if error_type is not None:
            return
        for given, _options in self._builder._given.values():
            if isinstance(given, ScriptedModel):
                given.assert_finished()


def _own_name(given: Any) -> str:
    name = getattr(getattr(given, "descriptor", given), "name", None) or getattr(given, "__name__", None)
    if not isinstance(name, str):
        raise TypeError(
            f"A {type(given).__name__} has no name of its own. Pass one, as in with_agent(agent, 'support')."
        )
    return name
