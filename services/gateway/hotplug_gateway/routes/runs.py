"""Runs and threads."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import Field, NonNegativeInt

from hotplug.nats import api
from hotplug.types.base import Json, StrictModel
from hotplug.types.ids import RunId, ThreadId
from hotplug.types.requests import (
    MAX_PAGE_SIZE,
    Forget,
    ForkBody,
    ListRuns,
    PageSize,
    RewindBody,
    ScoreBody,
    SignalBody,
)
from hotplug.types.runs import EventPage, MessagePage, RunInfo, RunPage
from hotplug.types.schedules import Schedules
from hotplug.types.threads import ThreadPage
from hotplug_gateway import ownership
from hotplug_gateway.ownership import Users, shown_event, shown_page, shown_run
from hotplug_gateway.routing import BUILT_AT_ONCE, TheCaller, TheGateway, TheOwner, body_of, needs

router = APIRouter(tags=["runs"])

DOWNLOAD = "application/octet-stream"
Turns = Annotated[NonNegativeInt, Field(le=2**31)]


class Answers(StrictModel):
    answers: Annotated[dict[str, Json], Field(min_length=1)]
    """By interrupt id. An approval's answer is `true`, `false` or `{"approved", "by", "reason", "arguments"}`."""


class RetryOptions(StrictModel):
    latest: bool = False
    """Go on with the live revision, in place of the run's own."""


class RunsQuery(ListRuns):
    model_config = BUILT_AT_ONCE


@router.get("/runs", **needs("read", users=Users.OWN_DATA))
async def list_runs(gateway: TheGateway, caller: TheCaller, query: Annotated[RunsQuery, Query()]) -> RunPage:
    """The root runs that match every filter, newest first."""
    owner = ownership.listed_owner(caller, query.tenant, query.user, query.status)
    return shown_page(caller, await gateway.client.runs(**dict(query.replace(**owner))))


@router.get("/runs/{run_id}", **needs("read", users=Users.OWN_OR_PAUSED_RUN))
async def get_run(gateway: TheGateway, caller: TheCaller, run_id: RunId) -> RunInfo:
    """The run's record: its status, output, error, usage and open interrupts."""
    return shown_run(caller, await ownership.reachable_run(caller, gateway.client, run_id, or_paused=True))


@router.delete("/runs/{run_id}", **needs("invoke", users=Users.OWN_RUN))
async def delete_run(gateway: TheGateway, run_id: RunId) -> api.Deleted:
    """Deletes a run that is not active, with its children, steps and events."""
    return api.Deleted(runs=await gateway.client.delete_run(run_id))


@router.get("/runs/{run_id}/events", response_model=EventPage.model(), **needs("read", users=Users.OWN_RUN))
async def read_events(
    gateway: TheGateway, caller: TheCaller, run_id: RunId, after: str | None = None, limit: PageSize = MAX_PAGE_SIZE
) -> Response:
    """A page of stored events. `after` is an event id."""
    page = await gateway.client.read_events(run_id, after, limit)
    page = page.replace(events=[shown_event(caller, event) for event in page.events])
    return Response(page.encode(), media_type="application/json")


@router.post("/runs/{run_id}/cancel", **needs("invoke", users=Users.OWN_RUN))
async def cancel_run(gateway: TheGateway, caller: TheCaller, run_id: RunId) -> RunInfo:
    """Cancels a run and its children."""
    return shown_run(caller, await gateway.client.cancel(run_id))


@router.post("/runs/{run_id}/resume", **needs("invoke", Answers, users=Users.OWN_OR_PAUSED_RUN))
async def resume_run(gateway: TheGateway, caller: TheCaller, request: Request, run_id: RunId) -> RunInfo:
    """Answers some or all of a paused run's interrupts."""
    return await ownership.resume(caller, gateway.client, run_id, (await body_of(request, Answers)).answers)


@router.post("/runs/{run_id}/retry", **needs("invoke", RetryOptions, users=Users.OWN_RUN))
async def retry_run(gateway: TheGateway, caller: TheCaller, request: Request, run_id: RunId) -> RunInfo:
    """Carries on a failed or cancelled run as a new one. Asking twice gives the same run."""
    latest = (await body_of(request, RetryOptions)).latest
    return await gateway.retry(caller, run_id, latest=latest)


@router.post("/runs/{run_id}/signal", **needs("invoke", SignalBody))
async def signal_run(gateway: TheGateway, request: Request, run_id: RunId) -> RunInfo:
    """Delivers a signal, once for each `key`. It is kept until the run asks for it, even if that has yet to start."""
    signal = await body_of(request, SignalBody)
    return await gateway.client.signal(run_id, signal.name, signal.value, key=signal.key)


