"""The commands that add runs up: `usage`, `traffic` and `budgets`."""

import csv
import sys
from collections.abc import Iterator
from typing import Any, Literal

from hotplug import Client
from hotplug.types.budgets import BudgetUse
from hotplug.types.errors import InvalidRequest
from hotplug.types.traffic import Figures, RangeName, TrafficReport
from hotplug.types.usage import Dimension, UsageReport, UsageRow
from hotplug_cli.output import Output, table

_STARTS_A_FORMULA = ("=", "+", "-", "@", "＝", "＋", "－", "＠")  # noqa: RUF001


async def usage(output: Output, by: Dimension, as_csv: bool, **filters: Any) -> None:
    if as_csv and output.as_json:
        raise InvalidRequest("Choose either --csv or --json.")
    async with Client() as client:
        report = await client.usage(by, **filters)
    if as_csv:
        _write_csv(by, report)
    else:
        headings = (by, "runs", "input tokens", "output tokens", "cost")
        output.result(report, lambda: table(headings, map(_usage_row, report.rows)))


def _usage_row(row: UsageRow) -> tuple[object, ...]:
    key = "(none)" if row.key is None else row.key
    return key, f"{row.runs:,}", f"{row.input_tokens:,}", f"{row.output_tokens:,}", _dollars(row.cost_usd)


def _write_csv(by: str, report: UsageReport) -> None:
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC)  # Some spreadsheets split at a bare `;` or tab.
    writer.writerow((by, "runs", "input_tokens", "output_tokens", "cost_usd"))
    for row in report.rows:
        writer.writerow((_as_cell(row.key), row.runs, row.input_tokens, row.output_tokens, row.cost_usd))


def _as_cell(key: str | int | None) -> str | int | None:
    """A spreadsheet would run a name that looks like a formula, so that gets an apostrophe."""
    if isinstance(key, str) and (key.lstrip().startswith(_STARTS_A_FORMULA) or key.startswith(("\t", "\r", "\n"))):
        return f"'{key}"
    return key


async def traffic(output: Output, range: RangeName, by: Literal["component", "tenant"], **options: Any) -> None:
    async with Client() as client:
        report = await client.traffic(range, by=by, **options)
    headings = (by, "runs", "failed", "cancelled", "p50", "p95", "p99", "tokens", "cost")
    output.result(report, lambda: table(headings, _traffic_rows(report)))


def _traffic_rows(report: TrafficReport) -> Iterator[tuple[str, ...]]:
    for group in report.groups:
        yield _traffic_row(group.key, group.total)
    if report.rest:
        yield _traffic_row("(others)", report.rest.total)
    yield _traffic_row("(all)", report.total)


def _traffic_row(key: str, figures: Figures) -> tuple[str, ...]:
    return (
        key,
        f"{figures.runs:,}",
        f"{figures.failed:,}",
        f"{figures.cancelled:,}",
        _seconds(figures.p50_seconds),
        _seconds(figures.p95_seconds),
        _seconds(figures.p99_seconds),
        f"{figures.tokens:,}",
        _dollars(figures.cost_usd),
    )


async def budgets(output: Output, tenant: str | None) -> None:
    async with Client() as client:
        report = await client.budgets(tenant)
    headings = ("tenant", "plan", "per", "used", "limit", "share", "renews on")
    output.result(report, lambda: table(headings, map(_budget_row, report.budgets)))
    if not report.budgets:
        output.remark("No budget was found. A tenant has one once it has run on a plan with a `budget`.")
    if report.more:
        output.remark("There are more tenants. Ask for one with --tenant.")


def _budget_row(use: BudgetUse) -> tuple[object, ...]:
    amount = _dollars if use.unit == "usd" else _tokens
    return use.tenant, use.plan, use.per, amount(use.used), amount(use.limit), f"{use.share:.1%}", use.renews_on


def _dollars(amount: float) -> str:
    return f"${amount:,.4f}"


def _tokens(amount: float) -> str:
    return f"{amount:,.0f} tokens"


def _seconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:,.3f} s"
