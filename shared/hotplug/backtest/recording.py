"""Reads what a run did from its steps and events, and makes a case of it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from hotplug.engine.effects import OWN_RESULT, digest_of
from hotplug.engine.records.queries import logged_lines
from hotplug.engine.retry.seeding import recorded_steps
from hotplug.engine.scope import span_id
from hotplug.engine.threads.history import each_turn, read_summary
from hotplug.events.redaction import masked, masked_values
from hotplug.extensions.secrets import MASK
from hotplug.stores.selection import Stores
from hotplug.types.backtests import Case, RecordedQuestion, RecordedSignal
from hotplug.types.base import Json
from hotplug.types.errors import Conflict, DataLoss
from hotplug.types.evaluation import Outcome, RecordedCall
from hotplug.types.events import Event
from hotplug.types.messages import Turn
from hotplug.types.runs import RunRecord
from hotplug.types.steps import Step

_CODE_STEP = re.compile(r"/(?:step|stream)\.(?P<name>[^/]*)\.(?P<digest>[0-9a-f]{16})\.\d+$")
"""How the key of a `ctx.step` or a `ctx.stream` ends."""
_WANTED_EVENTS = re.compile(rb'"kind":"(run\.(started|interrupted)|tool\.(started|completed)|interrupt\.answered)"')
_TURNS_AT_ONCE = 64


def step_call(key: str) -> RecordedCall | None:
    """The `ctx.step` or `ctx.stream` that has this key, if it is one."""
    found = _CODE_STEP.search(key)
    return RecordedCall(kind="step", name=found["name"], digest=found["digest"]) if found else None


def identity_of(call: RecordedCall) -> tuple[str, str, str]:
    """Equal for calls of the same tool with the same arguments, and for steps of the same name."""
    return call.kind, call.name, call.digest or digest_of(call.arguments)


def question_in(interrupt: Json) -> Json:
    """What an interrupt asks, as an event shows it. A call's id differs from run to run, and is left out."""
    payload = interrupt.get("payload") if isinstance(interrupt, dict) else None
    if isinstance(payload, dict):
        return {key: value for key, value in payload.items() if key != "call_id"}
    return payload


def interrupts_in(event: Event) -> dict[str, Json]:
    """The questions of a `run.interrupted` event, by interrupt id. A redactor may have left none."""
    interrupts = event.payload.get("interrupts")
    if not isinstance(interrupts, list):
        return {}
    return {each["id"]: question_in(each) for each in interrupts if isinstance(each, dict) and "id" in each}


@dataclass(frozen=True)
class Recording:
    """All that a run has stored of itself. Steps have its results whole, and events say what they belong to."""

    record: RunRecord
    steps: Sequence[Step]
    events: Sequence[Event]

    @classmethod
    async def read(cls, stores: Stores, record: RunRecord) -> "Recording":
        """A retry has steps of the runs before it, so their events are read too."""
        steps = await recorded_steps(stores, record)
        events = await _wanted_events(stores, record.run_id)
        earlier_id = record.retry_of
        while earlier_id and (earlier := await stores.run.get(earlier_id)):
            events = await _wanted_events(stores, earlier_id) + events
            earlier_id = earlier.retry_of
        return cls(record, steps, events)

    def outcome(self) -> Outcome:
        record = self.record
        return Outcome(
            status=record.status,
            output=record.output,
            error=record.error,
            calls=list(self._calls()),
            usage=record.usage,
            cost_usd=record.cost_usd,
            seconds=record.active_seconds,
        )

    def _calls(self) -> Iterator[RecordedCall]:
        results = {step.key: step for step in self.steps if step.kind == "result"}
        results |= {step.key: step for step in self.steps if (step.kind, step.name) == ("mark", OWN_RESULT)}
        payloads = {(event.kind, event.run.span_id): event.payload for event in self.events}
        intended = set()
        for step in self.steps:
            if step.kind in ("intent", "idempotent_intent"):
                intended.add(step.key)
                call = step_call(step.key) or self._tool_call(step, payloads)
            elif step.kind == "result" and step.key not in intended:
                call = self._tool_call(step, payloads)
            else:
                continue
            if call and (result := results.get(step.key)):
                yield call.replace(output=result.value, error=result.error)
            elif call:
                yield call.replace(finished=False)

    def _tool_call(self, step: Step, payloads: dict[tuple[str, str | None], dict[str, Json]]) -> RecordedCall | None:
        span = span_id(self.record, step.key)
        started = payloads.get(("tool.started", span))
        if started is None:
            return None
        arguments = started.get("arguments")
        is_intent = step.kind != "result"
        return RecordedCall(
            kind="tool" if is_intent else "other",
            name=str(started.get("name")),
            arguments=arguments,
            digest=step.value if is_intent and step.value != digest_of(arguments) else None,
            sensitive=payloads.get(("tool.completed", span), {}).get("output") == MASK,
        )

    def questions(self) -> list[RecordedQuestion]:
        asked: dict[str, Json] = {}
        times = {}
        for event in self.events:
            if event.kind == "run.interrupted":
                asked |= interrupts_in(event)
            elif event.kind == "interrupt.answered":
                times[event.payload.get("id")] = event.time
        answers = self.record.answers
        return [
            RecordedQuestion(payload=payload, answer=answers[id], answered=times.get(id, self.record.updated))
            if id in answers
            else RecordedQuestion(payload=payload)
            for id, payload in asked.items()
        ]

    def signals(self) -> list[RecordedSignal]:
        """The mark that says that a signal was read comes just before the step that holds its value."""
        return [
            RecordedSignal(**mark.value, value=result.value)
            for mark, result in pairwise(self.steps)
            if mark.kind == "mark" and mark.name.startswith("signal.") and mark.value
        ]


