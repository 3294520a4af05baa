"""The commands and their options. What each does is imported only when it runs, so `--help` is quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option, Typer

from hotplug_cli.filters import Filters, Tenant, User, with_filters
from hotplug_cli.loading import load

app = Typer(
    help="Run AI agents as a fleet, and swap any part of them while they run.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
documents = Typer(help="Upload and delete single documents.", no_args_is_help=True)
threads = Typer(help="Read, rewind, fork and delete threads.", no_args_is_help=True)

MANIFEST = Path("hotplug.yaml")

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Abandon = Annotated[bool, Option("--abandon-data", help="Go on even if stored data would be left behind.")]
Force = Annotated[bool, Option("--force", help="Pass replicas that refuse. They go unready.")]
Limit = Annotated[int, Option(min=1, help="How many to show.")]
After = Annotated[str | None, Option(help="The cursor that the last page gave.")]
Before = Annotated[int | None, Option(min=1, help="Only those before this number.")]
Ids = Annotated[list[str], Argument(metavar="ID...", help="Such as tool:search.")]
Files = Annotated[
    list[Path] | None, Argument(metavar="[FILE...]", help="Later ones override earlier. By default hotplug.yaml.")
]
Prune = Annotated[bool, Option("--prune", help="Remove the entries that FILE does not have.")]
Note = Annotated[str | None, Option("--message", "-m", help="Why. The history shows it.")]
RunIds = Annotated[list[str] | None, Argument(metavar="[RUN...]", help="Or choose the runs with filters.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say how many runs match, and stop there.")]
RunId = Annotated[str, Argument(metavar="RUN", help="The run's id.")]
ThreadId = Annotated[str, Argument(help="The thread's id.")]
NewThreadId = Annotated[str, Argument(help="An id for the copy.")]
BeforeTurn = Annotated[str, Option("--before", metavar="RUN", help="The run of the first turn to leave out.")]
Adapter = Annotated[str | None, Option(help="The `rag` context adapter. By default the only one.")]
Metadata = Annotated[str | None, Option(help="A JSON object to store with each passage.")]


class ServiceName(StrEnum):
    """The services that `serve` can run."""

    registry = "registry"
    runtime = "runtime"
    publisher = "publisher"
    gateway = "gateway"


def _run(command: str, as_json: bool, *args: Any, **named: Any) -> None:
    """`command` is `module:function` within this package."""
    load("hotplug_cli.output:run")(load(f"hotplug_cli.{command}"), as_json, *args, **named)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"hotplug {version('hotplug')}")
        raise Exit


@app.callback()
def options(
    version: Annotated[bool, Option("--version", help="Print the version.", callback=_version, is_eager=True)] = False,
) -> None:
    pass


@app.command()
def init(folder: Annotated[Path, Argument(help="Where to write them.")] = Path(), json: AsJson = False) -> None:
    """Write a starter manifest, a tool and a test."""
    _run("init:init", json, folder)


@app.command()
def dev(
    file: Annotated[Path | None, Argument(help="By default hotplug.yaml, if it is there.")] = None,
    runtimes: Annotated[int, Option(min=1, help="How many runtimes to start.")] = 1,
    port: Annotated[int | None, Option(help="The gateway's. By default 8700, or any that is free.")] = None,
    postgres: Annotated[bool, Option("--postgres", help="Start a PostgreSQL too, and keep the data there.")] = False,
    json: AsJson = False,
) -> None:
    """Start a whole fleet on this machine, and apply FILE whenever it or its code is saved."""
    _run("dev:dev", json, file, runtimes, port, postgres)


@app.command()
def serve(
    service: Annotated[ServiceName, Argument(help="registry, runtime, publisher or gateway.")],
    host: Annotated[str, Option(help="For the gateway.")] = "127.0.0.1",
    port: Annotated[int, Option(help="For the gateway.")] = 8700,
    json: AsJson = False,
) -> None:
    """Run one service."""
    if service in (ServiceName.runtime, ServiceName.publisher):
        from hotplug_cli import replica

        replica.serve(service.value, json)
    else:
        _run("serve:serve", json, service.value, host, port)


@app.command()
def token(
    user: Annotated[str, Option(help="The end user.")],
    tenant: Annotated[str | None, Option(help="Their tenant.")] = None,
    plan: Annotated[str | None, Option(help="The tenant's plan.")] = None,
    scope: Annotated[list[str] | None, Option(help="Such as hotplug:approve.")] = None,
    expires: Annotated[str, Option(help="How long it lasts, such as 90s or 24h.")] = "1h",
    json: AsJson = False,
) -> None:
    """Make an end user's token, for `hotplug dev` or for a gateway whose secret you have."""
    _run("tokens:token", json, scope or [], expires, user=user, tenant=tenant, plan=plan)


