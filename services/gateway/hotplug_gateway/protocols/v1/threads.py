"""`previous_response_id`. A chain of responses is a thread, and a second follow-up to one response forks it."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from hotplug.client.client import Client
from hotplug.types.errors import Conflict, InvalidRequest, NotFound
from hotplug.types.messages import OUT_OF_TOKENS, Message, ToolCall
from hotplug.types.runs import Interrupt, RunInfo
from hotplug_gateway.callers import Caller
from hotplug_gateway.idempotency import first_value, keyed_id
from hotplug_gateway.protocols.v1.ids import CallId, ReplyId
from hotplug_gateway.protocols.v1.past import own_run, past_reply
from hotplug_gateway.protocols.v1.prompts import Prompt

ADMISSION_PAUSES = (0.05, 0.2, 0.75, 2)
"""Seconds between looks for a run that another request is just starting."""
RUNS_AT_ONCE = 8
"""The size of a page of a thread's runs. As a rule, the previous response's run is the latest."""


async def follow_up(client: Client, caller: Caller, prompt: Prompt, run_id: str) -> tuple[Prompt, str]:
    """The prompt and the thread for a new run `run_id` that goes on from the previous response."""
    id = ReplyId.parse("resp", prompt.previous_response_id or "")
    previous = await own_run(client, caller, id.run_id)
    if previous is None or previous.thread_id is None:
        raise NotFound(
            "The previous response has expired, or was made with `store: false`. Send the conversation in `input`."
        )
    text, calls = await past_reply(client, previous, id)
    if any(call.id in previous.answers for call in calls):
        raise InvalidRequest(
            "The previous response's function calls have their results already. "
            "Go on from the response to those, or send the whole conversation in `input`."
        )
    messages = _with_calls(prompt.messages, previous.run_id, calls)
    check_results_have_calls(messages)
    if text and previous.error and previous.error.message == OUT_OF_TOKENS:  # The thread has only whole answers.
        messages = [Message(role="assistant", content=text, incomplete=True), *messages]
    if calls:
        await client.cancel(previous.run_id)
    return replace(prompt, messages=messages), await _thread_after(client, caller, previous, run_id)


def check_results_have_calls(messages: list[Message]) -> None:
    """The engine would leave out a result that has no call."""
    calls = {call.id for message in messages for call in message.tool_calls}
    for message in messages:
        if message.role == "tool" and message.tool_call_id not in calls:
            raise InvalidRequest(
                f"There is a result for {str(message.tool_call_id)[:80]!r}, but no such call. Send the call too."
            )


def _with_calls(messages: list[Message], run_id: str, waiting: list[Interrupt]) -> list[Message]:
    """Puts the previous response's calls in front, where the messages have their results alone."""
    payloads = {(run_id, interrupt.id): interrupt.payload for interrupt in waiting}
    present = {call.id for message in messages for call in message.tool_calls}
    calls = []
    for message in messages:
        id = CallId.parse(message.tool_call_id)
        if id and str(id) not in present and (payload := payloads.get((id.run_id, id.interrupt_id))):
            calls.append(ToolCall(id=str(id), name=payload["tool"], arguments=payload["arguments"]))
    return [Message(role="assistant", tool_calls=tuple(calls)), *messages] if calls else messages


async def _thread_after(client: Client, caller: Caller, previous: RunInfo, run_id: str) -> str:
    """The first follow-up gets the thread itself, and any other a fork.

    The thread shows which one was first. Until one has its run, a mark in NATS decides between those that race.
    """
    thread_id = previous.thread_id or ""
    place = previous.run_id
    while True:
        first = await _run_after(client, caller, previous)
        if first is None:
            winner = await first_value(client.nats, f"after.{keyed_id(place)}", run_id.encode())
            first = winner.decode()
        if first == run_id:
            return thread_id
        if await _forked(client, caller, thread_id, first, run_id):
            return run_id
        place = f"{place} {first}"  # That request never started its run, so the thread is free again.


async def _run_after(client: Client, caller: Caller, previous: RunInfo) -> str | None:
    """The id of the run that came next on the thread, if any has."""
    thread_id = previous.thread_id or ""
    owner = caller.account.owner
    following = None
    after = None
    while True:
        page = await client.thread_runs(thread_id, after=after, limit=RUNS_AT_ONCE, **owner)
        for run in page.runs:  # The newest first.
            if run.run_id == previous.run_id:
                return following
            if not (run.parent_run_id or run.retry_of or run.rewound_at):
                following = run.run_id
        after = page.next
        if after is None:
            return following


async def _forked(client: Client, caller: Caller, thread_id: str, before: str, new_thread_id: str) -> bool:
    """False if the run `before` does not turn up."""
    for pause in (0, *ADMISSION_PAUSES):
        await asyncio.sleep(pause)
        with suppress(NotFound):
            with suppress(Conflict):  # The same request came before, under its idempotency key.
                await client.fork_thread(thread_id, before, new_thread_id, **caller.account.owner)
            return True
    return False
