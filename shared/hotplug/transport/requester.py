"""Asks a service, and turns its refusal back into the error that it was."""

from typing import cast

from hotplug.data.base import Record
from hotplug.data.errors import Unavailable
from hotplug.transport import api, parcels
from hotplug.transport.api import A
from hotplug.transport.wire import NoResponders, Wire, patiently


async def ask(wire: Wire, subject: str, request: Record, reply: type[A], timeout: float) -> A:
    """One try. Either body may be of any size."""

    async def fetch(name: str, index: int) -> bytes:
        part = api.OfPart(name=name, index=index).encode()
        return _unless_refusal(await patiently(lambda: wire.request(wire.names.api(api.PART), part), 10))

    body = await parcels.pack(wire, "transfer", request.encode())
    answer = _unless_refusal(await parcels.gather(await wire.request(subject, body, timeout), fetch))
    return cast("A", reply.decode(answer))


def _unless_refusal(data: bytes) -> bytes:
    if data.startswith(b'{"error":{"code":'):
        raise api.Refusal.model_validate_json(data).error.exception()
    return data


async def call(wire: Wire, endpoint: api.Endpoint[api.Q, A], request: api.Q, timeout: float, patience: float) -> A:
    """Every endpoint is safe to ask twice, so this goes on trying for `patience` seconds."""
    try:
        return await patiently(
            lambda: ask(wire, wire.names.api(endpoint.name), request, endpoint.reply, timeout), patience
        )
    except NoResponders:
        raise Unavailable(
            f"No {endpoint.service} is running in the namespace {wire.names.namespace!r}. "
            f"Start one with `hotplug serve {endpoint.service}`, or a whole fleet with `hotplug dev`."
        ) from None
