"""`hotplug dev`: a whole fleet on loopback, which follows a manifest as it is edited."""

import asyncio
import json
import os
import re
import signal
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from watchfiles import awatch

from hotplug import Client, HotplugError, Manifest
from hotplug.client import dev_lock
from hotplug.types.errors import InvalidManifest, Unavailable
from hotplug.types.settings import Settings
from hotplug_cli import postgres, servers, tokens
from hotplug_cli.changes import show
from hotplug_cli.children import Child, supervised
from hotplug_cli.output import Output

GATEWAY_PORT = 8700
GRACE = 5


async def dev(output: Output, file: Path | None, runtimes: int, port: int | None, on_postgres: bool = False) -> None:
    if file is None and Path("hotplug.yaml").exists():
        file = Path("hotplug.yaml")
    if file and not file.is_file():
        Manifest.load(file)  # Raises, with the cause.
    dev_lock.check_vacant(dev_lock.FOLDER)
    gateway = _gateway_port(port)
    settings = servers.with_free_ports(Settings.load())
    task = asyncio.current_task()
    assert task
    postgres_port = None
    if on_postgres or (dev_lock.FOLDER / "postgres").exists():  # A fleet whose data is there needs it from then on.
        postgres_port = servers.free_port()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    with suppress(asyncio.CancelledError):
        async with local_fleet(output, settings, dev_lock.FOLDER, runtimes, gateway, postgres_port) as client:
            watcher = _ManifestWatcher(output, client, file, dev_lock.FOLDER) if file else None
            applied = watcher is not None and await watcher.apply()
            if on_postgres and any(each.type == "redis" for each in await client.components("run_store")):
                output.remark("This fleet's data is still in Redis. See `hotplug migrate`.", "yellow")
            console = f"http://127.0.0.1:{gateway}"
            said = f"Ready. NATS is at {settings.nats_url} and the console at {console}. Ctrl-C stops everything."
            if watcher is None:
                output.remark("There is no hotplug.yaml here to follow. `hotplug init` writes one.", "yellow")
            elif not applied:
                said = f"{said}\n{file} is not applied yet: see the error above."
            output.result({"ready": True, "nats_url": settings.nats_url, "gateway": console}, lambda: said)
            if watcher:
                await watcher.watch()
            else:
                await asyncio.Event().wait()


def _gateway_port(asked: int | None) -> int:
    port = servers.free_port(asked or GATEWAY_PORT)
    if port is None and not asked:
        port = servers.free_port()
    if port is None:
        raise Unavailable(f"Port {asked} is taken. Choose another with --port.")
    return port


@asynccontextmanager
async def local_fleet(
    output: Output, settings: Settings, data: Path, runtimes: int, gateway: int, postgres_port: int | None = None
) -> AsyncIterator[Client]:
    """Starts the servers and every service, and gives a client once all are ready."""
    with dev_lock.occupied(data, settings.nats_url) as lock:
        async with _started(output, settings, data, runtimes, gateway, postgres_port, lock) as client:
            yield client


@asynccontextmanager
async def _started(
    output: Output, settings: Settings, data: Path, runtimes: int, gateway: int, postgres_port: int | None, lock: int
) -> AsyncIterator[Client]:
    nats_port = servers.port_of(settings.nats_url, "HOTPLUG_NATS_URL", 4222)
    redis_port = servers.port_of(settings.redis_url, "HOTPLUG_REDIS_URL", 6379)
    data = data.resolve()
    started = False
    commands = {
        "nats": servers.nats_command(nats_port, data),
        "redis": servers.redis_command(redis_port, data / "redis"),
    }
    logs = data / "logs"
    logs.mkdir(exist_ok=True)
    (data / ".gitignore").write_text("*\n")
    env = {
        "HOTPLUG_NATS_URL": settings.nats_url,
        "HOTPLUG_REDIS_URL": settings.redis_url,
        "HOTPLUG_GRACE": str(GRACE),
        "HOTPLUG_HEALTH_PORT": "",
        "HOTPLUG_LOG_FORMAT": "text",
        "HOTPLUG_GATEWAY_OPEN": "true",
        "HOTPLUG_GATEWAY_ADMIN_TOKENS": tokens.secret_in(data / "admin-token"),  # The console asks for it.
        **tokens.dev_sign_in(data),
    }
    if postgres_port:
        commands["postgres"] = postgres.server_command(postgres_port, data / "postgres")
        env["HOTPLUG_POSTGRES_URL"] = postgres.url(postgres_port)

    def show_log_line(line: str) -> None:
        if started and " INFO " not in line:
            output.remark(line)

    def service(name: str, *options: str, label: str = "") -> Child:
        command = [sys.executable, "-m", "hotplug_cli", "serve", name, *options]
        return Child(label or name, command, env, logs, show_log_line, lock)

    services = [service("registry"), service("publisher"), service("gateway", "--port", str(gateway))]
    services += [service("runtime", label=f"runtime-{number}") for number in range(1, runtimes + 1)]
    backing = [
        Child(name, command, servers.NATS_ENVIRONMENT if name == "nats" else {}, logs, lambda line: None, lock)
        for name, command in commands.items()
    ]
    async with supervised(backing, services, timeout=GRACE + 5), Client(settings=settings, patience=60) as client:
        await _until_up(client, runtimes, logs)
        started = True
        try:
            yield client
        finally:
            started = False


