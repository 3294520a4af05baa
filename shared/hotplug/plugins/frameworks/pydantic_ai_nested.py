"""Counts the model calls of the pydantic-ai agents that a hosted agent's tools run.

pydantic-ai has no hook for all agents. Those that the app's code refers to get a capability for the length of the run.
One that a tool makes for itself shows only in the run's `usage`, if the tool passes that on.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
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
        self._agent = agent
        self._others = _with_nested([agent])[1:]

    @contextmanager
    def metered(self, deps: object) -> Iterator[None]:
        """Goes around a run."""
        in_deps = [each for each in referred_to([deps], Agent) if each is not self._agent]
        others = {id(each): each for each in (*self._others, *in_deps)}
        with ExitStack() as stack:
            stack.callback(_SHARED.reset, _SHARED.set(_SharedUsage()))
            for other in others.values():
                stack.enter_context(other.override(capabilities=[*other.root_capability.capabilities, _Metering()]))
            yield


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
        if run.is_on_its_loop:
            async with run.inner_model_call(request_context.model.model_name, request_context.messages) as call:
                response = await handler(request_context)
                finish(call, response)
        else:  # A sync tool has started a loop in its thread.
            run.check_limits()
            response = await handler(request_context)
            run.add_inner_usage(usage_of(response), response.model_name)
        shared = _SHARED.get()
        if ctx.usage is shared.usage:
            shared.input_tokens += response.usage.input_tokens
            shared.output_tokens += response.usage.output_tokens
        return response


@contextmanager
def counting_shared_usage(usage: RunUsage) -> Iterator[None]:
    """Goes around a tool's work, and charges what `usage` has gained from agents without `_Metering`."""
    shared = _SHARED.get(None) or _SharedUsage()
    if not shared.open_tools:
        shared.usage, shared.input_tokens, shared.output_tokens = usage, usage.input_tokens, usage.output_tokens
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


def finish(call: ModelCall, response: ModelResponse) -> None:
    calls = [tool_call(part.tool_call_id, part.tool_name, part.args) for part in response.tool_calls]
    call.finish(response.text or "", calls, Completion(usage=usage_of(response), model=response.model_name))
