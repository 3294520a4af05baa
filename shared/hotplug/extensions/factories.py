"""From a section and a `type` to the spec that checks an entry and builds its instance."""

import logging
import sys
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any, Protocol, Self, TypeAlias

from hotplug.extensions.lifecycle import Pool
from hotplug.types.errors import DuplicateComponent, InvalidManifest, Unsupported, describe, suggest
from hotplug.types.ids import KIND_OF, kind_of, name_of
from hotplug.types.revisions import Entries
from hotplug.types.settings import Settings
from hotplug.types.specs import Spec

log = logging.getLogger(__name__)

ENTRY_POINTS = "hotplug.factories"

Types: TypeAlias = Mapping[str, Mapping[str, type[Spec] | str]]
"""By section and type: a spec class, or its `module:name` to import when first needed."""


class CodeImporter(Protocol):
    """Loads the objects that targets name."""

    def expect(self, entries: Entries) -> None:
        """Is told each revision before it is built."""

    def __call__(self, code: str | None, target: str) -> AbstractAsyncContextManager[Any]:
        """The target's object, loaded until exit. `code` is a `BuildContext.code`, or None for installed code."""


@dataclass(frozen=True)
class Host:
    """What the process offers to the components that it builds."""

    settings: Settings
    import_code: CodeImporter
    nats: Any = None
    """The service's `NatsConnection`. In process there is none: plug-ins get one from `connection_for`."""
    pool: Pool = field(default_factory=Pool)


@dataclass(frozen=True)
class BuildContext:
    """The place where one component is being built."""

    component: str
    host: Host
    closing: AsyncExitStack
    """Unwound when the component is closed."""
    code: str | None = None
    """The digest of the entry's code bundle and, after a dot, its reload mark."""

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

    async def share(self, instance: Any) -> Any:
        """Like `start`, for an object that other components may have too: it is entered once for all of them."""
        if not isinstance(instance, AbstractAsyncContextManager):
            return instance
        shared = self.host.pool.using(
            self.component, b"%d" % id(instance), lambda closing: replace(self, closing=closing).start(instance)
        )
        return await self.closing.enter_async_context(shared)


class Factory(Spec):
    """A spec that builds something. References in its fields are resolved before `build`."""

    @abstractmethod
    async def build(self, build_context: BuildContext) -> object:
        """The running instance. What must be closed goes through `build_context.start` or `.closing`."""


class FactoryRegistry:
    """The types that entries may name, such as `openai` in `chat_providers`, each with its spec class."""

    def __init__(self) -> None:
        self._types: dict[str, dict[str, type[Spec] | str]] = {kind: {} for kind in KIND_OF.values()}

    @classmethod
    def installed(cls) -> Self:
        """The built-in types, and those of each package with a `hotplug.factories` entry point to a `Types`."""
        factories = cls()
        for package in _offered(tuple(sys.path)):
            for section, types in package.items():
                for name, spec in types.items():
                    factories.register(section, name, spec)
        return factories

    def register(self, section: str, type: str, spec: type[Spec] | str) -> None:
        if section not in KIND_OF:
            raise InvalidManifest(f"The type {type!r} names an unknown section. {suggest(section, KIND_OF)}")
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
            try:
                loaded: Any = resolve_name(spec)
            except (ImportError, AttributeError) as error:
                raise Unsupported(f"The type {type!r} does not load ({describe(error)}). Reinstall it.") from None
            spec = self._types[kind][type] = loaded
        return spec


@lru_cache(maxsize=1)
def _offered(path: tuple[str, ...]) -> list[Types]:
    """Searching `sys.path` is slow, so it is done again only when that has changed."""
    found = []
    for entry_point in entry_points(group=ENTRY_POINTS):
        try:
            found.append(entry_point.load())
        except Exception as error:
            log.warning("The types of %s are left out. %s", entry_point.value, describe(error))
    return found
