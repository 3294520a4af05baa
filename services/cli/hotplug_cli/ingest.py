"""`hotplug ingest` and `hotplug documents`."""

from pathlib import Path

from rich.progress import Progress

from hotplug import Client
from hotplug.nats.documents import Uploaded
from hotplug.plugins.context import ingestion
from hotplug.plugins.context.files import File
from hotplug.plugins.context.formats import FORMATS
from hotplug.types.base import Json
from hotplug.types.errors import InvalidRequest
from hotplug.types.parsing import read_object
from hotplug_cli.output import Output


async def ingest(output: Output, paths: list[Path], adapter: str | None, metadata: str | None) -> None:
    values = _json_object("--metadata", metadata)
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


async def put(output: Output, path: Path, id: str | None, adapter: str | None, metadata: str | None) -> None:
    id = id or path.name
    data = File(path, source=id, root=id).read()
    values = _json_object("--metadata", metadata)
    async with Client() as client:
        uploaded = await client.put_document(id, data, values, adapter=adapter, format=FORMATS.get(path.suffix.lower()))
    output.result(uploaded, lambda: f"{id}: {uploaded.outcome}. {_embedded(uploaded)}")


async def delete(output: Output, id: str | None, adapter: str | None, where: str | None) -> None:
    values = _json_object("--where", where)
    async with Client() as client:
        count = await client.delete_documents(values, id=id, adapter=adapter)
    output.result({"documents": count}, lambda: f"Documents deleted: {count:,}.")


def _json_object(option: str, text: str | None) -> dict[str, Json]:
    try:
        return {} if text is None else read_object(text.encode(errors="surrogateescape"))
    except InvalidRequest:
        raise InvalidRequest(f"""{option} must be a JSON object, such as '{{"tenant": "acme"}}'.""") from None


def _summary(report: ingestion.Ingested) -> str:
    outcomes = ("added", "replaced", "unchanged", "removed", "ignored", "failed")
    counts = [f"{len(files):,} {outcome}" for outcome in outcomes if (files := getattr(report, outcome))]
    return f"Files in {report.adapter}: {', '.join(counts) or 'none found'}. {_embedded(report)}"


def _embedded(result: ingestion.Ingested | Uploaded) -> str:
    tokens = f" Tokens: {result.tokens:,}." if result.tokens else ""
    return f"Passages embedded: {result.passages:,}.{tokens}"
