"""`type: python`: a component from the user's own code."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from hotplug.code.bundles import is_file_target, split_target
from hotplug.extensions import protocols, stores
from hotplug.extensions.factories import BuildContext, Factory
from hotplug.extensions.functions import FunctionTool
from hotplug.extensions.tools import Described, DescribedSet
from hotplug.stores.memory import MemoryStore
from hotplug.types.base import Json
from hotplug.types.errors import InvalidManifest, TypeMismatch, refusal
from hotplug.types.evaluation import Judge
from hotplug.types.ids import Priority
from hotplug.types.specs import VERBATIM, Agent, Alias, ComponentId, Need, Spec, ToolOptions

PROTOCOLS: dict[str, Any] = {
    "chat_provider": protocols.ChatProvider,
    "embedding_provider": protocols.EmbeddingProvider,
    "context_adapter": protocols.ContextAdapter,
    "session_store": stores.SessionStore,
    "execution_store": stores.ExecutionStore,
    "embedding_store": stores.EmbeddingStore,
    "artifact_store": stores.ArtifactStore,
    "run_store": stores.RunStore,
    "session_data_store": stores.SessionDataStore,
    "runtime_event_store": stores.RuntimeEventStore,
    "snapshot_store": stores.SnapshotStore,
    "agent": Agent | protocols.AgentFunction,
    "graph": Spec | protocols.AgentFunction,
    "middleware": protocols.Middleware,
    "resolver": protocols.Resolver,
    "listener": protocols.Listener,
    "redactor": protocols.Redactor,
    "evaluator": Judge | protocols.Evaluator,
    "resource": object,
    "alias": Alias,
}
"""What a target must give, by kind. Tools, publishers and transformers have a `build` that checks their own."""


class ObjectTarget:
    """A target that is an object of this process already."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObjectTarget) and other.value is self.value

    def __repr__(self) -> str:
        return f"<{type(self.value).__name__} at {id(self.value):#x}>"


def _target(target: object) -> str | ObjectTarget:
    if isinstance(target, ObjectTarget):
        return target
    try:
        split_target(str(target))
    except InvalidManifest as error:
        raise ValueError(error.message) from None
    return str(target)


Target = Annotated[Any, PlainValidator(_target), WithJsonSchema({"type": "string"}), VERBATIM]


class Python(Factory):
    """A class is instantiated, and a function is called unless this kind of component is itself a function."""

    target: Target
    """`file.py:name`, relative to the manifest; or `package.module:name` for installed code."""
    options: dict[str, Json] = {}
    """Keyword arguments for the target."""
    resources: tuple[str, ...] = ()
    """The resources that it uses."""
    uses: tuple[ComponentId, ...] = ()
    """Other components that it calls, which then cannot be removed from under it."""
    emits: Annotated[tuple[str, ...], VERBATIM] = ()
    """The kinds of its own events, such as `order.shipped`, for discovery."""

    def needs(self) -> Iterator[Need]:
        yield from self._listed("resources", "resource")
        yield from (Need(component, ("uses", index)) for index, component in enumerate(self.uses))

    async def build(self, build_context: BuildContext) -> object:
        protocol = PROTOCOLS[build_context.kind]
        any_function_fits = build_context.kind != "resource" and isinstance(lambda: None, protocol)
        instance = await self.load(build_context, as_is=any_function_fits)
        if not isinstance(instance, protocol):
            raise TypeMismatch(
                f"The target gives a {type(instance).__name__}, {_lack(instance, protocol, build_context.kind)}"
            )
        if isinstance(instance, MemoryStore) and build_context.host.nats:
            raise TypeMismatch("The target gives an in-memory store, which cannot serve a fleet. Use a shared one.")
        if isinstance(instance, Spec) and (problems := [*instance.problems(), *instance.conflicts(lambda _: None)]):
            raise refusal(problems)
        return instance

    async def load(self, build_context: BuildContext, *, as_is: bool) -> Any:
        """The started instance. With `as_is`, a function is the instance; otherwise it is called to make one."""
        found = await find_target(build_context, self.target)
        if self.options:
            _check_options(found, self.options)
        if inspect.isclass(found) or (inspect.isroutine(found) and not as_is):
            return await _make(build_context, found, self.options)
        found = await build_context.share(found)
        return partial(found, **self.options) if self.options else found


async def find_target(build_context: BuildContext, target: str | ObjectTarget) -> Any:
    """The object that a target names."""
    if isinstance(target, ObjectTarget):
        return target.value
    if is_file_target(target) and build_context.code is None:
        raise InvalidManifest(f"The code of {target} did not come with the entry. Use `hotplug apply`.")
    return await build_context.closing.enter_async_context(build_context.host.import_code(build_context.code, target))


class PythonAgent(Python):
    """An agent or a graph from code: an `Agent`, a `Graph`, or an async function of an input and a context."""

    priority: Priority | None = None
    """For invokes that state none: 1 (first) to 5."""
    public: bool = False
    """Whether end users may invoke it through the gateway."""

    async def build(self, build_context: BuildContext) -> object:
        """The instance carries the entry's description, for a model that is offered it, and what its runs need."""
        instance: Any = await super().build(build_context)
        labels = self.model_dump(include={"description", "tags", "priority"}, exclude_defaults=True)
        if not labels:
            return instance
        if isinstance(instance, Spec):
            return instance.replace(**labels)
        labelled = partial(instance)
        vars(labelled).update(labels)
        return labelled


class PythonTool(Python, ToolOptions):
    """A function, whose signature is the schema and whose docstring the description; or a `Tool` or `Toolset`."""

    async def build(self, build_context: BuildContext) -> object:
        tool = await self.load(build_context, as_is=True)
        fields = self.descriptor_fields()
        if isinstance(tool, protocols.Tool):
            return Described(tool, fields) if fields else tool
        if isinstance(tool, protocols.Toolset):
            return DescribedSet(tool, fields) if fields else tool
        if not callable(tool):
            raise TypeMismatch(f"The target gives a {type(tool).__name__}, not a function, a Tool or a Toolset.")
        return FunctionTool(tool, build_context.name, **fields)


def _check_options(target: Any, options: dict[str, Json]) -> None:
    try:
        inspect.signature(target).bind_partial(**options)
    except TypeError as error:
        cause = error if callable(target) else "it is no class or function"
        raise InvalidManifest(f"The target does not take these options: {cause}.") from None
    except ValueError:  # Written in C, with no signature to check.
        pass


async def _make(build_context: BuildContext, maker: Callable[..., Any], options: dict[str, Json]) -> Any:
    """Calls a class or a function. A generator yields the instance, and goes on when the component closes."""
    if inspect.isasyncgenfunction(maker):
        maker = asynccontextmanager(maker)
    elif inspect.isgeneratorfunction(bare := inspect.unwrap(maker)):
        manager = contextmanager(maker) if bare is maker else maker
        return build_context.closing.enter_context(manager(**options))
    made = maker(**options)
    if inspect.isawaitable(made) and not isinstance(made, AbstractAsyncContextManager):
        made = await made
    return await build_context.start(made)


def _lack(instance: object, protocol: Any, kind: str) -> str:
    members = [name for name in dir(protocol) if not name.startswith("_")] if inspect.isclass(protocol) else []
    missing = ", ".join(name for name in members if not hasattr(instance, name))
    return f"which is no {kind}: it lacks {missing}." if missing else f"which is no {kind}."
