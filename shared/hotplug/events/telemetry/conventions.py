"""What an event is called in OpenTelemetry: the GenAI conventions of version 1.41, and `hotplug.*` beyond them."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from hotplug.events.redaction import mapping_in
from hotplug.extensions.facade import Extensions
from hotplug.extensions.secrets import MASKER
from hotplug.types.base import as_text
from hotplug.types.errors import ComponentNotFound, UnknownTool
from hotplug.types.events import Event
from hotplug.types.ids import name_of
from hotplug.types.specs import Agent

Attributes = dict[str, str | int]

MAX_CONTENT_LENGTH = 16_000


class Phase(NamedTuple):
    operation: str
    ends: bool


_OPERATIONS = {
    "run.": "run",
    "agent.": "invoke_agent",
    "graph.": "invoke_workflow",
    "graph.node_": "node",
    "model.": "chat",
    "tool.": "execute_tool",
}
PHASES = {
    prefix + what: Phase(operation, what != "started")
    for prefix, operation in _OPERATIONS.items()
    for what in ("started", "completed", "failed")
} | {"run.cancelled": Phase("run", True)}
"""The kinds of event that start or end a span."""

_VENDORS = {"OpenAISpec": "openai", "AnthropicSpec": "anthropic"}
_TOKENS = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
}
_CONTENT = {
    "tool.started": ("arguments", "gen_ai.tool.call.arguments"),
    "tool.completed": ("output", "gen_ai.tool.call.result"),
    "model.completed": ("text", "hotplug.output"),
    "agent.started": ("input", "hotplug.input"),
    "graph.started": ("input", "hotplug.input"),
    "agent.completed": ("output", "hotplug.output"),
    "graph.completed": ("output", "hotplug.output"),
}


def labels(operation: str, event: Event, pinned: Extensions) -> tuple[str, Attributes]:
    """What the operation acts on, and the attributes that say so. They take few values, so metrics can have them."""
    name = name_of(event.component or "")
    match operation:
        case "chat":
            return pinned.derived((labels, event.component), lambda: _of_provider(event.component or "", pinned))
        case "execute_tool":
            made_up = error_of(event, "code") == UnknownTool.code
            name = "unknown" if made_up else str(event.payload.get("name", name))
            return name, {"gen_ai.operation.name": operation, "gen_ai.tool.name": name}
        case "invoke_agent":
            vendor = pinned.derived((_agents_vendor, event.component), lambda: _agents_vendor(event, pinned))
            return name, {"gen_ai.operation.name": operation, "gen_ai.agent.name": name, "gen_ai.provider.name": vendor}
        case "invoke_workflow":
            return name, {"gen_ai.operation.name": operation, "gen_ai.workflow.name": name}
        case "node":
            node = str(event.payload.get("node", ""))
            return node, {"hotplug.node": node}
    component = str(event.component)
    try:
        pinned.get(component)
    except (ComponentNotFound, KeyError):  # Any caller can make up a name.
        name = component = "unknown"
    return name, {"hotplug.component": component}


def _agents_vendor(event: Event, pinned: Extensions) -> str | int:
    """That of the agent's model. An agent in code has no one model, so it goes under the name of this runtime."""
    with suppress(ComponentNotFound, KeyError):
        agent = pinned.get(event.component or "")
        if isinstance(agent, Agent):
            _, attributes = _of_provider(pinned.resolve(f"chat_provider:{agent.model}"), pinned)
            return attributes["gen_ai.provider.name"]
    return "hotplug"


def _of_provider(component: str, pinned: Extensions) -> tuple[str, Attributes]:
    provider = None
    with suppress(ComponentNotFound, KeyError):
        provider = pinned.get(component)
    model = getattr(provider, "model", None)
    model = MASKER.mask(model) if isinstance(model, str) else name_of(component)
    vendor = _VENDORS.get(type(provider).__name__, name_of(component))
    return model, {"gen_ai.operation.name": "chat", "gen_ai.provider.name": vendor, "gen_ai.request.model": model}


def identifiers(operation: str, event: Event) -> Attributes:
    """For spans alone."""
    found: Attributes = {"hotplug.run_id": event.run.run_id, "hotplug.revision": event.revision}
    if event.run.thread_id:
        found["gen_ai.conversation.id"] = event.run.thread_id
    if operation == "execute_tool" and (call_id := event.payload.get("call_id")):
        found["gen_ai.tool.call.id"] = str(call_id)
    return found


def results(event: Event) -> Attributes:
    if event.kind != "model.completed":
        return {}
    found: Attributes = {_TOKENS[name]: count for name, count in tokens(event).items()}
    if model := event.payload.get("model"):
        found["gen_ai.response.model"] = str(model)
    return found


def content(event: Event) -> Attributes:
    field, name = _CONTENT.get(event.kind, ("", ""))
    return {name: as_text(event.payload[field])[:MAX_CONTENT_LENGTH]} if field in event.payload else {}


def tokens(event: Event) -> dict[str, int]:
    usage = mapping_in(event, "usage")
    return {name: usage[name] for name in _TOKENS if isinstance(usage.get(name), int)}


def error_of(event: Event, field: str) -> str | None:
    """The `code` or `message` of the error that the event reports; None if it reports none."""
    if not event.kind.endswith(("failed", "cancelled")):
        return None
    return str(mapping_in(event, "error").get(field, "_OTHER"))


def nanoseconds(time: datetime) -> int:
    return round(time.timestamp() * 1e6) * 1000
