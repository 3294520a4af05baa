"""A webhook receiver on loopback, and ways to read what the other targets hold."""

import json
from base64 import b64encode
from typing import NamedTuple

from aiohttp import web

from hotplug.events.system import SystemEvents
from hotplug.types.events import Event
from tests.harness import free_port

SECRET = "whsec_" + b64encode(b"a made-up key, of thirty-two b..").decode()
_SOURCE = SystemEvents()


def made_up(kind="order.shipped", **payload) -> Event:
    return _SOURCE.event(kind, None, 1, payload)


class Delivery(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int

    @property
    def event(self):
        return json.loads(self.body)


class Receiver:
    """`answer` takes the decoded body, and gives a status or a response; or an awaitable of one."""

    def __init__(self, answer=lambda event: 204):
        self.answer, self.deliveries, self.port = answer, [], free_port()
        self.url = f"http://127.0.0.1:{self.port}/hook"

    @property
    def accepted(self):
        return [each.event for each in self.deliveries if each.status < 300]

    async def _handle(self, request):
        answer = self.answer(json.loads(body := await request.read()))
        answer = answer if isinstance(answer, int | web.Response) else await answer
        response = web.Response(status=answer) if isinstance(answer, int) else answer
        self.deliveries.append(Delivery(request.path, dict(request.headers), body, response.status))
        return response

    async def start(self):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        return self

    async def stop(self, *exc_info):
        await self._runner.cleanup()

    __aenter__, __aexit__ = start, stop


async def messages(nats, stream):
    """Everything in a JetStream stream, oldest first."""
    jetstream = nats.jetstream()
    state = (await jetstream.stream_info(stream)).state
    return [await jetstream.get_msg(stream, seq) for seq in range(max(state.first_seq, 1), state.last_seq + 1)]


async def in_stream(nats, stream):
    return [json.loads(message.data) for message in await messages(nats, stream)]


async def in_redis(redis, key):
    return [json.loads(fields[b"event"]) for _, fields in await redis.xrange(key)]


async def logged(client, run_id):
    """A run's whole log, as JSON."""
    return [event.model_dump(mode="json") async for event in client.run(run_id).events()]


def of_run(events, run_id):
    return [event for event in events if event["run"]["root_run_id"] == run_id]


def first_of_each(events):
    return list({event["id"]: event for event in events}.values())
