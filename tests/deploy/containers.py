"""Runs what compose.yaml and deploy/ describe as local processes.

Each process gets its own command, environment and files. Only two things are rewritten in them: a mounted path moves
under a folder of the process's own, and an address moves to a free port on loopback.
"""

import asyncio
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from hotplug.stores.redis.connect import connect
from hotplug.types.settings import Settings
from hotplug_cli import postgres
from hotplug_cli.servers import binary
from tests.harness import Process, eventually, free_port

ROOT = Path(__file__).parents[2]
HOTPLUG = [sys.executable, "-m", "hotplug_cli"]


def nats_server():
    return os.environ.get("HOTPLUG_TEST_NATS") or binary("nats-server")


def compose_services(*, postgres=False):
    """With every variable at its default, but for `POSTGRES`."""
    text = re.sub(r"\$\{\w+:-([^}]*)\}", r"\1", (ROOT / "compose.yaml").read_text())
    text = re.sub(r"\$\{POSTGRES:\+([^}]*)\}", r"\1" if postgres else "", text)
    return yaml.safe_load(text)["services"]


class Container:
    def __init__(self, root, mounts, addresses, env=None, workdir="/", nats=None):
        """`mounts` gives what is mounted at each path, and `addresses` the local port of each `host:port`."""
        self.root, self._addresses, self._nats = root, addresses, nats or nats_server()
        self._paths = re.compile(rf"(?<![\w./])({'|'.join(map(re.escape, mounts))})(?![\w-])")
        for path, source in mounts.items():
            self._mount(source, self.path(path))
        self.env = {name: self.local(value or "") for name, value in (env or {}).items()}
        self.cwd = self.path(workdir)

    def path(self, path):
        return self.root / path.lstrip("/")

    def _mount(self, source, target):
        target.parent.mkdir(parents=True, exist_ok=True)
        if source is None:
            target.mkdir()
        elif source.is_relative_to(ROOT) and source.is_dir():
            target.mkdir()
            for file in filter(Path.is_file, source.iterdir()):
                (target / file.name).write_text(self._supported(self.local(file.read_text())))
        else:
            target.symlink_to(source)

    def _supported(self, text):
        """Debian's nats-server predates one setting of ours."""
        if "sync_interval:" in text and b"v2.9." in subprocess.check_output([self._nats, "-v"]):
            return re.sub(r"sync_interval:.*", "", text)
        return text

    def local(self, text):
        for address, port in self._addresses.items():
            host, _, inner = address.partition(":")
            text = re.sub(rf"(?<![\w.-]){re.escape(address)}\b", f"127.0.0.1:{port}", text)
            if host == "0.0.0.0":
                text = re.sub(rf"(?<![\w/.-]){inner}\b", str(port), text)
        return self._paths.sub(lambda match: str(self.path(match[0])), text.replace("0.0.0.0", "127.0.0.1"))

    def command(self, program, *arguments):
        programs = {"hotplug": HOTPLUG, "python": [sys.executable], "nats-server": [self._nats]}
        command = [*programs.get(program, [program]), *map(self.local, arguments)]
        return [*postgres.not_as_root(), *command] if "postgres/conf/start.sh" in command[-1] else command

    def start(self, *command):
        self.process = Process(self.command(*command), self.root / "log", self.env, self.cwd)
        return self.process

    async def run(self, *command):
        options = {"env": os.environ | self.env, "cwd": self.cwd, "capture_output": True, "text": True, "timeout": 90}
        return await asyncio.to_thread(subprocess.run, self.command(*command), **options)


class Compose:
    """`docker compose up`, with the folder standing in for the volumes."""

    def __init__(self, folder, postgres=False, **scale):
        self.folder, self._scale, self.services = folder, scale, compose_services(postgres=postgres)
        self.ports = {name: free_port() for name in ("nats:4222", "redis:6379", "postgres:5432", "gateway:8700")}
        self.containers, self.processes, self._up = {}, [], {}

    async def __aenter__(self):
        try:
            await asyncio.gather(*(self.up(name) for name, each in self.services.items() if "profiles" not in each))
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exc_info):
        for task in self._up.values():
            task.cancel()
        for process in self.processes:
            process.kill()
            print(f"--- {process.log_file}\n{process.log[-3000:]}")

    def up(self, name):
        if name not in self._up:
            self._up[name] = asyncio.create_task(self._bring_up(name))
        return self._up[name]

    async def _bring_up(self, name):
        await asyncio.gather(*map(self.up, self.services[name].get("depends_on", ())))
        self.containers[name] = [self.create(name) for _ in range(self._scale.get(name, 1))]
        await asyncio.gather(*(self.start(name, container) for container in self.containers[name]))

    def create(self, name, **env):
        service = self.services[name]
        mounts = dict.fromkeys(path for path in service.get("tmpfs", ()) if path != "/tmp")
        for source, path, *_ in (volume.split(":") for volume in service["volumes"]):
            mounts[path] = ROOT / source if source.startswith(".") else self.volume(source)
        own = {each.replace(name, "0.0.0.0"): port for each, port in self.ports.items() if each.startswith(name)}
        addresses = self.ports | own | {"0.0.0.0:8080": free_port(), "0.0.0.0:8222": free_port()}
        root = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.folder))
        return Container(root, mounts, addresses, service.get("environment", {}) | env, service.get("working_dir", "/"))

    async def start(self, name, container):
        """Returns once it is healthy, or has succeeded if it has no health check."""
        service = self.services[name]
        entrypoint = service.get("entrypoint", ["hotplug"] if service["image"].startswith("hotplug") else [])
        self.processes.append(process := container.start(*entrypoint, *service.get("command", ())))

        async def healthy():
            assert process.alive, process.log
            await asyncio.sleep(0.2)
            # Not before it has said a word, as a check takes the processor that it needs to start.
            return process.log and (await container.run(*service["healthcheck"]["test"][1:])).returncode == 0

        await eventually(healthy if "healthcheck" in service else lambda: not process.alive, f"{name} to start", 150)
        assert not process.popen.returncode, process.log

    def volume(self, name):
        (folder := self.folder / "volumes" / name).mkdir(parents=True, exist_ok=True)
        return folder

    def settings(self, role, namespace="hotplug"):
        """Those of a client on the host."""
        secrets = self.containers["secrets"][0].path(f"/secrets/{namespace}-{role}")
        return Settings(
            namespace=namespace,
            nats_url=f"tls://localhost:{self.ports['nats:4222']}",
            nats_user=f"{namespace}-{role}",
            nats_password_file=secrets / "nats-password",
            nats_tls_ca=secrets / "ca.crt",
        )

    def redis_url(self, namespace="hotplug"):
        secrets = self.containers["secrets"][0].path(f"/secrets/{namespace}-service")
        files = f"password_file={secrets}/redis-password&ssl_ca_certs={secrets}/ca.crt"
        return f"rediss://{namespace}@localhost:{self.ports['redis:6379']}?{files}"

    def redis(self, namespace="hotplug"):
        return connect(self.redis_url(namespace), None)
