"""Runs and threads."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from pydantic import Field, NonNegativeInt

from hotplug.nats import api
from hotplug.types.base import Json, StrictModel
from hotplug.types.ids import OwnerName, RunId, ThreadId
from hotplug.types.requests import MAX_PAGE_SIZE, ForkBody, ListRuns, PageSize, RewindBody, SignalBody
from hotplug.types.runs import EventPage, MessagePage, Owner, RunInfo, RunPage
from hotplug.types.schedules import Schedules
from hotplug_gateway.routing import TheGateway, body_of, needs

router = APIRouter(tags=["runs"])

DOWNLOAD = "application/octet-stream"
Turns = Annotated[NonNegativeInt, Field(le=2**31)]


class Answers(StrictModel):
    answers: Annotated[dict[str, Json], Field(min_length=1)]
    """By interrupt id. An approval's answer is `true`, `false` or `{"approved", "by", "reason", "arguments"}`."""


class RetryOptions(StrictModel):
    latest: bool = False
    """Go on with the live revision, in place of the run's own."""


@router.get("/runs", **needs("read"))
async def list_runs(gateway: TheGateway, query: Annotated[ListRuns, Query()]) -> RunPage:
    """The root runs that match every filter, newest first."""
    return await gateway.client.runs(**dict(query))


@router.get("/runs/{run_id}", **needs("read"))
async def get_run(gateway: TheGateway, run_id: RunId) -> RunInfo:
    return await gateway.client.get_run(run_id)


@router.delete("/runs/{run_id}", **needs("invoke"))
async def delete_run(gateway: TheGateway, run_id: RunId) -> api.Deleted:
    """Deletes a run that is not active, with its children, steps and events."""
    return api.Deleted(runs=await gateway.client.delete_run(run_id))


@router.get("/runs/{run_id}/events", response_model=EventPage.model(), **needs("read"))
async def read_events(
    gateway: TheGateway, run_id: RunId, after: str | None = None, limit: PageSize = MAX_PAGE_SIZE
) -> Response:
    """A page of stored events. `after` is an event id."""
    return Response((await gateway.client.read_events(run_id, after, limit)).encode(), media_type="application/json")


@router.post("/runs/{run_id}/cancel", **needs("invoke"))
async def cancel_run(gateway: TheGateway, run_id: RunId) -> RunInfo:
    return await gateway.client.cancel(run_id)


@router.post("/runs/{run_id}/resume", **needs("invoke", Answers))
async def resume_run(gateway: TheGateway, request: Request, run_id: RunId) -> RunInfo:
    """Answers some or all of a paused run's interrupts."""
    return await gateway.client.resume(run_id, (await body_of(request, Answers)).answers)


@router.post("/runs/{run_id}/retry", **needs("invoke", RetryOptions))
async def retry_run(gateway: TheGateway, request: Request, run_id: RunId) -> RunInfo:
    """Carries on a failed or cancelled run as a new one. Asking twice gives the same run."""
    return await gateway.client.retry(run_id, latest=(await body_of(request, RetryOptions)).latest)


@router.post("/runs/{run_id}/signal", **needs("invoke", SignalBody))
async def signal_run(gateway: TheGateway, request: Request, run_id: RunId) -> RunInfo:
    """Delivers a signal, once for each `key`. It is kept until the run asks for it, even if that has yet to start."""
    signal = await body_of(request, SignalBody)
    return await gateway.client.signal(run_id, signal.name, signal.value, key=signal.key)


@router.get("/schedules", **needs("read"))
async def list_schedules(gateway: TheGateway) -> Schedules:
    """The schedules, with their next ticks."""
    return Schedules(schedules=await gateway.client.schedules())


@router.get("/runs/{run_id}/artifacts", **needs("read"))
async def list_artifacts(gateway: TheGateway, run_id: RunId) -> api.ArtifactNames:
    """Those of the run, or of its thread."""
    return api.ArtifactNames(names=await gateway.client.artifacts(run_id))


@router.get(
    "/runs/{run_id}/artifacts/{name:text}",
    response_class=Response,
    responses={200: {"content": {DOWNLOAD: {}}}},
    **needs("read"),
)
async def download_artifact(gateway: TheGateway, run_id: RunId, name: str) -> Response:
    """Always a download, whatever its name or content."""
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(await gateway.client.artifact(run_id, name), 200, {"content-disposition": disposition}, DOWNLOAD)


async def _owner(tenant: OwnerName | None = None, user: OwnerName | None = None) -> Owner:
    return Owner(tenant=tenant, user=user)


TheOwner = Annotated[Owner, Depends(_owner)]
"""A thread's id counts within its owner."""


@router.get("/threads/{thread_id:text}/runs", **needs("read"))
async def thread_runs(
    gateway: TheGateway, thread_id: ThreadId, owner: TheOwner, after: str | None = None, limit: PageSize = 50
) -> RunPage:
    """Newest first."""
    return await gateway.client.thread_runs(thread_id, after=after, limit=limit, **owner)


@router.get("/threads/{thread_id:text}/messages", **needs("read"))
async def thread_messages(
    gateway: TheGateway, thread_id: ThreadId, owner: TheOwner, after: Turns = 0, limit: PageSize = 100
) -> MessagePage:
    """Oldest first. `after` and `limit` count turns."""
    return await gateway.client.thread_messages(thread_id, after=after, limit=limit, **owner)


@router.post("/threads/{thread_id:text}/rewind", **needs("invoke", RewindBody))
async def rewind_thread(gateway: TheGateway, request: Request, thread_id: ThreadId, owner: TheOwner) -> api.TurnCount:
    """Drops a turn and the later ones, and cancels their runs."""
    body = await body_of(request, RewindBody)
    return api.TurnCount(turns=await gateway.client.rewind_thread(thread_id, body.before, **owner))


@router.post("/threads/{thread_id:text}/fork", **needs("invoke", ForkBody))
async def fork_thread(gateway: TheGateway, request: Request, thread_id: ThreadId, owner: TheOwner) -> api.TurnCount:
    """Copies the turns before one to a new thread."""
    body = await body_of(request, ForkBody)
    return api.TurnCount(turns=await gateway.client.fork_thread(thread_id, body.before, body.new_thread_id, **owner))


@router.delete("/threads/{thread_id:text}", **needs("invoke"))
async def delete_thread(gateway: TheGateway, request: Request, thread_id: ThreadId, owner: TheOwner) -> api.Deleted:
    """Deletes its history, runs, events, session data and artifacts."""
    # Routes match the decoded path, in which `/threads/t/messages` looks like the thread `t/messages`.
    if request.scope["raw_path"].count(b"/") > 2:
        reason = "Only a whole thread can be deleted, at /threads/{id}. Write a slash in an id as %2F"
        if thread_id.endswith(("/messages", "/runs")):
            raise HTTPException(405, reason, {"allow": "GET"})
        raise HTTPException(404, reason)
    return api.Deleted(runs=await gateway.client.delete_thread(thread_id, **owner))
