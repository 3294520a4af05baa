"""Hotplug: a durable runtime for AI agents whose every part can be swapped while runs are in flight."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hotplug import errors
    from hotplug.client.client import Client
    from hotplug.events.run import Run
    from hotplug.extensions.context import AgentContext, Context
    from hotplug.extensions.facade import Extensions
    from hotplug.extensions.factories import Factory, FactoryRegistry
    from hotplug.extensions.point import ExtensionPoint
    from hotplug.extensions.protocols import Call, Proceed
    from hotplug.graph.graph import Graph
    from hotplug.local.registry import Registry
    from hotplug.local.runtime import AgentRuntime
    from hotplug.manifest.manifest import Manifest
    from hotplug.plugins.providers.scripted import Scripted
    from hotplug.types.errors import HotplugError
    from hotplug.types.events import Event, EventFilter
    from hotplug.types.messages import ChatRequest, Completion, Message, Reasoning, ToolCall, ToolDescriptor, Usage
    from hotplug.types.policy import RuntimePolicy
    from hotplug.types.specs import Agent

__all__ = [
    "Agent",
    "AgentContext",
    "AgentRuntime",
    "Call",
    "ChatRequest",
    "Client",
    "Completion",
    "Context",
    "Event",
    "EventFilter",
    "ExtensionPoint",
    "Extensions",
    "Factory",
    "FactoryRegistry",
    "Graph",
    "HotplugError",
    "Manifest",
    "Message",
    "Proceed",
    "Reasoning",
    "Registry",
    "Run",
    "RuntimePolicy",
    "Scripted",
    "ToolCall",
    "ToolDescriptor",
    "Usage",
    "errors",
]

_NAMES_IN = {
    "types.errors": "HotplugError",
    "types.events": "Event EventFilter",
    "graph.graph": "Graph",
    "types.messages": "ChatRequest Completion Message Reasoning ToolCall ToolDescriptor Usage",
    "types.policy": "RuntimePolicy",
    "types.specs": "Agent",
    "local.runtime": "AgentRuntime",
    "events.run": "Run",
    "extensions.context": "AgentContext Context",
    "extensions.facade": "Extensions",
    "extensions.factories": "Factory FactoryRegistry",
    "extensions.point": "ExtensionPoint",
    "extensions.protocols": "Call Proceed",
    "local.registry": "Registry",
    "plugins.providers.scripted": "Scripted",
    "manifest.manifest": "Manifest",
    "client.client": "Client",
}
_HOME_OF = {name: module for module, names in _NAMES_IN.items() for name in names.split()}

if not TYPE_CHECKING:  # A type checker that saw this would accept any name.

    def __getattr__(name: str) -> object:
        """Each export is imported when it is first used, so a caller does not pay for the engine."""
        if name == "errors":
            return import_module("hotplug.errors")
        if name not in _HOME_OF:
            raise AttributeError(f"module 'hotplug' has no attribute {name!r}")
        value = getattr(import_module(f"hotplug.{_HOME_OF[name]}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
