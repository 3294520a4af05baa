"""`retry` and `cancel`, for runs that are named or that match filters."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from hotplug import Client
from hotplug.types.errors import Conflict, DataLoss, ErrorInfo, InvalidRequest, NotFound
from hotplug.types.requests import MAX_PAGE_SIZE
from hotplug.types.runs import FINISHED, RunInfo
from hotplug_cli.filters import Filters
from hotplug_cli.output import Output, counted
from hotplug_cli.progress import showing_progress

AT_ONCE = 32


async def retry(output: Output, named: list[str], filters: Filters, *, latest: bool, dry_run: bool) -> None:
    _check_named_or_filtered(named, filters)
    status = filters.pop("status", "cancelled" if filters.get("error") == "cancelled" else "failed")
    if status not in ("failed", "cancelled"):
        raise InvalidRequest("Only runs that have failed or were cancelled can be retried. Change --status.")
    async with Client() as client:
        found = [] if named else [run async for run in _matching(client, [status], filters) if not run.retried_as]
        found.reverse()  # A thread's turns go on in the order in which they came.
        run_ids = named or [run.run_id for run in found]
        if dry_run:
            output.result({"run_ids": run_ids}, lambda: f"Would retry {_count(run_ids)}.")
            return
        if len(named) == 1:
            info = await client.retry(named[0], latest=latest)
            output.result(info, lambda: f"Run {info.retry_of} goes on as {info.run_id}, which is {info.status}.")
            return
        request = partial(client.retry, latest=latest)
        done, refused = await _for_each(output, "Retrying", _sequences(named, found), request)
    retries = [{"run_id": info.run_id, "retry_of": info.retry_of} for info in done]
    output.result({"runs": retries, "refused": refused}, lambda: f"Retried {_count(done)}.")
    if refused:
        raise SystemExit(1)


async def cancel(output: Output, named: list[str], filters: Filters, *, dry_run: bool) -> None:
    _check_named_or_filtered(named, filters)
    status = filters.pop("status", None)
    if status in FINISHED:
        raise InvalidRequest(f"A run that is {status} cannot be cancelled. Change --status.")
    # A run that changes its status between two of the lists could slip through, so the busiest are read twice.
    statuses = [status] if status else ["interrupted", "queued", "running", "queued", "interrupted"]
    async with Client() as client:
        by_id = {} if named else {run.run_id: run async for run in _matching(client, statuses, filters)}
        # The last turn of a thread goes first, or cancelling one would let the next start.
        found = sorted(by_id.values(), key=lambda run: run.created, reverse=True)
        run_ids = named or [run.run_id for run in found]
        if dry_run:
            output.result({"run_ids": run_ids}, lambda: f"Would cancel {_count(run_ids)}.")
            return
        if len(named) == 1:
            info = await client.cancel(named[0])
            output.result(info, lambda: _cancelled(info))
            return
        done, refused = await _for_each(output, "Cancelling", _sequences(named, found), client.cancel)
    cancelled = [info.run_id for info in done if info.status not in ("completed", "failed")]
    output.result({"run_ids": cancelled, "refused": refused}, lambda: f"Cancelled {_count(cancelled)}.")
    if refused:
        raise SystemExit(1)


def _cancelled(info: RunInfo) -> str:
    if info.component is None and not info.finished:
        return (
            f"No runtime has seen a run {info.run_id}. If it is in the queue, it will be cancelled when its turn comes."
        )
    return f"Run {info.run_id} is {info.status if info.finished else 'being cancelled'}."


def _check_named_or_filtered(named: list[str], filters: Filters) -> None:
    if bool(named) == bool(filters):
        raise InvalidRequest("Either name runs, or choose them with filters such as --since 1h or --revision N.")


def _count(runs: Sequence[object]) -> str:
    return counted(len(runs), "run")


async def _matching(client: Client, statuses: Sequence[Any], filters: Filters) -> AsyncIterator[RunInfo]:
    for status in statuses:
        after = None
        while True:
            page = await client.runs(status, after=after, limit=MAX_PAGE_SIZE, **filters)
            for run in page.runs:
                yield run
            after = page.next
            if after is None:
                break


def _sequences(named: list[str], found: list[RunInfo]) -> list[list[str]]:
    """The runs' ids, in groups that must each keep their order: those named, or those of one thread."""
    by_thread: defaultdict[object, list[str]] = defaultdict(list)
    for run in found:
        thread = (run.tenant, run.user, run.thread_id) if run.thread_id else run.run_id
        by_thread[thread].append(run.run_id)
    return [named, *by_thread.values()]


async def _for_each(
    output: Output, doing: str, sequences: list[list[str]], request: Callable[[str], Awaitable[RunInfo]]
) -> tuple[list[RunInfo], dict[str, ErrorInfo]]:
    """Makes the request for each run. Returns the replies, and the refusals by run id."""
    done: list[RunInfo] = []
    refused: dict[str, ErrorInfo] = {}
    run_ids = list(chain(*sequences))
    pending = iter(sequences)

    async def work(on_progress: Callable[[int, int], None]) -> None:
        for run_id in chain.from_iterable(pending):
            try:
                done.append(await request(run_id))
            except (Conflict, NotFound, DataLoss) as error:
                refused[run_id] = error.info
                output.remark(error.message, "red")
            on_progress(len(done) + len(refused), len(run_ids))

    output.remark(f"{doing} {_count(run_ids)}.")
    with showing_progress(output, doing) as on_progress:
        await asyncio.gather(*(work(on_progress) for _ in range(AT_ONCE)))
    return done, refused