@router.post("/runs/{run_id}/score", **needs("invoke", ScoreBody, users=Users.OWN_RUN))
async def score_run(gateway: TheGateway, caller: TheCaller, request: Request, run_id: RunId) -> RunInfo:
    """Attaches feedback, from 0 to 1. It replaces an earlier score of that name."""
    score = await body_of(request, ScoreBody)
    name = ownership.score_name_for(caller, score.name)
    return shown_run(caller, await gateway.client.score(run_id, name, score.value))


@router.get("/schedules", **needs("read"))
async def list_schedules(gateway: TheGateway) -> Schedules:
    """The schedules, with their next ticks."""
    return Schedules(schedules=await gateway.client.schedules())


@router.get("/runs/{run_id}/artifacts", **needs("read", users=Users.OWN_RUN))
async def list_artifacts(gateway: TheGateway, run_id: RunId) -> api.ArtifactNames:
    """Those of the run, or of its thread."""
    return api.ArtifactNames(names=await gateway.client.artifacts(run_id))


@router.get(
    "/runs/{run_id}/artifacts/{name:text}",
    response_class=Response,
    responses={200: {"content": {DOWNLOAD: {}}}},
    **needs("read", users=Users.OWN_RUN),
)
async def download_artifact(gateway: TheGateway, run_id: RunId, name: str) -> Response:
    """Always a download, whatever its name or content."""
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(await gateway.client.artifact(run_id, name), 200, {"content-disposition": disposition}, DOWNLOAD)


@router.get("/threads", **needs("read", users=Users.OWN_DATA))
async def list_threads(
    gateway: TheGateway, caller: TheCaller, owner: TheOwner, after: str | None = None, limit: PageSize = 50
) -> ThreadPage:
    """The threads that have the tenant and the user given, the latest first."""
    return ownership.shown_threads(caller, await gateway.client.threads(after=after, limit=limit, **owner))


@router.get("/threads/{thread_id:text}/runs", **needs("read", users=Users.OWN_DATA))
async def thread_runs(
    gateway: TheGateway,
    caller: TheCaller,
    thread_id: ThreadId,
    owner: TheOwner,
    after: str | None = None,
    limit: PageSize = 50,
) -> RunPage:
    """Newest first."""
    return shown_page(caller, await gateway.client.thread_runs(thread_id, after=after, limit=limit, **owner))


@router.get("/threads/{thread_id:text}/messages", **needs("read", users=Users.OWN_DATA))
async def thread_messages(
    gateway: TheGateway, thread_id: ThreadId, owner: TheOwner, after: Turns = 0, limit: PageSize = 100
) -> MessagePage:
    """Oldest first. `after` and `limit` count turns."""
    return await gateway.client.thread_messages(thread_id, after=after, limit=limit, **owner)


@router.post("/threads/{thread_id:text}/rewind", **needs("invoke", RewindBody, users=Users.OWN_DATA))
async def rewind_thread(gateway: TheGateway, request: Request, thread_id: ThreadId, owner: TheOwner) -> api.TurnCount:
    """Drops a turn and the later ones, and cancels their runs."""
    body = await body_of(request, RewindBody)
    return api.TurnCount(turns=await gateway.client.rewind_thread(thread_id, body.before, **owner))


@router.post("/threads/{thread_id:text}/fork", **needs("invoke", ForkBody, users=Users.OWN_DATA))
async def fork_thread(gateway: TheGateway, request: Request, thread_id: ThreadId, owner: TheOwner) -> api.TurnCount:
    """Copies the turns before one to a new thread."""
    body = await body_of(request, ForkBody)
    return api.TurnCount(turns=await gateway.client.fork_thread(thread_id, body.before, body.new_thread_id, **owner))


@router.delete("/threads/{thread_id:text}", **needs("invoke", users=Users.OWN_DATA))
async def delete_thread(gateway: TheGateway, request: Request, thread_id: ThreadId, owner: TheOwner) -> api.Deleted:
    """Deletes its history, runs, events, session data and artifacts."""
    # Routes match the decoded path, in which `/threads/t/messages` looks like the thread `t/messages`.
    if request.scope["raw_path"].count(b"/") > 2:
        reason = "Only a whole thread can be deleted, at /threads/{id}. Write a slash in an id as %2F"
        if thread_id.endswith(("/messages", "/runs")):
            raise HTTPException(405, reason, {"allow": "GET"})
        raise HTTPException(404, reason)
    return api.Deleted(runs=await gateway.client.delete_thread(thread_id, **owner))


@router.post("/forget", **needs("admin", Forget))
async def forget(gateway: TheGateway, request: Request) -> api.Forgotten:
    """Cancels and erases all that a tenant or a user owns."""
    owner = await body_of(request, Forget)
    return api.Forgotten(runs=await gateway.client.forget(owner.tenant, owner.user))
