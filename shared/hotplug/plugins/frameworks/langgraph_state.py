"""A graph's values as JSON: a step's result, the checkpoints of a pause, and the state that a thread keeps."""

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from hotplug.types.base import Json
from hotplug.types.errors import AgentError

ROOT = ""
"""The namespace of the outermost graph's checkpoints."""

_SERIALIZER = JsonPlusSerializer()


def pack(value: object) -> Json:
    """In the format of LangGraph's own checkpoints."""
    try:
        format, data = _SERIALIZER.dumps_typed(value)
    except TypeError as error:
        raise AgentError(
            f"The graph's state cannot be stored. {error}. Keep only what a LangGraph checkpointer can store there, "
            "such as JSON, messages, dataclasses and pydantic models. Give other objects through `deps`."
        ) from None
    return [format, b64encode(data).decode()]


def unpack(packed: Json) -> Any:
    format, text = packed
    return _SERIALIZER.loads_typed((format, b64decode(text)))


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> Json:
    """What a turn did to the state. Of a list that has only grown, such as the messages, that is the new items."""
    replaced = {}
    appended = {}
    for name, value in after.items():
        old = before.get(name, [])
        if isinstance(value, list) and isinstance(old, list) and value[: len(old)] == old:
            appended[name] = value[len(old) :]
        elif name not in before or value != old:
            replaced[name] = value
    return pack({"replaced": replaced, "appended": appended})


def state_after(turns: Sequence[Json]) -> dict[str, Any]:
    """Takes the `changes` of each turn."""
    state: dict[str, Any] = {}
    for turn in map(unpack, turns):
        state.update(turn["replaced"])
        for name, items in turn["appended"].items():
            state.setdefault(name, []).extend(items)
    return state


class Checkpoints:
    """The checkpointer of one attempt."""

    def __init__(self, thread_id: str) -> None:
        self.saver = InMemorySaver()
        self._thread_id = thread_id
        self.thread = self.config_of(ROOT)

    def config_of(self, namespace: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self._thread_id, "checkpoint_ns": namespace}}

    async def start_with(self, namespace: str, state: dict[str, Any]) -> None:
        if state:
            checkpoint = empty_checkpoint()
            checkpoint["channel_values"] = state
            checkpoint["channel_versions"] = dict.fromkeys(state, self.saver.get_next_version(None, None))
            versions = checkpoint["channel_versions"]
            await self.saver.aput(self.config_of(namespace), checkpoint, {"source": "update", "step": 0}, versions)

    async def dump(self) -> Json:
        """The latest checkpoint of the graph and of each subgraph, and those that they build on."""
        saved = [each async for each in self.saver.alist(None)]
        return pack(
            [[each.config, each.parent_config, each.checkpoint, each.metadata, each.pending_writes] for each in saved]
        )

    async def restore(self, dump: Json) -> None:
        """The dump may come from a run with another thread id."""
        await self.saver.adelete_thread(self._thread_id)
        for config, parent, checkpoint, metadata, writes in reversed(unpack(dump)):
            for each in filter(None, (config, parent)):
                each["configurable"]["thread_id"] = self._thread_id
            first: RunnableConfig = {"configurable": {**config["configurable"], "checkpoint_id": None}}
            await self.saver.aput(parent or first, checkpoint, metadata, checkpoint["channel_versions"])
            by_task: dict[str, list[tuple[str, Any]]] = {}
            for task, channel, value in writes:
                by_task.setdefault(task, []).append((channel, value))
            for task, task_writes in by_task.items():
                await self.saver.aput_writes(config, task_writes, task)
