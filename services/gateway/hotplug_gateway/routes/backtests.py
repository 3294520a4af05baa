"""Backtests. They run code and show whole runs, so they are for admins."""

from fastapi import APIRouter, Request
from pydantic import NonNegativeInt

from hotplug.types.backtests import BacktestOptions, BacktestReport, Case
from hotplug.types.ids import RunId
from hotplug_gateway.routes.registry import SentManifest
from hotplug_gateway.routing import TheGateway, body_of, needs

router = APIRouter(tags=["backtests"])


class Backtest(SentManifest, BacktestOptions):
    on_revision: NonNegativeInt | None = None
    """The one that the manifest goes on top of, such as a rollout's candidate. By default the live one."""
    cases: list[Case] | None = None
    """In place of the runs that `filters` choose."""


@router.post("/backtests", **needs("admin", Backtest))
async def backtest(gateway: TheGateway, request: Request) -> BacktestReport:
    """Runs past runs again as if the manifest had been applied, with no effects. It answers when all are done."""
    body = await body_of(request, Backtest)
    return await gateway.client.backtest(
        body.read(),
        cases=body.cases,
        **body.model_dump(exclude={"manifest", "files", "cases", "filters"}),
        **dict(body.filters),
    )


@router.get("/runs/{run_id}/case", **needs("admin"))
async def export_case(gateway: TheGateway, run_id: RunId) -> Case:
    """A run that has ended, with all that a backtest needs of it."""
    return await gateway.client.case(run_id)
