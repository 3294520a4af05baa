"""Branches of a run, side by side."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from hotplug.engine.journal import Suspended

T = TypeVar("T")


async def parallel(branches: Sequence[Callable[[], Awaitable[T]]], limit: int | None = None) -> list[T]:
    """The results, in order. A branch that is suspended lets the others finish first; one that fails stops them."""
    if len(branches) == 1:
        return [await branches[0]()]
    results: list[Any] = [None] * len(branches)
    pending = enumerate(branches)
    suspended = failed = False

    async def work() -> None:
        nonlocal suspended, failed
        for index, branch in pending:
            if failed:  # The group cancels this task only on the loop's next turn.
                return
            try:
                results[index] = await branch()
            except Suspended:
                suspended = True
            except Exception:
                failed = True
                raise

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(limit or len(branches), len(branches))):
                group.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
    if suspended:
        raise Suspended
    return results
