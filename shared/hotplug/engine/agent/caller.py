"""What the caller of a run asks of its agent: tools that the caller runs, instructions, and the form of the answer."""

from collections.abc import Sequence

from hotplug.engine.models.output import TRIES
from hotplug.engine.scope import Scope
from hotplug.engine.tools.call import announce, call_builtin
from hotplug.extensions.protocols import Middleware
from hotplug.types.base import Json, as_text
from hotplug.types.caller_tools import CallerTool
from hotplug.types.errors import Cancelled, InvalidArguments, InvalidOutput, InvalidRequest, TimedOut, ToolError
from hotplug.types.messages import Message, ToolCall, ToolDescriptor
from hotplug.types.runs import RunConfig
from hotplug.types.schemas import violation

_NOTHING_ASKED = RunConfig()
_FOR_AGENTS_ONLY = ("caller_tools", "output_schema", "instructions", "sampling")


def caller_config(scope: Scope) -> RunConfig:
    """The invoke's config. A child run was not started by the caller, so none of it is meant for a child."""
    config = scope.tree.config
    return config if config and not scope.depth else _NOTHING_ASKED


def refuse_agent_options(scope: Scope) -> None:
    """For a graph or an agent in code, which has no model of its own to pass them to."""
    config = caller_config(scope)
    for option in _FOR_AGENTS_ONLY:
        if getattr(config, option) != getattr(_NOTHING_ASKED, option):
            raise InvalidRequest(
                f"{scope.component} is a graph or is written in code, so it cannot take `{option}`. Leave that out."
            )


def output_schema(scope: Scope, own: dict[str, Json] | None) -> dict[str, Json] | None:
    """The agent's own schema, or else the caller's."""
    asked = caller_config(scope).output_schema
    if own is None:
        return asked
    if asked and any(own.get(keyword) != value for keyword, value in asked.items()):
        raise InvalidRequest(f"{scope.component} has an output_schema of its own. Leave yours out, or send the same.")
    return own


class RequiredCall:
    """Holds the model to `tool_choice: required`: it may not answer until one of the caller's tools has been called.

    The model is told so, and asked again if need be. That works with any provider, and lets the agent use its own
    tools first.
    """

    def __init__(self, config: RunConfig) -> None:
        self._names = [tool.name for tool in config.caller_tools] if config.tool_choice == "required" else []
        self._tries = 0
        self.rule = f"Before you answer, you must call one of these tools: {', '.join(self._names)}."
        self.is_open = bool(self._names)

    def note(self, messages: Sequence[Message]) -> None:
        """Takes answers with their calls' results. A call whose arguments did not fit has not reached the caller."""
        if not self.is_open:
            return
        calls = {call.id for message in messages for call in message.tool_calls if call.name in self._names}
        results = (message.text for message in messages if message.tool_call_id in calls)
        self.is_open = all(text.startswith(f"Error ({InvalidArguments.code})") for text in results)

    def retry_prompt(self) -> Message | None:
        """What to tell a model that has given its final answer. None if it was free to."""
        if not self.is_open:
            return None
        self._tries += 1
        if self._tries >= TRIES:
            raise InvalidOutput(f"`tool_choice` requires a call, and the model made none in {TRIES} tries.")
        return Message(role="user", content=self.rule)


def descriptor_of(tool: CallerTool) -> ToolDescriptor:
    return ToolDescriptor(name=tool.name, description=tool.description, parameters=tool.parameters)


async def ask_caller(tool: CallerTool, scope: Scope, call: ToolCall, middleware: Sequence[Middleware]) -> Json:
    """One call of a caller's tool. It pauses the run until the caller has sent the result."""
    descriptor = descriptor_of(tool)

    async def run(call: ToolCall) -> Json:
        if not isinstance(call.arguments, dict):
            raise InvalidArguments("Invalid arguments. They must be a JSON object.")
        if fault := violation(tool.parameters, call.arguments):
            raise InvalidArguments(f"Invalid arguments. {fault}")
        if scope.first_time("started"):
            announce(scope, call, descriptor)
        result = await _result(tool, scope, call)
        if isinstance(result, dict) and result.keys() == {"error"} and result["error"]:
            raise ToolError(as_text(result["error"]))
        return result

    return await call_builtin(scope, call, descriptor, middleware, run)


async def _result(tool: CallerTool, scope: Scope, call: ToolCall) -> Json:
    question = {"type": "tool_call", "tool": call.name, "call_id": call.id, "arguments": call.arguments}
    try:
        return scope.ask(question, timeout=tool.timeout)
    except TimedOut:
        # If the model were told, it would go on working for a caller who has left.
        await scope.abort_run(Cancelled(f"The caller sent no result for {call.name} within its timeout.").info)
