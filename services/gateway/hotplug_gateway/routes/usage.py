"""Usage."""

from typing import Annotated

from fastapi import APIRouter, Query

from hotplug.types.usage import UsageReport, UsageRequest
from hotplug_gateway.routing import BUILT_AT_ONCE, TheGateway, needs

router = APIRouter(tags=["usage"])


class UsageQuery(UsageRequest):
    model_config = BUILT_AT_ONCE


@router.get("/usage", **needs("read"))
async def get_usage(gateway: TheGateway, query: Annotated[UsageQuery, Query()]) -> UsageReport:
    """Runs, tokens and cost, added up by tenant, user, component, model, revision or day."""
    return await gateway.client.usage(**dict(query))
