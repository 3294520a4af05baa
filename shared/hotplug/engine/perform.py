"""From a scope's component to the code that runs it."""

from hotplug.data.base import Json
from hotplug.data.errors import TypeMismatch
from hotplug.data.ids import kind_of, name_of
from hotplug.data.specs import Agent
from hotplug.engine.agent import run_agent
from hotplug.engine.scope import Scope


async def perform(scope: Scope, input: Json) -> Json:
    invoked = scope.tree.record.component or ""
    if not scope.depth and kind_of(invoked) == "chat_provider":
        return await run_agent(scope, Agent(model=name_of(invoked)), input)
    target = scope.lookup(scope.component or "")
    if isinstance(target, Agent):
        return await run_agent(scope, target, input)
    raise TypeMismatch(f"{scope.component} is a {type(target).__name__}, which cannot be run. Register an Agent.")
