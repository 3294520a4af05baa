"""The commands that read and delete runs and threads."""

from collections.abc import Iterator
from functools import partial
from typing import Unpack

from rich.console import RenderableType
from rich.json import JSON
from rich.text import Text

from hotplug import Client, Event, EventFilter
from hotplug.types.base import as_text
from hotplug.types.errors import InvalidRequest
from hotplug.types.requests import MAX_PAGE_SIZE
from hotplug.types.runs import MessagePage, Owner, RunInfo, RunPage
from hotplug.types.threads import ThreadPage
from hotplug_cli import drawing
from hotplug_cli.filters import Filters
from hotplug_cli.output import Output, counted, local_time, plain, table


async def runs(output: Output, run_id: str | None, filters: Filters, after: str | None, limit: int) -> None:
    async with Client() as client:
        if run_id:
            info = await client.get_run(run_id)
            output.result(info, lambda: JSON(info.model_dump_json(exclude_none=True)))
            return
        page = RunPage(runs=[], next=after)
        while True:  # A long search comes in short pages.
            more = await client.runs(after=page.next, limit=limit - len(page.runs), **filters)
            page = more.replace(runs=page.runs + more.runs)
            if page.next is None or len(page.runs) >= min(limit, MAX_PAGE_SIZE):
                break
    output.result(page, partial(_page, page))


def _page(page: RunPage) -> Iterator[RenderableType]:
    rows = (
        (run.run_id, run.status, run.component, run.thread_id, local_time(run.created), _note(run)) for run in page.runs
    )
    yield table(("run", "status", "of", "thread", "created", ""), rows)
    if page.next:
        yield f"More: --after {page.next}"


def _note(run: RunInfo) -> str:
    if run.retried_as:
        return f"Retried as {run.retried_as}."
    waiting = "\n".join(f"{each.id} {as_text(each.payload)[:200]}" for each in run.interrupts)
    return run.error.message[:200] if run.error else waiting


async def events(output: Output, run_id: str, after: str | None, kinds: list[str], tree: bool) -> None:
    async with Client() as client:
        if tree:
            stored = await _stored(client, (await client.get_run(run_id)).root_run_id)
            output.result({"events": stored}, lambda: drawing.tree(stored))
            return
        async for event in client.run(run_id).events(after, EventFilter(kinds=tuple(kinds), level="debug")):
            if output.as_json:
                output.write(f"{event.encode().decode()}\n")
            else:
                time = f"{event.time.astimezone():%H:%M:%S.%f}"[:-3]
                output.write(f"{time} {event.id} {event.kind} {event.component or '-'} {as_text(event.payload)}\n")


async def _stored(client: Client, run_id: str) -> list[Event]:
    found: list[Event] = []
    while True:
        page = await client.read_events(run_id, found[-1].id if found else None)
        found += page.events
        if not page.more:
            return found


async def score(output: Output, run_id: str, name: str, value: float) -> None:
    async with Client() as client:
        info = await client.score(run_id, name, value)
    output.result(info, lambda: f"Run {info.run_id} scores {value:g} for {name}.")


async def delete(output: Output, run_id: str) -> None:
    async with Client() as client:
        count = await client.delete_run(run_id)
    output.result({"runs": count}, lambda: f"Run {run_id} is deleted.")


async def threads(output: Output, after: str | None, limit: int, **owner: Unpack[Owner]) -> None:
    async with Client() as client:
        page = await client.threads(after=after, limit=limit, **owner)
    output.result(page, partial(_threads, page))


def _threads(page: ThreadPage) -> Iterator[RenderableType]:
    rows = (
        (
            thread.thread_id,
            thread.tenant,
            thread.user,
            local_time(thread.updated),
            thread.last_message and thread.last_message.text[:60],
        )
        for thread in page.threads
    )
    yield table(("thread", "tenant", "user", "updated", "last message"), rows)
    if page.next:
        yield f"More: --after {page.next}"


async def forget(output: Output, tenant: str | None, user: str | None, no_tenant: bool) -> None:
    if (tenant is None) != no_tenant:
        raise InvalidRequest("Give --tenant, or else --no-tenant for a user who has none.")
    async with Client() as client:
        count = await client.forget(tenant, user)
    output.result({"runs": count}, lambda: f"Erased {counted(count, 'run')}, and all else that they owned.")


async def thread_runs(output: Output, thread_id: str, after: str | None, limit: int, **owner: Unpack[Owner]) -> None:
    async with Client() as client:
        page = await client.thread_runs(thread_id, after=after, limit=limit, **owner)
    output.result(page, partial(_page, page))


async def thread_messages(output: Output, thread_id: str, after: int, limit: int, **owner: Unpack[Owner]) -> None:
    async with Client() as client:
        page = await client.thread_messages(thread_id, after=after, limit=limit, **owner)
    output.result(page, partial(_messages, page))


def _messages(page: MessagePage) -> Iterator[Text]:
    for message in page.messages:
        calls = [f"{call.name}({as_text(call.arguments)})" for call in message.tool_calls]
        text = " ".join(filter(None, [message.text, *calls, "[incomplete]" if message.incomplete else ""]))
        yield plain(f"{message.role}: ", "bold") + plain(text, "not bold")
    if page.next:
        yield plain(f"More: --after {page.next}")


async def thread_rewind(output: Output, thread_id: str, before: str, **owner: Unpack[Owner]) -> None:
    async with Client() as client:
        count = await client.rewind_thread(thread_id, before, **owner)
    output.result({"turns": count}, lambda: f"Dropped {counted(count, 'turn')}.")


async def thread_fork(output: Output, thread_id: str, before: str, new_thread_id: str, **owner: Unpack[Owner]) -> None:
    async with Client() as client:
        count = await client.fork_thread(thread_id, before, new_thread_id, **owner)
    output.result({"turns": count}, lambda: f"Copied {counted(count, 'turn')}.")


async def thread_delete(output: Output, thread_id: str, **owner: Unpack[Owner]) -> None:
    async with Client() as client:
        count = await client.delete_thread(thread_id, **owner)
    output.result({"runs": count}, lambda: f"Deleted the thread and its {counted(count, 'run')}.")
