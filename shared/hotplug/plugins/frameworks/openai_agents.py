"""Runs an openai-agents agent through copies of it and of its handoffs, whose models and tools take steps."""

from collections.abc import Collection
from copy import copy
from dataclasses import replace
from typing import Any

import agents
from agents import Agent, Handoff, Model, RunConfig, Runner
from agents.run import DEFAULT_MAX_TURNS

from hotplug.engine.code.hosted import HostedRun, current_run
from hotplug.plugins.frameworks.inputs import sent_messages, tool_call
from hotplug.plugins.frameworks.openai_agents_approvals import answer, refusals_of, waiting_calls
from hotplug.plugins.frameworks.openai_agents_guardrails import stepped_guardrail
from hotplug.plugins.frameworks.openai_agents_models import SteppedModel, SteppedProvider
from hotplug.plugins.frameworks.openai_agents_nested import counting_nested_runs, watch_spans
from hotplug.plugins.frameworks.openai_agents_tools import ObjectText, note_tool_error, stepped_tool
from hotplug.plugins.frameworks.references import referred_to
from hotplug.types.base import Json
from hotplug.types.errors import AgentError, InvalidManifest, OutcomeUnknown, TimedOut
from hotplug.types.messages import Message, Part
from hotplug.types.results import jsonable

TARGET_TYPE = Agent


class Adapter:
    """See `entries.Adapter`. `repeatable` names the tools that the entry marks `idempotent` or `read_only`."""

    def __init__(self, agent: Agent[Any], repeatable: Collection[str]) -> None:
        self._copier = _AgentCopier(repeatable)
        self._first = self._copier.copy_of(agent)
        self._config = RunConfig(model_provider=SteppedProvider(), tool_error_formatter=note_tool_error)
        self.tool_names = self._copier.tool_names()
        watch_spans()

    async def run(self, run: HostedRun, input: Json, deps: Any) -> Json:
        turns = await run.earlier_turns()
        agent = self._named(turns[-1]["agent"]) if turns else self._first
        history = [item for turn in turns for item in turn["items"]]
        sent = [_item(message) for message in sent_messages(input)]
        max_turns = None if run.max_model_calls else DEFAULT_MAX_TURNS

        result = await Runner.run(agent, [*history, *sent], context=deps, max_turns=max_turns, run_config=self._config)
        while result.interruptions:
            state = result.to_state()
            answer(state, await refusals_of(waiting_calls(state)))
            result = await Runner.run(agent, state, max_turns=max_turns, run_config=self._config)

        if run.is_turn:
            made = [item.to_input_item() for item in result.new_items if item.type != "tool_approval_item"]
            run.keep({"agent": result.last_agent.name, "items": jsonable([*sent, *made])})
        output = result.final_output
        return output.fields if isinstance(output, ObjectText) else output

    def _named(self, name: str) -> Agent[Any]:
        """The agent that has the thread. If a later revision has dropped it, the first takes over."""
        return next((each for each in self._copier.copies if each.name == name), self._first)


def _item(message: Message) -> Json:
    content = [_content(part) for part in message.parts] if message.has_attachments else message.text
    return {"role": message.role, "content": content}


def _content(part: Part) -> Json:
    if part.type == "text":
        return {"type": "input_text", "text": part.text}
    if part.type == "image_url":
        return {"type": "input_image", "image_url": part.image_url.url, "detail": part.image_url.detail or "auto"}
    return {"type": "input_file", **part.file.as_sent()}


