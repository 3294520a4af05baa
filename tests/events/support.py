"""A small agent, and ways to look at what it emitted."""

from contextlib import asynccontextmanager

from hotplug import Agent, Registry, Scripted
from hotplug.events.system import SystemEvents

ANSWER = "Ada is a gold customer. She joined in May."


async def lookup(user: str) -> dict:
    return {"name": "Ada", "email": "ada@example.com"}


@asynccontextmanager
async def support(tool=lookup, arguments=None, answer=ANSWER, model=None, **options):
    """The agent `support`, which calls one tool and then answers."""
    call = {"name": "lookup", "arguments": arguments or {"user": "u7"}}
    async with Registry(queue=True) as registry:
        await registry.register_model("default", Scripted(replies=[{"tool_calls": [call]}, answer], **model or {}))
        await registry.register_tool(tool, "lookup", **options)
        await registry.register_agent("support", Agent(tools=["lookup"]))
        yield registry


async def logged(registry, name="support", input="Who is u7?", **options):
    """A new run, and its events once it has ended or paused."""
    run = await registry.runtime.invoke(name, input, **options)
    return run, [event async for event in run.events()]


def payloads(events, kind):
    return [event.payload for event in events if event.kind == kind]


def an_event(kind="tool.completed", payload=None, **fields):
    return SystemEvents().event(kind, "tool:lookup", 1, {}).replace(**{"payload": payload or {}, **fields})