async def _wanted_events(stores: Stores, run_id: str) -> list[Event]:
    return [Event.decode(line) async for line in logged_lines(stores, run_id) if _WANTED_EVENTS.search(line)]


async def case_of(stores: Stores, record: RunRecord) -> Case:
    """For a root run that has ended."""
    if not record.finished:
        raise Conflict(f"Run {record.run_id} is {record.status}. Only a run that has ended can be a case.")
    if record.invoke is None or record.component is None:
        raise DataLoss(f"The stores have lost the invoke of run {record.run_id}.")
    recording = await Recording.read(stores, record)
    summary, history = await _history_before(stores, record)
    return Case(
        run_id=record.run_id,
        component=record.component,
        started=next((event.time for event in recording.events if event.kind == "run.started"), record.created),
        invoke=record.invoke.replace(run_id=None, delay=None, start_at=None),
        summary=summary,
        history=history,
        questions=recording.questions(),
        signals=recording.signals(),
        outcome=recording.outcome(),
    )


async def _history_before(stores: Stores, record: RunRecord) -> tuple[str, list[Turn]]:
    """The thread's turns before the run's own. Its summary is used only if the run had it too."""
    if record.thread_key is None:
        return "", []
    turns = await _turns_before(stores, record, record.thread_key)
    if not turns:
        return "", []
    summary = await read_summary(stores, record)
    if summary.turns > len(turns) or (summary.made_in and summary.made_in >= record.created):
        return "", turns
    kept = []
    for place, turn in enumerate(turns):
        if place >= summary.turns or place in summary.paused:
            kept.append(turn)
        elif turn.state:  # Such as which agent has the thread.
            kept.append(turn.replace(messages=[]))
    return summary.text, kept


async def _turns_before(stores: Stores, record: RunRecord, thread: str) -> list[Turn]:
    turns: list[Turn] = []
    async for turn in each_turn(stores.session, thread, at_once=_TURNS_AT_ONCE):
        if turn.run_id == record.run_id and turn.began in (None, record.created):
            return turns
        turns.append(turn)
    # It left no turn, or a retry has taken its place.
    return [turn for turn in turns if turn.began is None or turn.began < record.created]


def for_export(case: Case) -> Case:
    """The case without secrets, and without the outputs of tools that are marked `sensitive`."""
    calls = [call.replace(output=MASK) if call.sensitive else call for call in case.outcome.calls]
    invoke = case.invoke.replace(context=masked(case.invoke.context), metadata=masked(case.invoke.metadata))
    case = case.replace(invoke=invoke, outcome=case.outcome.replace(calls=calls))
    return Case.model_validate(masked_values(case.model_dump(mode="json")))
