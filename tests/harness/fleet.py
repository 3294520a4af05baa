"""Service processes in a namespace of their own."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from secrets import token_hex
from unittest.mock import patch

import nats
import psutil

from hotplug import Client, Manifest
from hotplug.service import presence
from tests.harness.processes import Process, eventually

HOTPLUG = [sys.executable, "-m", "hotplug_cli"]


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class Service(Process):
    """A replica. The `pid` of a runtime or a publisher is its supervisor's, which a tool sees as `os.getppid()`."""

    @property
    def workers(self):
        """As `psutil` processes, the oldest first."""
        found = []
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.pid).children():
                with suppress(psutil.NoSuchProcess):
                    found += [child] if "hotplug_cli.worker" in child.cmdline() else []
        return sorted(found, key=lambda each: each.create_time())

    @property
    def processes(self):
        return [psutil.Process(self.pid), *self.workers]

    def kill(self):
        """Only the supervisor is killed. This returns once its workers have died with it."""
        workers = self.workers if self.alive else []
        super().kill()
        deadline = time.monotonic() + 30
        while not all(map(is_gone, workers)):
            assert time.monotonic() < deadline, "a worker outlived its supervisor"
            time.sleep(0.002)

    def freeze(self):
        super().freeze()
        self._signal_workers(signal.SIGSTOP)

    def thaw(self):
        self._signal_workers(signal.SIGCONT)
        super().thaw()

    def _signal_workers(self, number):
        for worker in self.workers:
            with suppress(psutil.NoSuchProcess):
                worker.send_signal(number)

    @property
    def id(self):
        """That of its latest start, or None before it has started."""
        return (
            re.findall(r"\b((?:runtime|registry|publisher|gateway)-\S+) started", self.log[self._log_start :]) or [None]
        )[-1]

    def start(self):
        self._log_start = len(self.log) if self.log_file.exists() else 0
        super().start()


class Fleet:
    """`settings` are `HOTPLUG_*` variables in lower case, such as `ack_wait=2`."""

    command = HOTPLUG

    def __init__(
        self, servers, folder, *, runtimes=1, publishers=0, registries=1, env=None, namespace=None, **settings
    ):
        self.servers, self.folder = servers, folder
        self.namespace = namespace or f"t{token_hex(4)}"
        settings = {
            "nats_url": servers.nats_url,
            "redis_url": servers.redis_url,
            "namespace": self.namespace,
        } | settings
        if getattr(servers, "postgres", None):
            settings = {"postgres_url": servers.postgres.url} | settings
        self.env = {f"HOTPLUG_{name.upper()}": str(value) for name, value in settings.items()} | (env or {})
        self.services = []
        self._counts = {"registry": registries, "runtime": runtimes, "publisher": publishers}

    async def __aenter__(self):
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)
        self.client = await Client(self.env["HOTPLUG_NATS_URL"], namespace=self.namespace, patience=20).__aenter__()
        self.nats = await nats.connect(
            self.env["HOTPLUG_NATS_URL"].split(","),
            max_reconnect_attempts=-1,
            reconnect_time_wait=0.2,
            error_cb=_ignore,
        )
        """A plain connection, for callers who use nothing of Hotplug's."""
        try:
            await self.ready(*(self.start(name) for name, count in self._counts.items() for _ in range(count)))
        except BaseException:
            await self.__aexit__(*sys.exc_info())
            raise
        return self

    async def __aexit__(self, kind, *exc_info):
        for service in self.services:
            service.kill()
            print(
                f"--- {service.log_file.name}\n{service.log[-6000:]}"
            ) if kind or "PYTEST_CURRENT_TEST" in os.environ else None
        await self.client.aclose()
        await asyncio.wait([asyncio.create_task(self.nats.close())], timeout=2)

    def start(self, name, *arguments, env=None):
        """Starts one more service, without waiting for it."""
        log = self.folder / "logs" / f"{name}-{len(self.services)}.log"
        self.services.append(
            Service([*self.command, "serve", name, *arguments], log, self.env | (env or {}), self.folder / "logs")
        )
        self.services[-1].name = name
        return self.services[-1]

    async def add(self, name, env=None):
        await self.ready(service := self.start(name, env=env))
        return service

    async def ready(self, *services):
        """Waits until each is seen to be ready. It needs no registry."""

        async def all_ready():
            for service in services:
                assert service.alive, service.log
            ready = {each.id for each in await presence.replicas(self.client.nats) if each.ready}
            return all(service.id in ready for service in services)

        if services:
            await eventually(all_ready, "the services to be ready")

    def live(self, name):
        return [service for service in self.services if service.name == name and service.alive]

    @property
    def runtimes(self):
        return self.live("runtime")

    async def workers(self, service="runtime"):
        """As `hotplug status` shows them."""
        replicas = await presence.replicas(self.client.nats)
        return [worker for replica in replicas if replica.service == service for worker in replica.workers]

    async def owner(self, run_id):
        """The runtime that the run's record names."""
        replica = (await self.client.get_run(run_id)).replica
        return next(service for service in self.services if service.id == replica)

    async def record(self, run_id):
        """A run's whole record, as the default run store has it."""
        on_postgres = self.env.get("HOTPLUG_POSTGRES_URL")
        store = {"type": "postgres" if on_postgres else "redis"}
        with patch.dict(os.environ, self.env):
            async with await Manifest({"run_stores": {"default": store}}).into_extensions() as extensions:
                return await extensions.default("run_store").get(run_id)

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    async def apply(self, manifest, **options):
        """Applies YAML text or sections as a dict. Targets are relative to the folder that `write` writes to."""
        if isinstance(manifest, str):
            return await self.client.apply(self.write("hotplug.yaml", manifest), **options)
        return await self.client.apply(Manifest(manifest, self.folder), **options)

    async def cli(self, *arguments, stdin="", cwd=None):
        """Runs the `hotplug` command against this fleet, and returns its `CompletedProcess`."""
        options = {"env": os.environ | self.env, "cwd": cwd or self.folder, "input": stdin, "timeout": 120}
        return await asyncio.to_thread(
            subprocess.run, [*HOTPLUG, *map(str, arguments)], capture_output=True, text=True, **options
        )


async def _ignore(error):
    pass
