"""A service's answers on NATS."""

from contextlib import aclosing

import pytest

from hotplug.nats.connection import NatsConnection, NoResponders
from hotplug.service.requests import RequestServer
from hotplug.types.base import Record
from hotplug.types.requests import EmptyRequest
from hotplug.types.settings import Settings
from tests.harness import Servers, eventually


async def test_a_server_that_stopped_just_as_nats_died_stays_stopped(tmp_path):
    async def answer(request):
        return Record()

    async with (
        Servers(tmp_path, postgres=False) as servers,
        aclosing(await NatsConnection.open(Settings(nats_url=servers.nats_url), "test")) as nats,
    ):
        server = await RequestServer.start(nats)
        await server.listen("question", EmptyRequest, answer)
        assert await nats.request("question", b"") == b"{}"

        servers.nats.freeze()
        await server.stop()
        servers.nats.kill()
        await eventually(lambda: not nats.driver.is_connected)
        servers.nats.start()
        await eventually(lambda: nats.driver.is_connected)

        with pytest.raises(NoResponders):
            await nats.request("question", b"")
