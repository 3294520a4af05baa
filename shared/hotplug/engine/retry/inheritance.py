"""What a retry takes over from the old run: all that happened in it, apart from what ended it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hotplug.engine.code.replay import Mark
from hotplug.engine.retry.causes import what_ended
from hotplug.engine.retry.keys import enclosing, parent_of
from hotplug.engine.retry.structure import STRUCTURE, structure_marks
from hotplug.engine.scope import span_id
from hotplug.types.base import Json
from hotplug.types.errors import OutcomeUnknown, TimedOut
from hotplug.types.runs import RunRecord
from hotplug.types.steps import Step

_TOLD_AGAIN = ("started", "route.retry", STRUCTURE)
"""The marks that work which is still to be done starts without."""


class Inheritance(NamedTuple):
    """What the retry starts with."""

    steps: list[Step]
    answers: dict[str, Json]


def inheritance(old: RunRecord, steps: Sequence[Step], *, latest: bool) -> Inheritance:
    """With `latest`, an approval counts only for a call that will not be made again."""
    ended = what_ended(steps, old.traceback or "")
    kept = list(_without(ended, steps))
    answers = old.answers
    if latest:
        kept = list(_without_unused_approvals(kept))
        used = {f"i{span_id(old, step.key)}" for step in kept if (step.kind, step.name) == ("mark", "answered")}
        answers = {key: answer for key, answer in answers.items() if key in used or not _may_be_approval(answer)}
    kept = list(_with_call_order_mended(ended, kept))
    return Inheritance([*kept, *structure_marks(steps, kept)], answers)


def _without(ended: set[str], steps: Sequence[Step]) -> Iterator[Step]:
    results = {step.key: step for step in steps if step.kind == "result"}
    for step in steps:
        result = results.get(step.key)
        match step.kind:
            case "end":
                keep = False
            case "result":
                keep = step.key not in ended
            case "intent":  # A call that plainly failed is made again. One that was cut short stays in doubt.
                keep = step.key not in ended or _was_cut_short(results[step.key])
            case "mark":
                keep = step.name not in _TOLD_AGAIN or (result is not None and step.key not in ended)
            case "message":
                keep = not (step.message and step.message.incomplete)
            case "idempotent_intent":
                keep = step.key not in ended
            case _:
                keep = True
        if keep:
            yield step


def _was_cut_short(result: Step) -> bool:
    return result.error is not None and result.error.code in (TimedOut.code, OutcomeUnknown.code)


def _without_unused_approvals(steps: Sequence[Step]) -> Iterator[Step]:
    """An approval leaves the arguments that it was for, and a mark that it was answered."""
    made = {step.key for step in steps if step.kind in ("result", "intent")}
    for step in steps:
        name = step.key.rpartition("/")[2]
        if name == "approval":
            is_unused = parent_of(step.key) not in made
        else:
            is_question = name.partition(".")[0] == "ask"
            is_unused = (step.kind, step.name) == ("mark", "answered") and not is_question and step.key not in made
        if not is_unused:
            yield step


def _may_be_approval(answer: Json) -> bool:
    return isinstance(answer, bool) or (isinstance(answer, dict) and "approved" in answer)


def _with_call_order_mended(ended: set[str], steps: Sequence[Step]) -> Iterator[Step]:
    """A function's call that ended the run is open again. If it left nothing behind, mended code need not make it.

    Nor need the function make the calls that it began after that failure, as in an `except` block. Their results stand.
    """
    reopened = _with_enclosing(ended)
    with_work = _with_enclosing(step.key for step in steps if step.kind in ("result", "intent"))
    counts: Counter[str] = Counter()
    failing: set[str] = set()
    """The functions that have been given such a call's error."""
    begun_before: set[str] = set()
    for step in steps:
        if step.kind != "call_order":
            yield step
            continue
        mark = Mark(*step.value)
        call = f"{step.key}/{mark.call}"
        if step.key not in failing:
            begun_before.add(call)
        if mark.ended and call in reopened:
            failing.add(step.key)
        elif call in begun_before and (call not in reopened or call in with_work):
            yield step.replace(name=str(counts[step.key]))
            counts[step.key] += 1


def _with_enclosing(keys: Iterable[str]) -> set[str]:
    return {each for key in keys for each in (key, *enclosing(key))}
