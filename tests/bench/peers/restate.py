"""Restate's server on loopback, with the application that it calls. Its log is synced to disk, as by default."""

import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp

from tests.bench.common import tree_cpu_ms
from tests.bench.peers import HOME, QUIET, ROOT, python
from tests.harness import Process, eventually, free_port
from tests.harness.processes import listening

CONFIG = """
disable-telemetry = true
listen-mode = "tcp"
bind-address = "127.0.0.1:{node}"
advertised-address = "http://127.0.0.1:{node}"
default-num-partitions = 4  # The default of 24 is meant for a larger machine.
admin.bind-address = "127.0.0.1:{admin}"
ingress.bind-address = "127.0.0.1:{ingress}"
"""
GRANIAN = ["-m", "granian", "--interface", "asginl", "--http", "2", "--loop", "uvloop", "--host", "127.0.0.1"]
APPLICATION = "tests.bench.peers.on_restate:app"


def _server_binary():
    return next((HOME / "restate" / "server").glob("node_modules/@restatedev/*/bin/restate-server"), None)


def installed():
    return bool(python("restate") and _server_binary())


@asynccontextmanager
async def serving(http):
    """Gives the URL of a turn, with a place for `thread_id`, and a function that reads the processes' CPU time."""
    ports = {name: free_port() for name in ("node", "admin", "ingress", "application")}
    urls = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
    commands = {
        "server": [_server_binary(), "--config-file", "restate.toml"],
        "application": [
            python("restate"),
            *GRANIAN,
            "--port",
            str(ports["application"]),
            APPLICATION,
        ],
    }

    async def registered():
        try:
            async with http.post(f"{urls['admin']}/deployments", json={"uri": urls["application"]}) as response:
                return response.ok
        except aiohttp.ClientError:
            return False

    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "restate.toml").write_text(CONFIG.format(**ports))
        processes = {}
        for name, command in commands.items():
            processes[name] = Process(command, folder / f"{name}.log", QUIET | {"PYTHONPATH": str(ROOT)}, folder)
            stack.push_async_callback(processes[name].stop)  # A kill would leave Granian's worker behind.
        await eventually(lambda: all(map(listening, ports.values())), "Restate to listen")
        await eventually(registered, "Restate to take the application")
        yield urls["ingress"] + "/thread/{thread_id}/turn", lambda: tree_cpu_ms(processes)
