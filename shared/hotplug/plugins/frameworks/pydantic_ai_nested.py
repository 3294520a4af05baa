"""Counts the model calls of the pydantic-ai agents that a hosted agent's tools run.

pydantic-ai has no hook for all agents. Those that the app's code refers to get a capability for the length of the run.
One that a tool makes for itself shows only in the run's `usage`, if the tool passes that on.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic_ai import Agent, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, FunctionToolset
from pydantic_ai.usage import RunUsage

from hotplug.engine.code.hosted import ModelCall, current_run
from hotplug.plugins.frameworks.inputs import tool_call
from hotplug.plugins.frameworks.pydantic_ai_overrides import Overrides
from hotplug.plugins.frameworks.references import referred_to
from hotplug.plugins.providers.pydantic_ai_chunks import usage_of
from hotplug.types.messages import Completion, Usage


@dataclass
class _SharedUsage:
    """How much of a run's `usage` has been charged. Tools that run at once all add to it."""

    usage: RunUsage | None = None
    open_tools: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


_SHARED: ContextVar[_SharedUsage] = ContextVar("shared_usage")


class NestedAgents:
    """The other agents that an agent's tools lead to, and theirs in turn."""

    def __init__(self, agent: Agent[Any, Any]) -> None:
        _, *others = known = _with_nested([agent])
        self._known = {id(each) for each in known}
        self._overrides = _with_metering(others)

    @contextmanager
    def metered(self, deps: object) -> Iterator[None]:
        """Goes around a run."""
        in_deps = [each for each in referred_to([deps], Agent) if id(each) not in self._known]
        token = _SHARED.set(_SharedUsage())
        try:
            with self._overrides.in_force(), _with_metering(in_deps).in_force():
                yield
        finally:
            _SHARED.reset(token)


def _with_metering(agents: list[Agent[Any, Any]]) -> Overrides:
    return Overrides(each.override(capabilities=[*each.root_capability.capabilities, _Metering()]) for each in agents)


def _with_nested(agents: list[Agent[Any, Any]]) -> list[Agent[Any, Any]]:
    for agent in agents:  # The list grows.
        for other in referred_to(_code_of(agent), Agent):
            if not any(other is known for known in agents):
                agents.append(other)
    return agents


def _code_of(agent: Agent[Any, Any]) -> list[object]:
    leaves: list[AbstractToolset[Any]] = []
    for toolset in agent.toolsets:
        toolset.apply(leaves.append)
    code: list[object] = [agent.output_type]
    for leaf in leaves:
        if isinstance(leaf, FunctionToolset):
            code += [tool.function for tool in leaf.tools.values()]
        else:
            code.append(leaf.toolset_func if isinstance(leaf, DynamicToolset) else leaf)
    return code


class _Metering(AbstractCapability[Any]):
    """Makes each model call of an agent part of the step that runs the agent."""

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        run = current_run()
        model = request_context.model.model_name
        if run.is_in_background:
            response = await handler(request_context)
        elif run.is_on_its_loop:
            async with run.inner_model_call(model, request_context.messages) as call:
                response = await handler(request_context)
                finish(call, response, ctx.usage)
        else:  # A sync tool has started a loop in its thread.
            run.check_limits()
            response = await handler(request_context)
            run.add_inner_usage(usage_of(response), response.model_name, configured=model)
            _note_charged(response, ctx.usage)
        return response


@contextmanager
def counting_shared_usage(usage: RunUsage) -> Iterator[None]:
    """Goes around a tool's work, and charges what `usage` has gained from agents without `_Metering`."""
    shared = _SHARED.get(None) or _SharedUsage()
    if not shared.open_tools:
        shared.usage = usage
        shared.input_tokens = usage.input_tokens
        shared.output_tokens = usage.output_tokens
    shared.open_tools += 1
    try:
        yield
    finally:
        shared.open_tools -= 1
        input_tokens = max(usage.input_tokens - shared.input_tokens, 0)
        output_tokens = max(usage.output_tokens - shared.output_tokens, 0)
        if input_tokens or output_tokens:
            shared.input_tokens += input_tokens
            shared.output_tokens += output_tokens
            current_run().add_inner_usage(Usage(input_tokens=input_tokens, output_tokens=output_tokens), None)


def _note_charged(response: ModelResponse, usage: RunUsage) -> None:
    shared = _SHARED.get(None)
    if shared and usage is shared.usage:
        shared.input_tokens += response.usage.input_tokens
        shared.output_tokens += response.usage.output_tokens


def finish(call: ModelCall, response: ModelResponse, usage: RunUsage) -> None:
    """Ends a metered call. `usage` is where pydantic-ai will add its tokens."""
    _note_charged(response, usage)
    calls = [tool_call(part.tool_call_id, part.tool_name, part.args) for part in response.tool_calls]
    call.finish(response.text or "", calls, Completion(usage=usage_of(response), model=response.model_name))
