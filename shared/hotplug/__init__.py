"""Hotplug: a durable runtime for AI agents whose every part can be swapped while runs are in flight."""

from hotplug.data import errors
from hotplug.data.errors import HotplugError
from hotplug.data.events import Event, EventFilter
from hotplug.data.graphs import Graph
from hotplug.data.messages import ChatRequest, Completion, Message, Reasoning, ToolCall, ToolDescriptor, Usage
from hotplug.data.policy import RuntimePolicy
from hotplug.data.specs import Agent
from hotplug.engine.runtime import AgentRuntime
from hotplug.events.run import Run
from hotplug.extensions.context import AgentContext, Context
from hotplug.extensions.facade import Extensions
from hotplug.extensions.factories import Factory, FactoryRegistry
from hotplug.extensions.point import ExtensionPoint
from hotplug.extensions.protocols import Call, Proceed
from hotplug.local.registry import Registry
from hotplug.plugins.providers.scripted import Scripted
from hotplug.registry.manifest import Manifest
from hotplug.transport.client import Client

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
