"""What an agent offers its model: tools, other agents as tools, handoffs, and the caller's tools."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from hotplug.engine.agent.caller import ask_caller, descriptor_of
from hotplug.engine.agent.handoffs import target_agent, transfer, transfer_tool
from hotplug.engine.agent.resolvers import resolve_tool, temporary_id
from hotplug.engine.parallel import parallel
from hotplug.engine.scope import Scope, run_child
from hotplug.engine.tools.call import announce, call_builtin, call_tool, refuse_call, result_message, tools_at
from hotplug.engine.tools.listing import until_listed
from hotplug.events.pipeline import wants_debug
from hotplug.extensions.functions import docstring
from hotplug.extensions.protocols import Middleware, Tool
from hotplug.types.base import Json
from hotplug.types.caller_tools import CallerTool
from hotplug.types.errors import (
    Conflict,
    DuplicateComponent,
    HotplugError,
    InvalidArguments,
    InvalidRequest,
    LimitExceeded,
    Unavailable,
    UnknownTool,
    suggest,
)
from hotplug.types.messages import Message, ToolCall, ToolDescriptor
from hotplug.types.specs import Agent

MAX_RUN_TIME_TOOLS = 128
MAX_NAME_LENGTH = 128
_AGENT_PARAMETERS = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The task, with all that the agent needs to know."}},
    "required": ["input"],
}


@dataclass(frozen=True, slots=True)
class Offer:
    """One entry of the model's tool list, and how a call of it is made."""

    component: str
    descriptor: ToolDescriptor
    call: Callable[[Scope, ToolCall, Sequence[Middleware]], Awaitable[Json]]
    is_handoff: bool = False

    @classmethod
    def of_tool(cls, component: str, name: str, tool: Tool) -> "Offer":
        descriptor = tool.descriptor.replace(name=name)
        return cls(component, descriptor, lambda scope, call, middleware: call_tool(scope, tool, call, middleware))


