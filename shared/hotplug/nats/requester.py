"""Asks a service, and turns its refusal back into the error that it was."""

from functools import partial
from typing import cast

from hotplug.nats import api, large_payloads, pulse
from hotplug.nats.api import A
from hotplug.nats.connection import NatsConnection, NoResponders, Silence, retry
from hotplug.support.retry import Backoff, retry_on
from hotplug.types.base import Record
from hotplug.types.errors import Unavailable


async def ask(
    nats: NatsConnection, subject: str, request: Record, reply: type[A], timeout: float, *, watched: bool = False
) -> A:
    """One try. Either body may be of any size. A request that is `watched` ends when its `pulse` does."""

    async def fetch(name: str, index: int) -> bytes:
        part = api.PartRequest(name=name, index=index).encode()
        return _unless_refusal(await retry(lambda: nats.request(nats.names.api(api.PART), part), 10))

    body = await large_payloads.pack(nats, "transfer", request.encode())
    send = partial(pulse.request, nats) if watched else nats.request
    answer = _unless_refusal(await large_payloads.gather(await send(subject, body, timeout), fetch))
    return cast("A", reply.decode(answer))


def _unless_refusal(data: bytes) -> bytes:
    if data.startswith(b'{"error":{"code":'):
        raise api.Refusal.model_validate_json(data).error.exception()
    return data


async def call(
    nats: NatsConnection, endpoint: api.Endpoint[api.Q, A], request: api.Q, timeout: float, patience: float
) -> A:
    """Every endpoint is safe to ask twice, so this goes on trying for `patience` seconds."""
    watched = endpoint.long_running
    once = partial(ask, nats, nats.names.api(endpoint.name), request, endpoint.reply, timeout, watched=watched)
    try:
        if watched:  # Its replica may be lost when the patience has long run out.
            return await retry_on(Silence, partial(retry, once, patience), Backoff(0, 0), timeout)
        return await retry(once, patience)
    except NoResponders:
        raise Unavailable(
            f"No {endpoint.service} is running in the namespace {nats.names.namespace!r}. "
            f"Start one with `hotplug serve {endpoint.service}`, or a whole fleet with `hotplug dev`."
        ) from None
