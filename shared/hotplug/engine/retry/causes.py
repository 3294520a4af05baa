"""Tells the errors that ended a run from those that it handled.

It goes by the steps alone, and so works for the runs of every release. What shows that an error was handled depends
on what made the call: an agent, a graph's node or code.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from hotplug.engine.code.replay import Mark
from hotplug.engine.retry.keys import enclosing, parent_of
from hotplug.types.errors import InvalidOutput
from hotplug.types.steps import Step

_AGENTS_CALL = re.compile(r"/call\.\d+\.\d+(/[^/]+)?$")
"""The model is told of such a call's error, and goes on."""
_TRY = re.compile(r"/try\.\d+$|(/again\.\d+)?/model\.\d+(\.[^/]+)?$")
"""A node's try, or an agent's model call. Its error was handled if a later one in the same place went well."""
_ASKED_AGAIN = re.compile(r"/again\.\d+$")
"""Part of the `ctx.model` call above it, whose own result is only the first answer."""
_PART_OF_CALL = re.compile(r"/(again\.\d+|expiry)$")
"""Where a call in code keeps an error below its own key."""
_ANSWER = re.compile(r"/(model\.\d+(\.[^/]+)?|again\.\d+)$")


def what_ended(steps: Sequence[Step], traceback: str = "") -> set[str]:
    """The keys of the results that ended the run: the errors that nothing handled, from the root down."""
    results = {step.key: step for step in steps if step.kind == "result"}
    in_code = _calls_in_code(steps, traceback)
    recovered = {step.key for step in steps if (step.kind, step.name) == ("mark", "route.on_error")}
    tried_again = _tried_again(results)

    def was_handled(key: str) -> bool:
        if key in in_code:
            return not in_code[key]
        return key in tried_again or _AGENTS_CALL.search(key) is not None

    unhandled = {key for key, step in results.items() if step.error and not was_handled(key)}
    harmless = (results.keys() - unhandled) | recovered
    ended = {key for key in unhandled if harmless.isdisjoint(enclosing(_ASKED_AGAIN.sub("", key)))}
    return ended | _unfit_answers(results, ended)


def _tried_again(results: dict[str, Step]) -> set[str]:
    found: set[str] = set()
    went_well: set[str] = set()
    for key, step in reversed(results.items()):
        place, is_try = _TRY.subn("", key)
        if is_try and step.error is None:
            went_well.add(place)
        elif is_try and place in went_well:
            found.add(key)
    return found


def _calls_in_code(steps: Sequence[Step], traceback: str) -> dict[str, bool]:
    """For each failed call that a function made, whether the function ended with its error."""
    rounds: defaultdict[str, list[list[Step]]] = defaultdict(list)
    """Each function's failed calls. A round ends when the function starts another call."""
    verdicts: dict[str, bool] = {}
    for step in steps:
        if step.kind == "call_order" and not Mark(*step.value).ended:
            rounds[step.key].append([])
        elif step.kind == "result" and step.error:
            if (function := parent_of(_PART_OF_CALL.sub("", step.key))) in rounds:
                rounds[function][-1].append(step)
                verdicts[step.key] = False
            verdicts |= dict.fromkeys(_raised(step, rounds.get(step.key, []), traceback), True)
    for function in _stopped_between_calls(steps):  # Nothing shows that it would have handled its last errors.
        verdicts |= {step.key: True for step in rounds[function][-1]}
    return verdicts


def _stopped_between_calls(steps: Sequence[Step]) -> list[str]:
    """The functions that were stopped, as by a cancel, while none of their calls was in progress."""
    finished = {step.key for step in steps if step.kind == "result"}
    open_calls: defaultdict[str, set[str]] = defaultdict(set)
    for step in steps:
        if step.kind != "call_order" or step.key in finished:
            continue
        mark = Mark(*step.value)
        call = f"{step.key}/{mark.call}"
        if mark.ended or call in finished:
            open_calls[step.key].discard(call)
        else:
            open_calls[step.key].add(call)
    return [function for function, calls in open_calls.items() if not calls]


def _raised(function: Step, rounds: list[list[Step]], traceback: str) -> list[str]:
    """The call whose error a failed function raised, and those that failed along with it, as under `gather`."""
    assert function.error
    for failed in reversed(rounds):
        errors = [(step.key, step.error) for step in failed if step.error]
        for at, (_, error) in enumerate(errors):
            is_quoted = error.message in function.error.message or error.message in traceback
            if is_quoted or (failed is rounds[-1] and error.code == function.error.code):
                return [key for key, _ in errors[at:]]
    return []


def _unfit_answers(results: dict[str, Step], ended: set[str]) -> set[str]:
    """A model's last answer is no error itself, but ends the agent if it does not fit the schema either."""
    unfit = {key for key in ended if (error := results[key].error) and error.code == InvalidOutput.code}
    if not unfit:
        return set()
    last_below: dict[str, str] = {}
    for key in results:
        last_below |= dict.fromkeys(unfit.intersection(enclosing(key)), key)
    return {key for key in last_below.values() if _ANSWER.search(key)}
