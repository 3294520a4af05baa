"""The agent loop: call the model, run the tools that it asks for, and go on until it answers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from hotplug.engine.agent.caller import RequiredCall, caller_config, output_schema
from hotplug.engine.agent.conversation import Conversation
from hotplug.engine.agent.repeats import Repeats
from hotplug.engine.agent.toolbox import Toolbox
from hotplug.engine.agent.window import Window
from hotplug.engine.agent.withholding import turn_key
from hotplug.engine.context import RunContext, through
from hotplug.engine.history import earlier_turns, pair_tool_results
from hotplug.engine.models.budget import budgeted
from hotplug.engine.models.output import Output
from hotplug.engine.parallel import parallel
from hotplug.engine.scope import Scope
from hotplug.extensions import functions
from hotplug.extensions.protocols import Call, Middleware
from hotplug.types.base import Json, decode
from hotplug.types.errors import LimitExceeded
from hotplug.types.ids import name_of
from hotplug.types.messages import Message, input_messages
from hotplug.types.specs import Agent


async def run_agent(scope: Scope, agent: Agent, input: Json) -> Json:
    config = scope.tree.config
    policy = scope.tree.policy.replaced(agent.limits).tightened(config)
    asked_for = caller_config(scope).tools
    middleware = [scope.lookup(f"middleware:{name}") for name in agent.middleware]
    passes = count()

    async def proceed(call: Call) -> Json:
        again = next(passes)  # Middleware may try again, and each pass needs steps of its own.
        inner = replace(scope, key=f"{scope.key}/again.{again}") if again else scope
        return await _loop(inner, agent, call.input, call.tools, middleware)

    with budgeted(scope, policy.max_tokens):
        scope.policy = policy
        if not middleware:
            return await _loop(scope, agent, input, asked_for, ())
        call = Call("agent", name_of(scope.component or ""), input, RunContext(scope), asked_for)
        return decode(policy.checked(await through(middleware, call, proceed), "The agent's output"))


async def _loop(
    scope: Scope, agent: Agent, input: Json, run_time_tools: Sequence[str], middleware: Sequence[Middleware]
) -> Json:
    config = caller_config(scope)
    schema = output_schema(scope, agent.output_schema)
    required = RequiredCall(config)
    turn = pair_tool_results(input_messages(input))
    for index, message in enumerate(turn):
        scope.remember(f"input.{index}", message)
    toolbox = await (await Toolbox.of(scope, agent)).extended(scope, run_time_tools)
    toolbox = toolbox.with_caller_tools(scope, config.caller_tools)
    prompt = await _instructions(scope, agent, turn, [config.instructions, required.rule if required.is_open else ""])
    summary, earlier = await earlier_turns(scope)
    window = Window(prompt, summary, earlier, turn, turn_key(scope.run.run_id, scope.tree.record.created))
    conversation = Conversation(scope, agent, window, toolbox.descriptors, schema, middleware)
    output, repeats = Output(schema), Repeats(scope.policy.max_repeats)

    for index in range(scope.policy.max_model_calls):
        answer = await conversation.next_answer(index)
        if not answer.tool_calls and (retry_prompt := required.retry_prompt() or output.retry_prompt(answer)):
            window.own += [answer, retry_prompt]
            continue
        scope.remember(f"model.{index}", answer)
        if not answer.tool_calls:
            return output.value
        calls = [
            partial(toolbox.answer, scope, f"call.{index}.{n}", call, middleware)
            for n, call in enumerate(answer.tool_calls)
        ]
        results = await parallel(calls, scope.policy.max_parallel_tools)
        repeats.check(answer.tool_calls, results)
        required.note(answer.tool_calls, results)
        window.own += [answer, *results]

    raise LimitExceeded(
        f"{scope.component} made max_model_calls ({scope.policy.max_model_calls}) model calls without an answer. "
        "Raise it under the agent's `limits`, or look at why its tools do not help."
    )


async def _instructions(scope: Scope, agent: Agent, turn: list[Message], from_caller: list[str]) -> list[Message]:
    """The system message: the agent's instructions, what each context adapter adds, and then the caller's."""

    async def adapt(name: str) -> str | None:
        component = f"context_adapter:{name}"
        inner = scope.enter(f"context.{name}", component)
        text: str | None = await inner.step(lambda: functions.call(inner.lookup(component), turn, RunContext(inner)))
        return text

    added = await parallel([partial(adapt, name) for name in agent.context_adapters]) if agent.context_adapters else []
    text = "\n\n".join(filter(None, [agent.instructions, *added, *from_caller]))
    return [Message(role="system", content=text)] if text else []
