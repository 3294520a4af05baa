"""What each kind of component must offer. The stores are in `stores`.

Any component may also be an async context manager, to be started and closed with its entry, and may be `Checkable`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias, runtime_checkable

from hotplug.extensions.context import AgentContext, Context
from hotplug.types.base import Json
from hotplug.types.evaluation import EvaluatedRun
from hotplug.types.events import Event, EventFilter
from hotplug.types.messages import ChatRequest, Chunk, Message, ToolDescriptor
from hotplug.types.specs import Prices


@runtime_checkable
class Checkable(Protocol):
    """A component with a health check."""

    async def check(self) -> None:
        """Raises if the component could not do its work now. It is asked before a change takes effect."""


@runtime_checkable
class Reconnecting(Protocol):
    """A store whose calls wait for its server to come back, instead of failing.

    Once such a store has been replaced, its server may be gone for good, so its callers need a way out.
    """

    async def give_up_if_away(self) -> None:
        """Makes the waiting calls fail, if the server is away now. It is called only on a store that was replaced."""


@runtime_checkable
class ChatProvider(Protocol):
    """A language model. `ChatProviderOptions` lists what else it may have."""

    def stream(self, request: ChatRequest) -> AsyncIterator[Chunk]:
        """An async generator of the answer. It raises `ProviderUnavailable` where another try may help."""


class ChatProviderOptions(Protocol):
    """What Hotplug also reads from a `ChatProvider`. Each member may be absent."""

    model: str
    """The model's name, for traces and for looking up its price."""
    context_window: int | None
    """How many tokens fit a request. Without it, the history is not shortened to fit."""
    max_concurrency: int | None
    """How many calls one process makes at a time. Without it, there is no limit."""
    rate_limit: Mapping[str, int] | None
    """The `requests` and `tokens` that the whole fleet may send it in a minute."""
    retries: int
    """How often a call that raised `ProviderUnavailable` is tried again."""
    counts_tokens: bool
    """False if its answers carry no usage. Otherwise the usage is checked for signs of a truncated prompt."""
    fingerprint: Json
    """Changes whenever the same request would go to another model or be sent in another form."""
    prices: Prices | None
    """Its own prices, in place of the public price list."""
    base_url: str | None
    """Its address, which tells the price list whose prices apply."""
    cache: str | None
    """`1h` if its prompts are cached for an hour, which costs more."""

    def survives_edits(self, data: Json) -> bool:
        """Whether the provider's own data on an answer, such as signed reasoning, outlasts a change to the history."""


@runtime_checkable
class EmbeddingProvider(Protocol):
    """Turns texts into vectors."""

    @property
    def model(self) -> str:
        """Vectors are comparable only when this is the same."""

    async def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """One vector for each text, in the same order."""


@runtime_checkable
class Tool(Protocol):
    """Something that a model or a graph can call. A plain function is turned into one."""

    @property
    def descriptor(self) -> ToolDescriptor:
        """What the model is told: its name, its description and the schema of its arguments."""

    async def call(self, arguments: dict[str, Json], ctx: Context) -> Json:
        """The arguments fit the descriptor's schema."""


@runtime_checkable
class Toolset(Protocol):
    """One entry that offers several tools, such as an MCP server."""

    def tools(self) -> Sequence[Tool]:
        """It may raise `Unavailable` until it knows them. A run that is resumed or taken over then waits."""


@runtime_checkable
class ContextAdapter(Protocol):
    """Adds to an agent's instructions at the start of a turn, such as passages from a search."""

    def __call__(self, messages: Sequence[Message], ctx: Context, /) -> Awaitable[str | None] | str | None:
        """Text to add to the agent's instructions for this run, given the messages that start the turn."""


@runtime_checkable
class EventPublisher(Protocol):
    """Sends events to another system. It gets each at least once."""

    @property
    def filter(self) -> EventFilter:
        """The events that it wants."""

    async def publish(self, events: Sequence[Event]) -> None:
        """Delivers events of one run, in order. They come again if it raises anything but `EventRefused`."""


@runtime_checkable
class AgentFunction(Protocol):
    """An agent written as code.

    It may have a `description`, which a model sees when it is offered as a tool, and `tags` for its events.
    """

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
    """Wraps calls of agents, models and tools. It returns `await proceed(call)`, or a result of its own."""

    def __call__(self, call: Call, proceed: Proceed, /) -> Awaitable[Json]: ...


@runtime_checkable
class Resolver(Protocol):
    """Supplies tools that an invoke names and the registry does not have."""

    def __call__(self, name: str, ctx: Context, /) -> Awaitable[Tool | Callable[..., Json] | None]:
        """The run-time tool of that name, or None to decline it."""


@runtime_checkable
class Listener(Protocol):
    """Gets events in the process that made them, one at a time and at most once.

    It may have the attributes `filter`, `required` and `redact`, which mean what those keys of an entry do.
    """

    def __call__(self, event: Event, /) -> Awaitable[None] | None: ...


@runtime_checkable
class Evaluator(Protocol):
    """Scores a run that has ended."""

    def __call__(self, run: EvaluatedRun, /) -> Awaitable[float | None] | float | None:
        """From 0 (worst) to 1 (best). None means that it does not apply to this run."""


@runtime_checkable
class Redactor(Protocol):
    """Changes payloads before they are stored. With a `filter` attribute, it sees only the events that match."""

    def __call__(self, event: Event, /) -> Mapping[str, Json]:
        """The payload that the event should carry."""


@runtime_checkable
class Transformer(Protocol):
    """Derives `view.<id>` events from a run's events.

    Each root run gets a deep copy of it, or what its own `for_run(extensions)` returns if it has that. With
    `inline = True` it promises neither to wait nor to change an event, and is called with no queue or copy.
    """

    @property
    def id(self) -> str:
        """Names the kind of its events."""

    @property
    def input_filter(self) -> EventFilter:
        """The events that it is given."""

    async def transform(self, event: Event) -> Sequence[Mapping[str, Json]]:
        """The payloads of the `view.<id>` events that follow from `event`."""
