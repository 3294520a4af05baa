"""Reads the steps of a run that has ended, and puts steps at hand for a run that has yet to start."""

from collections.abc import Sequence
from contextlib import suppress

from hotplug.stores.selection import Stores
from hotplug.types.errors import DataLoss, Fenced
from hotplug.types.events import Batch
from hotplug.types.runs import Lease, RunRecord
from hotplug.types.steps import Step, read_step


async def recorded_steps(stores: Stores, ended: RunRecord) -> list[Step]:
    """Raises `DataLoss` unless they are all there."""
    lines, _ = await stores.snapshot.open(Lease(ended.run_id, ended.attempt))
    if len(lines) < ended.steps_stored or (ended.error and ended.error.code == DataLoss.code):
        raise DataLoss(
            f"The stores have lost steps of run {ended.run_id}, so going on from it could repeat its tools. "
            "Check what they did, and invoke it again."
        )
    return [read_step(line) for line in lines]


async def with_steps(stores: Stores, new: RunRecord, steps: Sequence[Step]) -> RunRecord:
    """Stores the steps that a new run will replay. Returns its record, which the caller stores next.

    Doing this twice is harmless. What the steps cost, their executions and their child runs stay the earlier run's.
    """
    lines = [step.replace(usage=None, charges=(), execution=None, child=None).encode() for step in steps]
    if lines:
        with suppress(Fenced):  # Someone else has done it, and the run has started.
            await stores.for_run(new).snapshot.append(Lease(new.run_id, 0), 0, lines, Batch(0, 1, ()))
    return new.replace(steps_stored=len(lines))
