"""What each kind of component must offer. The stores are in `stores`.

Any component may also be an async context manager, to be started and closed with its entry, and may be `Checkable`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias, runtime_checkable

from hotplug.extensions.context import AgentContext, Context
from hotplug.types.base import Json
from hotplug.types.events import Event, EventFilter
from hotplug.types.messages import ChatRequest, Chunk, Message, ToolDescriptor


@runtime_checkable
class Checkable(Protocol):
    async def check(self) -> None:
        """Raises if the component could not do its work now. It is asked before a change takes effect."""


@runtime_checkable
class Patient(Protocol):
    """Its callers wait out an outage."""

    async def give_up_if_away(self) -> None:
        """Fails those who wait, if its server is away now. It is asked of a replaced one while its successor works."""


@runtime_checkable
class ChatProvider(Protocol):
    def stream(self, request: ChatRequest) -> AsyncIterator[Chunk]:
        """An async generator of the answer. It raises `ProviderUnavailable` where another try may help."""


@runtime_checkable
class EmbeddingProvider(Protocol):
    @property
    def model(self) -> str:
        """Vectors are comparable only when this is the same."""

    async def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]: ...


@runtime_checkable
class Tool(Protocol):
    @property
    def descriptor(self) -> ToolDescriptor: ...

    async def call(self, arguments: dict[str, Json], ctx: Context) -> Json:
        """The arguments fit the descriptor's schema."""


@runtime_checkable
class Toolset(Protocol):
    """One entry that offers several tools, such as an MCP server."""

    def tools(self) -> Sequence[Tool]:
        """It may raise `Unavailable` until it knows them. A run that is resumed or taken over then waits."""


@runtime_checkable
class ContextAdapter(Protocol):
    def __call__(self, messages: Sequence[Message], ctx: Context, /) -> Awaitable[str | None] | str | None:
        """Text to add to the agent's instructions for this run, given the messages that start the turn."""


@runtime_checkable
class EventPublisher(Protocol):
    @property
    def filter(self) -> EventFilter: ...

    async def publish(self, events: Sequence[Event]) -> None:
        """Delivers events of one run, in order. If it raises, it is given them again."""


@runtime_checkable
class AgentFunction(Protocol):
    def __call__(self, input: Json, ctx: AgentContext, /) -> Awaitable[Json]: ...


@dataclass(frozen=True, slots=True)
class Call:
    """What middleware wraps."""

    kind: Literal["agent", "model", "tool"]
    name: str
    input: Json
    """An agent's input, a `ChatRequest`, or a tool's arguments."""
    ctx: Context
    tools: tuple[str, ...] = ()
    """Run-time tools for an agent, each of which a resolver must accept."""


Proceed: TypeAlias = Callable[[Call], Awaitable[Json]]


@runtime_checkable
class Middleware(Protocol):
    def __call__(self, call: Call, proceed: Proceed, /) -> Awaitable[Json]: ...


@runtime_checkable
class Resolver(Protocol):
    def __call__(self, name: str, ctx: Context, /) -> Awaitable[Tool | Callable[..., Json] | None]:
        """The run-time tool of that name, or None to decline it."""


@runtime_checkable
class Listener(Protocol):
    """It may have the attributes `filter`, `required` and `redact`, which mean what those keys of an entry do."""

    def __call__(self, event: Event, /) -> Awaitable[None] | None: ...


@runtime_checkable
class Redactor(Protocol):
    def __call__(self, event: Event, /) -> Mapping[str, Json]:
        """The payload that the event should carry."""


@runtime_checkable
class Transformer(Protocol):
    """Each root run gets a deep copy of it, or what its own `for_run(extensions)` returns if it has that."""

    @property
    def id(self) -> str: ...

    @property
    def input_filter(self) -> EventFilter: ...

    async def transform(self, event: Event) -> Sequence[Mapping[str, Json]]:
        """The payloads of the `view.<id>` events that follow from `event`."""
