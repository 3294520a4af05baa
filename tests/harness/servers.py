"""A NATS server and a Redis server of a test's own.

`HOTPLUG_TEST_NATS` names another nats-server binary. Where the binaries are absent and a Docker engine answers, the
servers come from testcontainers.
"""

import os
from contextlib import suppress

from hotplug.types.errors import Unsupported
from hotplug_cli import servers
from tests.harness.processes import Process, eventually, free_port, listening


class Servers:
    """`nats` and `redis` can be killed, frozen and started again, with their data kept."""

    def __init__(self, folder, *, nats_options=(), redis_options=()):
        self.folder, self.nats_port, self.redis_port = folder, free_port(), free_port()
        self.nats_url, self.redis_url = f"nats://127.0.0.1:{self.nats_port}", f"redis://127.0.0.1:{self.redis_port}"
        self._options = list(nats_options), list(redis_options)

    async def __aenter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            nats = servers.nats_command(self.nats_port, self.folder, os.environ.get("HOTPLUG_TEST_NATS"))
            redis = servers.redis_command(self.redis_port, self.folder / "redis")
        except Unsupported:
            if not _docker_answers():
                raise
            self.nats = Container("nats:2", ["-js", "-sd", "/data", *self._options[0]], 4222, self.nats_port)
            durable = ["--appendonly", "yes", "--appendfsync", "always"]
            self.redis = Container("redis:7", [*durable, *self._options[1]], 6379, self.redis_port)
        else:
            self.nats = Process(nats + self._options[0], self.folder / "nats.log")
            self.redis = Process(redis + self._options[1], self.folder / "redis.log")
        await self.up()
        return self

    async def up(self):
        await eventually(lambda: listening(self.nats_port) and listening(self.redis_port))

    async def __aexit__(self, *exc_info):
        for server in (self.nats, self.redis):
            server.remove() if isinstance(server, Container) else server.kill()


def _docker_answers():
    with suppress(Exception):
        from testcontainers.core.docker_client import DockerClient

        return DockerClient().client.ping()
    return False


class Container:
    """A server in Docker, with the controls of a `Process`."""

    def __init__(self, image, command, inner_port, port):
        from testcontainers.core.container import DockerContainer

        self._container = DockerContainer(image).with_command(command)
        self._container.ports[inner_port] = ("127.0.0.1", port)
        self._container.start()
        docker = self._container.get_wrapped_container()
        self.start, self.kill, self.freeze, self.thaw = docker.start, docker.kill, docker.pause, docker.unpause

    def remove(self):
        self._container.stop()
