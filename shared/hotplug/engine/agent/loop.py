"""The agent loop: call the model, run the tools that it asks for, and go on until it answers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from hotplug.engine.agent.caller import RequiredCall, caller_config, output_schema
from hotplug.engine.agent.conversation import Conversation
from hotplug.engine.agent.handoffs import current_agent, keep_current_agent, target_agent
from hotplug.engine.agent.repeats import Repeats
from hotplug.engine.agent.toolbox import Toolbox
from hotplug.engine.agent.window import Window
from hotplug.engine.agent.withholding import turn_key
from hotplug.engine.ctx.context import RunContext, through
from hotplug.engine.models.output import Output
from hotplug.engine.models.token_limits import limiting_tokens
from hotplug.engine.parallel import parallel
from hotplug.engine.scope import Scope
from hotplug.engine.threads.history import earlier_turns, pair_tool_results
from hotplug.extensions import functions
from hotplug.extensions.protocols import Call, Middleware
from hotplug.types.base import Json, decode
from hotplug.types.errors import LimitExceeded
from hotplug.types.ids import name_of
from hotplug.types.messages import Message, input_messages
from hotplug.types.specs import Agent


@dataclass(frozen=True, slots=True)
class _Progress:
    """How far a run has come. A handoff passes it to the next agent."""

    first: str
    """The id of the agent that the run was sent to."""
    schema: dict[str, Json] | None
    """That agent's `output_schema`, which also holds for any later one that has none."""
    messages: tuple[Message, ...] = ()
    """The answers and the tools' results of the agents before."""
    model_calls: Counter[str | None] = field(default_factory=Counter)
    """How many each of them has made."""


async def run_agent(scope: Scope, agent: Agent, input: Json) -> Json:
    """Runs an agent, or the one to which it has handed the thread in an earlier turn."""
    progress = _Progress(first=scope.component or "", schema=agent.output_schema)
    current = await current_agent(scope, progress.first, agent)
    if current != progress.first:
        return await _hand_off(scope, current, input, progress)
    return await _through_middleware(scope, agent, input, progress)


async def _hand_off(scope: Scope, component: str, input: Json, progress: _Progress) -> Json:
    """Goes on under another agent, in the same run and span."""
    keep_current_agent(scope, progress.first, component)
    if scope.first_time("handoff"):
        scope.emit("agent.handoff", {"target": component})
    inner = scope.part("handoff")
    inner.component = component
    try:
        return await _through_middleware(inner, target_agent(scope, component), input, progress)
    finally:
        inner.record_spending()  # A part has no step of its own to record what `ctx.add_usage` reported.


async def _through_middleware(scope: Scope, agent: Agent, input: Json, progress: _Progress) -> Json:
    """Runs the loop under the agent's own limits, inside its middleware if it has any."""
    policy = scope.tree.policy.replaced(agent.limits).tightened(scope.tree.config)
    asked_for = caller_config(scope).tools
    middleware = [scope.lookup(f"middleware:{name}") for name in agent.middleware]
    passes = count()

    async def proceed(call: Call) -> Json:
        again = next(passes)  # Middleware may try again, and each pass needs steps of its own.
        inner = scope.part(f"again.{again}") if again else scope
        try:
            return await _loop(inner, agent, call.input, call.tools, middleware, progress)
        finally:
            inner.record_spending()

    with limiting_tokens(scope, policy.max_tokens):
        scope.policy = policy
        if not middleware:
            return await _loop(scope, agent, input, asked_for, (), progress)
        call = Call("agent", name_of(scope.component or ""), input, RunContext(scope), asked_for)
        output = await through(middleware, call, proceed)
        return decode(policy.checked(output, "The agent's output"))


async def _loop(
    scope: Scope,
    agent: Agent,
    input: Json,
    run_time_tools: Sequence[str],
    middleware: Sequence[Middleware],
    progress: _Progress,
) -> Json:
    """Each round is one model call, and then the tool calls that the model asked for."""
    config = caller_config(scope)
    schema = output_schema(scope, progress.schema if agent.output_schema is None else agent.output_schema)
    required = RequiredCall(config)
    required.note(progress.messages)
    turn = pair_tool_results(input_messages(input))
    if not progress.messages:
        for index, message in enumerate(turn):
            scope.remember(f"input.{index}", message)

    toolbox = await Toolbox.of(scope, agent)
    toolbox = await toolbox.extended(scope, run_time_tools)
    toolbox = toolbox.with_caller_tools(scope, config.caller_tools)
    from_caller = [config.instructions, required.rule if required.is_open else ""]
    prompt = await _instructions(scope, agent, turn, from_caller)
    summary, earlier = await earlier_turns(scope)
    window = Window(prompt, summary, earlier, turn, turn_key(scope.run.run_id, scope.tree.record.created))
    window.own += progress.messages
    conversation = Conversation(scope, agent, window, toolbox.descriptors, schema, middleware)
    output = Output(schema)
    repeats = Repeats(scope.policy.max_repeats)

    for index in range(progress.model_calls[scope.component], scope.policy.max_model_calls):
        answer = await conversation.next_answer(index)
        if not answer.tool_calls and (retry_prompt := required.retry_prompt() or output.retry_prompt(answer)):
            window.own += [answer, retry_prompt]
            continue
        scope.remember(f"model.{index}", answer)
        if not answer.tool_calls:
            return output.value

        results = await toolbox.answer_all(scope, index, answer.tool_calls, middleware)
        repeats.check(answer.tool_calls, results)
        required.note([answer, *results])
        window.own += [answer, *results]
        if target := toolbox.handoff_target(answer.tool_calls, results):
            model_calls = progress.model_calls | Counter({scope.component: index + 1})
            so_far = replace(progress, messages=tuple(window.own[len(turn) :]), model_calls=model_calls)
            return await _hand_off(scope, target, input, so_far)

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

    added: list[str | None] = []
    if agent.context_adapters:
        added = await parallel([partial(adapt, name) for name in agent.context_adapters])
    text = "\n\n".join(filter(None, [agent.instructions, *added, *from_caller]))
    return [Message(role="system", content=text)] if text else []