@app.command()
def validate(files: Files = None, json: AsJson = False) -> None:
    """Check a manifest, with no servers and no secrets."""
    _run("changes:validate", json, files or [MANIFEST])


@app.command()
def diff(files: Files = None, prune: Prune = False, json: AsJson = False) -> None:
    """Show what `apply` would change. It runs no code, and exits 2 if there is a difference."""
    _run("changes:diff", json, files or [MANIFEST], prune=prune)


@app.command()
def export(
    revision: Annotated[int | None, Argument(min=0, help="By default the live one.")] = None,
    to: Annotated[Path | None, Option(metavar="FOLDER", help="Write it and its code to a new folder.")] = None,
    json: AsJson = False,
) -> None:
    """Print a revision as a manifest."""
    _run("changes:export", json, revision, to)


@app.command()
def apply(
    files: Files = None,
    message: Note = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Run its code on every replica to check it, and stop there. `diff` runs none.")
    ] = False,
    canary: Annotated[
        float | None, Option(metavar="PERCENT", help="Commit it as a candidate, for this share of new runs.")
    ] = None,
    auto: Annotated[bool, Option("--auto", help="Move the canary on through 25, 50 and 100%, and promote it.")] = False,
    step_runs: Annotated[int | None, Option(min=1, help="For --auto: its runs at each step. By default 200.")] = None,
    step_time: Annotated[str | None, Option(help="For --auto: the time at each step. By default 5m.")] = None,
    prune: Prune = False,
    abandon_data: Abandon = False,
    force: Force = False,
    json: AsJson = False,
) -> None:
    """Make one change, on every replica together."""
    if not auto and (step_runs or step_time):
        raise BadParameter("--step-runs and --step-time need --auto.")
    pace = {name: value for name, value in (("runs", step_runs), ("time", step_time)) if value is not None}
    _run(
        "changes:apply",
        json,
        files or [MANIFEST],
        canary=canary,
        auto=pace or auto,
        message=message,
        dry_run=dry_run,
        prune=prune,
        abandon_data=abandon_data,
        force=force,
    )


@app.command()
@with_filters
def backtest(
    files: Files = None,
    cases: Annotated[Path | None, Option(help="A file from `runs --export`, in place of filters.")] = None,
    *,
    filters: Filters,
    sample: Annotated[int | None, Option(min=1, help="Only so many of the runs, chosen at random.")] = None,
    tolerance: Annotated[float, Option(min=0, help="How far an evaluator's mean may fall.")] = 0.05,
    max_cost: Annotated[float | None, Option(metavar="USD", help="Start no run that would take it over this.")] = None,
    concurrency: Annotated[int, Option(min=1, max=256, help="How many runs go on at once.")] = 32,
    junit: Annotated[Path | None, Option(help="Write a report for CI to this file, as JUnit XML.")] = None,
    prune: Annotated[bool, Option("--prune", help="Leave out the entries that FILE does not have.")] = False,
    json: AsJson = False,
) -> None:
    """Run past runs again on FILE, with no effects, and compare. FILE's code and models really run.

    Without --status, it takes the runs that have completed or failed.
    """
    _run(
        "backtest:backtest",
        json,
        files or [MANIFEST],
        junit,
        filters,
        cases=cases,
        sample=sample,
        tolerance=tolerance,
        max_cost=max_cost,
        concurrency=concurrency,
        prune=prune,
    )


@app.command()
def rollout(json: AsJson = False) -> None:
    """Show the latest canary beside the live revision."""
    _run("rollouts:rollout", json)


@app.command()
def promote(
    percent: Annotated[float | None, Argument(help="Only widen its share to this.")] = None,
    message: Note = None,
    force: Force = False,
    json: AsJson = False,
) -> None:
    """Make the candidate the live revision."""
    _run("changes:change", json, "promote", percent, message=message, force=force)


@app.command()
def abort(message: Note = None, json: AsJson = False) -> None:
    """Withdraw the candidate."""
    _run("changes:change", json, "abort", message=message)


