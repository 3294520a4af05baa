"""`hotplug ingest`."""

from pathlib import Path

from rich.progress import Progress

from hotplug import Client
from hotplug.plugins.context import ingestion
from hotplug.types.base import Json
from hotplug.types.errors import InvalidRequest
from hotplug.types.parsing import read_object
from hotplug_cli.output import Output


async def ingest(output: Output, paths: list[Path], adapter: str | None, metadata: str | None) -> None:
    values = _metadata(metadata)
    async with Client() as client:
        with Progress(console=output.errors, transient=True, disable=not output.errors.is_terminal) as bar:
            task = bar.add_task("Embedding", total=1)
            report = await ingestion.ingest(
                client, paths, adapter=adapter, metadata=values, on_progress=lambda at: bar.update(task, completed=at)
            )
    output.result(report, lambda: _summary(report))
    for source, cause in report.failed.items():
        output.remark(f"{source}: {cause}", "red")
    if report.failed:
        raise SystemExit(1)


def _metadata(text: str | None) -> dict[str, Json]:
    try:
        return {} if text is None else read_object(text.encode(errors="surrogateescape"))
    except InvalidRequest:
        raise InvalidRequest("""--metadata must be a JSON object, such as '{"tenant": "acme"}'.""") from None


def _summary(report: ingestion.Ingested) -> str:
    outcomes = ("added", "replaced", "unchanged", "removed", "ignored", "failed")
    counts = [f"{len(files):,} {outcome}" for outcome in outcomes if (files := getattr(report, outcome))]
    return f"Files in {report.adapter}: {', '.join(counts) or 'none found'}. Passages embedded: {report.passages:,}."
