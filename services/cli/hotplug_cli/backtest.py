"""`backtest`, and `runs --export`."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from rich.console import RenderableType

from hotplug import Client
from hotplug.backtest.files import case_line, differences_in, junit_xml
from hotplug.types.backtests import BacktestReport, Comparison, Measure
from hotplug.types.errors import DataLoss, InvalidRequest, NotFound
from hotplug.types.parsing import read
from hotplug.types.run_filter import RunFilter
from hotplug_cli.filters import Filters
from hotplug_cli.output import Output, counted, plain, table
from hotplug_cli.progress import showing_progress

RUNS_SHOWN = 20
LINE_WIDTH = 400
EXPORT_AT_ONCE = 16

_ORDER = ("failed", "unrecorded", "changed")
_COLORS = {"-": "red", "+": "green"}


async def backtest(output: Output, files: list[Path], junit: Path | None, filters: Filters, **options: Any) -> None:
    junit_file = _writing(junit) if junit else nullcontext()
    with junit_file as written:  # A bad path is found before any money is spent.
        async with Client() as client:
            with showing_progress(output, "Backtesting") as on_progress:
                report = await client.backtest(files, on_progress=on_progress, **options, **filters)
        if written:
            written.write(junit_xml(report))
    output.result(report, partial(_drawn, report))
    if not report.passed:
        raise SystemExit(1)


def _drawn(report: BacktestReport) -> Iterator[RenderableType]:
    differing = [result for verdict in _ORDER for result in report.results if result.verdict == verdict]
    for result in differing[:RUNS_SHOWN]:
        yield from _drawn_run(result)
    if len(differing) > RUNS_SHOWN:
        yield f"{len(differing) - RUNS_SHOWN:,} more differ. --json has them all.\n"
    rows = [_row(name, measure) for name, measure in (*report.measures.items(), *report.scores.items())]
    if rows:
        yield table(("mean of", "runs", "old", "new", "difference (95%)"), rows)
        yield ""
    spent = f" It cost ${report.spent_usd:,.4f}." if report.spent_usd else ""
    yield (
        f"{counted(report.runs, 'run')}: {report.same:,} same, {report.changed:,} changed, "
        f"{report.failed:,} failed, {report.unrecorded:,} unrecorded.{spent}"
    )
    yield from (plain(note, "yellow") for note in report.notes)
    yield from (plain(failure, "red") for failure in report.failures)


def _drawn_run(result: Comparison) -> Iterator[RenderableType]:
    yield plain(f"{result.run_id} {result.component}: {result.verdict}", "bold")
    for line in differences_in(result):
        shown = line if len(line) <= LINE_WIDTH else f"{line[:LINE_WIDTH]}…"
        yield plain(f"  {shown}".replace("\n", "\n    "), _COLORS[line[0]])
    for name, new in result.new.scores.items():
        old = result.old.scores.get(name)
        if old is not None and old != new:
            yield f"  {name}: {old:.2f} → {new:.2f}"
    yield ""


def _row(name: str, measure: Measure) -> tuple[object, ...]:
    margin = "" if measure.margin is None else f" ± {_number(measure.margin)}"
    difference = f"{'+' if measure.difference > 0 else ''}{_number(measure.difference)}{margin}"
    return name, f"{measure.runs:,}", _number(measure.old), _number(measure.new), difference


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


async def export(output: Output, file: Path, run_id: str | None, filters: Filters, limit: int | None) -> None:
    """Oldest first, so that a later export of the same runs only adds lines."""
    count = 0
    async with Client() as client:
        run_ids = [run_id] if run_id else await _newest(client, read(RunFilter, filters), limit)
        run_ids.reverse()

        async def line_of(each: str) -> bytes:
            try:
                return case_line(await client.case(each))
            except (NotFound, DataLoss):
                if run_id:
                    raise
                return b""  # It has expired since it was listed.

        with _writing(file) as written:
            for start in range(0, len(run_ids), EXPORT_AT_ONCE):
                lines = await asyncio.gather(*map(line_of, run_ids[start : start + EXPORT_AT_ONCE]))
                written.writelines(lines)
                count += sum(map(bool, lines))
            if not count:
                raise InvalidRequest("No run that has ended matches, so nothing was written. Change the filters.")
    if str(file) != "-":
        output.result({"runs": count}, lambda: f"Wrote {counted(count, 'case')} to {file}.")


async def _newest(client: Client, filters: RunFilter, limit: int | None) -> list[str]:
    run_ids = []
    async for run_id in client.ended_runs(filters):
        run_ids.append(run_id)
        if len(run_ids) == limit:
            break
    return run_ids


@contextmanager
def _writing(file: Path) -> Iterator[BinaryIO]:
    """A file that is there stays as it is unless the block succeeds. `-` is standard output."""
    if str(file) == "-":
        yield sys.stdout.buffer
        return
    unfinished = file.with_name(f".{file.name}.part")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("wb") as written:
            yield written
        unfinished.replace(file)
    except OSError as error:
        raise InvalidRequest(f"Cannot write {file}: {error.strerror}. Give another path.") from None
    finally:
        with suppress(OSError):
            unfinished.unlink()