@app.command()
def migrate(
    files: Files = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Delete what only the new stores hold.")] = False,
    abandon_data: Abandon = False,
    json: AsJson = False,
) -> None:
    """Hold the fleet still, copy its data to the stores that FILE names, verify it, and apply FILE."""
    _run("migrate:migrate", json, files or [MANIFEST], overwrite=overwrite, abandon_data=abandon_data)


@app.command()
def hold(json: AsJson = False) -> None:
    """Bring the fleet to rest for a backup. Invokes queue until `release`."""
    _run("migrate:hold", json)


@app.command()
def release(json: AsJson = False) -> None:
    """Let a fleet go on that `hold`, or a `migrate` that was interrupted, has left still."""
    _run("migrate:release", json)


@app.command()
def rollback(
    revision: Annotated[int | None, Argument(min=0, help="By default, undo the last change.")] = None,
    message: Note = None,
    abandon_data: Abandon = False,
    force: Force = False,
    json: AsJson = False,
) -> None:
    """Go back to an earlier revision's entries and code."""
    _run("changes:change", json, "rollback", revision, message=message, abandon_data=abandon_data, force=force)


@app.command()
def remove(ids: Ids, abandon_data: Abandon = False, force: Force = False, json: AsJson = False) -> None:
    """Remove components."""
    _run("changes:change", json, "remove", *ids, abandon_data=abandon_data, force=force)


@app.command()
def reload(ids: Ids, abandon_data: Abandon = False, force: Force = False, json: AsJson = False) -> None:
    """Build components again, to pick up a rotated secret file."""
    _run("changes:change", json, "reload", *ids, abandon_data=abandon_data, force=force)


@app.command()
def lock(json: AsJson = False) -> None:
    """Refuse all changes until `unlock`."""
    _run("changes:set_lock", json, locked=True)


@app.command()
def unlock(json: AsJson = False) -> None:
    """Allow changes again."""
    _run("changes:set_lock", json, locked=False)


@app.command()
def history(before: Before = None, limit: Limit = 20, json: AsJson = False) -> None:
    """List revisions, and what each changed."""
    _run("changes:history", json, before, limit)


@app.command()
def status(json: AsJson = False) -> None:
    """Show the replicas, their revisions and the queue."""
    _run("fleet:status", json)


@app.command()
def components(
    which: Annotated[str | None, Argument(metavar="[KIND|ID]", help="Such as tool, or tool:search.")] = None,
    mermaid: Annotated[bool, Option("--mermaid", help="Print a graph as a Mermaid diagram.")] = False,
    json: AsJson = False,
) -> None:
    """List what is registered, or describe one component."""
    _run("fleet:components", json, which, mermaid)


