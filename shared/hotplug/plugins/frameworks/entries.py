"""The entries of `agents` whose target is written in another framework. This module imports none of them."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib import import_module, metadata
from typing import Any, ClassVar, Protocol

from packaging.requirements import Requirement
from pydantic import PositiveFloat, field_validator

from hotplug.engine.code.agent import CodeContext
from hotplug.engine.code.hosted import HostedRun
from hotplug.engine.models.pricing import load_price_list
from hotplug.extensions import functions
from hotplug.extensions.factories import BuildContext
from hotplug.plugins.frameworks.outages import outage_of
from hotplug.plugins.python import PythonAgent, Target, find_target
from hotplug.types.approvals import ApprovalOption, ApprovalRule
from hotplug.types.base import Json, StrictModel
from hotplug.types.errors import InvalidManifest, TypeMismatch, suggest
from hotplug.types.messages import ToolDescriptor
from hotplug.types.policy import Limits


class Adapter(Protocol):
    """Runs one agent of a framework, with its calls as steps. Making it checks the agent."""

    tool_names: Collection[str] | None
    """None if the agent finds some of its tools only as it runs."""

    async def run(self, run: HostedRun, input: Json, deps: Any) -> Json: ...


class HostedTool(StrictModel):
    """What an entry says of one of its agent's tools. Each field means what it does under `tools`."""

    idempotent: bool = False
    """It may run again after a crash cut it short."""
    read_only: bool = False
    """It changes nothing, so a backtest may run it."""
    approval: ApprovalOption = False
    """Each call waits for a person, or those that a rule picks out."""
    timeout: PositiveFloat | None = None
    """Seconds for a call."""

    @field_validator("approval")
    @classmethod
    def _not_editable(cls, approval: ApprovalOption) -> ApprovalOption:
        if isinstance(approval, ApprovalRule) and approval.editable:
            raise ValueError("the arguments of a framework's tool cannot be edited. Leave `editable` out")
        return approval


class HostedNode(StrictModel):
    """What an entry says of one of its graph's nodes."""

    idempotent: bool = True
    """It runs again after a crash cut it short, as it would under any LangGraph checkpointer."""
    read_only: bool = False
    """It changes nothing, so a backtest may run it."""

    @property
    def repeatable(self) -> bool:
        """Whether it may run again and again during an outage. That is too often to assume, so the entry must say."""
        return self.idempotent and "idempotent" in self.model_fields_set


@dataclass(frozen=True)
class HostedAgent:
    """The component: an agent in code that runs a framework's agent."""

    adapter: Adapter
    framework: str
    tools: Mapping[str, ToolDescriptor]
    make_deps: Any
    limits: Limits
    description: str | None
    tags: tuple[str, ...]
    priority: int | None

    async def __call__(self, input: Json, ctx: CodeContext) -> Json:
        run = HostedRun(ctx, self.framework, self.tools, self.limits, outage_of)
        with run.running():
            deps = await functions.call(self.make_deps, ctx) if self.make_deps else None
            return await self.adapter.run(run, input, deps)


class FrameworkEntry(PythonAgent):
    """What the three types share. The target is the framework's agent, or a function that makes it."""

    framework: ClassVar[str]
    """The name of the type, and of its adapter's module."""
    requirement: ClassVar[str]

    tools: dict[str, HostedTool] = {}
    """Options for the agent's own tools, by name."""
    deps: Target = None
    """`file.py:name` of a function that is given `ctx`, and returns the framework's dependencies or context."""
    limits: Limits = Limits()
    """Its own limits, in place of the runtime's."""

    async def build(self, build_context: BuildContext) -> object:
        _check_installed(Requirement(self.requirement))
        module = await asyncio.to_thread(import_module, f"{__package__}.{self.framework}")
        await load_price_list()
        adapter = self._adapter(module, await self._agent(build_context, module.TARGET_TYPE))
        if adapter.tool_names is not None:
            check_names("tool", self.tools, adapter.tool_names)
        make_deps = await find_target(build_context, self.deps) if self.deps else None
        if self.deps and not callable(make_deps):
            raise TypeMismatch(f"`deps` gives a {type(make_deps).__name__}. Name a function that takes `ctx`.")
        return HostedAgent(
            adapter=adapter,
            framework=self.framework,
            tools={name: ToolDescriptor(name=name, **dict(options)) for name, options in self.tools.items()},
            make_deps=make_deps,
            limits=self.limits,
            description=self.description,
            tags=self.tags,
            priority=self.priority,
        )

    async def _agent(self, build_context: BuildContext, expected: type) -> Any:
        agent = await self.load(build_context, as_is=False)
        if not isinstance(agent, expected):
            raise TypeMismatch(
                f"The target gives a {_full_name(type(agent))}, and type {self.framework} needs a "
                f"{_full_name(expected)}. Name one, or a function that returns one, or change the type."
            )
        return agent

    def _adapter(self, module: Any, agent: Any) -> Adapter:
        adapter: Adapter = module.Adapter(agent)
        return adapter


class PydanticAI(FrameworkEntry):
    """An `Agent` of pydantic-ai."""

    framework = "pydantic_ai"
    requirement = "pydantic-ai-slim>=2.85,<3"


class OpenAIAgents(FrameworkEntry):
    """An `Agent` of openai-agents, with all that it hands off to."""

    framework = "openai_agents"
    requirement = "openai-agents>=0.30,<0.31"

    def _adapter(self, module: Any, agent: Any) -> Adapter:
        repeatable = {name for name, options in self.tools.items() if options.idempotent or options.read_only}
        adapter: Adapter = module.Adapter(agent, repeatable)
        return adapter


class LangGraph(FrameworkEntry):
    """A compiled `StateGraph`, such as LangChain's `create_agent` returns."""

    framework = "langgraph"
    requirement = "langgraph>=1.3,<1.4"

    nodes: dict[str, HostedNode] = {}
    """Options for the graph's nodes, by name."""

    def _adapter(self, module: Any, agent: Any) -> Adapter:
        adapter: Adapter = module.Adapter(agent, self.nodes)
        return adapter


def check_names(kind: str, named: Collection[str], known: Collection[str]) -> None:
    """A misspelt name would leave a tool without its approval."""
    for name in named:
        if name not in known:
            raise InvalidManifest(f"`{kind}s` names {name!r}, and the agent has no such {kind}. {suggest(name, known)}")


def _check_installed(requirement: Requirement) -> None:
    remedy = f"Put `{requirement}` in code.requirements."
    try:
        version = metadata.version(requirement.name)
    except metadata.PackageNotFoundError:
        raise InvalidManifest(f"{requirement.name} is not installed. {remedy}") from None
    if not requirement.specifier.contains(version, prereleases=True):
        raise InvalidManifest(f"{requirement.name} {version} is not supported. {remedy}")


def _full_name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
