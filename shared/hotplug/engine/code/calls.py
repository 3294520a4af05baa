"""Runs the function of an agent in code, and keeps account of its calls.

`Suspended` never reaches the function, where `gather` or a `TaskGroup` would take it for a failure. A call that
cannot go on just waits. Once all the others have come to rest too, the function is cancelled, to be replayed later.
"""

import asyncio
import re
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from hashlib import blake2b
from typing import Any, NoReturn, TypeVar, cast

from hotplug.engine.code.replay import Replay
from hotplug.engine.journal import Suspended
from hotplug.engine.scope import Scope, as_failure
from hotplug.engine.waiting.waits import HANDOFF_TURNS
from hotplug.types.base import Json, encode
from hotplug.types.errors import AgentError, HotplugError

T = TypeVar("T")

CLEAN_UP = 5.0
"""Seconds that a cancelled function has for its `finally` blocks before the run goes on without it."""
MAX_CANCELS = 100

_WORKING_FOR: ContextVar["Calls | None"] = ContextVar("working_for", default=None)
"""Set while the work of a call runs."""


class Calls:
    """Runs the function, and pauses it once all its calls in progress are suspended."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._replay = Replay(scope)
        self._counts: Counter[str] = Counter()
        self._main: asyncio.Task[Json] | None = None
        self._callers: set[asyncio.Task[Any]] = set()
        """The tasks that are inside a call."""
        self._suspended = 0
        self._changed = asyncio.Event()
        self.closed = False
        """The function is being cancelled, or has returned."""

    @property
    def is_inside_call(self) -> bool:
        """Whether the caller is part of a call's work, which a replay skips, and not of the function itself."""
        return _WORKING_FOR.get() is self

    def name(self, method: str, target: str, arguments: Json) -> str:
        """The same on every replay, and different for each call."""
        digest = blake2b(encode([target, arguments]), digest_size=8).hexdigest()
        alike = ".".join([method, re.sub(r"[^\w.-]", "_", target[:80]), digest])
        self._counts[alike] += 1
        return f"{alike}.{self._counts[alike]}"

    async def make(self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        task = cast("asyncio.Task[Any]", asyncio.current_task())
        if self.closed:
            await _turn_away(task)
        self._callers.add(task)
        try:
            await self._replay.start(name, in_branch=task is not self._main)
            try:
                result = await self._do(work)
            except Suspended:
                return await self._stay(name)
            except Exception:
                self._replay.end(name)
                raise
            self._replay.end(name)
            return result
        finally:
            self._callers.discard(task)
            self._changed.set()
            del task  # See `run`.

    async def _do(self, work: Callable[[], Awaitable[T]]) -> T:
        token = _WORKING_FOR.set(self)
        try:
            return await work()
        finally:
            _WORKING_FOR.reset(token)

    async def _stay(self, name: str) -> NoReturn:
        self._suspended += 1
        self._changed.set()
        try:
            while True:
                await asyncio.Future()
        finally:
            self._suspended -= 1
            if not self.closed:  # The function itself gave up waiting.
                self._scope.tree.journal.withdraw(f"{self._scope.key}/{name}")

    async def run(self, function: Callable[[], Awaitable[Json]]) -> Json:
        self._main = main = asyncio.create_task(_contained(function))
        watch = asyncio.create_task(self._watch())
        try:
            await asyncio.wait([main, watch], return_when=asyncio.FIRST_COMPLETED)
            if not main.done():
                await watch
            if main.cancelled():
                raise AgentError("The agent's own code raised CancelledError.")
            output = main.result()
            self._replay.finish()
            self._scope.tree.journal.withdraw(self._scope.key)
            return output
        finally:
            await self._close(main, watch)
            # A task keeps its error, whose traceback keeps these frames. That cycle would hold the run's input until
            # the collector comes, which counts objects and not bytes.
            self._main = None
            del main, watch

    async def _watch(self) -> None:
        """Ends only by raising: when the replay diverges, or when every call in progress is suspended."""
        await self._replay.lead()
        while True:
            await self._changed.wait()
            self._changed.clear()
            if self._suspended and self._suspended == len(self._callers):
                for _ in range(HANDOFF_TURNS):
                    await asyncio.sleep(0)
                if self._suspended == len(self._callers) and not self._changed.is_set():
                    raise Suspended

    async def _close(self, *tasks: asyncio.Task[Any]) -> None:
        self.closed = True
        everyone = {*tasks, *self._callers}
        for task in everyone:
            task.cancel()
        await asyncio.wait([asyncio.gather(*everyone, return_exceptions=True)], timeout=CLEAN_UP)


async def _turn_away(task: asyncio.Task[Any]) -> None:
    """Cancels a call made during clean-up. Code that swallows this in a loop is left waiting, so it cannot spin."""
    if task.cancelling() < MAX_CANCELS:
        task.cancel()
    await asyncio.Future()


async def _contained(function: Callable[[], Awaitable[Json]]) -> Json:
    try:
        return await function()
    except asyncio.CancelledError as error:
        traceback.clear_frames(error.__traceback__)  # The function's own tasks make such cycles as in `Calls.run`.
        raise
    except HotplugError:
        raise
    except (Exception, SystemExit) as error:  # In a task, SystemExit would stop the whole process.
        raise _failure(error) from error


def _failure(error: BaseException) -> HotplugError:
    """A `TaskGroup` wraps the error of the call that failed, whose code is worth keeping."""
    return _failure(error.exceptions[0]) if isinstance(error, ExceptionGroup) else as_failure(error, AgentError)
