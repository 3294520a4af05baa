"""Runs uv against the index that this process's environment names, and explains its failures."""

import asyncio
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from hotplug.code import own_packages
from hotplug.types.errors import ChangeRefused
from hotplug.types.settings import Settings

_FROM_PIP = {
    "PIP_INDEX_URL": ("UV_INDEX_URL", "UV_DEFAULT_INDEX"),
    "PIP_EXTRA_INDEX_URL": ("UV_EXTRA_INDEX_URL", "UV_INDEX"),
    "PIP_FIND_LINKS": ("UV_FIND_LINKS",),
    "PIP_CERT": ("SSL_CERT_FILE",),
}
"""pip's variables count too, unless one of uv's own for the same thing is set."""
_CREDENTIALS = re.compile(r"(?<=://)([^/\s]+)@")
_QUERY = re.compile(r"(://[^\s?]+)\?[^\s`)]+")
_UNREACHABLE = re.compile(r"Failed to (fetch|download|read)|could not be queried|invalid value|relative URL", re.I)
_MAX_MESSAGE = 2000


async def run_uv(
    arguments: Sequence[str | Path], folder: Path, settings: Settings, failure: str, python: Path = Path(sys.executable)
) -> None:
    """Runs `uv pip` in a scratch folder, which also takes its downloads. `failure` starts the message of an error."""
    import uv  # Most processes never install anything.

    no_index = any(os.environ.get(name, "").lower() in ("1", "true", "yes") for name in ("UV_NO_INDEX", "PIP_NO_INDEX"))
    index_options = ["--no-index"] if no_index else []
    process = await asyncio.create_subprocess_exec(
        uv.find_uv_bin(),
        "pip",
        *arguments,
        *("--python", python),
        *("--only-binary", ":all:"),  # Building a package would run its code outside any worker.
        *("--cache-dir", folder / "downloads"),
        *("--color", "never"),
        "--no-config",
        "--no-progress",
        *index_options,
        env=_environment(),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        _, output = await asyncio.wait_for(process.communicate(), settings.prepare_timeout)
    except TimeoutError:
        raise ChangeRefused(
            f"{failure} It took over {settings.prepare_timeout:g} s. Check that the package index can be reached, "
            "or raise HOTPLUG_PREPARE_TIMEOUT on every service."
        ) from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode:
        said = _without_credentials(output.decode(errors="replace"))
        said = " ".join(re.sub(r"[\u00d7\u2500-\u25ff]", " ", said).split())  # uv draws a tree of causes.
        raise ChangeRefused(f"{failure} {_cause(said)} uv said: {said[:_MAX_MESSAGE]}")


def _environment() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if value}
    for pip_name, uv_names in _FROM_PIP.items():
        value = environment.get(pip_name)
        if value and not any(environment.get(name) for name in uv_names):
            environment[uv_names[0]] = ",".join(value.split()) if pip_name == "PIP_FIND_LINKS" else value
    return environment


def _without_credentials(text: str) -> str:
    """uv hides most passwords itself, but not in an address that it cannot parse, nor a token in a query."""
    for name, value in _environment().items():
        if name.startswith("UV_"):
            for credentials in re.findall(r"(?<=://)(\S+)@", value):
                text = text.replace(credentials, "***").replace(unquote(credentials), "***")
    return _QUERY.sub(r"\1", _CREDENTIALS.sub("***@", text))


def _cause(said: str) -> str:
    if "Hash mismatch" in said:
        return "A file on the index is not the one that was pinned."
    if _UNREACHABLE.search(said):
        return "The package index cannot be reached, or refused the request. Check UV_DEFAULT_INDEX on the replicas."
    if re.search(r"no usable wheels|no wheels|has no binary|doesn't have a source distribution or wheel", said):
        return "A package has no wheel for this platform. Build one, and put it on the index."
    constrained = set(re.findall(r"[a-z0-9][\w.-]*(?=[\[<>=!~])", said))
    own = [f"{name} {version}" for name, version in own_packages.versions().items() if name in constrained]
    if own:
        return f"They conflict with Hotplug's own dependencies: it runs on {', '.join(own)}. Loosen the requirement."
    if re.search(r"not found in|no version of|only \S+ is available", said):
        return "The package index lacks a package or a version. Check its spelling."
    return (
        "All entries of a fleet share one environment, so check `code.requirements` in each of its manifests. "
        "An entry that you deleted from a manifest keeps its requirements until you apply with --prune."
    )