async def _until_up(client: Client, runtimes: int, logs: Path) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(60):
            while True:
                with suppress(Unavailable):
                    if await _all_up(client, runtimes):
                        return
                await asyncio.sleep(0.05)
    raise Unavailable(f"The fleet did not become ready. See the logs in {logs}.")


async def _all_up(client: Client, runtimes: int) -> bool:
    """A runtime that cannot build the stored revision counts: applying the manifest may be what mends it."""
    replicas = (await client.status()).replicas
    up = [each.service for each in replicas if each.ready or "cannot be built" in (each.problem or "")]
    return up.count("runtime") >= runtimes and {"publisher", "gateway"} <= set(up)


def _next_step(error: HotplugError) -> str:
    """Saving cannot mend a missing variable: the services have the environment that `dev` was started with."""
    if unset := re.search(r"environment variable (\w+) is not set", error.message):
        return f"Press Ctrl-C, `export {unset[1]}=...`, and start `hotplug dev` again."
    return "Save again to retry."


class _AppliedEntries:
    """The ids that one manifest has put in the fleet. They are kept on disk, as the fleet outlasts a restart too."""

    def __init__(self, data: Path, manifest: Path) -> None:
        self._file = data / "applied-v1.json"
        self._manifest = os.path.relpath(manifest, data.parent)  # The project's folder may be moved.
        self._by_manifest: dict[str, list[str]] = json.loads(self._file.read_text()) if self._file.exists() else {}

    @property
    def ids(self) -> set[str]:
        return set(self._by_manifest.get(self._manifest, ()))

    def save(self, ids: Iterable[str]) -> None:
        self._by_manifest[self._manifest] = sorted(ids)
        draft = self._file.with_suffix(".tmp")
        draft.write_text(json.dumps(self._by_manifest))
        draft.replace(self._file)


class _ManifestWatcher:
    """Keeps the fleet in step with a manifest and its code, as they are saved."""

    def __init__(self, output: Output, client: Client, file: Path, data: Path) -> None:
        self._output = output
        self._client = client
        self._file = file
        self._files = {file.resolve()}
        self._applied = _AppliedEntries(data, file)

    async def apply(self) -> bool:
        """What was deleted from the file is removed too. A bad edit changes nothing."""
        try:
            manifest = Manifest.load(self._file)
            self._files |= manifest.files
            if self._applied.ids and not manifest.entries:  # Some editors empty a file before they write it.
                manifest.check_read()
                raise InvalidManifest(f"{self._file} is empty. To remove everything: hotplug rollback 0.")
            deleted = await self._deleted(manifest)
            async with self._client.progress_inbox(self._output.remark) as inbox:
                applied = await manifest.send(self._client.change, remove=deleted, progress_to=inbox)
            show(self._output, applied)
            self._applied.save(manifest.entries)
        except HotplugError as error:
            self._output.failure(error)
            self._output.remark(f"The fleet stays on its last good revision. {_next_step(error)}", "yellow")
            return False
        return True

    async def _deleted(self, manifest: Manifest) -> tuple[str, ...]:
        """They go in the same change as the edit. Left behind, they would load the old code beside the new."""
        deleted = self._applied.ids - manifest.entries.keys()
        live = await self._client.components() if deleted else []
        return tuple(each.id for each in live if each.id in deleted and not each.id.endswith("_store:default"))

    async def watch(self) -> None:
        """Folders are watched, not files, since editors save by replacing the file."""
        seen = self._modified_times()
        while True:
            folders = self._folders()
            async for _ in awatch(*folders, recursive=False, debounce=300, rust_timeout=1000, yield_on_timeout=True):
                times = self._modified_times()
                if times != seen:
                    await self.apply()
                    seen = self._modified_times() | times
                if self._folders() != folders:
                    break

    def _folders(self) -> set[Path]:
        return {file.parent for file in self._files if file.parent.is_dir()}

    def _modified_times(self) -> dict[Path, object]:
        modules = (module for folder in self._folders() for module in folder.glob("*.py"))
        times: dict[Path, object] = {}
        for file in {*self._files, *modules}:
            with suppress(OSError):
                times[file] = file.stat().st_mtime_ns
        return times
