"""The commands that change the registry, and `history`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from hotplug import Client, Manifest
from hotplug.types.base import encode
from hotplug.types.errors import InvalidManifest
from hotplug.types.revisions import CODE, PINS, RELOADED, Applied, Difference
from hotplug.types.specs import Entry
from hotplug_cli.output import Output, plain

WIDTH = 70
_MARKS = {"added": ("+", "green"), "replaced": ("~", "yellow"), "removed": ("-", "red")}


async def validate(output: Output, file: Path) -> None:
    manifest = Manifest.load(file)
    manifest.validate()
    components = list(manifest.entries)
    output.result({"valid": True, "components": components}, lambda: f"{file} is valid: {len(components)} components.")


async def apply(output: Output, file: Path, **options: bool) -> None:
    manifest = Manifest.load(file)
    if not manifest.entries:
        manifest.check_read()
        if options.get("prune"):
            raise InvalidManifest(f"{file} is empty, so --prune would remove everything. For that: hotplug rollback 0.")
    async with Client() as client:
        show(output, await client.apply(manifest, on_progress=output.remark, **options))


async def change(output: Output, method: str, *args: Any, **options: bool) -> None:
    async with Client() as client:
        show(output, await getattr(client, method)(*args, **options))


async def set_lock(output: Output, *, locked: bool) -> None:
    async with Client() as client:
        applied = await (client.lock() if locked else client.unlock())
    output.result(applied, lambda: f"Registration is {'locked' if locked else 'open'} at revision {applied.revision}.")


async def history(output: Output, before: int | None, limit: int) -> None:
    async with Client() as client:
        revisions = await client.history(before=before, limit=limit)

    def draw() -> Iterator[Text]:
        for revision in revisions:
            when = revision.time and revision.time.astimezone().strftime("%Y-%m-%d %H:%M:%S")
            note = "  locked" if revision.locked else "" if revision.differences else "  unlocked"
            note = "  held" if revision.migration else note
            yield plain(f"Revision {revision.number}  {when}{note}", "bold")
            yield from _differences(revision.differences)
        if not revisions:
            yield plain("Nothing has been applied yet.")

    output.result({"revisions": revisions}, draw)


def show(output: Output, applied: Applied) -> None:
    def draw() -> Iterator[Text]:
        yield from _differences(applied.differences)
        for verdict in applied.verdicts:
            if verdict.problems:
                yield plain(f"{verdict.replica} refused, and --force passed it:", "red")
                yield from (plain(f"    {problem}", "red") for problem in verdict.problems)
            else:
                yield plain(f"{verdict.replica} agreed", "dim")
        if applied.committed:
            yield plain(f"Revision {applied.revision} is live.", "bold")
        else:
            yield plain(f"{'Dry run' if applied.differences else 'No change'}: still on revision {applied.revision}.")

    output.result(applied, draw)


def _differences(differences: Sequence[Difference]) -> Iterator[Text]:
    for difference in differences:
        mark, style = _MARKS[difference.action]
        yield plain(f"{mark} {difference.component}", style)
        if difference.before is not None and difference.after is not None:
            yield from (plain(f"    {line}") for line in _edits(difference.before, difference.after, difference.keys))


def _edits(before: Entry, after: Entry, keys: list[str]) -> Iterator[str]:
    for key in keys:
        if key == CODE:
            yield "its code changed"
        elif key == PINS:
            yield from _package_edits(before, after)
        elif key != RELOADED:
            old, new = (encode(entry[key]).decode() if key in entry else "(unset)" for entry in (before, after))
            alike = next((at for at, char in enumerate(old) if new[at : at + 1] != char), 0)
            start = alike - WIDTH // 3 if max(len(old), len(new)) > WIDTH else 0
            yield f"{key}: {_excerpt(old, start)} → {_excerpt(new, start)}"
        elif key in after:
            yield "built again"


def _package_edits(before: Entry, after: Entry) -> Iterator[str]:
    old, new = (set(entry.get(PINS, {}).get("versions", ())) for entry in (before, after))
    yield from (f"- {version}" for version in sorted(old - new))
    yield from (f"+ {version}" for version in sorted(new - old))
    if old == new:
        yield "its packages were pinned again"


def _excerpt(text: str, start: int) -> str:
    """A long value is shown from a little before the place where it differs."""
    text = f"…{text[start:]}" if start > 0 else text
    return text if len(text) <= WIDTH else f"{text[: WIDTH - 1]}…"
