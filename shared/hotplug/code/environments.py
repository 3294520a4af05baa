"""The Python environment that a revision's code runs in.

It is a virtual environment that holds the revision's pinned packages, and behind them sees all that Hotplug's own does.
"""

import asyncio
import logging
import os
import re
import site
import sys
import sysconfig
import time
import venv
from contextlib import suppress
from hashlib import sha256
from importlib import metadata
from pathlib import Path

from hotplug.code import cache, own_packages
from hotplug.code.bundles import FetchBundle
from hotplug.code.installer import run_uv
from hotplug.code.pins import Pins, pins_in
from hotplug.code.requirements import parse, unmet
from hotplug.types.base import Record
from hotplug.types.errors import ChangeRefused
from hotplug.types.revisions import Entries
from hotplug.types.settings import Settings

log = logging.getLogger(__name__)

SPARE_ENVIRONMENTS = 3
"""How many of the last used environments are kept even if no worker runs in them, for rollbacks and paused runs."""
STARTING_SECONDS = 30
"""For so long after it was handed out, an environment is kept for the worker that is about to start in it."""

_FAILURE = "The requirements cannot be installed."
_BASE_FILE = "hotplug-base.json"


class _Base(Record):
    """The interpreter that Hotplug is installed in. Each environment has a copy, for the workers that run in it."""

    python: Path
    site_folders: list[str]

    @classmethod
    def find(cls) -> "_Base":
        file = Path(sys.prefix, _BASE_FILE)
        if file.exists():
            return cls.decode(file.read_bytes())
        user_folders = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        return cls(python=Path(sys.executable), site_folders=[*user_folders, *site.getsitepackages()])


async def python_for(entries: Entries, settings: Settings, fetch: FetchBundle) -> Path:
    """The interpreter to start a worker for these entries with. Ask again before each start.

    Raises a `HotplugError` with the cause if their packages cannot be installed. `fetch` is `BundleStore.get`.
    It is called only to install, for entries that have the key `PINS`. Without any, this is Hotplug's own interpreter.
    """
    base = _Base.find()
    pinned = pins_in(entries)
    if not pinned or not pinned["versions"]:
        return base.python
    digest = pinned["bundle"]
    identity = "\n".join([digest, sys.version, *base.site_folders, own_packages.as_text()])
    environment = cache.folder(settings, "environments") / sha256(identity.encode()).hexdigest()[:16]
    if not await asyncio.to_thread(_mark_used, environment):
        await _install(Pins.of(await fetch(digest)), environment, base, settings)
    await asyncio.to_thread(_remove_unused, environment.parent)
    return environment / "bin" / "python"


def _mark_used(environment: Path) -> bool:
    """False if it does not exist."""
    with cache.locked(environment.parent), suppress(FileNotFoundError):
        os.utime(environment)
        return True
    return False


def _remove_unused(environments: Path) -> None:
    with cache.locked(environments):
        last_used = {path: path.stat().st_mtime for path in environments.iterdir()}
        for path in sorted(last_used, key=last_used.__getitem__)[:-SPARE_ENVIRONMENTS]:
            if time.time() - last_used[path] > STARTING_SECONDS:
                cache.remove_unless_held(path)


async def _install(pins: Pins, environment: Path, base: _Base, settings: Settings) -> None:
    """It is built aside and then moved into place, so an environment that exists is whole."""
    log.info("Installing %s", ", ".join(pins.versions))
    with cache.scratch(settings) as folder, cache.explaining_disk_errors():
        draft = folder / "environment"
        wanted = folder / "pins.txt"
        await asyncio.to_thread(venv.create, draft, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(draft)}))
        wanted.write_text(_without_own_packages(pins.text))
        arguments = ["install", "--requirements", str(wanted), "--no-deps", "--require-hashes", "--compile-bytecode"]
        await run_uv(arguments, folder, settings, _FAILURE, python=draft / "bin" / "python")
        if pins.own_packages != own_packages.as_text():
            _check_fit(pins, packages)
        (packages / "_hotplug.pth").write_text(_startup_lines(environment, base))
        (draft / _BASE_FILE).write_bytes(base.encode())
        _repoint_scripts(draft, environment)
        with cache.locked(environment.parent):
            if not environment.exists():  # Another process on this machine may have been quicker.
                draft.rename(environment)
            os.utime(environment)


def _without_own_packages(pins: str) -> str:
    """After an upgrade, Hotplug may itself depend on a package that was pinned. Its own version then serves."""
    blocks = re.split(r"^(?=\S)", pins, flags=re.MULTILINE)
    return "".join(block for block in blocks if block.partition("==")[0] not in own_packages.versions())


def _check_fit(pins: Pins, packages: Path) -> None:
    """The pins were chosen beside another version of Hotplug's own packages, and may not go with these."""
    needs = list(pins.requirements)
    for distribution in metadata.distributions(path=[str(packages)]):
        needs += distribution.requires or ()
    were_own = {line.partition("==")[0] for line in pins.own_packages.splitlines()}
    own = were_own | own_packages.versions().keys()
    lacks = list(unmet(need for need in needs if parse(need).name in own))
    if lacks:
        raise ChangeRefused(
            f"{_FAILURE} They were pinned for another version of Hotplug, and conflict with this one's own "
            f"dependencies: {'; '.join(lacks)}. Apply the manifest again, to pin them anew."
        )


def _startup_lines(environment: Path, base: _Base) -> str:
    """Each process in the environment runs these as it starts: it sees Hotplug's packages, and holds the folder."""
    lines = [f"import site; site.addsitedir({folder!r})" for folder in base.site_folders]
    lines.append(f"import fcntl, os; fcntl.flock(os.open({str(environment)!r}, os.O_RDONLY), fcntl.LOCK_SH)")
    return "\n".join(lines) + "\n"


def _repoint_scripts(draft: Path, environment: Path) -> None:
    """The commands that packages bring name the interpreter by its whole path."""
    for script in (draft / "bin").iterdir():
        if script.is_symlink():
            continue
        content = script.read_bytes()
        if content.startswith(b"#!"):
            script.write_bytes(content.replace(bytes(draft), bytes(environment)))
