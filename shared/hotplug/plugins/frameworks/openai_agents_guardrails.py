"""Makes the guardrails of openai-agents steps. One often asks a model, which might judge otherwise on replay."""

import inspect
from dataclasses import replace
from typing import Any

from agents import GuardrailFunctionOutput, ToolGuardrailFunctionOutput
from pydantic import BaseModel

from hotplug.engine.code.hosted import current_run
from hotplug.plugins.frameworks.openai_agents_nested import counting_nested_runs
from hotplug.types.base import Json
from hotplug.types.results import jsonable


def stepped_guardrail(original: Any) -> Any:
    """For an agent's input or output."""

    async def check(*args: Any) -> GuardrailFunctionOutput:
        return GuardrailFunctionOutput(*await _judge(original, None, args, "tripwire_triggered"))

    return replace(original, guardrail_function=check, name=original.get_name())


def stepped_tool_guardrail(original: Any) -> Any:
    """For a tool's input or output."""

    async def check(data: Any) -> ToolGuardrailFunctionOutput:
        return ToolGuardrailFunctionOutput(*await _judge(original, data.context.tool_call_id, (data,), "behavior"))

    return replace(original, guardrail_function=check, name=original.get_name())


async def _judge(guardrail: Any, place: Json, args: tuple[Any, ...], verdict_field: str) -> Json:
    """Gives the guardrail's `output_info` and its verdict."""

    async def work() -> Json:
        with counting_nested_runs():
            output = await awaited(guardrail.guardrail_function(*args))
        info = output.output_info
        return [jsonable(info) if isinstance(info, BaseModel | dict | str) else None, getattr(output, verdict_field)]

    return await current_run().step(guardrail.get_name(), place, work, read_only=True)


async def awaited(result: Any) -> Any:
    """The SDK takes sync and async functions alike."""
    return await result if inspect.isawaitable(result) else result
