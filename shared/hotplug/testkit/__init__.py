"""Fakes, a recorder and contract suites, for testing agents and stores."""

from hotplug.testkit.builder import TestRegistry
from hotplug.testkit.determinism import Clock, RunIds
from hotplug.testkit.fakes import fake_agent, fake_graph, fake_tool, fake_toolset
from hotplug.testkit.model import ScriptedModel, tool_call
from hotplug.testkit.recorder import EventRecorder

__all__ = [
    "Clock",
    "EventRecorder",
    "RunIds",
    "ScriptedModel",
    "TestRegistry",
    "fake_agent",
    "fake_graph",
    "fake_tool",
    "fake_toolset",
    "tool_call",
]
