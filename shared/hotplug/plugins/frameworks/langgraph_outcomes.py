"""What a node or a tool call of a graph came to, as the result of its step."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import interrupt

from hotplug.plugins.frameworks.langgraph_state import pack, unpack
from hotplug.plugins.frameworks.langgraph_updates import give_ids, updated_keys
from hotplug.types.base import Json

PLACE: ContextVar[tuple[str, ...]] = ContextVar("place", default=())
"""The task that is running, below those of the graphs around it. Unlike a task's id, it is the same on replay."""
_UPDATED: ContextVar[set[str]] = ContextVar("updated")
"""The keys of the state that the run's steps have set."""


@contextmanager
def noting_updates() -> Iterator[set[str]]:
    """Gives the keys of the state that steps set while it lasts."""
    token = _UPDATED.set(set())
    try:
        yield _UPDATED.get()
    finally:
        _UPDATED.reset(token)


def unchanged(output: Any) -> Any:
    return output


class Outcome:
    """What a node or a tool came to. LangGraph raises to pause or to jump, and those are results, not failures."""

    def __init__(self, work: Callable[[], Awaitable[Any]], convert: Callable[[Any], Any] = unchanged) -> None:
        self._convert = convert
        self._work = work
        self._raised: Exception | None = None
        self.has_run = False

    async def record(self) -> Json:
        self.has_run = True
        try:
            output = await self._work()
        except GraphInterrupt as pause:
            self._raised = pause
            return {"interrupts": pack(list(pause.args[0]))}
        except ParentCommand as jump:
            return {"parent_command": self._packed(jump.args[0])}
        return {"output": self._packed(output)}

    def _packed(self, output: Any) -> Json:
        output = self._convert(output)
        give_ids(output)
        return pack(output)

    def give(self, recorded: Json) -> Any:
        if self._raised:
            raise self._raised
        if "interrupts" in recorded:
            question, *_ = unpack(recorded["interrupts"])
            while True:  # This returns each answer that the task has had, and then raises.
                interrupt(question.value, response_schema=question.response_schema)
        is_jump = "parent_command" in recorded
        output = unpack(recorded["parent_command" if is_jump else "output"])
        _UPDATED.get().update(updated_keys(output))
        if is_jump:
            raise ParentCommand(output)
        return output
