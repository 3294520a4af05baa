"""Runs an openai-agents agent through copies of it and of its handoffs, whose models and tools take steps."""

import asyncio
import inspect
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import is_dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import agents
from agents import Agent, FunctionTool, Handoff, Model, ModelProvider, ModelResponse, RunConfig, Runner
from agents.run import DEFAULT_MAX_TURNS
from openai.types.responses import Response, ResponseFunctionToolCall, ResponseUsage
from pydantic import BaseModel

from hotplug.engine.code.hosted import TOLD_TO_MODEL, HostedRun, ModelCall, current_run, error_text
from hotplug.plugins.frameworks.inputs import text_messages, tool_call
from hotplug.types.base import Json
from hotplug.types.errors import InvalidManifest, ProviderError
from hotplug.types.messages import Completion, Reasoning, Usage
from hotplug.types.results import jsonable
from hotplug.types.schemas import violation

TARGET_TYPE = Agent

_UNSEEN_TOOLS = (agents.ComputerTool, agents.LocalShellTool, agents.ShellTool, agents.ApplyPatchTool, agents.CustomTool)
"""The SDK runs these by itself, so a replay would run them again."""
_RICH_OUTPUTS = (agents.ToolOutputText, agents.ToolOutputImage, agents.ToolOutputFileContent)


