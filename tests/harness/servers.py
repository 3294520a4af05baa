"""A NATS server and a Redis server of a test's own.

`HOTPLUG_TEST_NATS` names another nats-server binary. Where the binaries are absent and a Docker engine answers, the
servers come from testcontainers.

With `HOTPLUG_TEST_POSTGRES=1` they include a PostgreSQL, and every fleet on them keeps its data there.
"""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from hotplug.types.errors import Unsupported
from hotplug_cli import postgres as postgres_server
from hotplug_cli import servers
from tests.harness.processes import Process, eventually, free_port, listening


def _has_pgvector():
    """A system's own PostgreSQL often comes without it."""
    programs = postgres_server.programs()
    if programs is None or not (programs / "pg_config").exists():
        return False
    shared_files = subprocess.check_output([programs / "pg_config", "--sharedir"], text=True).strip()
    return Path(shared_files, "extension", "vector.control").exists()


ON_POSTGRES = bool(os.environ.get("HOTPLUG_TEST_POSTGRES"))
HAS_POSTGRES = postgres_server.programs() is not None
needs_postgres = pytest.mark.skipif(not HAS_POSTGRES, reason="PostgreSQL is not installed: scripts/install-postgres")
needs_pgvector = pytest.mark.skipif(not _has_pgvector(), reason="pgvector is not installed: scripts/install-postgres")
redis_only = pytest.mark.skipif(ON_POSTGRES, reason="It is about the stores in Redis.")


class Servers:
    """`nats`, `redis` and `postgres` can be killed, frozen and started again, with their data kept."""

    def __init__(self, folder, *, nats_options=(), redis_options=(), postgres=ON_POSTGRES):
        self.folder, self.nats_port, self.redis_port = folder, free_port(), free_port()
        self.nats_url, self.redis_url = f"nats://127.0.0.1:{self.nats_port}", f"redis://127.0.0.1:{self.redis_port}"
        self._options = list(nats_options), list(redis_options)
        self.postgres = Postgres(folder) if postgres else None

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
            self.nats = Process(nats + self._options[0], self.folder / "nats.log", servers.NATS_ENVIRONMENT)
            self.redis = Process(redis + self._options[1], self.folder / "redis.log")
        await self.up()
        return self

    async def up(self):
        await eventually(lambda: listening(self.nats_port) and listening(self.redis_port))
        if self.postgres:
            await self.postgres.up()

    async def __aexit__(self, *exc_info):
        for server in (self.nats, self.redis):
            server.remove() if isinstance(server, Container) else server.kill()
        if self.postgres:
            self.postgres.remove()


class Postgres(Process):
    """A PostgreSQL. Each connection is a process of its own, so a signal goes to all of them."""

    def __init__(self, folder):
        self.port = free_port()
        self.url = postgres_server.url(self.port)
        super().__init__(postgres_server.server_command(self.port, folder / "postgres"), folder / "postgres.log")

    async def __aenter__(self):
        await self.up()
        return self

    async def __aexit__(self, *exc_info):
        self.remove()

    async def up(self):
        ready = [postgres_server.programs() / "pg_isready", "--quiet", "--dbname", self.url]
        await eventually(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL to start")

    def _signal_all(self, number):
        """The parent goes first, so that it starts no more."""
        if not self.alive:
            return
        self.popen.send_signal(signal.SIGCONT if number == signal.SIGCONT else signal.SIGSTOP)
        for child in psutil.Process(self.pid).children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)

    def kill(self):
        self._signal_all(signal.SIGKILL)
        super().kill()

    def freeze(self):
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    async def stop(self):
        """SIGINT, since after SIGTERM PostgreSQL waits for every client to leave."""
        self.popen.send_signal(signal.SIGINT)
        await eventually(lambda: not self.alive)
        return self.popen.returncode

    def remove(self):
        """Unlike a kill, this frees the server's shared memory."""
        self.thaw()
        self.popen.send_signal(signal.SIGQUIT)
        self.popen.wait()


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
