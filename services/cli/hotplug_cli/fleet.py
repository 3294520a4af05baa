"""`status`, `components` and `dead-letters`."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.json import JSON
from rich.text import Text

from hotplug import Client
from hotplug.types.errors import InvalidRequest
from hotplug.types.revisions import FleetStatus, Replica, WorkerStatus
from hotplug_cli import drawing
from hotplug_cli.output import Output, plain, table
from hotplug_cli.rollouts import state_of


async def status(output: Output) -> None:
    async with Client() as client:
        fleet = await client.status()
    output.result(fleet, lambda: _status(fleet))


def _status(fleet: FleetStatus) -> Iterator[RenderableType]:
    yield plain(f"Revision {fleet.revision}{', locked' if fleet.locked else ''}", "bold")
    if fleet.rollout:
        yield plain(state_of(fleet.rollout), "yellow")
    if fleet.migration:
        yield plain("The fleet is held for a migration or a backup. `hotplug release` lets it go on.", "yellow")
    if fleet.may_lack_replicas:
        yield plain("A replica may be missing below: a runtime did not answer, or NATS or Redis is unsteady.", "yellow")
    for shortage in fleet.shortages:
        yield plain(shortage, "red")
    runs = f"{fleet.queued} queued, {fleet.in_flight} in flight, {fleet.waiting} waiting"
    yield f"{runs}, {fleet.dead_letters} dead letters\n"
    yield table(("replica", "revision", "health", "runs", "draining"), map(_replica_row, fleet.replicas))
    if fleet.providers:
        yield ""
        yield table(
            ("provider", "state", "waiting"),
            ((name, each.state, each.waiting) for name, each in fleet.providers.items()),
        )
    if workers := [_worker_row(worker) for replica in fleet.replicas for worker in replica.workers]:
        yield ""
        yield table(("worker", "role", "pid", "revisions", "runs", "memory"), workers)
    if fleet.publishers:
        columns = list(dict.fromkeys(key for facts in fleet.publishers.values() for key in facts))
        yield ""
        yield table(
            ("publisher", *columns), ((name, *map(facts.get, columns)) for name, facts in fleet.publishers.items())
        )


def _replica_row(replica: Replica) -> tuple[object, ...]:
    runs = f"{replica.runs}/{replica.slots}" if replica.slots else ""
    return replica.id, replica.revision, _health(replica), runs, ", ".join(replica.draining)


def _worker_row(worker: WorkerStatus) -> tuple[object, ...]:
    revisions = ", ".join(map(str, worker.revisions))
    memory = f"{worker.memory / 2**20:.0f} MB" if worker.memory else ""
    return worker.id, worker.role.replace("_", " "), worker.pid, revisions, worker.runs, memory


def _health(replica: Replica) -> Text:
    if replica.ready:
        return plain("ready", "green")
    return plain("stopping", "yellow") if replica.stopping else plain(f"unready: {replica.problem}", "red")


async def components(output: Output, which: str | None, mermaid: bool) -> None:
    if mermaid and not (which or "").startswith("graph:"):
        raise InvalidRequest("--mermaid draws a graph. Name one: hotplug components graph:NAME --mermaid")
    async with Client() as client:
        if which and ":" in which:
            one = await client.component(which)
            output.result(
                one, lambda: drawing.mermaid(one) if mermaid else JSON(one.model_dump_json(exclude_defaults=True))
            )
            return
        found = await client.components(which)
    rows = ((each.id, each.type, each.description.partition("\n")[0]) for each in found)
    output.result({"components": found}, lambda: table(("id", "type", "description"), rows))


async def dead_letters(output: Output, before: int | None, limit: int) -> None:
    async with Client() as client:
        letters = await client.dead_letters(before=before, limit=limit)
    rows = ((each.seq, each.run_id, each.subject, each.error.message, each.body[:60]) for each in letters)
    output.result({"dead_letters": letters}, lambda: table(("number", "run", "subject", "cause", "body"), rows))
