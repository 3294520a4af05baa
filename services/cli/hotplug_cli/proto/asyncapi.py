"""The channels as an AsyncAPI 3 document, written from the fleet's side."""

import re
from collections.abc import Iterable
from importlib.metadata import version

from hotplug.types.base import Json
from hotplug.types.runs import Invoke
from hotplug_cli.proto.channels import BODIES, INTERNAL, PARAMETERS, PUBLIC, Body, Channel
from hotplug_cli.proto.schemas import path_of

DESCRIPTION = (
    "A body too large for one message travels in parts, and a Reference stands in for it. "
    "Channels tagged `internal` are between the services, and may change in any release."
)
TRACEPARENT = {"traceparent": {"type": "string", "description": "Optional. The run joins this W3C trace."}}


def asyncapi() -> dict[str, Json]:
    channels: dict[str, Json] = {}
    operations: dict[str, Json] = {}
    for tag, group in (("public", PUBLIC), ("internal", INTERNAL)):
        for each in group:
            channels[each.name] = _channel(each, tag)
            operations[each.name] = {"action": each.action, "channel": _ref("channels", each.name)}
            if each.replies:
                reply = f"{each.name}.reply"
                channels[reply] = {"address": None, "messages": _messages(each.replies)}
                operations[each.name]["reply"] = {"channel": _ref("channels", reply)}
    parameters = {name: {"description": text} for name, text in PARAMETERS.items()}
    parameters["namespace"]["default"] = "hotplug"
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Hotplug", "version": version("hotplug"), "description": DESCRIPTION},
        "defaultContentType": "application/json",
        "servers": {"dev": {"host": "127.0.0.1:4222", "protocol": "nats"}},
        "channels": channels,
        "operations": operations,
        "components": {"parameters": parameters, "messages": {_name(body): _message(body) for body in BODIES}},
    }


def _channel(channel: Channel, tag: str) -> dict[str, Json]:
    names = re.findall(r"{(\w+)}", channel.address)
    return {
        "address": channel.address,
        "summary": channel.summary,
        "tags": [{"name": tag}],
        "parameters": {name: _ref("components/parameters", name) for name in names},
        "messages": _messages(channel.bodies),
    }


def _messages(bodies: Iterable[Body]) -> dict[str, Json]:
    return {_name(body): _ref("components/messages", _name(body)) for body in bodies}


def _message(body: Body) -> dict[str, Json]:
    if body == "text":
        return {"contentType": "text/plain", "payload": {"type": "string"}}
    if body == "bytes":
        return {"contentType": "application/octet-stream", "payload": {"type": "string", "format": "binary"}}
    headers = {"headers": {"type": "object", "properties": TRACEPARENT}} if body is Invoke else {}
    return {"payload": {"$ref": f"./{path_of(body)}"}, **headers}


def _name(body: Body) -> str:
    return body.capitalize() if isinstance(body, str) else body.__name__


def _ref(section: str, name: str) -> dict[str, str]:
    return {"$ref": f"#/{section}/{name}"}
