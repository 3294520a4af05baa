"""The commands that change the registry, and `history`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from hotplug import Client, Manifest
from hotplug.data.base import Json, encode
from hotplug.data.revisions import CODE, RELOADED, Applied, Difference
from hotplug_cli.output import Output, plain

_MARKS = {"added": ("+", "green"), "replaced": ("~", "yellow"), "removed": ("-", "red")}


async def validate(output: Output, file: Path) -> None:
    manifest = Manifest.load(file)
    manifest.validate()
    components = list(manifest.entries)
    output.result({"valid": True, "components": components}, lambda: f"{file} is valid: {len(components)} components.")


async def apply(output: Output, file: Path, **options: bool) -> None:
    manifest = Manifest.load(file)
    if manifest.problems and not manifest.entries:
        manifest.check_read()
    async with Client() as client:
        show(output, await client.apply(manifest, **options))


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
                yield plain(f"{verdict.replica} refused: {'; '.join(map(str, verdict.problems))}", "red")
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
            for key in difference.keys:
                own = {CODE: "its code changed", RELOADED: "built again"}.get(key)
                yield plain(
                    f"    {own or f'{key}: {_short(difference.before.get(key))} → {_short(difference.after.get(key))}'}"
                )


def _short(value: Json) -> str:
    text = encode(value).decode()
    return text if len(text) <= 70 else f"{text[:69]}…"
