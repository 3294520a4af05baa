"""Gives a backtest's run what its case has recorded: the results of calls, people's answers, and signals."""

from collections import defaultdict, deque
from collections.abc import Collection
from copy import deepcopy

from hotplug.backtest.recording import identity_of, step_call
from hotplug.engine.effects import Work, digest_of
from hotplug.engine.scope import Scope
from hotplug.types.backtests import Case, RecordedQuestion, RecordedSignal
from hotplug.types.base import Json
from hotplug.types.errors import Unrecorded
from hotplug.types.evaluation import RecordedCall
from hotplug.types.messages import ToolCall, ToolDescriptor


class CasePlayback:
    """See `Playback`. What was recorded several times is played back in the order in which it happened."""

    def __init__(self, case: Case) -> None:
        self.unapproved: set[str] = set()
        """The ids of calls that nobody approved. They may get a recorded result, but never run."""
        self._calls: defaultdict[tuple[str, str, str], deque[RecordedCall]] = defaultdict(deque)
        for call in case.outcome.calls:
            if call.finished:
                self._calls[identity_of(call)].append(call)
        self._questions: defaultdict[str, deque[RecordedQuestion]] = defaultdict(deque)
        for question in case.questions:
            self._questions[digest_of(question.payload)].append(question)
        self._asked: dict[str, RecordedQuestion] = {}
        self._signals = sorted(case.signals, key=lambda signal: signal.sent)

    async def tool(self, scope: Scope, descriptor: ToolDescriptor, call: ToolCall, work: Work) -> Json:
        """A call that is made more often than it was gets its last result again."""
        if recorded := self._calls["tool", call.name, digest_of(call.arguments)]:
            return _result_of(recorded.popleft() if len(recorded) > 1 else recorded[0])
        if descriptor.read_only and call.id not in self.unapproved:
            return await work()
        cause = "nobody approved it" if descriptor.read_only else "the tool is not read_only"
        error = Unrecorded(f"The run made no call of {call.name} with these arguments, and {cause}.")
        return await scope.abort_run(error.info)

    async def step(self, scope: Scope, work: Work, *, read_only: bool) -> Json:
        step = step_call(scope.key)
        assert step
        if recorded := self._calls[identity_of(step)]:
            return _result_of(recorded.popleft())
        if read_only:
            return await work()
        error = Unrecorded(f"The run has no further result of the step {step.name}, which is not read_only.")
        return await scope.abort_run(error.info)

    def question(self, interrupt_id: str, payload: Json) -> RecordedQuestion | None:
        """What came of the same question then, if it was asked."""
        if interrupt_id not in self._asked and (recorded := self._questions[digest_of(payload)]):
            self._asked[interrupt_id] = recorded.popleft()
        return self._asked.get(interrupt_id)

    def next_signal(self, names: Collection[str]) -> RecordedSignal | None:
        """The earliest that has one of these names, and has not been delivered."""
        return next((signal for signal in self._signals if signal.name in names), None)

    def note_delivered(self, signal: RecordedSignal) -> None:
        self._signals.remove(signal)


def _result_of(call: RecordedCall) -> Json:
    if call.error:
        raise call.error.exception()
    return deepcopy(call.output)