@app.command()
def invoke(
    name: Annotated[str, Argument(help="An agent or a graph.")],
    input: Annotated[list[str], Argument(help="Text, a JSON object or list, or - for standard input.")],
    thread: Annotated[str | None, Option(help="The thread to continue or to begin.")] = None,
    run_id: Annotated[str | None, Option(help="An id for the run. One that is sent again starts nothing.")] = None,
    tag: Annotated[list[str] | None, Option(help="A tag for the run. It can be repeated.")] = None,
    tenant: Tenant = None,
    user: User = None,
    plan: Annotated[str | None, Option(help="The plan that limits the tenant.")] = None,
    priority: Annotated[int | None, Option(min=1, max=5, help="1 goes first, and 5 last.")] = None,
    delay: Annotated[str | None, Option(help="Start no sooner than this, such as 90s, 5m or 3d.")] = None,
    start_at: Annotated[str | None, Option(help="Start no sooner than this time, such as 2027-03-01T09:00Z.")] = None,
    side: Annotated[str | None, Option(metavar="live|candidate", help="The side of a rollout to run on.")] = None,
    context: Annotated[str | None, Option(help="JSON that only tools see.")] = None,
    if_busy: Annotated[
        str, Option(metavar="wait|reject|cancel", help="If the thread has a turn in progress.")
    ] = "wait",
    json: Annotated[bool, Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    """Start a run and stream it."""
    _run(
        "invoke:invoke",
        json,
        name,
        " ".join(input),
        context,
        thread_id=thread,
        run_id=run_id,
        tenant=tenant,
        user=user,
        plan=plan,
        priority=priority,
        delay=delay,
        start_at=start_at,
        side=side,
        tags=tag or [],
        config={"if_busy": if_busy},
    )


@app.command()
@with_filters
def runs(
    run: Annotated[str | None, Argument(metavar="[RUN]", help="Show this run's record.")] = None,
    *,
    filters: Filters,
    after: After = None,
    limit: Annotated[int | None, Option(min=1, help="How many. By default 50, or all with --export.")] = None,
    export: Annotated[Path | None, Option(metavar="FILE", help="Write those that have ended as cases.")] = None,
    json: AsJson = False,
) -> None:
    """List the runs that match every filter, newest first."""
    if export:
        _run("backtest:export", json, export, run, filters, limit)
    else:
        _run("runs:runs", json, run, filters, after, limit or 50)


@app.command()
def events(
    run: RunId,
    after: Annotated[str | None, Option(help="An event id.")] = None,
    kind: Annotated[list[str] | None, Option(help="A glob, such as 'tool.*'.")] = None,
    tree: Annotated[bool, Option("--tree", help="Draw the run tree, as far as it has come.")] = False,
    json: AsJson = False,
) -> None:
    """Print a run's events, and follow them until it ends or pauses."""
    _run("runs:events", json, run, after, kind or [], tree)


@app.command()
def delete(run: RunId, json: AsJson = False) -> None:
    """Delete a run that is not active, with all that it stored."""
    _run("runs:delete", json, run)


@app.command()
def forget(
    tenant: Annotated[str | None, Option(help="The tenant to forget, or that of the user.")] = None,
    user: Annotated[str | None, Option(help="Forget only this user.")] = None,
    no_tenant: Annotated[bool, Option("--no-tenant", help="The user has no tenant.")] = False,
    json: AsJson = False,
) -> None:
    """Cancel and erase all that a tenant or a user owns. This cannot be undone."""
    _run("runs:forget", json, tenant, user, no_tenant)


@app.command()
@with_filters
def cancel(
    runs: RunIds = None,
    *,
    filters: Filters,
    dry_run: DryRun = False,
    json: AsJson = False,
) -> None:
    """Cancel runs and their children: those named, or the unfinished ones that match every filter."""
    _run("batches:cancel", json, runs or [], filters, dry_run=dry_run)


@app.command()
@with_filters
def retry(
    runs: RunIds = None,
    latest: Annotated[bool, Option("--latest", help="Go on with the live revision.")] = False,
    *,
    filters: Filters,
    dry_run: DryRun = False,
    json: AsJson = False,
) -> None:
    """Carry runs on as new ones: those named, or the failed ones that match every filter."""
    _run("batches:retry", json, runs or [], filters, latest=latest, dry_run=dry_run)


@app.command()
def signal(
    run: RunId,
    name: Annotated[str, Argument(help="The name that the run waits for.")],
    value: Annotated[str | None, Argument(help="As JSON or as text.")] = None,
    key: Annotated[str | None, Option(help="A second signal with the same name and key is dropped.")] = None,
    json: AsJson = False,
) -> None:
    """Send a run a signal. It is kept until the run asks for it."""
    _run("waiting:signal", json, run, name, value, key)


@app.command()
def score(
    run: RunId,
    name: Annotated[str, Argument(help="Such as helpful.")],
    value: Annotated[float, Argument(help="From 0 (worst) to 1 (best).")],
    json: AsJson = False,
) -> None:
    """Attach feedback to a run."""
    _run("runs:score", json, run, name, value)


@app.command()
def usage(
    by: Annotated[str, Option(help="tenant, user, component, model, revision or day.")] = "tenant",
    tenant: Annotated[str | None, Option(help="Only this tenant's.")] = None,
    since: Annotated[str | None, Option(help="From this day in UTC, such as 2027-03-01 or 7d.")] = None,
    until: Annotated[str | None, Option(help="Before this day.")] = None,
    csv: Annotated[bool, Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    json: AsJson = False,
) -> None:
    """Add up runs, tokens and cost."""
    _run("usage:usage", json, by, csv, tenant=tenant, since=since, until=until)


@app.command()
def traffic(
    range: Annotated[str, Option(help="How far back to look: 1h, 24h, 7d or 30d.")] = "24h",
    by: Annotated[str, Option(help="component or tenant.")] = "component",
    tenant: Annotated[str | None, Option(help="Only this tenant's runs.")] = None,
    component: Annotated[str | None, Option(help="Only the runs of this agent or graph.")] = None,
    order: Annotated[str, Option(help="Show those with the most of this: runs, failed or cost_usd.")] = "runs",
    limit: Annotated[int, Option(min=1, max=50, help="How many to show.")] = 20,
    json: AsJson = False,
) -> None:
    """Show recent runs, failures, latency and cost. The JSON also has them over time."""
    _run("usage:traffic", json, range, by, tenant=tenant, component=component, order=order, limit=limit)


@app.command()
def budgets(
    tenant: Annotated[str | None, Option(help="Only this tenant's. By default the busiest and the costliest.")] = None,
    json: AsJson = False,
) -> None:
    """Show how much of their budgets tenants have used, the fullest first."""
    _run("usage:budgets", json, tenant)


@app.command()
def schedules(json: AsJson = False) -> None:
    """List the schedules, with their next ticks."""
    _run("waiting:schedules", json)


@app.command()
def resume(
    run: RunId,
    answer: Annotated[list[str] | None, Option(metavar="ID=VALUE", help="An answer, as JSON or as text.")] = None,
    approve: Annotated[bool | None, Option("--approve/--deny", help="Answer every waiting approval.")] = None,
    reason: Annotated[str | None, Option(help="Goes with --approve or --deny.")] = None,
    json: AsJson = False,
) -> None:
    """Answer a paused run and stream the rest. With no option, it asks at the terminal."""
    _run("invoke:resume", json, run, answer or [], approve, reason)


@app.command()
def dead_letters(before: Before = None, limit: Limit = 20, json: AsJson = False) -> None:
    """List the invokes that could not start."""
    _run("fleet:dead_letters", json, before, limit)


@app.command()
def ingest(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Documents, or folders of them.")],
    adapter: Adapter = None,
    metadata: Metadata = None,
    json: AsJson = False,
) -> None:
    """Chunk and embed documents. What is unchanged is skipped, and what has changed is replaced."""
    _run("ingest:ingest", json, paths, adapter, metadata)


@documents.command("put")
def put_document(
    file: Annotated[Path, Argument(exists=True, dir_okay=False, help="The document.")],
    id: Annotated[str | None, Option(help="By default the file's name.")] = None,
    adapter: Adapter = None,
    metadata: Metadata = None,
    json: AsJson = False,
) -> None:
    """Add a document, or replace the one with the same id and owner."""
    _run("ingest:put", json, file, id, adapter, metadata)


@documents.command("delete")
def delete_documents(
    id: Annotated[str | None, Option(help="Only the document with this id or source.")] = None,
    adapter: Adapter = None,
    where: Annotated[str | None, Option(help="A JSON object of metadata that a document must have.")] = None,
    json: AsJson = False,
) -> None:
    """Delete the documents that match."""
    _run("ingest:delete", json, id, adapter, where)


@threads.command("list")
def list_threads(
    tenant: Tenant = None, user: User = None, after: After = None, limit: Limit = 50, json: AsJson = False
) -> None:
    """List threads, the latest first."""
    _run("runs:threads", json, after, limit, tenant=tenant, user=user)


@threads.command("runs")
def thread_runs(
    thread: ThreadId,
    tenant: Tenant = None,
    user: User = None,
    after: After = None,
    limit: Limit = 50,
    json: AsJson = False,
) -> None:
    """List a thread's runs, newest first."""
    _run("runs:thread_runs", json, thread, after, limit, tenant=tenant, user=user)


@threads.command("messages")
def thread_messages(
    thread: ThreadId,
    tenant: Tenant = None,
    user: User = None,
    after: Annotated[int, Option(min=0, help="How many turns to pass over.")] = 0,
    limit: Limit = 100,
    json: AsJson = False,
) -> None:
    """Print a thread's history."""
    _run("runs:thread_messages", json, thread, after, limit, tenant=tenant, user=user)


@threads.command("rewind")
def thread_rewind(
    thread: ThreadId, before: BeforeTurn, tenant: Tenant = None, user: User = None, json: AsJson = False
) -> None:
    """Drop a turn and the later ones, and cancel their runs."""
    _run("runs:thread_rewind", json, thread, before, tenant=tenant, user=user)


@threads.command("fork")
def thread_fork(
    thread: ThreadId,
    new_thread: NewThreadId,
    before: BeforeTurn,
    tenant: Tenant = None,
    user: User = None,
    json: AsJson = False,
) -> None:
    """Copy the turns before one to a new thread."""
    _run("runs:thread_fork", json, thread, before, new_thread, tenant=tenant, user=user)


@threads.command("delete")
def thread_delete(thread: ThreadId, tenant: Tenant = None, user: User = None, json: AsJson = False) -> None:
    """Delete a thread's history, runs, events, session data and artifacts."""
    _run("runs:thread_delete", json, thread, tenant=tenant, user=user)


app.add_typer(documents, name="documents")
app.add_typer(threads, name="threads")
