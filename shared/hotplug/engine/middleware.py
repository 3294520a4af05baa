"""Runs a call through an agent's middleware, the first listed outermost."""

from collections.abc import Sequence
from functools import partial

from hotplug.extensions.protocols import Call, Middleware, Proceed
from hotplug.types.base import Json


async def through(middleware: Sequence[Middleware], call: Call, innermost: Proceed) -> Json:
    async def proceed(depth: int, call: Call) -> Json:
        if depth == len(middleware):
            return await innermost(call)
        return await middleware[depth](call, partial(proceed, depth + 1))

    return await proceed(0, call)
