"""Usage, traffic and budgets."""

from typing import Annotated

from fastapi import APIRouter, Query

from hotplug.types.budgets import Budgets, BudgetsRequest
from hotplug.types.traffic import TrafficReport, TrafficRequest
from hotplug.types.usage import UsageReport, UsageRequest
from hotplug_gateway.routing import BUILT_AT_ONCE, TheGateway, needs

router = APIRouter(tags=["usage"])


class UsageQuery(UsageRequest):
    model_config = BUILT_AT_ONCE


@router.get("/usage", **needs("read"))
async def get_usage(gateway: TheGateway, query: Annotated[UsageQuery, Query()]) -> UsageReport:
    """Runs, tokens and cost, added up by tenant, user, component, model, revision or day."""
    return await gateway.client.usage(**dict(query))


class TrafficQuery(TrafficRequest):
    model_config = BUILT_AT_ONCE


@router.get("/traffic", **needs("read"))
async def get_traffic(gateway: TheGateway, query: Annotated[TrafficQuery, Query()]) -> TrafficReport:
    """Runs, failures, latency and cost over time, by component or by tenant."""
    return await gateway.client.traffic(**dict(query))


class BudgetsQuery(BudgetsRequest):
    model_config = BUILT_AT_ONCE


@router.get("/budgets", **needs("read"))
async def get_budgets(gateway: TheGateway, query: Annotated[BudgetsQuery, Query()]) -> Budgets:
    """How much of their budgets tenants have used, the fullest first."""
    return await gateway.client.budgets(query.tenant)
