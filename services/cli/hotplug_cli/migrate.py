"""`hotplug migrate`: holds the fleet still, has a runtime copy its data, and applies the manifest.

`hotplug hold` and `hotplug release` are the first and the last step alone, for a backup.
"""

import asyncio
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from hotplug import Client, HotplugError, Manifest
from hotplug.nats.connection import retry
from hotplug.types.errors import Conflict, Unavailable
from hotplug.types.migrations import MigrationProgress
from hotplug.types.revisions import Applied, Change, FleetStatus, Migration, Replica, store_differences
from hotplug_cli.changes import show
from hotplug_cli.output import Output

POLL_SECONDS = 0.2
OUTAGE_SECONDS = 60
"""Seconds for which NATS, the registry or all runtimes may be away."""


async def migrate(output: Output, files: list[Path], *, overwrite: bool, abandon_data: bool) -> None:
    manifest = Manifest.load(files)
    async with Client() as client:
        planned = await manifest.send(client.change, dry_run=True, migration="plan", abandon_data=abandon_data)
        differences = store_differences(planned.differences)
        if not differences:
            output.remark("The fleet already has the stores that the manifest names, so there is nothing to copy.")
            show(output, await client.apply(manifest, abandon_data=abandon_data))
            return
        request = Migration(id="", differences=differences, overwrite=overwrite, abandon_data=abandon_data)
        output.remark("Holding the fleet still. If this is interrupted, run it again, or `hotplug release`.")
        show(output, await _carry_out(output, client, manifest, request))


async def _carry_out(output: Output, client: Client, manifest: Manifest, request: Migration) -> Applied:
    while True:  # Once more each time that the runtime which copies is lost.
        copier = await retry(lambda: _ready_runtime(client), OUTAGE_SECONDS)
        migration = request.replace(id=token_hex(8), copier=copier)
        await client.change(Change(hold=migration))
        try:
            if await _follow(output, client, migration):
                return await manifest.send(
                    client.change, migration="finish", migration_id=migration.id, abandon_data=request.abandon_data
                )
        except HotplugError:
            with suppress(HotplugError):
                if (await client.change(Change(migration="abort", migration_id=migration.id))).committed:
                    output.remark("The fleet goes on with its old stores, which are unchanged.", "yellow")
            raise
        output.remark(f"{copier} has gone. Another runtime goes on with the copy.", "yellow")


async def _ready_runtime(client: Client) -> str:
    for replica in (await client.status()).replicas:
        if replica.service == "runtime" and replica.ready and not replica.stopping:
            return replica.id
    raise Unavailable("No runtime is ready to copy the data. `hotplug status` says why.")


async def _follow(output: Output, client: Client, migration: Migration) -> bool:
    """Shows the progress until the copy is verified. Returns False if the runtime that makes it has gone."""
    shown = None
    while True:
        runtimes = await _held_runtimes(client, migration)
        if migration.copier not in runtimes:
            return False
        progress = runtimes[migration.copier].migration
        if progress and progress.id == migration.id:
            if progress.error:
                raise progress.error.exception()
            line = _describe(progress, [each for each in runtimes.values() if not each.is_still_for(migration)])
            if line != shown:
                output.remark(line)
                shown = line
            if progress.stage == "done":
                return True
        await asyncio.sleep(POLL_SECONDS)


async def _status_with_all_replicas(client: Client) -> FleetStatus:
    status = await client.status()
    if status.may_lack_replicas:
        raise Unavailable(
            "It is not known whether every runtime is still: one does not respond, or NATS or Redis is unsteady. "
            "Look for an `async def` tool that blocks, check both servers, and try again."
        )
    return status


async def _held_runtimes(client: Client, migration: Migration) -> dict[str, Replica]:
    status = await retry(lambda: _status_with_all_replicas(client), OUTAGE_SECONDS)
    if status.migration != migration.id:
        raise Conflict("The fleet was released, or another command has taken over the hold.")
    return {each.id: each for each in status.replicas if each.service == "runtime"}


def _describe(progress: MigrationProgress, busy: list[Replica]) -> str:
    if progress.stage == "done":
        return "\n".join(f"{store}: {count:,} copied and verified" for store, count in progress.items.items())
    if progress.store:
        return f"{progress.stage.capitalize()} {progress.store}: {progress.items[progress.store]:,}"
    if busy:
        return f"Waiting for {sum(each.runs for each in busy):,} runs on {len(busy)} runtimes to finish their steps."
    return "The fleet is still."


async def hold(output: Output) -> None:
    migration = Migration(id=token_hex(8))
    async with Client() as client:
        applied = await client.change(Change(hold=migration))
        output.remark("Waiting for runs to finish their steps. If this fails, run it again, or `hotplug release`.")
        while not all(each.is_still_for(migration) for each in (await _held_runtimes(client, migration)).values()):
            await asyncio.sleep(POLL_SECONDS)
    output.result(applied, lambda: "The fleet is still, and invokes queue until `hotplug release`.")


async def release(output: Output) -> None:
    async with Client() as client:
        applied = await client.change(Change(migration="abort"))
    output.result(applied, lambda: "The fleet goes on." if applied.committed else "The fleet is not held.")
