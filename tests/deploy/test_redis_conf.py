"""deploy/redis, on a server that these tests may kill."""

from contextlib import aclosing

import pytest
from redis.exceptions import AuthenticationError

from hotplug.stores.redis.connect import connect
from tests.deploy.containers import Compose
from tests.harness import eventually


@pytest.fixture
async def alone(tmp_path):
    compose = Compose(tmp_path)
    try:
        await compose.up("redis")
        yield compose
    finally:
        await compose.__aexit__()


async def test_what_a_script_wrote_survives_a_restart(alone):
    async with aclosing(alone.redis()) as redis:
        await redis.eval("redis.call('SET', KEYS[1], 1) redis.call('SET', KEYS[2], 2)", 2, "hotplug:a", "hotplug:b")

    (server,) = alone.containers["redis"]
    server.process.kill()
    await eventually(lambda: not server.process.alive)
    await alone.start("redis", server)

    async with aclosing(alone.redis()) as redis:
        assert await redis.mget("hotplug:a", "hotplug:b") == [b"1", b"2"]


@pytest.mark.parametrize("login", ["", "default:any@"])
async def test_nobody_can_be_the_default_user(alone, login):
    url = f"rediss://{login}localhost:{alone.ports['redis:6379']}?ssl_ca_certs={alone.volume('redis-secrets')}/ca.crt"

    async with aclosing(connect(url, None)) as redis:
        with pytest.raises(AuthenticationError):
            await redis.get("hotplug:a")
