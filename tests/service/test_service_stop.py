"""A service that is stopping closes what its checks use."""

import asyncio

from hotplug.service.service import Service
from hotplug.types.errors import Unavailable
from hotplug.types.settings import Settings


async def test_a_check_that_the_stop_cuts_short_raises_no_alarm(caplog):
    service = Service("runtime", Settings())
    await service.check()

    async def closed_meanwhile():
        service.stopping.set()
        await asyncio.sleep(0)
        raise Unavailable("Connection closed by server.")

    service.checks.append(closed_meanwhile)
    await service.check()

    assert (service.problem, "Not ready" in caplog.text) == (None, False)
