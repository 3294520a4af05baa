"""Turns the calls at which an openai-agents run has stopped into questions, and gives the run the answers."""

import asyncio
from collections.abc import Sequence
from typing import Any

from agents import RunState, ToolApprovalItem

from hotplug.engine.code.hosted import current_run
from hotplug.plugins.frameworks.inputs import tool_call
from hotplug.types.base import Json
from hotplug.types.messages import ToolCall
from hotplug.types.results import jsonable


def waiting_calls(state: RunState[Any]) -> list[ToolCall]:
    return [tool_call(item.call_id, item.name or "", _arguments_of(item)) for item in state.get_interruptions()]


def _arguments_of(item: ToolApprovalItem) -> Json:
    """A call of a shell has an `action` in their place, and a patch an `operation`."""
    if item.arguments is not None:
        return item.arguments
    fields = jsonable(item.raw_item)
    return fields.get("action") or fields.get("operation")


async def refusals_of(calls: Sequence[ToolCall]) -> list[str | None]:
    """For each call, None if it is approved, or else what to tell the model."""
    return await asyncio.gather(*map(current_run().refusal, calls))


def answer(state: RunState[Any], refusals: Sequence[str | None]) -> None:
    for item, refusal in zip(state.get_interruptions(), refusals, strict=True):
        if refusal is None:
            state.approve(item)
        else:
            state.reject(item, rejection_message=refusal)
