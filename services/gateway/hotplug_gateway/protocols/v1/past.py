"""Reads what earlier requests' runs said and did."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from secrets import token_hex
from typing import NamedTuple

from hotplug.client.client import Client
from hotplug.types.base import as_text
from hotplug.types.errors import NotFound
from hotplug.types.events import Event
from hotplug.types.messages import Message, ToolCall
from hotplug.types.runs import Interrupt, RunInfo
from hotplug_gateway.callers import Caller
from hotplug_gateway.ownership import owns
from hotplug_gateway.protocols.answers import is_own
from hotplug_gateway.protocols.v1.ids import CallId, ReplyId


class PastReply(NamedTuple):
    """What an earlier request was answered with."""

    text: str
    calls: list[Interrupt]
    """The function calls that it ended with."""


async def own_run(client: Client, caller: Caller, run_id: str) -> RunInfo | None:
    """None if there is no such run, or if it has another owner than the one that the caller acts for."""
    try:
        run = await client.get_run(run_id)
    except NotFound:
        return None
    return run if owns(caller, run) else None


async def past_reply(client: Client, run: RunInfo, id: ReplyId) -> PastReply:
    """What the run answered one request with."""
    if run.status == "completed" and run.attempt == id.attempt:
        return PastReply(as_text(run.output), [])
    pieces: list[str] = []
    async with aclosing(_stored_events(client, run.run_id, id.after)) as events:
        async for event in events:
            if event.kind == "model.started":
                pieces = []
            elif event.kind == "model.delta":
                pieces.append(event.payload.get("text") or "")
            elif calls := _calls_in(event):
                return PastReply("".join(pieces), calls)
    return PastReply(as_text(run.output) if run.status == "completed" else "".join(pieces), [])


async def own_calls_before(client: Client, call: CallId) -> list[Message]:
    """The calls of its own tools that the agent had made by the time of a function call, each with its result.

    They get new ids, which the caller cannot know and so cannot put on messages of its own.
    """
    started: dict[str, ToolCall] = {}
    messages: list[Message] = []
    async with aclosing(_stored_events(client, call.run_id, None)) as events:
        async for event in events:
            payload = event.payload
            if calls := _calls_in(event):
                if any(each.id == call.interrupt_id for each in calls):
                    break
                for each in calls:  # The caller's conversation has these.
                    started.pop(each.payload["call_id"], None)
            elif event.kind == "tool.started":
                arguments = payload.get("arguments", {})
                started[payload["call_id"]] = ToolCall(id=token_hex(12), name=payload["name"], arguments=arguments)
            elif event.kind in ("tool.completed", "tool.failed") and (made := started.get(payload["call_id"])):
                is_error = event.kind == "tool.failed"
                result = as_text(payload.get("error" if is_error else "output"))
                messages.append(Message(role="assistant", tool_calls=(made,)))
                messages.append(Message(role="tool", tool_call_id=made.id, content=result, is_error=is_error))
    return messages


def _calls_in(event: Event) -> list[Interrupt]:
    if event.kind != "run.interrupted":
        return []
    interrupts = map(Interrupt.model_validate, event.payload.get("interrupts", ()))
    return [each for each in interrupts if each.is_tool_call]


async def _stored_events(client: Client, run_id: str, after: str | None) -> AsyncGenerator[Event, None]:
    """The agent's own, as far as the log goes now."""
    while True:
        page = await client.read_events(run_id, after)
        for event in page.events:
            after = event.id
            if is_own(event):
                yield event
        if not page.more:
            return
