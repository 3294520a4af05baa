"""Runs a pydantic-ai agent as a durable execution engine of that library: each of its operations is a step."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied, UsageLimits
from pydantic_ai import durable_exec as durable
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.exceptions import ModelRetry, ToolFailed, ToolRetryError, UserError
from pydantic_ai.models import Model
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.native_tools import MCPServerTool
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, FunctionToolset

from hotplug.engine.code.hosted import TOLD_TO_MODEL, HostedRun, ModelCall, current_run, error_text
from hotplug.plugins.frameworks.inputs import sent_messages, tool_call
from hotplug.plugins.frameworks.pydantic_ai_nested import NestedAgents, counting_shared_usage, finish
from hotplug.plugins.frameworks.pydantic_ai_outputs import OutputActions
from hotplug.plugins.frameworks.pydantic_ai_overrides import Overrides
from hotplug.plugins.frameworks.references import referred_to
from hotplug.plugins.providers.bridge import user_content
from hotplug.plugins.providers.pydantic_ai_chunks import chunk_of
from hotplug.types.base import Json
from hotplug.types.errors import InvalidManifest, InvalidRequest, ToolError
from hotplug.types.messages import Message, ToolCall
from hotplug.types.results import jsonable

TARGET_TYPE = Agent

_MODEL_CALL: ContextVar[ModelCall | None] = ContextVar("model_call", default=None)


class Adapter:
    """See `entries.Adapter`."""

    def __init__(self, agent: Agent[Any, Any]) -> None:
        self._agent = agent
        actions = OutputActions(agent.output_type)
        self.tool_names = _tool_names(agent, actions)
        self._nested = NestedAgents(agent)
        toolsets = [_with_id(toolset, index) for index, toolset in enumerate(_added_toolsets(agent))]
        capabilities = [*agent.root_capability.capabilities, _durability_for(agent, actions)]
        try:
            self._overrides = Overrides([agent.override(toolsets=toolsets), agent.override(capabilities=capabilities)])
        except UserError as error:
            raise InvalidManifest(error.message) from None

    async def run(self, run: HostedRun, input: Json, deps: Any) -> Json:
        earlier = [message for turn in await run.earlier_turns() for message in turn]
        history = ai.ModelMessagesTypeAdapter.validate_python(earlier)
        *before, question = sent_messages(input)
        if question.role != "user":
            raise InvalidRequest("A pydantic-ai agent answers a user. End the input with a user's message.")
        sent = [self._message(each) for each in before]
        with self._overrides.in_force(), self._nested.metered(deps):
            result = await self._agent.run(
                self._content(question),
                message_history=[*history, *sent],
                deps=deps,
                usage_limits=UsageLimits(request_limit=None) if run.max_model_calls else None,
                infer_name=False,
            )
        if run.is_turn:
            run.keep(ai.ModelMessagesTypeAdapter.dump_python([*sent, *result.new_messages()], mode="json"))
        return result.output

    def _message(self, message: Message) -> ai.ModelMessage:
        if message.role == "assistant":
            return ai.ModelResponse(parts=[ai.TextPart(message.text)])
        if message.role == "system":
            return ai.ModelRequest(parts=[ai.SystemPromptPart(message.text)])
        return ai.ModelRequest(parts=[ai.UserPromptPart(self._content(message))])

    def _content(self, message: Message) -> str | list[ai.UserContent]:
        if not message.has_attachments:
            return message.text
        model = self._agent.model
        vendor = model.system if isinstance(model, Model) else str(model).partition(":")[0]
        return [user_content(part, vendor) for part in message.parts]


class Durability(durable.BaseDurabilityCapability[Any]):
    """The capability that hands an agent's operations to the run, and turns its deferred calls into questions."""

    engine_spec = durable.DurabilityEngineSpec(
        engine_name="Hotplug",
        durable_unit_noun="step",
        durable_container_noun="run",
        codec=durable.JSON_CODEC,
        toolset_lifecycles={"function": "enter-always", "mcp": "enter-always", "dynamic": "enter-in-durable-unit"},
    )
    actions = OutputActions(str)
    has_fallback = False
    """`ModelFallback` must see a model's error at once. A `FallbackModel` has fallen back before its step fails."""

    @property
    def in_durable_context(self) -> bool:
        return True

    def get_durable_operation_backend(self) -> "_Backend":
        return _Backend(has_fallback=self.has_fallback)

    async def wrap_output_process(
        self,
        ctx: RunContext[Any],
        *,
        output_context: OutputContext,
        output: Any,
        handler: Callable[..., Awaitable[Any]],
    ) -> Any:
        """An output's action may have effects, so it is called as a tool. pydantic-ai has no operation for it."""
        name = self.actions.name_of(output_context)
        if name is None:
            return await handler(output)

        async def work() -> Json:
            try:
                with counting_shared_usage(ctx.usage):
                    return {"result": jsonable(await handler(output))}
            except (ModelRetry, ToolRetryError, ValidationError) as error:
                return {"kind": "model_retry", "message": str(error)}

        if part := output_context.tool_call:
            call = tool_call(part.tool_call_id, name, part.args)
        else:
            call = tool_call(name, name, jsonable(output))
        try:
            recorded = await current_run().tool(call, work, _shown)
        except TOLD_TO_MODEL as error:
            raise ModelRetry(error_text(error)) from None
        if "result" not in recorded:
            raise ModelRetry(recorded["message"])
        return recorded["result"]

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        run = current_run()
        results = DeferredToolResults()

        async def approve(call: ToolCall) -> None:
            refusal = await run.refusal(call)
            results.approvals[call.id] = True if refusal is None else ToolDenied(refusal)

        async def ask_for_result(call: ToolCall) -> None:
            question = {"type": "tool_call", "tool": call.name, "call_id": call.id, "arguments": call.arguments}
            results.calls[call.id] = await run.ctx.ask(question)

        await asyncio.gather(
            *(approve(_call_of(part)) for part in requests.approvals),
            *(ask_for_result(_call_of(part)) for part in requests.calls),
        )
        return requests.build_results(approvals=results.approvals, calls=results.calls)


