"""What a run notes about its effects so that a backtest can play them back, and the place where a backtest does so."""

from collections.abc import Awaitable, Callable
from hashlib import blake2b
from typing import TYPE_CHECKING, Protocol, TypeAlias

from msgspec.json import Encoder
from pydantic_core import to_jsonable_python

from hotplug.types.base import Json, decode, encode
from hotplug.types.errors import ErrorInfo, HotplugError
from hotplug.types.messages import ToolCall, ToolDescriptor
from hotplug.types.steps import Step

if TYPE_CHECKING:
    from hotplug.engine.scope import Scope

Work: TypeAlias = Callable[[], Awaitable[Json]]

OWN_RESULT = "own_result"
"""The name of the mark that holds a tool's own result, where middleware made something else of it."""

_encode_sorted = Encoder(order="sorted").encode


class Playback(Protocol):
    """Stands between a backtest's run and all that may have an effect. `work` would really do it."""

    async def tool(self, scope: "Scope", descriptor: ToolDescriptor, call: ToolCall, work: Work) -> Json: ...

    async def step(self, scope: "Scope", work: Work, *, read_only: bool) -> Json: ...


def digest_of(value: Json) -> str:
    """The same for equal JSON, in whatever order its keys are. Steps store it, so it must never change."""
    plain = to_jsonable_python(value, bytes_mode="base64", fallback=lambda other: type(other).__name__)
    return blake2b(_encode_sorted(plain), digest_size=8).hexdigest()


class OwnResult:
    """What a tool itself gave to middleware. A backtest runs the middleware again, and must give it the same."""

    def __init__(self) -> None:
        self._last: tuple[bytes, ErrorInfo | None] | None = None

    async def of(self, work: Work) -> Json:
        try:
            output = await work()
        except HotplugError as error:
            self._last = encode(None), error.info
            raise
        self._last = encode(output), None
        return output

    def record_unless_same(self, scope: "Scope", output: Json, error: ErrorInfo | None) -> None:
        """Takes what the call gave in the end."""
        if self._last and self._last != (encode(output), error):
            own_output, own_error = self._last
            scope.tree.journal.add_step(Step("mark", scope.key, OWN_RESULT, decode(own_output), own_error))
