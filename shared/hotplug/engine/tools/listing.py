"""Waiting for a toolset that does not know its tools yet, such as an MCP server that was away as the replica began."""

import asyncio
import logging
from time import monotonic

from hotplug.engine.scope import Scope
from hotplug.extensions.tools import tools_of
from hotplug.types.errors import Unavailable
from hotplug.types.ids import name_of

log = logging.getLogger(__name__)

PAUSE = 0.1
"""Seconds between looks. A look costs no I/O."""


async def until_listed(scope: Scope, component: str) -> None:
    """Returns once the entry has its tools, or raises `Unavailable` with the cause.

    A run that is resumed or taken over has work to lose, so it waits for up to `tool_timeout`. A new one does not
    wait, or a long outage would fill every slot.
    """
    record = scope.tree.record
    seconds = scope.policy.tool_timeout
    instance = scope.tree.extensions.get(component)
    deadline = None
    while True:
        try:
            tools_of(name_of(component), instance)
            return
        except Unavailable as error:
            if record.attempt == 1:
                raise
            if deadline is None:
                deadline = monotonic() + seconds
                log.warning("Run %s waits for the tools of %s", record.run_id, component)
            elif monotonic() > deadline:
                raise Unavailable(f"{error.message} The run waited for tool_timeout ({seconds:g} s).") from None
        scope.suspend_if_stopping()
        await asyncio.sleep(PAUSE)
