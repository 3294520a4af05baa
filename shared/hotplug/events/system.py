"""Events that belong to no run, such as the registry's."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from functools import partial
from itertools import count
from secrets import randbelow

from hotplug.events.listeners import FAILED, ListenerDispatcher, mailboxes
from hotplug.events.redaction import masked
from hotplug.events.redactors import redacted, redactors
from hotplug.extensions.facade import Extensions
from hotplug.support.tasks import Tasks
from hotplug.types.base import Json, utc_now
from hotplug.types.errors import Problem
from hotplug.types.events import Event, Level, RunRef
from hotplug.types.ids import NO_RUN
from hotplug.types.revisions import RevisionInfo
from hotplug.types.rollouts import Rollout

_ACTIONS = {"added": "registered", "replaced": "replaced", "removed": "removed"}


class SystemEvents:
    """A source of such events. Its number stands where a run's events have their attempt, and makes ids unique."""

    def __init__(self, now: Callable[[], datetime] = utc_now, number: int = 1) -> None:
        self._now = now
        self._number = number
        self._seq = count(1)

    @classmethod
    def of_replica(cls) -> "SystemEvents":
        return cls(number=randbelow(2**48))

    def event(
        self, kind: str, component: str | None, revision: int, payload: dict[str, Json], level: Level = "info"
    ) -> Event:
        seq = next(self._seq)
        return Event(
            id=f"{NO_RUN}.{self._number}.{seq}",
            attempt=self._number,
            seq=seq,
            time=self._now(),
            kind=kind,
            level=level,
            component=component,
            revision=revision,
            run=RunRef(run_id=NO_RUN, root_run_id=NO_RUN),
            tags=(),
            metadata={},
            payload=masked(payload),
        )

    def committed(self, revision: RevisionInfo) -> list[Event]:
        events = [
            self.event(
                f"registry.component_{_ACTIONS[each.action]}", each.component, revision.live_number, {"keys": each.keys}
            )
            for each in revision.differences
        ]
        if rollout := revision.rollout_step:
            events.append(self._rollout_step(rollout, revision.author))
        return events

    def _rollout_step(self, rollout: Rollout, author: str | None) -> Event:
        step: str = rollout.state
        if rollout.state == "running":
            step = "started" if rollout.step == rollout.candidate_revision else "widened"
        payload = {
            "live": rollout.live_revision,
            "candidate": rollout.candidate_revision,
            "percent": rollout.percent,
            "reason": rollout.reason,
            "author": author,
        }
        level: Level = "warning" if step == "aborted" else "info"
        return self.event(f"registry.rollout_{step}", None, rollout.candidate_revision, payload, level)

    def refused(self, revision: int, problems: Sequence[Problem]) -> Event:
        listed = [problem.model_dump(mode="json", exclude_none=True) for problem in problems[:100]]
        return self.event("registry.validation_failed", None, revision, {"problems": listed}, "warning")


async def announce(pinned: Extensions, events: Sequence[Event]) -> None:
    """Gives such events to this process's listeners. One that never waits has heard them when this returns."""
    if mailboxes(pinned):
        dispatcher = ListenerDispatcher(pinned, partial(report_failure, pinned))
        await dispatcher.deliver([redacted(event, redactors(pinned)) for event in events])
        await dispatcher.wait_for_required()
        await dispatcher.aclose()


_FAILURES = SystemEvents.of_replica()
_REPORTING = Tasks()


def report_failure(
    pinned: Extensions,
    component: str,
    payload: dict[str, Json],
    publish: Callable[[Sequence[Event], Sequence[bytes]], Awaitable[None]] | None = None,
) -> None:
    """Tells of a listener's failure that no run's log can take."""
    event = redacted(_FAILURES.event(FAILED, component, pinned.revision, payload, "error"), redactors(pinned))

    async def tell() -> None:
        await ListenerDispatcher(pinned, lambda *failure: None).deliver([event])
        if publish:
            await publish([event], [event.encode()])

    _REPORTING.spawn(tell())
