"""A thread's history, in a shape that every provider accepts."""

from collections.abc import Sequence

from hotplug.data.messages import Message
from hotplug.engine.scope import Scope

PENDING = "Pending: this call waits for a person's answer, and has not finished."
UNFINISHED = "Error: the run ended before this call did. It may or may not have taken effect."


def whole(messages: Sequence[Message], *, paused: bool = False) -> list[Message]:
    """Each tool call is followed by exactly one result: its own, or one that says why there is none."""
    results = {message.tool_call_id: message for message in messages if message.role == "tool"}
    ordered = []
    for message in messages:
        if message.role != "tool":
            ordered.append(message)
        for call in message.tool_calls:
            ordered.append(
                results.get(call.id)
                or Message(
                    role="tool", tool_call_id=call.id, content=PENDING if paused else UNFINISHED, is_error=not paused
                )
            )
    return ordered


async def earlier_turns(scope: Scope) -> list[Message]:
    """The thread's messages, without this run's own. A child run sees none."""
    if scope.depth or scope.run.thread_id is None:
        return []
    turns = await scope.tree.stores.session.turns(scope.run.thread_id)
    return [message for turn in turns if turn.run_id != scope.run.run_id for message in turn.messages]
