"""Runs a target, whichever kind it is: an agent, a graph, or an agent in code."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from hotplug.engine.agent.caller import refuse_agent_options
from hotplug.engine.agent.loop import run_agent
from hotplug.engine.code.agent import run_code
from hotplug.engine.graphs.executor import run_graph
from hotplug.engine.retry.structure import check_structure
from hotplug.engine.scope import Scope
from hotplug.engine.threads.history import adds_turn
from hotplug.graph.graph import Graph
from hotplug.types.base import Json, as_text
from hotplug.types.errors import InvalidRequest, TypeMismatch
from hotplug.types.ids import kind_of, name_of
from hotplug.types.messages import Message, input_messages
from hotplug.types.specs import Agent


async def perform(scope: Scope, input: Json) -> Json:
    """Runs the agent or graph that a scope is for."""
    invoked = scope.tree.record.component or ""
    if not scope.depth and kind_of(invoked) == "chat_provider":
        return await run_agent(scope, Agent(model=name_of(invoked)), input)
    target = scope.lookup(scope.component or "")
    if scope.tree.record.origin:
        await check_structure(scope, target)
    if isinstance(target, Agent):
        return await run_agent(scope, target, input)
    refuse_agent_options(scope)
    if isinstance(target, Graph):
        return await _as_turn(scope, partial(run_graph, scope, target), input)
    if callable(target):
        return await _as_turn(scope, partial(run_code, scope, target), input)
    raise TypeMismatch(
        f"{scope.component} is a {type(target).__name__}, which cannot be run. "
        "Register an Agent, a Graph or an async function."
    )


async def _as_turn(scope: Scope, run: Callable[[Json], Awaitable[Json]], input: Json) -> Json:
    """On a thread, a root run adds its input and its output to the history."""
    if not adds_turn(scope):
        return await run(input)
    for index, message in enumerate(_as_messages(input)):
        scope.remember(f"input.{index}", message)
    output = await run(input)
    scope.remember("output", Message(role="assistant", content=as_text(output)))
    return output


def _as_messages(input: Json) -> list[Message]:
    with suppress(InvalidRequest):  # Any JSON will do here, and its `messages` need not be ours.
        return input_messages(input)
    return [Message(role="user", content=as_text(input))]