class Toolbox:
    """All that one agent's model may call, by name."""

    def __init__(self, offers: list[Offer]) -> None:
        self.descriptors = tuple(offer.descriptor for offer in offers)
        self.offers = {offer.descriptor.name: offer for offer in offers}
        if len(self.offers) < len(offers):
            names = [descriptor.name for descriptor in self.descriptors]
            twice = next(name for name in names if names.count(name) > 1)
            raise DuplicateComponent(f"Two tools or agents are offered as {twice!r}. Rename one of them.")

    @classmethod
    async def of(cls, scope: Scope, agent: Agent) -> "Toolbox":
        """Built once for each revision, unless someone wants to see its lookups."""
        extensions = scope.tree.extensions
        build = partial(cls._build, scope, agent)
        key = (cls, agent.tools, agent.agents, agent.handoffs)
        try:
            return build() if wants_debug(extensions) else extensions.derived(key, build)
        except Unavailable:
            for entry in agent.tools:
                await until_listed(scope, f"tool:{entry}")
            return build()

    @classmethod
    def _build(cls, scope: Scope, agent: Agent) -> "Toolbox":
        resolve = scope.tree.extensions.resolve
        offers = [
            Offer.of_tool(resolve(f"tool:{entry}"), name, tool)
            for entry in agent.tools
            for name, tool in tools_at(scope, f"tool:{entry}").items()
        ]
        for name in agent.agents:
            description = _description(scope.lookup(f"agent:{name}")) or f"Asks the {name} agent."
            descriptor = ToolDescriptor(name=name, description=description, parameters=_AGENT_PARAMETERS)
            offers.append(Offer(resolve(f"agent:{name}"), descriptor, partial(_call_agent, descriptor)))
        for name in agent.handoffs:
            descriptor = transfer_tool(name, target_agent(scope, f"agent:{name}"))
            offers.append(Offer(resolve(f"agent:{name}"), descriptor, partial(transfer, descriptor), is_handoff=True))
        return cls(offers)

    async def extended(self, scope: Scope, names: Sequence[str]) -> "Toolbox":
        """With the run-time tools that a resolver accepts. None takes the place of one that the agent has."""
        if not names:
            return self
        if isinstance(names, str) or len(names) > MAX_RUN_TIME_TOOLS or max(map(len, names)) > MAX_NAME_LENGTH:
            raise LimitExceeded(
                f"Run-time tools are a list of up to {MAX_RUN_TIME_TOOLS} names, "
                f"each of up to {MAX_NAME_LENGTH} characters."
            )
        added = [
            Offer.of_tool(temporary_id(scope, name), name, tool)
            for name in dict.fromkeys(names)
            if name not in self.offers and (tool := await resolve_tool(scope, name)) is not None
        ]
        return Toolbox([*self.offers.values(), *added])

    def with_caller_tools(self, scope: Scope, tools: Sequence[CallerTool]) -> "Toolbox":
        """With the tools that the caller runs. None may have the name of one that the agent has."""
        if not tools:
            return self
        offers = list(self.offers.values())
        for tool in tools:
            if tool.name in self.offers:
                raise InvalidRequest(f"{scope.component} has a tool named {tool.name!r} of its own. Rename yours.")
            offers.append(Offer(temporary_id(scope, "caller"), descriptor_of(tool), partial(ask_caller, tool)))
        return Toolbox(offers)

    async def answer_all(
        self, scope: Scope, index: int, calls: Sequence[ToolCall], middleware: Sequence[Middleware]
    ) -> list[Message]:
        """Makes the calls of the model's answer number `index`, side by side. Only its first handoff counts."""
        branches = []
        has_handoff = False
        for number, call in enumerate(calls):
            offer = self.offers.get(call.name)
            if offer and offer.is_handoff:
                offer = replace(offer, call=_refuse_second_handoff) if has_handoff else offer
                has_handoff = True
            branches.append(partial(self._answer, scope, f"call.{index}.{number}", call, offer, middleware))
        return await parallel(branches, scope.policy.max_parallel_tools)

    def handoff_target(self, calls: Sequence[ToolCall], results: Sequence[Message]) -> str | None:
        """The id of the agent to which these calls have handed the conversation, if they have."""
        for call, result in zip(calls, results, strict=True):
            offer = self.offers.get(call.name)
            if offer and offer.is_handoff and not result.is_error:
                return offer.component
        return None

    async def _answer(
        self, scope: Scope, name: str, call: ToolCall, offer: Offer | None, middleware: Sequence[Middleware]
    ) -> Message:
        """Makes a call in a scope of that name, and returns what the model is told. An error is such an answer too."""
        inner = scope.enter(name, offer.component if offer else None)
        try:
            if offer:
                result = await offer.call(inner, call, middleware)
            else:
                unknown = UnknownTool(f"There is no tool named {call.name[:80]!r}. {suggest(call.name, self.offers)}")
                result = await refuse_call(inner, call, unknown)
        except HotplugError as error:
            result = error
        message = await result_message(inner, call, result)
        scope.remember(name, message)
        return message


async def _refuse_second_handoff(scope: Scope, call: ToolCall, middleware: Sequence[Middleware]) -> Json:
    return await refuse_call(scope, call, Conflict("Only one agent can take over, so only the first transfer counts."))


def _description(agent: object) -> str | None:
    stated: str | None = getattr(agent, "description", None)
    return stated if stated or isinstance(agent, Agent) else docstring(agent)


async def _call_agent(
    descriptor: ToolDescriptor, scope: Scope, call: ToolCall, middleware: Sequence[Middleware]
) -> Json:
    passes = count()

    async def run(call: ToolCall) -> Json:
        if not isinstance(call.arguments, dict) or "input" not in call.arguments:
            raise InvalidArguments('Invalid arguments. They must be {"input": "the task"}.')
        if scope.first_time("started"):
            announce(scope, call, descriptor)
        again = next(passes)  # Middleware may try again, and each pass is a child run of its own.
        child = scope.enter(f"run.{again}" if again else "run")
        return await run_child(child, call.arguments["input"])

    return await call_builtin(scope, call, descriptor, middleware, run)
