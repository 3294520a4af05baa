"""The agent loop: call the model, run the tools that it asks for, and go on until it answers."""

from functools import partial

from hotplug.data.base import Json
from hotplug.data.errors import LimitExceeded
from hotplug.data.messages import ChatRequest, Message, input_messages
from hotplug.data.specs import Agent
from hotplug.engine.context import RunContext
from hotplug.engine.history import earlier_turns, whole
from hotplug.engine.model import call_model
from hotplug.engine.parallel import parallel
from hotplug.engine.scope import Scope
from hotplug.engine.toolbox import Toolbox
from hotplug.extensions import functions


async def run_agent(scope: Scope, agent: Agent, input: Json) -> Json:
    scope.policy = scope.tree.policy.replaced(agent.limits).tightened(scope.tree.config)
    turn = whole(input_messages(input))
    for index, message in enumerate(turn):
        scope.remember(f"input.{index}", message)
    toolbox = Toolbox.of(scope, agent)
    messages = [*await _instructions(scope, agent, turn), *await earlier_turns(scope), *turn]
    provider = scope.tree.extensions.resolve(f"chat_provider:{agent.model}")

    for index in range(scope.policy.max_model_calls):
        request = ChatRequest(tuple(messages), toolbox.descriptors, agent.output_schema, index)
        answer = (await call_model(scope.enter(f"model.{index}", provider), request)).message
        scope.remember(f"model.{index}", answer)
        if not answer.tool_calls:
            return answer.text
        calls = [partial(toolbox.answer, scope, f"call.{index}.{n}", call) for n, call in enumerate(answer.tool_calls)]
        messages += [answer, *await parallel(calls, scope.policy.max_parallel_tools)]

    raise LimitExceeded(
        f"{scope.component} made max_model_calls ({scope.policy.max_model_calls}) model calls without an answer. "
        "Raise it under the agent's `limits`, or look at why its tools do not help."
    )


async def _instructions(scope: Scope, agent: Agent, turn: list[Message]) -> list[Message]:
    """The system message: the agent's instructions, then what each context adapter adds."""

    async def adapt(name: str) -> str | None:
        component = f"context_adapter:{name}"
        inner = scope.enter(f"context.{name}", component)
        text: str | None = await inner.step(lambda: functions.call(inner.lookup(component), turn, RunContext(inner)))
        return text

    added = await parallel([partial(adapt, name) for name in agent.context_adapters]) if agent.context_adapters else []
    text = "\n\n".join(filter(None, [agent.instructions, *added]))
    return [Message(role="system", content=text)] if text else []
