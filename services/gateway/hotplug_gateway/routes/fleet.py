"""The fleet, and this gateway."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import Field

from hotplug.types.base import Record
from hotplug.types.revisions import FleetStatus, Replica
from hotplug_gateway.callers import Account
from hotplug_gateway.routing import TheGateway, needs, requiring
from hotplug_gateway.settings import Role

router = APIRouter(tags=["fleet"])


class EndUser(Account):
    may_approve: bool


class Auth(Record):
    role: Role | None
    """The caller's."""
    tokens: bool
    """Whether this gateway has any."""
    end_user: Annotated[EndUser | None, Field(exclude_if=lambda value: value is None)] = None
    """Who the caller is, if they have signed in as an end user."""


class Liveness(Record):
    alive: bool


@router.get("/status", **needs("read"))
async def fleet_status(gateway: TheGateway) -> FleetStatus:
    """The replicas and the queue."""
    return await gateway.client.status()


@router.get("/auth", dependencies=[requiring(None)])
async def auth(gateway: TheGateway, request: Request) -> Auth:
    """What the caller may do."""
    caller = await gateway.access.caller(request)
    end_user = EndUser(**dict(caller.account), may_approve=caller.session.may_approve) if caller.session else None
    return Auth(role=caller.role, tokens=gateway.access.has_tokens, end_user=end_user)


@router.get("/healthz", dependencies=[requiring(None)], responses={503: {"model": Liveness}})
async def healthz(gateway: TheGateway, response: Response) -> Liveness:
    """503 only when a restart would help."""
    response.status_code = 200 if gateway.service.alive else 503
    return Liveness(alive=gateway.service.alive)


@router.get("/readyz", dependencies=[requiring(None)], responses={503: {"model": Replica}})
async def readyz(gateway: TheGateway, response: Response) -> Replica:
    """503 while NATS is away, and once the gateway is stopping."""
    response.status_code = 200 if gateway.service.ready else 503
    return gateway.service.state()
