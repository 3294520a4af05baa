"""Where a run meets users' code: the `Context` that it is given, and the chain of middleware."""

import asyncio
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from hotplug.engine.ctx.submit import submit
from hotplug.engine.ctx.user_memory import UserMemory
from hotplug.engine.models.meter import add_unreserved
from hotplug.engine.scope import Scope, span_id
from hotplug.extensions.protocols import Call, Middleware, Proceed
from hotplug.types.base import Json, decode
from hotplug.types.errors import InvalidRequest, NotFound
from hotplug.types.events import RunRef
from hotplug.types.messages import Usage
from hotplug.types.runs import InvokeOptions

_OWN_KIND = re.compile(
    r"(?!(run|agent|model|tool|graph|registry|listener|view|interrupt)\.)\w{1,32}(\.\w{1,32}){0,4}", re.ASCII
)
_TRY = re.compile(r"/try\.\d+(?=/tool$)")
"""The tries of a graph's tool node are one call, with one idempotency key."""


async def through(middleware: Sequence[Middleware], call: Call, innermost: Proceed) -> Json:
    """Runs a call through an agent's middleware, the first listed outermost."""

    async def proceed(depth: int, call: Call) -> Json:
        if depth == len(middleware):
            return await innermost(call)
        return await middleware[depth](call, partial(proceed, depth + 1))

    return await proceed(0, call)


class RunContext:
    """The `Context` of one scope. `hotplug.extensions.context` says what each member does."""

    def __init__(self, scope: Scope, call_id: str | None = None, *, is_middleware: bool = False) -> None:
        self._scope = scope
        self._call_id = call_id
        self._is_middleware = is_middleware
        self._submitted: Counter[str] | None = None
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    @property
    def scope(self) -> Scope:
        return self._scope

    @property
    def context(self) -> Json:
        invoke = self.scope.tree.record.invoke
        return invoke.context if invoke else {}

    @property
    def tenant(self) -> str | None:
        return self.scope.tree.record.tenant

    @property
    def user(self) -> str | None:
        return self.scope.tree.record.user

    @property
    def run(self) -> RunRef:
        return self.scope.run

    @property
    def idempotency_key(self) -> str:
        record = self.scope.tree.record
        return f"{record.first_run_id}-{span_id(record, _TRY.sub('', self.scope.key))}"

    @property
    def resources(self) -> "_Resources":
        return _Resources(self.scope)

    @property
    def session(self) -> "_SessionData":
        return _SessionData(self.scope)

    @property
    def memory(self) -> UserMemory:
        return UserMemory(self.scope)

    @property
    def artifacts(self) -> "_Artifacts":
        return _Artifacts(self.scope)

    def component(self, component_id: str) -> Any:
        return self.scope.lookup(component_id)

    def progress(self, message: str = "", **data: Json) -> None:
        self._emit("tool.progress", {**data, "call_id": self._call_id, "message": message})

    def emit(self, kind: str, payload: Mapping[str, Json] | None = None) -> None:
        if not _OWN_KIND.fullmatch(kind):
            raise InvalidRequest(
                f"{kind[:80]!r} cannot be an event's kind. Use words joined by dots, such as 'order.shipped', "
                "and do not start with one of Hotplug's own, such as 'run' or 'tool'."
            )
        self._emit(kind, dict(payload or {}))

    async def submit(self, name: str, input: Json, **options: Unpack[InvokeOptions]) -> str:
        """A call that is made again may word the input otherwise, so its submissions are known by their order."""
        self._submitted = self._submitted or Counter()
        key = f"{self.idempotency_key} {self._is_middleware} {name}"
        self._submitted[key] += 1
        return await submit(self.scope, f"{key} {self._submitted[key]}", name, input, options)

    def add_usage(self, usage: Usage, model: str | None = None) -> None:
        add_unreserved(self.scope, usage, model)

    def _emit(self, kind: str, payload: dict[str, Json]) -> None:
        payload = decode(self.scope.policy.checked(payload, f"The payload of {kind}"))
        self._on_loop(self._emit_if_open, kind, payload)

    def _on_loop(self, function: Callable[..., None], *arguments: object) -> None:
        """Only the event loop's thread may touch the journal."""
        if threading.get_ident() == self._thread:
            function(*arguments)
        else:
            self._loop.call_soon_threadsafe(function, *arguments)

    def _emit_if_open(self, kind: str, payload: dict[str, Json]) -> None:
        """A thread outlives its tool's timeout, and must add nothing after `tool.failed`."""
        if self.scope.key not in self.scope.tree.journal.steps:
            self.scope.emit(kind, payload)


@dataclass(frozen=True)
class _Resources(Mapping[str, Any]):
    """`ctx.resources`: those of the run's revision, by name."""

    scope: Scope

    def __getitem__(self, name: str) -> Any:
        return self.scope.tree.extensions.get(f"resource:{name}")

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __iter__(self) -> Iterator[str]:
        return iter(self.scope.tree.extensions.resources.names())

    def __len__(self) -> int:
        return len(self.scope.tree.extensions.resources)


@dataclass(frozen=True)
class _SessionData:
    """`ctx.session`: JSON values that are kept for the thread, or for the run if it has none."""

    scope: Scope

    async def get(self, key: str, default: Json = None) -> Json:
        tree = self.scope.tree
        data = await self.scope.use_store(tree.stores.session_data.get(tree.record.data_key, key))
        return default if data is None else decode(data)

    async def set(self, key: str, value: Json) -> None:
        await self._put(key, self.scope.policy.checked(value, f"The session value {key[:80]!r}"))

    async def delete(self, key: str) -> None:
        await self._put(key, None)

    async def _put(self, key: str, data: bytes | None) -> None:
        tree = self.scope.tree
        await self.scope.put_data(tree.stores.session_data, tree.record.data_key, key, data)


@dataclass(frozen=True)
class _Artifacts:
    """`ctx.artifacts`: files that are kept for the thread, or for the run if it has none."""

    scope: Scope

    async def put(self, name: str, data: bytes | str) -> None:
        if not 0 < len(name) <= 256:
            raise InvalidRequest("An artifact's name has 1 to 256 characters.")
        data = data.encode() if isinstance(data, str) else data
        self.scope.policy.check_size(len(data), f"The artifact {name!r}")
        tree = self.scope.tree
        await self.scope.put_data(tree.stores.artifact, tree.record.data_key, name, data)

    async def get(self, name: str) -> bytes:
        tree = self.scope.tree
        data = await self.scope.use_store(tree.stores.artifact.get(tree.record.data_key, name))
        if data is None:
            raise NotFound(f"There is no artifact {name[:256]!r} here.")
        return data

    async def names(self) -> list[str]:
        tree = self.scope.tree
        return await self.scope.use_store(tree.stores.artifact.names(tree.record.data_key))