class Adapter:
    """See `entries.Adapter`."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._copies: dict[int, tuple[Agent[Any], Agent[Any]]] = {}
        """By the id of an app's agent: that agent, which keeps the id in use, and its copy."""
        self._handoff_tools: set[str] = set()
        """The names of the handoffs that have an `on_handoff`."""
        self._first = self._copy_of(agent)
        self._provider = _SteppedProvider()
        copies = [each for _, each in self._copies.values()]
        names = {tool.name for each in copies for tool in each.tools if isinstance(tool, FunctionTool)}
        self.tool_names = None if any(each.mcp_servers for each in copies) else names | self._handoff_tools

    async def run(self, run: HostedRun, input: Json, deps: Any) -> Json:
        turns = await run.earlier_turns()
        agent = self._named(turns[-1]["agent"]) if turns else self._first
        history = [item for turn in turns for item in turn["items"]]
        sent: list[Any] = [{"role": role, "content": text} for role, text in text_messages(input)]
        config = RunConfig(model_provider=self._provider)
        max_turns = None if run.max_model_calls else DEFAULT_MAX_TURNS

        result = await Runner.run(agent, [*history, *sent], context=deps, max_turns=max_turns, run_config=config)
        while result.interruptions:
            state = result.to_state()
            calls = [tool_call(item.call_id, item.name or "", item.arguments) for item in result.interruptions]
            refusals = await asyncio.gather(*map(run.refusal, calls))
            for item, refusal in zip(result.interruptions, refusals, strict=True):
                if refusal is None:
                    state.approve(item)
                else:
                    state.reject(item, rejection_message=refusal)
            result = await Runner.run(agent, state, max_turns=max_turns, run_config=config)

        if run.is_turn:
            made = [item.to_input_item() for item in result.new_items if item.type != "tool_approval_item"]
            run.keep({"agent": result.last_agent.name, "items": jsonable([*sent, *made])})
        output = result.final_output
        return output.fields if isinstance(output, _ObjectText) else output

    def _named(self, name: str) -> Agent[Any]:
        """The agent that has the thread. If a later revision has dropped it, the first takes over."""
        return next((each for _, each in self._copies.values() if each.name == name), self._first)

    def _copy_of(self, original: Agent[Any]) -> Agent[Any]:
        if id(original) in self._copies:
            return self._copies[id(original)][1]
        agent = copy(original)
        self._copies[id(original)] = original, agent
        if isinstance(original.model, Model):
            agent.model = _SteppedModel(original.model)
        agent.tools = [_stepped_tool(tool) for tool in original.tools]
        agent.input_guardrails = [_stepped_guardrail(each) for each in original.input_guardrails]
        agent.output_guardrails = [_stepped_guardrail(each) for each in original.output_guardrails]
        agent.handoffs = [self._handoff(each) for each in original.handoffs]

        async def get_mcp_tools(run_context: Any) -> list[agents.Tool]:
            return [_stepped_tool(tool) for tool in await original.get_mcp_tools(run_context)]

        if original.mcp_servers:
            vars(agent)["get_mcp_tools"] = get_mcp_tools
        return agent

    def _handoff(self, original: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | Handoff[Any, Any]:
        if isinstance(original, Agent):
            return self._copy_of(original)
        # A later turn may start with the target. No public field leads to it without running `on_handoff`.
        target = original._agent_ref() if original._agent_ref else None
        if not isinstance(target, Agent):
            return replace(original, on_invoke_handoff=partial(self._choose_target, original))
        agent = self._copy_of(target)
        name = original.tool_name
        has_callback = _has_on_handoff(original)
        if has_callback:
            self._handoff_tools.add(name)

        async def invoke(context: Any, arguments: str) -> Agent[Any]:
            async def work() -> Json:
                await original.on_invoke_handoff(context, arguments)
                return agent.name

            if has_callback:
                await current_run().tool(tool_call(name, name, arguments), work)
            return agent

        return replace(original, on_invoke_handoff=invoke)

    async def _choose_target(self, original: Handoff[Any, Any], context: Any, arguments: str) -> Agent[Any]:
        """For a `Handoff` that the app has built itself. Only its code leads to the agent, so a replay must run it."""
        await current_run().refuse_in_backtest(f"the `on_invoke_handoff` of {original.tool_name}")
        return self._copy_of(await original.on_invoke_handoff(context, arguments))


def _has_on_handoff(handoff: Handoff[Any, Any]) -> bool:
    """`agents.handoff` keeps it only in a closure. A handoff of any other shape is taken to have one."""
    match handoff.on_invoke_handoff:
        case partial(args=[function]) if inspect.isfunction(function):
            return inspect.getclosurevars(function).nonlocals.get("on_handoff", True) is not None
    return True


class _SteppedProvider(ModelProvider):
    """For agents that name their model."""

    def __init__(self) -> None:
        self._provider = agents.MultiProvider()

    def get_model(self, model_name: str | None) -> Model:
        return _SteppedModel(self._provider.get_model(model_name))


class _SteppedModel(Model):
    """A model whose calls are steps. It streams for the run's events, and gives the SDK the whole answer."""

    def __init__(self, inner: Model) -> None:
        self._inner = inner
        self.model = str(getattr(inner, "model", type(inner).__name__))

    def get_retry_advice(self, request: Any) -> Any:
        return self._inner.get_retry_advice(request)

    async def get_response(
        self, system_instructions: str | None, input: Any, model_settings: Any, tools: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if any(isinstance(tool, agents.HostedMCPTool) for tool in tools):
            await current_run().refuse_in_backtest("an MCP server that the provider calls")

        async def work(call: ModelCall) -> Json:
            recorded = await self._ask(call, system_instructions, input, model_settings, tools, *args, **kwargs)
            _finish(call, _response_from(recorded), self.model)
            return recorded

        return _response_from(await current_run().model(self.model, [system_instructions, input], work))

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """Only an agent inside a tool asks for this, and that tool is the step."""
        return self._inner.stream_response(*args, **kwargs)

    async def _ask(self, call: ModelCall, *args: Any, **kwargs: Any) -> Json:
        response: Response | None = None
        try:
            async for event in self._inner.stream_response(*args, **kwargs):
                if event.type == "response.output_text.delta":
                    call.add(event.delta)
                elif event.type == "response.reasoning_summary_text.delta":
                    call.add(Reasoning(event.delta))
                elif event.type == "response.completed":
                    response = event.response
        except NotImplementedError:
            whole = await self._inner.get_response(*args, **kwargs)
            return _as_json(whole.response_id, whole.output, whole.usage)
        if response is None:
            raise ProviderError("The model's stream ended before its answer did.")
        return _as_json(response.id, response.output, response.usage)


def _as_json(response_id: str | None, output: Sequence[BaseModel], usage: agents.Usage | ResponseUsage | None) -> Json:
    counts = {}
    if usage:
        counts = {
            "input": usage.input_tokens,
            "output": usage.output_tokens,
            "cached": getattr(usage.input_tokens_details, "cached_tokens", 0),
            "reasoning": getattr(usage.output_tokens_details, "reasoning_tokens", 0),
        }
    items = [item.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False) for item in output]
    return {"id": response_id, "output": items, "tokens": {name: count for name, count in counts.items() if count}}


def _response_from(recorded: Json) -> ModelResponse:
    """Unchecked, as the OpenAI client reads it: servers leave out fields that its types require."""
    tokens = Counter(recorded["tokens"])
    usage = agents.Usage(
        requests=1,
        input_tokens=tokens["input"],
        output_tokens=tokens["output"],
        total_tokens=tokens["input"] + tokens["output"],
    )
    usage.input_tokens_details.cached_tokens = tokens["cached"]
    usage.output_tokens_details.reasoning_tokens = tokens["reasoning"]
    response = ModelResponse([], usage, recorded["id"])
    response.output = Response.construct(output=recorded["output"]).output
    return response


def _finish(call: ModelCall, response: ModelResponse, model: str) -> None:
    text = "".join(agents.ItemHelpers.extract_text(item) or "" for item in response.output)
    calls = [
        tool_call(item.call_id, item.name, item.arguments)
        for item in response.output
        if isinstance(item, ResponseFunctionToolCall)
    ]
    usage = Usage(
        input_tokens=response.usage.input_tokens,
        output_tokens=response.usage.output_tokens,
        cached_tokens=response.usage.input_tokens_details.cached_tokens,
    )
    call.finish(text, calls, Completion(usage=usage, model=model))


def _stepped_tool(original: agents.Tool) -> agents.Tool:
    if isinstance(original, _UNSEEN_TOOLS):
        raise InvalidManifest(f"The calls of a {type(original).__name__} cannot be steps. Make it a function tool.")
    if not isinstance(original, FunctionTool):  # The provider runs it, as part of a model call.
        return original

    async def invoke(context: Any, arguments: str) -> Any:
        async def work() -> Json:
            output = await original.on_invoke_tool(context, arguments)
            return {"output": jsonable(output)} if original.output_json_schema else _recorded(output)

        call = tool_call(context.tool_call_id, original.name, arguments)
        try:
            return _output_from(await current_run().tool(call, work, itemgetter("output")))
        except TOLD_TO_MODEL as error:
            return error_text(error)

    tool = copy(original)
    tool.on_invoke_tool = invoke
    if callable(original.needs_approval):
        tool.needs_approval = partial(_needs_approval, original)
    return tool


async def _needs_approval(tool: Any, context: Any, arguments: dict[str, Any], call_id: str) -> bool:
    """The app's rule sees the arguments unconverted. So, as in the SDK, those that do not fit as they are need it."""
    if violation(tool.params_json_schema, arguments):
        return True
    return bool(await _awaited(tool.needs_approval(context, arguments, call_id)))


class _ObjectText(str):
    """A tool's object as the model gets it. If the agent stops at that tool, the run's output is `fields`."""

    fields: Json


def _recorded(output: object) -> Json:
    recorded = {"output": _as_the_model_gets_it(output)}
    if isinstance(output, BaseModel) or is_dataclass(output):
        with suppress(ValueError):  # An object that JSON cannot hold is still a fine result for the model.
            recorded["fields"] = jsonable(output)
    return recorded


def _output_from(recorded: Json) -> Any:
    if "fields" not in recorded or not isinstance(recorded["output"], str):
        return recorded["output"]
    text = _ObjectText(recorded["output"])
    text.fields = recorded["fields"]
    return text


def _as_the_model_gets_it(output: object) -> Json:
    """The SDK sends any object as its `str`, apart from its own types for text, pictures and files."""
    if isinstance(output, _RICH_OUTPUTS):
        return output.model_dump(mode="json", exclude_none=True)
    if isinstance(output, list) and output and all(isinstance(each, _RICH_OUTPUTS) for each in output):
        return [_as_the_model_gets_it(each) for each in output]
    if output is None or isinstance(output, str | int | float | dict | list):
        return jsonable(output)
    return str(output)


def _stepped_guardrail(original: Any) -> Any:
    """A guardrail often asks a model, which might judge otherwise on replay."""

    async def check(context: Any, agent: Agent[Any], checked: Any) -> agents.GuardrailFunctionOutput:
        async def work() -> Json:
            verdict = await _awaited(original.guardrail_function(context, agent, checked))
            info = verdict.output_info
            return [jsonable(info) if isinstance(info, BaseModel | dict | str) else None, verdict.tripwire_triggered]

        info, tripped = await current_run().step(original.get_name(), None, work, read_only=True)
        return agents.GuardrailFunctionOutput(info, tripped)

    return replace(original, guardrail_function=check, name=original.get_name())


async def _awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
