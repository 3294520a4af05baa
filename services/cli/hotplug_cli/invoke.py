"""`invoke` and `resume`: a run as it happens. The answer goes to standard output, and the rest to standard error."""

import asyncio
import getpass
import signal
import sys
from contextlib import suppress
from typing import Any

from hotplug import Client, Event, Run
from hotplug.events.redaction import mapping_in
from hotplug.extensions.secrets import MASK
from hotplug.types.base import Json, as_text, decode, json_or_text
from hotplug.types.errors import Conflict, InvalidRequest
from hotplug.types.ids import name_of
from hotplug.types.runs import Interrupt
from hotplug.types.schemas import violation
from hotplug_cli.output import Output


async def invoke(output: Output, name: str, text: str, context: str | None, **options: Any) -> None:
    text = sys.stdin.read() if text == "-" else text
    try:
        options["context"] = context and decode(context)
    except ValueError as error:
        raise InvalidRequest(f"--context is not JSON: {error}. Write it like '{{\"user\": 7}}'.") from None
    async with Client() as client:
        is_graph = (await client.target(name)).startswith("graph:")
        input = json_or_text(text) if is_graph or text.lstrip().startswith(("{", "[")) else text
        await _follow(output, await client.invoke(name, input, **options))


async def resume(output: Output, run_id: str, pairs: list[str], approve: bool | None, reason: str | None) -> None:
    if bad := [pair for pair in pairs if "=" not in pair]:
        raise InvalidRequest(f"--answer takes ID=VALUE, not {bad[0]!r}. `hotplug runs {run_id}` shows the ids.")
    answers = {pair.partition("=")[0]: json_or_text(pair.partition("=")[2]) for pair in pairs}
    async with Client() as client:
        info = await client.get_run(run_id)
        if approve is not None:
            answers = {each.id: _approval(approve, reason) for each in info.interrupts if each.is_approval} | answers
        if not answers and not info.interrupts:
            raise Conflict(f"Run {run_id} is {info.status}, and waits for no answer.")
        if not answers and not sys.stdin.isatty():
            waiting = ", ".join(each.id for each in info.interrupts)
            if not any(each.is_approval for each in info.interrupts):
                raise InvalidRequest(f"The run asks a question. Pass --answer ID=VALUE. Open interrupts: {waiting}.")
            raise InvalidRequest(f"Pass --approve, --deny or --answer ID=VALUE. Open interrupts: {waiting}.")
        run = client.run(info.root_run_id)
        await run.resume(answers or _ask(output, info.interrupts))
        attempt = info.attempt if info.status == "running" else info.attempt + 1
        await _follow(output, run, after=f"{run.run_id}.{attempt}.0")


async def _follow(output: Output, run: Run, after: str | None = None) -> None:
    stream = _Stream(output)
    asking = False
    hint = asyncio.get_running_loop().call_later(
        3, output.remark, f"Run {run.run_id} is queued, and waits for a runtime or its thread."
    )
    try:
        while True:
            async for event in run.events(after):
                hint.cancel()
                stream.show(event)
                after = event.id
            stream.end_line()
            if run.status != "interrupted":
                return stream.finish(await run.result())
            interrupts = (await run.info()).interrupts
            if output.as_json or not sys.stdin.isatty():
                waiting = "".join(f"\n  {each.id}: {as_text(each.payload)}" for each in interrupts)
                return output.remark(f"Paused. Answer with `hotplug resume {run.run_id}`.{waiting}", "yellow")
            asking = True
            answers = _ask(output, interrupts)
            asking = False
            await run.resume(answers)
    except (asyncio.CancelledError, KeyboardInterrupt):
        resume = f"`hotplug resume {run.run_id}`"
        cancel = f"`hotplug cancel {run.run_id}`"
        if asking:
            output.remark(f"\nThe run stays paused. Answer with {resume}, or stop it with {cancel}.")
        else:
            output.remark(f"\nThe run goes on. Stop it with {cancel}.")
        raise


class _Stream:
    """Prints a run's events as they come: the root's text as the answer, and tool calls and the like as remarks."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._mid_line = False
        self._streamed = ""
        """The text of the root's latest model call."""

    def show(self, event: Event) -> None:
        root = event.run.parent_run_id is None
        if self._output.as_json:
            self._output.write(f"{event.encode().decode()}\n")
        elif event.kind == "model.delta" and root:
            if text := event.payload.get("text"):
                self._output.write(text)
                self._streamed += text
                self._mid_line = not text.endswith("\n")
        elif event.kind == "model.started" and root:
            self.end_line()
            self._streamed = ""
        elif remark := _remark(event):
            self.end_line()
            self._output.remark(remark[:300])

    def end_line(self) -> None:
        if self._mid_line:
            self._output.write("\n")
        self._mid_line = False

    def finish(self, result: Json) -> None:
        if not self._output.as_json and as_text(result) != self._streamed and result != json_or_text(self._streamed):
            self._output.write(f"{as_text(result)}\n")


def _remark(event: Event) -> str | None:
    """A redactor may have taken any field."""
    payload = event.payload
    name = name_of(event.component or "")
    match event.kind:
        case "tool.started":
            return f"→ {payload.get('name', name)}({as_text(payload.get('arguments', MASK))})"
        case "tool.completed":
            return f"← {as_text(payload.get('output', MASK))}"
        case "tool.progress":
            return f"… {payload.get('message', MASK)}"
        case "tool.failed" | "model.failed":
            error = mapping_in(event, "error")
            return f"✗ {event.component}: {error.get('message', error.get('code', MASK))}"
        case "run.waiting":
            until = f" until {payload['until']}" if payload.get("until") else ""
            return f"… waiting ({payload.get('reason', MASK)}){until}"
        case "graph.node_started":
            return f"▸ {payload.get('node', MASK)}"
    return None


def _approval(approved: bool, reason: str | None) -> Json:
    by = None
    with suppress(OSError, KeyError):
        by = getpass.getuser()
    return {"approved": approved, "by": by, "reason": reason or None}


def _ask(output: Output, interrupts: tuple[Interrupt, ...]) -> dict[str, Json]:
    """Blocks, as nothing else is going on. Ctrl-C leaves the run paused."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return {each.id: _answer(output, each) for each in interrupts}
    except EOFError:
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, handler)


def _answer(output: Output, interrupt: Interrupt) -> Json:
    payload = interrupt.payload
    if interrupt.is_approval:
        output.remark(f"{payload['tool']}({as_text(payload.get('arguments'))}) needs approval.", "yellow")
        approved = output.errors.input("Approve? [y/N] ", markup=False).strip().lower() in ("y", "yes")
        return _approval(approved, None if approved else output.errors.input("Reason: "))
    output.remark(as_text(payload), "yellow")
    while True:
        answer = json_or_text(output.errors.input("Answer: "))
        fault = interrupt.answer_schema and violation(interrupt.answer_schema, answer)
        if not fault:
            return answer
        output.remark(f"That does not fit {as_text(interrupt.answer_schema)}. {fault}", "red")
