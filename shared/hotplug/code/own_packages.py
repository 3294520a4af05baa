"""Hotplug and the packages that it depends on. A worker runs on these, so no requirement may replace them."""

import zipfile
from functools import cache
from importlib import metadata
from pathlib import Path

from hotplug.code.requirements import parse


@cache
def versions() -> dict[str, str]:
    """The installed version of each, by name."""
    found: dict[str, str] = {}
    seen: set[tuple[str, str]] = set()
    pending = [("hotplug", "")]
    while pending:
        name, extra = pending.pop()
        if (name, extra) in seen:
            continue
        seen.add((name, extra))
        distribution = metadata.distribution(name)
        found[name] = distribution.version
        for needed in map(parse, distribution.requires or ()):
            if needed.marker is None or needed.marker.evaluate({"extra": extra}):
                pending += [(needed.name, each) for each in ("", *needed.extras)]
    return dict(sorted(found.items()))


def as_text() -> str:
    return "".join(f"{name}=={version}\n" for name, version in versions().items())


def as_constraints(folder: Path) -> str:
    """Constraints that hold a resolver to the installed versions, whether or not its index has them.

    Each names a wheel in `folder` that has no code. It only states the version, and what the package's extras need.
    """
    return "".join(f"{name} @ {_empty_wheel(name, folder).as_uri()}\n" for name in versions())


def _empty_wheel(name: str, folder: Path) -> Path:
    distribution = metadata.distribution(name)
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {distribution.version}"]
    lines += [f"Provides-Extra: {extra}" for extra in distribution.metadata.get_all("Provides-Extra", ())]
    lines += [f"Requires-Dist: {needed}" for needed in distribution.requires or () if "extra ==" in needed]
    stem = f"{name.replace('-', '_')}-{distribution.version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines))
    return path