class _AgentCopier:
    """Copies an agent and all that it hands off to, each of them once."""

    def __init__(self, repeatable: Collection[str]) -> None:
        self._repeatable = repeatable
        self._copies: dict[int, tuple[Agent[Any], Agent[Any]]] = {}
        """By the id of an app's agent: that agent, which keeps the id in use, and its copy."""

    @property
    def copies(self) -> list[Agent[Any]]:
        return [each for _, each in self._copies.values()]

    def tool_names(self) -> set[str] | None:
        if any(agent.mcp_servers for agent in self.copies):
            return None
        tools = {getattr(tool, "trace_name", tool.name) for agent in self.copies for tool in agent.tools}
        handoffs = {each.tool_name for agent in self.copies for each in agent.handoffs if isinstance(each, Handoff)}
        return tools | handoffs

    def copy_of(self, original: Agent[Any]) -> Agent[Any]:
        if id(original) in self._copies:
            return self._copies[id(original)][1]
        agent = copy(original)
        self._copies[id(original)] = original, agent
        if isinstance(original.model, Model):
            agent.model = SteppedModel(original.model)
        agent.tools = [stepped_tool(tool) for tool in original.tools]
        agent.input_guardrails = [stepped_guardrail(each) for each in original.input_guardrails]
        agent.output_guardrails = [stepped_guardrail(each) for each in original.output_guardrails]
        agent.handoffs = [
            self.copy_of(each) if isinstance(each, Agent) else self._stepped_handoff(each) for each in original.handoffs
        ]

        async def get_mcp_tools(run_context: Any) -> list[agents.Tool]:
            return [stepped_tool(tool) for tool in await original.get_mcp_tools(run_context)]

        if original.mcp_servers:
            vars(agent)["get_mcp_tools"] = get_mcp_tools
        return agent

    def _stepped_handoff(self, original: Handoff[Any, Any]) -> Handoff[Any, Any]:
        """Its code is a tool call, which records the name of the agent. A replay must find the agent by that."""
        name = original.tool_name
        targets = _targets_of(original)
        if not targets and name not in self._repeatable:
            raise InvalidManifest(_unknown_target(name))
        copies = {agent_name: self.copy_of(target) for agent_name, target in targets.items()}

        async def invoke(context: Any, arguments: str) -> Agent[Any]:
            run = current_run()
            chosen: Agent[Any] | None = None

            async def work() -> Json:
                nonlocal chosen
                with counting_nested_runs():
                    chosen = await original.on_invoke_handoff(context, arguments)
                return next((each.name for each in targets.values() if each is chosen), None)

            try:
                agent_name = await run.tool(tool_call(name, name, arguments), work)
            except (OutcomeUnknown, TimedOut):
                if len(copies) != 1:
                    raise
                (agent_name,) = copies
            if agent_name in copies:
                return copies[agent_name]

            if name not in self._repeatable:
                raise AgentError(_unknown_target(name))
            if not run.options_of(name).read_only:
                await run.refuse_in_backtest(name, "If it changes nothing, mark it read_only.")
            return self._passing_copy(chosen or await original.on_invoke_handoff(context, arguments))

        return replace(original, on_invoke_handoff=invoke)

    def _passing_copy(self, original: Agent[Any]) -> Agent[Any]:
        """For an agent that was made for one run, and must not be kept."""
        copier = _AgentCopier(self._repeatable)
        copier._copies = dict(self._copies)
        return copier.copy_of(original)


def _targets_of(handoff: Handoff[Any, Any]) -> dict[str, Agent[Any]]:
    """The agents that a handoff may lead to, by name. A name that two of them have tells neither.

    `agents.handoff` keeps its agent in a private field. The only public way to it runs `on_handoff`.
    """
    if not hasattr(handoff, "_agent_ref"):
        raise InvalidManifest(
            "This release of openai-agents is not supported. Put `openai-agents==0.30.0` in code.requirements."
        )
    found = referred_to([handoff._agent_ref() if handoff._agent_ref else handoff.on_invoke_handoff], Agent)
    names = [agent.name for agent in found]
    return {agent.name: agent for agent in found if names.count(agent.name) == 1}


def _unknown_target(name: str) -> str:
    return (
        f"Only the code of {name} leads to its agent, so each replay would have to run it. Have it return an agent "
        f"that exists beforehand, with a name of its own, or mark {name} idempotent or read_only under `tools`."
    )
