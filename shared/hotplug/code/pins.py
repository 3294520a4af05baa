"""Resolves a revision's requirements to exact versions with hashes, once for the whole fleet."""

import re
import sys
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from hotplug.code import cache, own_packages
from hotplug.code.bundles import Bundle, FetchBundle
from hotplug.code.installer import run_uv
from hotplug.code.requirements import normalized, requirements_of
from hotplug.types.base import Json
from hotplug.types.revisions import PINS, REQUIREMENTS, Entries
from hotplug.types.settings import Settings

Say = Callable[[str], Awaitable[None]]
"""Tells whoever asked for a change how it is going."""


class Pins(NamedTuple):
    """What a set of requirements resolved to. It is stored as a bundle, which each entry with requirements names."""

    requirements: list[str]
    text: str
    """In the form of a `requirements.txt`, with hashes."""
    own_packages: str
    """Hotplug's own packages at the time. The pins leave them out, and were chosen to fit them."""

    @classmethod
    def of(cls, bundle: Bundle) -> "Pins":
        files = {name: data.decode() for name, data in bundle.data.items()}
        return cls(files["requirements.in"].splitlines(), files["requirements.txt"], files["constraints.txt"])

    def as_bundle(self) -> Bundle:
        files = {
            "requirements.in": "\n".join(self.requirements),
            "requirements.txt": self.text,
            "constraints.txt": self.own_packages,
        }
        return Bundle(data={name: text.encode() for name, text in files.items()})

    def as_entry_value(self) -> Json:
        """What entries hold under `PINS`."""
        return {"bundle": self.as_bundle().digest, "versions": self.versions}

    @property
    def versions(self) -> list[str]:
        """Such as `humanize==4.9.0`."""
        return re.findall(r"^[\w.-]+==\S+", self.text, re.MULTILINE)


def pins_in(entries: Entries) -> Json:
    """The value that a revision's entries have under `PINS`, or None."""
    return next((entry[PINS] for entry in entries.values() if PINS in entry), None)


def with_pins(entries: Entries, pins: Json) -> Entries:
    """One environment serves a whole revision, so all entries that have requirements get the same value of `PINS`."""
    return {component: entry | {PINS: pins} if REQUIREMENTS in entry else entry for component, entry in entries.items()}


async def new_pins(entries: Entries, settings: Settings, fetch: FetchBundle, say: Say) -> Pins | None:
    """Resolves the entries' requirements. None if the pins that they have were made for just those."""
    requirements = requirements_of(entries)
    stored = pins_in(entries)
    earlier = Pins.of(await fetch(stored["bundle"])) if stored else None
    if earlier and (earlier.requirements, earlier.own_packages) == (requirements, own_packages.as_text()):
        return None
    await say(f"Resolving {_listed(requirements)}")
    pins = await resolve(requirements, settings, earlier)
    if pins.versions:
        await say(f"Installing {_listed(pins.versions)} on each replica")
    return pins


async def resolve(requirements: list[str], settings: Settings, earlier: Pins | None = None) -> Pins:
    """The versions in `earlier` stay wherever they still fit."""
    with cache.scratch(settings) as folder:
        wanted = folder / "requirements.in"
        constraints = folder / "constraints.txt"
        output = folder / "pins.txt"
        with cache.explaining_disk_errors():
            wanted.write_text("\n".join(map(normalized, requirements)))
            constraints.write_text(own_packages.as_constraints(folder))
            output.write_text(earlier.text if earlier else "")
        await run_uv(
            [
                *("compile", wanted),
                *("--constraints", constraints),
                *("--output-file", output),
                *("--python-version", f"{sys.version_info.major}.{sys.version_info.minor}.{sys.version_info.micro}"),
                *(f"--no-emit-package={name}" for name in own_packages.versions()),
                "--universal",
                "--generate-hashes",
                "--no-header",
                "--no-annotate",
            ],
            folder,
            settings,
            failure="The requirements cannot be resolved.",
        )
        lines = [line for line in output.read_text().splitlines(keepends=True) if line.strip() and line[0] != "#"]
    return Pins(requirements, "".join(lines), own_packages.as_text())


def _listed(names: list[str]) -> str:
    shown = ", ".join(names[:10])
    return shown if len(names) <= 10 else f"{shown} and {len(names) - 10} more"