class _Backend(durable.DurableOperationBackend[dict[str, Any]]):
    def __init__(self, *, has_fallback: bool) -> None:
        self._has_fallback = has_fallback

    def bind(self, operation: durable.DurableOperation[Any, Any, Any]) -> Any:
        return _Operation(operation, self._has_fallback)

    def config_for_tool(self, operation: Any, *, tool: object | None, tool_name: str) -> dict[str, Any]:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


@dataclass(frozen=True)
class _Operation:
    """One kind of operation, such as a model request. Calling it takes a step."""

    operation: durable.DurableOperation[Any, Any, Any]
    has_fallback: bool

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        match self.operation.operation_id:
            case durable.EventStreamHandlerId():  # The handler is `_forward_chunks`, which has no use for these.
                return None
            case durable.ModelRequestId(model_name=name):
                result = await self._request(name, params)
            case durable.ToolsetCallToolId():
                result = await self._call_tool(params)
            case _:
                result = await self._other(params)
        return self.operation.result_codec.load(result)

    async def _perform(self, params: Any) -> Any:
        with durable.durable_unit_scope():
            return await self.operation.handler(params)

    async def _encoded(self, params: Any) -> Json:
        return self.operation.result_codec.dump(await self._perform(params))

    async def _request(self, model: str, params: durable.ModelRequestParams) -> Json:
        async def work(call: ModelCall) -> Json:
            token = _MODEL_CALL.set(call)
            try:
                result = await self._perform(params)
            finally:
                _MODEL_CALL.reset(token)
            finish(call, getattr(result, "response", result), params.run_context.usage)
            return self.operation.result_codec.dump(result)

        if any(isinstance(tool, MCPServerTool) for tool in params.model_request_parameters.native_tools):
            await current_run().refuse_in_backtest("an MCP server that the provider calls")
        return await current_run().model(model, params.messages, work, has_fallback=self.has_fallback)

    async def _call_tool(self, params: durable.ToolsetCallToolParams) -> Json:
        async def work() -> Json:
            with counting_shared_usage(params.ctx.usage):
                return await self._encoded(params)

        call = tool_call(params.ctx.tool_call_id, params.name, jsonable(params.tool_args))
        try:
            return await current_run().tool(call, work, _shown)
        except TOLD_TO_MODEL as error:
            raise ToolFailed(error_text(error)) from None

    async def _other(self, params: Any) -> Json:
        """Listing tools, counting tokens and the like change nothing. A capability's own operations may."""
        operation = self.operation
        label = operation.invocation_label(params) if operation.invocation_label else None
        name = durable.JournalOperationNamer("agent").invocation_name(operation.operation_id, label=label)
        context = getattr(params, "run_context", None) or getattr(params, "ctx", None)
        return await current_run().step(
            name.operation_name,
            getattr(context, "tool_call_id", None),
            lambda: self._encoded(params),
            read_only=operation.config_role != "capability",
        )


