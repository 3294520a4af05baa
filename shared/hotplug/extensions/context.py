"""What a run offers to the code that it calls."""

from collections.abc import AsyncIterable, Awaitable, Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Protocol, Unpack

from hotplug.types.base import Json
from hotplug.types.events import RunRef
from hotplug.types.messages import Chunk, Message, Usage
from hotplug.types.runs import InvokeOptions


class SessionData(Protocol):
    """JSON values that last as long as the thread, or as the run if it has no thread."""

    async def get(self, key: str, default: Json = None) -> Json: ...
    async def set(self, key: str, value: Json) -> None: ...
    async def delete(self, key: str) -> None: ...


class Memory(SessionData, Protocol):
    """JSON values that are kept for the run's user, across threads. Each method raises if the run has no user."""

    async def all(self) -> dict[str, Json]:
        """Every value, by key."""


class Artifacts(Protocol):
    """Files that last as long as the thread, or as the run if it has no thread."""

    async def put(self, name: str, data: bytes | str) -> None: ...
    async def get(self, name: str) -> bytes: ...
    async def names(self) -> list[str]: ...


class Context(Protocol):
    """Annotate a tool's parameter with this to be given one. The model never sees that parameter."""

    @property
    def context(self) -> Json:
        """The invoke's `context`: who is calling, say."""

    @property
    def tenant(self) -> str | None:
        """The tenant that owns the run, if the invoke named one."""

    @property
    def user(self) -> str | None:
        """The user who owns the run, if the invoke named one."""

    @property
    def run(self) -> RunRef: ...

    @property
    def idempotency_key(self) -> str:
        """Unique to this call, and the same when the call is made again after a crash."""

    @property
    def resources(self) -> Mapping[str, Any]: ...

    @property
    def session(self) -> SessionData: ...

    @property
    def memory(self) -> Memory: ...

    @property
    def artifacts(self) -> Artifacts: ...

    def component(self, component_id: str) -> Any:
        """The instance that the run's revision has under an id, such as `embedding_store:default`."""

    def progress(self, message: str = "", **data: Json) -> None:
        """Emits `tool.progress`. Like `emit`, it may be called from a sync tool's thread."""

    def emit(self, kind: str, payload: Mapping[str, Json] | None = None) -> None:
        """Adds an event of your own to the run's log."""

    async def submit(self, name: str, input: Json, **options: Unpack[InvokeOptions]) -> str:
        """Starts an agent or a graph as a run of its own, for the same owner, and returns its id at once.

        However often the caller is replayed, one run starts.
        """

    def add_usage(self, usage: Usage, model: str | None = None) -> None:
        """Counts tokens that your code, such as a tool, used by itself, in the run's usage and against its budgets.

        They have a cost if `model` is in the price list.
        """


class AgentContext(Context, Protocol):
    """Given to an agent written in code. Each call is a step: after a crash or a pause, it returns what it recorded.

    A call that fails raises a `HotplugError`, and raises it again on replay.
    """

    async def model(
        self,
        input: str | Sequence[Message],
        *,
        model: str = "default",
        instructions: str = "",
        output_schema: dict[str, Json] | None = None,
    ) -> Json:
        """A chat provider's answer: text, or JSON that fits `output_schema`."""

    async def tool(self, name: str, arguments: Mapping[str, Json] | None = None) -> Json:
        """A tool's output. Write `entry.name` for one of the several that an entry offers."""

    async def agent(self, name: str, input: Json, *, tags: Sequence[str] = ()) -> Json:
        """The output of a child run."""

    async def graph(self, name: str, input: Json, *, tags: Sequence[str] = ()) -> Json:
        """Likewise."""

    async def step(
        self,
        name: str,
        work: Callable[[], Awaitable[Json] | Json],
        *,
        idempotent: bool = False,
        read_only: bool = False,
    ) -> Json:
        """The result of your own code: the place for I/O, clocks and chance.

        If a crash cuts it short, it runs again only if it is `idempotent`, and otherwise raises `OutcomeUnknown`.
        A backtest gives it its recorded result. If there is none, it runs only if it is `read_only`, which implies
        `idempotent`.
        """

    async def stream(
        self,
        name: str,
        chunks: Callable[[], AsyncIterable[Chunk]],
        *,
        idempotent: bool = False,
        read_only: bool = False,
    ) -> str:
        """A step whose text goes out piece by piece as a model call's does, and is returned whole.

        One that is `read_only` counts as a model call in a backtest, and really runs.
        """

    async def ask(
        self, payload: Json, *, schema: dict[str, Json] | None = None, timeout: float | str | timedelta | None = None
    ) -> Json:
        """A person's answer. The run pauses until there is one, or raises `TimedOut` after `timeout`."""

    async def sleep(self, duration: float | str | timedelta) -> None:
        """Waits for so many seconds, or for a duration such as `3d`. Meanwhile the run holds no slot."""

    async def sleep_until(self, time: datetime | str) -> None:
        """Like `sleep`, until a time with its zone."""

    async def signal(self, name: str, timeout: float | str | timedelta | None = None) -> Json:
        """The value of the run's next signal of that name, which may have come already. Raises `TimedOut`."""

    async def history(self) -> list[Message]:
        """The earlier messages of the thread. A child run sees none."""
