"""One tool call, made by a scripted model."""

from hotplug import Manifest


def caller(entry, name, arguments):
    """The sections of a manifest whose agent, `caller`, makes that call."""
    replies = [{"tool_calls": [{"name": name, "arguments": arguments}]}, "{{result}}"]
    return {
        "chat_providers": {"default": {"type": "scripted", "replies": replies}},
        "agents": {"caller": {"tools": [entry]}},
    }


async def events_of(target, entry, name, arguments, **options):
    """`target` is a `Registry` or a `Client`."""
    await target.apply(Manifest(caller(entry, name, arguments)))
    run = await getattr(target, "runtime", target).invoke("caller", "Go.", **options)
    return [event async for event in run.events()]


async def call(target, tool, arguments=None, **options):
    """The payload of the call's last event, with `output` or `error`. `tool` is a name, or `entry/name`."""
    events = await events_of(target, tool.split("/")[0], tool.split("/")[-1], arguments or {}, **options)
    [ending] = [event for event in events if event.kind in ("tool.completed", "tool.failed")]
    return ending.payload


def schema(**types):
    return {"type": "object", "properties": {name: {"type": type} for name, type in types.items()}}
