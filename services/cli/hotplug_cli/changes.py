"""The commands that change the registry, and those that compare and export its revisions."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from hotplug import Client, Manifest
from hotplug.manifest.export import Export
from hotplug.types.errors import InvalidManifest, InvalidRequest
from hotplug.types.revisions import Applied, RevisionInfo
from hotplug_cli.differences import draw_differences
from hotplug_cli.output import Output, counted, local_time, plain
from hotplug_cli.rollouts import state_of

DIFFERENT = 2
"""The exit status of `diff` when there is a difference."""


async def validate(output: Output, files: Sequence[Path]) -> None:
    manifest = Manifest.load(files)
    manifest.validate()
    components = list(manifest.entries)
    said = f"{_names(files)} is valid: {counted(len(components), 'component')}."
    output.result({"valid": True, "components": components}, lambda: said)


async def apply(output: Output, files: Sequence[Path], **options: Any) -> None:
    manifest = Manifest.load(files)
    if not manifest.entries:
        manifest.check_read()
        if options.get("prune"):
            problem = f"{_names(files)} is empty, so --prune would remove everything."
            raise InvalidManifest(f"{problem} For that: hotplug rollback 0.")
    async with Client() as client:
        show(output, await client.apply(manifest, on_progress=output.remark, **options))


def _names(files: Sequence[Path]) -> str:
    return " with ".join(map(str, files))


async def diff(output: Output, files: Sequence[Path], *, prune: bool) -> None:
    manifest = Manifest.load(files)
    async with Client() as client:
        found = await client.diff(manifest, prune=prune)
    if not found.differences:
        output.result(found, lambda: f"No difference from revision {found.revision}.")
        return
    output.result(found, lambda: draw_differences(found.differences, found.edits, whole=True))
    sys.exit(DIFFERENT)


async def export(output: Output, revision: int | None, folder: Path | None) -> None:
    async with Client() as client:
        exported = await client.export(revision)
    if folder:
        manifest = _write(exported, folder)
        said = f"Revision {exported.revision} is in {manifest}."
        output.result({"revision": exported.revision, "manifest": str(manifest)}, lambda: said)
    elif output.as_json:
        print(exported.encode().decode())
    else:
        output.write(exported.as_yaml())
        if exported.files:
            output.remark("To get its code too: hotplug export --to FOLDER")


def _write(exported: Export, folder: Path) -> Path:
    """Returns the manifest's path. It is below the folder's top if some of its code is above it."""
    depth = max((Path(path).parts.count("..") for path in exported.files), default=0)
    manifest = folder.joinpath(*["deploy"] * depth, "hotplug.yaml")
    files = exported.files | {manifest.name: exported.as_yaml().encode()}
    try:
        if folder.exists() and any(folder.iterdir()):
            raise InvalidRequest(f"{folder} is not empty. Name a new folder, so that nothing is overwritten.")
        for path, data in files.items():
            file = Path(os.path.normpath(manifest.parent / path))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
    except OSError as error:
        raise InvalidRequest(f"Cannot write to {folder}: {error.strerror}. Name another folder.") from None
    return manifest


async def change(output: Output, method: str, *args: Any, **options: Any) -> None:
    async with Client() as client:
        show(output, await getattr(client, method)(*args, **options))


async def set_lock(output: Output, *, locked: bool) -> None:
    async with Client() as client:
        if locked:
            applied = await client.lock()
        else:
            applied = await client.unlock()
    output.result(applied, lambda: f"Registration is {'locked' if locked else 'open'} at revision {applied.revision}.")


async def history(output: Output, before: int | None, limit: int) -> None:
    async with Client() as client:
        revisions = await client.history(before=before, limit=limit)

    def draw() -> Iterator[Text]:
        for revision in revisions:
            yield plain(_heading(revision), "bold")
            if revision.message:
                yield plain(f"    {revision.message}", "italic")
            yield from draw_differences(revision.candidate or revision.differences, revision.edits)
        if not revisions:
            yield plain("Nothing has been applied yet.")

    output.result({"revisions": revisions}, draw)


def _heading(revision: RevisionInfo) -> str:
    when = local_time(revision.time) if revision.time else None
    parts = [f"Revision {revision.number}", when, revision.author and f"by {revision.author}", _summary(revision)]
    return "  ".join(filter(None, parts))


def _summary(revision: RevisionInfo) -> str:
    if revision.rollback_to is not None and revision.differences:
        return f"rolled back to revision {revision.rollback_to}"
    if revision.rollout_step:
        return state_of(revision.rollout_step)
    if revision.migration:
        return "held"
    if revision.locked:
        return "locked"
    return "" if revision.differences else "unlocked"


def show(output: Output, applied: Applied) -> None:
    def draw() -> Iterator[Text]:
        yield from draw_differences(applied.differences, applied.edits)
        for verdict in applied.verdicts:
            if verdict.problems:
                yield plain(f"{verdict.replica} refused, and --force passed it:", "red")
                yield from (plain(f"    {problem}", "red") for problem in verdict.problems)
            else:
                yield plain(f"{verdict.replica} agreed", "dim")
        if applied.rollout and applied.rollout.state != "promoted":
            yield plain(state_of(applied.rollout), "bold")
        if applied.rollout and applied.rollout.state == "running":
            ending = "It widens and finishes by itself" if applied.rollout.auto else "`hotplug promote` finishes"
            yield plain(f"`hotplug rollout` compares the two. {ending}.", "dim")
        elif applied.committed:
            yield plain(f"Revision {applied.revision} is live.", "bold")
        else:
            yield plain(f"{'Dry run' if applied.differences else 'No change'}: still on revision {applied.revision}.")

    output.result(applied, draw)
