"""Runs an `as_tool` agent of openai-agents so that it can stop for an approval, and go on in another process.

The SDK keeps such an agent's progress only in the `RunState` of the run that called it. So each call gets a small run
of its own, whose state is the result of the call's step for as long as there are approvals to wait for.
"""

from collections.abc import AsyncIterator
from copy import copy
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Model,
    ModelResponse,
    RunContextWrapper,
    Runner,
    RunState,
    ToolCallOutputItem,
    Usage,
)

from hotplug.plugins.frameworks.openai_agents_approvals import answer, waiting_calls
from hotplug.types.base import Json


class Paused(dict[str, Json]):
    """Where an agent has stopped: its `state`, and the `calls` that need approval."""


async def run_agent_tool(original: FunctionTool, context: Any, paused: Json, refusals: list[str | None]) -> Any:
    """Gives the tool's output, or `Paused`. With `paused`, it goes on from there."""
    caller = Agent(
        "Hotplug", model=_OneCall(context.tool_call), tools=[_bare(original)], tool_use_behavior="stop_on_first_tool"
    )
    if paused:
        state = await RunState.from_json(caller, paused["state"], context_override=RunContextWrapper(context.context))
        answer(state, refusals)
        result = await Runner.run(caller, state, run_config=context.run_config)
    else:
        result = await Runner.run(caller, [], context=context.context, run_config=context.run_config)

    if result.interruptions:
        state = result.to_state()
        calls = [call.model_dump() for call in waiting_calls(state)]
        return Paused(state=state.to_json(context_serializer=lambda _: {}), calls=calls)
    return next(item.output for item in result.new_items if isinstance(item, ToolCallOutputItem))


def _bare(original: FunctionTool) -> FunctionTool:
    """Without what the hosted run has seen to already."""
    tool = copy(original)
    tool.is_enabled = True
    tool.needs_approval = False
    tool.tool_input_guardrails = None
    tool.tool_output_guardrails = None
    tool.timeout_seconds = None
    return tool


class _OneCall(Model):
    """Answers with a call that is given."""

    def __init__(self, call: Any) -> None:
        self._call = call

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        return ModelResponse([self._call.model_copy()], Usage(), None)

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        raise NotImplementedError
