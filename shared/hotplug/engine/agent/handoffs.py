"""Handoffs: an agent passes the conversation to another, which goes on in the same run and keeps the thread."""

from collections.abc import Sequence

from hotplug.engine.scope import Scope
from hotplug.engine.threads.history import adds_turn
from hotplug.engine.threads.state import keep_on_turn, latest_on_turns
from hotplug.engine.tools.call import announce, call_builtin
from hotplug.extensions.protocols import Middleware
from hotplug.types.base import Json
from hotplug.types.errors import TypeMismatch
from hotplug.types.messages import ToolCall, ToolDescriptor
from hotplug.types.specs import Agent, transfer_tool_name


def target_agent(scope: Scope, component: str) -> Agent:
    """The agent that a handoff leads to."""
    target = scope.lookup(component)
    if not isinstance(target, Agent):
        raise TypeMismatch(
            f"{component} is written in code, so it cannot take over a conversation. List it under `agents` instead."
        )
    return target


def transfer_tool(name: str, target: Agent) -> ToolDescriptor:
    description = f"Hands the conversation to the {name} agent, which answers from then on. {target.description or ''}"
    return ToolDescriptor(name=transfer_tool_name(name), description=description.strip())


async def transfer(descriptor: ToolDescriptor, scope: Scope, call: ToolCall, middleware: Sequence[Middleware]) -> Json:
    """A call of a transfer tool. Middleware sees it like any other call, and stops the handoff by raising."""

    async def run(call: ToolCall) -> Json:
        announce(scope, call, descriptor)
        return f"The conversation is now with {scope.component}."

    return await call_builtin(scope, call, descriptor, middleware, run)


async def current_agent(scope: Scope, first: str, agent: Agent) -> str:
    """Who has the thread, for a turn that was sent to the agent `first`."""
    if not agent.handoffs or not adds_turn(scope):
        return first

    async def find() -> str:
        latest: str = await latest_on_turns(scope, _state_name(first)) or first
        return latest if latest in _reachable(scope, agent) else first

    # A step, since an earlier turn that is paused now may have handed the thread on by the time of a replay.
    current = await scope.enter("current_agent").step(find)
    keep_current_agent(scope, first, current)
    return current


def keep_current_agent(scope: Scope, first: str, current: str) -> None:
    """It is kept on the turn, so a rewind drops it and a fork copies it."""
    keep_on_turn(scope, _state_name(first), current)


def _state_name(first: str) -> str:
    return f"handoff:{first}"


def _reachable(scope: Scope, agent: Agent) -> set[str]:
    """The agents that handoffs lead to in this revision. A thread does not stay with one that has been taken out."""
    found: set[str] = set()
    unvisited = list(agent.handoffs)
    while unvisited:
        component = scope.resolve(f"agent:{unvisited.pop()}")
        if component not in found:
            found.add(component)
            unvisited += target_agent(scope, component).handoffs
    return found
