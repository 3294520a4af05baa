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
    suspended = False
    failures: list[Exception] = []

    async def work() -> None:
        nonlocal suspended
        for index, branch in pending:
            if failures:  # This task is cancelled only on a later turn of the loop.
                return
            try:
                results[index] = await branch()
            except Suspended:
                suspended = True
            except Exception as error:
                failures.append(error)
                raise

    task_count = min(limit or len(branches), len(branches))
    await _until_one_fails([asyncio.create_task(work()) for _ in range(task_count)])
    if failures:
        raise failures[0]
    if suspended:
        raise Suspended
    return results


async def _until_one_fails(tasks: Sequence[asyncio.Task[None]]) -> None:
    """Not a `TaskGroup`: before Python 3.13, one that fails leaves a cancel counted, which breaks outer timeouts."""
    try:
        if tasks:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        if any(task.cancelled() for task in tasks):
            raise asyncio.CancelledError
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
