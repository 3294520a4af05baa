"""NATS and Redis on loopback, with the settings that Hotplug's promises need."""

import os
import shutil
import socket
from pathlib import Path
from urllib.parse import urlsplit

from hotplug.types.errors import Unavailable, Unsupported
from hotplug.types.settings import Settings

NATS_ENVIRONMENT = {"GOGC": "400"}
"""NATS has a small heap, and by default spends nearly a third of its CPU on collecting garbage."""


def binary(name: str) -> str:
    """Debian puts nats-server in /usr/sbin, which is on root's PATH alone."""
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    if found := shutil.which(name, path=search):
        return found
    raise Unsupported(
        f"{name} is not installed. On Debian or Ubuntu: sudo apt-get install nats-server redis-server. "
        "On macOS: brew install nats-server redis."
    )


def nats_command(port: int, data: Path, program: str | None = None) -> list[str]:
    return [program or binary("nats-server"), "-a", "127.0.0.1", "-p", str(port), "-js", "-sd", str(data)]


def redis_command(port: int, data: Path) -> list[str]:
    data.mkdir(parents=True, exist_ok=True)
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", "", "--maxmemory-policy", "noeviction"]
    compact = ["--hash-max-listpack-value", "1024"]
    return [binary("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--dir", str(data), *durable, *compact]


def free_port(preferred: int = 0) -> int | None:
    """`preferred` if it is free, or any free port for 0."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            return None
        return int(probe.getsockname()[1])


def with_free_ports(settings: Settings) -> Settings:
    """Where no address was asked for, a taken port gives way: packages often start both servers as system services."""
    moved = {}
    for name in {"nats_url", "redis_url"} - settings.model_fields_set:
        parts = urlsplit(getattr(settings, name))
        moved[name] = f"{parts.scheme}://127.0.0.1:{free_port(parts.port or 0) or free_port()}"
    return settings.replace(**moved)


def port_of(url: str, variable: str, default: int) -> int:
    """The port at which to start a server, so that it answers at `url`."""
    parts = urlsplit(url)
    if "," in url or parts.hostname not in ("127.0.0.1", "localhost") or parts.username or parts.password:
        raise Unsupported(f"`hotplug dev` starts its own servers on loopback, but {variable} names another. Unset it.")
    port = parts.port or default
    if free_port(port) is None:
        raise Unavailable(
            f"Port {port} is taken, and {variable} asks for it. Stop what has it, or let `hotplug dev` find a free "
            f"one: unset {variable}"
        )
    return port
