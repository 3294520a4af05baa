"""The command that reports usage."""

import csv
import sys
from typing import Any

from hotplug import Client
from hotplug.types.errors import InvalidRequest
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
        output.result(report, lambda: table(headings, map(_row, report.rows)))


def _row(row: UsageRow) -> tuple[object, ...]:
    key = "(none)" if row.key is None else row.key
    return key, f"{row.runs:,}", f"{row.input_tokens:,}", f"{row.output_tokens:,}", f"${row.cost_usd:,.4f}"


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
