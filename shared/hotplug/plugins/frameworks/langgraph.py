"""Runs a LangGraph graph through a copy whose nodes take steps.

The run's journal is the durable record. The graph gets a checkpointer in memory, which lasts for one attempt.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from hotplug.engine.code.hosted import HostedRun
from hotplug.plugins.frameworks.entries import HostedNode, check_names
from hotplug.plugins.frameworks.inputs import sent_messages
from hotplug.plugins.frameworks.langgraph_models import ModelCalls, ask_for_usage
from hotplug.plugins.frameworks.langgraph_nodes import GraphCopier
from hotplug.plugins.frameworks.langgraph_outcomes import PLACE, noting_updates
from hotplug.plugins.frameworks.langgraph_state import ROOT, Checkpoints, changes, state_after
from hotplug.plugins.frameworks.langgraph_tools import remembering_calls
from hotplug.plugins.frameworks.langgraph_updates import message_keys, with_message_objects
from hotplug.types.base import Json
from hotplug.types.messages import Message, Part

TARGET_TYPE = CompiledStateGraph


class Adapter:
    """See `entries.Adapter`."""

    def __init__(self, graph: Any, nodes: Mapping[str, HostedNode]) -> None:
        copier = GraphCopier(nodes)
        self._graph = copier.copy_of(graph)
        self.tool_names = copier.tool_names
        self._kept_namespaces = copier.kept_namespaces
        self._message_keys = message_keys(graph)
        check_names("node", nodes, copier.node_names)
        ask_for_usage(graph)

    async def run(self, run: HostedRun, input: Json, deps: Any) -> Json:
        PLACE.set(())  # A node of another run may have started this one.
        checkpoints = Checkpoints(run.conversation_id)
        graph = self._graph.copy({"checkpointer": checkpoints.saver})
        turns = await run.earlier_turns()
        before = {}
        for namespace in self._kept_namespaces:
            before[namespace] = state_after([turn[namespace] for turn in turns if namespace in turn])
            await checkpoints.start_with(namespace, before[namespace])

        is_state = isinstance(input, dict) and input.keys() != {"messages"}
        is_chat = "messages" in graph.channels and not is_state
        sent = {"messages": [_message(each) for each in sent_messages(input)]} if is_chat else input
        sent = with_message_objects(sent, self._message_keys)
        _number_messages(run, sent)
        with remembering_calls(), noting_updates() as updated:
            state = await _run_to_end(run, graph, checkpoints, sent, deps)
        if run.is_turn:
            after = {ROOT: state}
            for namespace in before.keys() - {ROOT}:
                after[namespace] = (await graph.aget_state(checkpoints.config_of(namespace))).values
            run.keep({namespace: changes(before[namespace], after[namespace]) for namespace in after})
        if is_chat:
            response = state.get("structured_response")
            is_of_this_turn = "structured_response" in updated or response != before[ROOT].get("structured_response")
            return response if response is not None and is_of_this_turn else _last_text(state)
        channels = graph.output_channels
        return state if isinstance(channels, str) else {name: state[name] for name in channels if name in state}


async def _run_to_end(run: HostedRun, graph: Any, checkpoints: Checkpoints, input: Any, deps: Any) -> Any:
    """Gives the last state. Each time that the graph pauses, the run asks its questions."""
    while True:
        async with ModelCalls(run):
            # Chat models stream only if someone asks for "messages".
            async for _ in graph.astream(
                input, checkpoints.thread, context=deps, stream_mode="messages", durability="exit"
            ):
                pass
        snapshot = await graph.aget_state(checkpoints.thread)
        if not snapshot.next and not snapshot.interrupts:
            return snapshot.values

        # A replay skips the graphs that a node runs by itself, so only the first pause knows where they have stopped.
        await checkpoints.restore(await run.step("checkpoints", None, checkpoints.dump, read_only=True))
        snapshot = await graph.aget_state(checkpoints.thread)
        pending = [each for task in snapshot.tasks if task.result is None for each in task.interrupts]
        if pending:
            answers = await asyncio.gather(*(run.ctx.ask(each.value, schema=each.response_schema) for each in pending))
            input = Command(resume={each.id: answer for each, answer in zip(pending, answers, strict=True)})
        else:
            await run.ctx.ask({"type": "breakpoint", "next": list(snapshot.next)})
            input = None


def _message(message: Message) -> BaseMessage:
    content = [_block(part) for part in message.parts] if message.has_attachments else message.text
    return convert_to_messages([{"role": message.role, "content": content}])[0]


def _block(part: Part) -> dict[str, Json]:
    """In the Chat Completions form, which LangChain translates for each provider."""
    if part.type == "file":
        return {"type": "file", "file": part.file.as_sent()}
    return part.model_dump(exclude_none=True)


def _number_messages(run: HostedRun, input: Any) -> None:
    """Gives them ids that are the same on replay, since a node's recorded result may refer to them."""
    lists = [value for value in input.values() if isinstance(value, list)] if isinstance(input, dict) else []
    messages = [each for items in lists for each in items if isinstance(each, BaseMessage)]
    for index, message in enumerate(messages):
        message.id = message.id or f"{run.ctx.idempotency_key}-{index}"


def _last_text(state: dict[str, Any]) -> str:
    last = convert_to_messages(state["messages"][-1:])
    return str(last[0].text) if last else ""
