"""What a node returns: an update of the state, a `Command` that holds one, or a list of those."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any
from uuid import uuid4

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.graph import add_messages
from langgraph.types import Command


def message_keys(graph: Any) -> set[str]:
    """The keys of the state whose reducer is LangGraph's own for messages."""
    keys = set()
    for key, channel in graph.channels.items():
        reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
        function = getattr(reducer, "func", reducer)  # With options, it is a `partial`.
        if getattr(function, "__module__", None) == add_messages.__module__:
            keys.add(key)
    return keys


def with_message_objects(output: Any, keys: Collection[str], parent_keys: Collection[str] = ()) -> Any:
    """Converts the dicts, pairs and text under `keys` as the reducer would, so that they can be given ids."""
    if isinstance(output, Command):
        update_keys = parent_keys if output.graph == Command.PARENT else keys
        return replace(output, update=with_message_objects(output.update, update_keys))
    if isinstance(output, list):
        return [with_message_objects(each, keys, parent_keys) for each in output]
    if isinstance(output, dict):
        return {key: _as_messages(value) if key in keys else value for key, value in output.items()}
    return output


def _as_messages(value: Any) -> Any:
    try:
        return convert_to_messages(value if isinstance(value, list) else [value])
    except (ValueError, NotImplementedError):  # Such as an `Overwrite`. The graph takes it, or says what is wrong.
        return value


def give_ids(output: object) -> None:
    """A reducer would make up another id for each message on each replay."""
    if isinstance(output, BaseMessage):
        output.id = output.id or str(uuid4())
    elif isinstance(output, Command):
        give_ids(output.update)
    elif isinstance(output, dict):
        give_ids(list(output.values()))
    elif isinstance(output, list):
        for each in output:
            give_ids(each)


def updated_keys(output: object) -> set[str]:
    if isinstance(output, Command):
        return updated_keys(output.update)
    if isinstance(output, list):
        return {key for each in output for key in updated_keys(each)}
    return set(output) if isinstance(output, dict) else set()
