"""Plain functions as components: a tool's signature is its schema, and its docstring its description."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from functools import partial
from typing import Any

from pydantic import PydanticUserError

from hotplug.extensions.context import Context
from hotplug.extensions.signatures import Signature
from hotplug.extensions.wrappers import Wrapper, unwrapped
from hotplug.support.stuck import MAX_LONG_CALLS, abandon_thread, watch_thread
from hotplug.types.base import Json
from hotplug.types.errors import InvalidSchema, LimitExceeded, describe
from hotplug.types.messages import ToolDescriptor

MAX_YIELDED_ITEMS = 100_000
"""The result of a generator is the list of what it yields, so one that never ends has to be stopped."""

_THREADS = ThreadPoolExecutor(max_workers=2 * MAX_LONG_CALLS, thread_name_prefix="hotplug-sync")
"""Threads start only as they are needed. The loop's own pool has a handful, and slow tools would starve it.

Half of them are still free when so many calls hang that the worker is replaced.
"""


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Awaits an async function, and runs any other in a thread."""
    return await awaitable(function)(*args, **kwargs)


def awaitable(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        return function
    return partial(_threaded, function)


async def _threaded(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    work = partial(contextvars.copy_context().run, _in_thread, partial(function, *args, **kwargs))
    in_thread = _THREADS.submit(work)
    watch_thread(in_thread)
    try:
        result = await asyncio.wrap_future(in_thread)
    except asyncio.CancelledError:
        if in_thread.running():
            abandon_thread(in_thread)
        raise
    return await result if inspect.isawaitable(result) else result


def _in_thread(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except StopIteration as error:  # A future cannot carry this one, and its waiter would hang.
        raise RuntimeError("the function raised StopIteration") from error


class FunctionTool(Wrapper):
    """A function as a tool. `options` are fields of `ToolDescriptor`, such as `idempotent=True`."""

    def __init__(self, function: Callable[..., Any], name: str | None = None, **options: Json) -> None:
        self.inner = function
        self._call = awaitable(function)
        name = name or getattr(unwrapped(function), "__name__", "tool")
        try:
            self._signature = Signature(function)
        except (PydanticUserError, NameError, ImportError, SyntaxError, AttributeError, TypeError, ValueError) as error:
            cause = describe(error).splitlines()[0]
            raise InvalidSchema(
                f"The signature of {name} gives no JSON Schema ({cause}). "
                "Annotate its parameters with JSON types, dataclasses or pydantic models that its module can import."
            ) from None
        fields = {
            "name": name,
            "description": docstring(function),
            "parameters": self._signature.parameters,
            "returns": self._signature.returns,
        }
        self.descriptor = ToolDescriptor.model_validate(fields | options)

    def keywords(self, arguments: Json) -> dict[str, Any]:
        """What the function is called with. Raises `InvalidArguments` unless they fit the signature."""
        return self._signature.bind(arguments)

    def with_arguments(self, arguments: Json) -> Callable[[Context], Awaitable[Json]]:
        """The call, ready to be made. Raises `InvalidArguments` unless they fit the signature."""
        return partial(self._run, self.keywords(arguments))

    async def call(self, arguments: dict[str, Json], ctx: Context) -> Json:
        return await self.with_arguments(arguments)(ctx)

    async def _run(self, keywords: dict[str, Any], ctx: Context) -> Json:
        contexts = dict.fromkeys(self._signature.context_parameters, ctx)
        result = await self._call(**(keywords | contexts))
        if inspect.isasyncgen(result):
            return await _collect_async(result)
        is_sync = self._call is not self.inner
        if is_sync and inspect.isgenerator(result):
            return await _threaded(_collect, result)
        return result


def _collect(generator: Generator[Any, None, Any]) -> list[Any]:
    items: list[Any] = []
    with closing(generator):
        for item in generator:
            _add_item(items, item)
    return items


async def _collect_async(generator: AsyncGenerator[Any, Any]) -> list[Any]:
    items: list[Any] = []
    async with aclosing(generator):
        async for item in generator:
            _add_item(items, item)
            await asyncio.sleep(0)  # A generator that never waits would otherwise be beyond its timeout's reach.
    return items


def _add_item(items: list[Any], item: object) -> None:
    if len(items) == MAX_YIELDED_ITEMS:
        raise LimitExceeded(f"The tool yielded over {MAX_YIELDED_ITEMS:,} items. Have it give them a page at a time.")
    items.append(item)


def docstring(function: object) -> str:
    return inspect.getdoc(unwrapped(function)) or ""