async def _forward_chunks(ctx: RunContext[Any], events: AsyncIterable[Any]) -> None:
    call = _MODEL_CALL.get()
    async for event in events:
        if call:
            call.add(chunk_of(event))


def _shown(result: Json) -> Json:
    if result.get("kind") in ("model_retry", "tool_failed"):
        return ToolError(result["message"])
    return result.get("result", result)


def _call_of(part: ai.ToolCallPart) -> ToolCall:
    return tool_call(part.tool_call_id, part.tool_name, part.args)


def _durability_for(agent: Agent[Any, Any], actions: OutputActions) -> Durability:
    capabilities: list[object] = []
    agent.root_capability.apply(capabilities.append)
    # An engine must be told of each `Model` object that a capability may choose in place of the agent's own.
    models = referred_to(map(vars, capabilities), Model)  # type: ignore[type-abstract]
    durability = Durability(
        name=agent.name or "agent",
        models={f"model{index}": model for index, model in enumerate(models) if model is not agent.model},
        event_stream_handler=_forward_chunks if _can_stream(agent.model) else None,
    )
    durability.actions = actions
    durability.has_fallback = any(isinstance(each, ModelFallback) for each in capabilities)
    return durability


def _can_stream(model: Model | str | None) -> bool:
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return not isinstance(model, Model) or type(model).request_stream is not Model.request_stream


def _added_toolsets(agent: Agent[Any, Any]) -> list[AbstractToolset[Any]]:
    """Those that the app gave to the agent, without its own functions and those of its capabilities."""
    with agent.override(toolsets=[]):
        built_in = {id(toolset) for toolset in agent.toolsets}
    return [toolset for toolset in agent.toolsets[1:] if id(toolset) not in built_in]


class _NamedFunctionToolset(FunctionToolset[Any]):
    """A copy that has an id. Unlike a dynamic toolset, it takes no step to list its tools."""

    def __init__(self, original: FunctionToolset[Any], id: str) -> None:
        vars(self).update(vars(original))
        self._given_id = id

    @property
    def id(self) -> str:
        return self._given_id


def _with_id(toolset: AbstractToolset[Any], index: int) -> AbstractToolset[Any]:
    """An engine is handed the calls of only some kinds of toolset, and only with an id. This fits any other in one."""
    if isinstance(toolset, FunctionToolset) and toolset.id:
        return toolset
    if type(toolset) is FunctionToolset:
        return _NamedFunctionToolset(toolset, f"toolset{index}")
    if isinstance(toolset, DynamicToolset):
        return DynamicToolset(toolset.toolset_func, per_run_step=toolset.per_run_step, id=f"toolset{index}")
    return DynamicToolset(lambda _: toolset, per_run_step=False, id=f"toolset{index}")


def _tool_names(agent: Agent[Any, Any], actions: OutputActions) -> set[str] | None:
    names = set(actions.names)
    for toolset in agent.toolsets:
        if not isinstance(toolset, FunctionToolset):
            return None
        names.update(toolset.tools)
    return names
