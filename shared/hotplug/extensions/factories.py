"""From a section and a `type` to the spec that checks an entry and builds its instance."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any, Self, TypeAlias

from hotplug.data.errors import DuplicateComponent, InvalidManifest, suggest
from hotplug.data.ids import KIND_OF, kind_of, name_of
from hotplug.data.settings import Settings
from hotplug.data.specs import Spec

ENTRY_POINTS = "hotplug.factories"

Types: TypeAlias = Mapping[str, Mapping[str, type[Spec] | str]]
"""By section and type: a spec class, or its `module:name` to import when first needed."""


@dataclass(frozen=True)
class Host:
    """What the process offers to the components that it builds."""

    settings: Settings
    import_code: Callable[[str | None, str], AbstractAsyncContextManager[Any]]
    """Given a bundle digest (None for installed code) and a target: that object, loaded until exit."""
    wire: Any = None
    """A service's `Wire` to NATS. In process there is none. Plug-ins get one from `transport.wire.wire_at`."""


@dataclass(frozen=True)
class Site:
    """The place where one component is being built."""

    component: str
    host: Host
    closing: AsyncExitStack
    """Unwound when the component is closed."""
    code: str | None = None
    """The digest of the entry's code bundle."""

    @property
    def kind(self) -> str:
        return kind_of(self.component)

    @property
    def name(self) -> str:
        return name_of(self.component)

    async def start(self, instance: Any) -> Any:
        """Enters an async context manager until the component closes, and returns what it gives."""
        if not isinstance(instance, AbstractAsyncContextManager):
            return instance
        entered = await self.closing.enter_async_context(instance)
        return instance if entered is None else entered


class Factory(Spec):
    """A spec that builds something. References in its fields are resolved before `build`."""

    @abstractmethod
    async def build(self, site: Site) -> object:
        """The running instance. What must be closed goes through `site.start` or `site.closing`."""


class FactoryRegistry:
    def __init__(self) -> None:
        self._types: dict[str, dict[str, type[Spec] | str]] = {kind: {} for kind in KIND_OF.values()}

    @classmethod
    def installed(cls) -> Self:
        """The built-in types, and those of each package with a `hotplug.factories` entry point to a `Types`."""
        factories = cls()
        for entry_point in entry_points(group=ENTRY_POINTS):
            for section, types in entry_point.load().items():
                for name, spec in types.items():
                    factories.register(section, name, spec)
        return factories

    def register(self, section: str, type: str, spec: type[Spec] | str) -> None:
        types = self._types[KIND_OF[section]]
        if types.setdefault(type, spec) != spec:
            raise DuplicateComponent(f"Two factories claim the type {type!r} in {section}. Rename or uninstall one.")

    def types(self, kind: str) -> list[str]:
        return sorted(self._types[kind])

    def type_of(self, kind: str, spec: type[Spec]) -> str | None:
        """The name under which exactly this class is registered."""
        path = f"{spec.__module__}:{spec.__name__}"
        return next((name for name, known in self._types.get(kind, {}).items() if known in (spec, path)), None)

    def spec(self, kind: str, type: str) -> type[Spec]:
        if (spec := self._types[kind].get(type)) is None:
            raise InvalidManifest(f"Unknown type {type!r}. {suggest(type, self._types[kind])}")
        if isinstance(spec, str):
            loaded: Any = resolve_name(spec)
            spec = self._types[kind][type] = loaded
        return spec
