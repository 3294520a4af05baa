"""The models of an openai-agents agent, whose calls are steps."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any

import agents
from agents import Model, ModelProvider, ModelResponse
from openai.types.responses import Response, ResponseFunctionToolCall, ResponseUsage
from pydantic import BaseModel

from hotplug.engine.code.hosted import ModelCall, current_run
from hotplug.plugins.frameworks.inputs import tool_call
from hotplug.plugins.frameworks.openai_agents_nested import metered_elsewhere
from hotplug.types.base import Json
from hotplug.types.errors import ProviderUnavailable
from hotplug.types.messages import Completion, Reasoning, Usage


class SteppedProvider(ModelProvider):
    """For agents that name their model."""

    def __init__(self) -> None:
        self._provider = agents.MultiProvider()

    def get_model(self, model_name: str | None) -> Model:
        return SteppedModel(self._provider.get_model(model_name))


class SteppedModel(Model):
    """A model whose calls are steps. It streams for the run's events, and gives the SDK the whole answer."""

    def __init__(self, inner: Model) -> None:
        self._inner = inner
        self.model = str(getattr(inner, "model", type(inner).__name__))

    def get_default_model_settings(self) -> Any:
        return self._inner.get_default_model_settings()

    def get_retry_advice(self, request: Any) -> Any:
        return self._inner.get_retry_advice(request)

    async def get_response(
        self, system_instructions: str | None, input: Any, model_settings: Any, tools: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if any(isinstance(tool, agents.HostedMCPTool) for tool in tools):
            await current_run().refuse_in_backtest("an MCP server that the provider calls")
        if model_settings.include_usage is None:  # By itself, the SDK asks only OpenAI for a stream's usage.
            model_settings = replace(model_settings, include_usage=True)

        async def work(call: ModelCall) -> Json:
            with metered_elsewhere():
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
            raise ProviderUnavailable("The model's stream ended before its answer did.")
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
