"""A change, from request to commit: validate, prepare on every replica, append to the log."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from secrets import token_hex
from typing import NamedTuple

from hotplug.code.pins import Pins, Say, new_pins
from hotplug.code.requirements import requirements_of
from hotplug.events.system import SystemEvents
from hotplug.nats import outbox
from hotplug.nats.connection import retry
from hotplug.nats.trials import put_trial
from hotplug.registry import discovery, rollouts, safety
from hotplug.registry.changes import Proposal, propose, starting_point, with_rollback_target
from hotplug.registry.edits import edits_of
from hotplug.registry.entries import type_of
from hotplug.registry.validation import Validator
from hotplug.service.prepare_handler import Prepare
from hotplug.service.service import Service
from hotplug.types.backtests import Trial
from hotplug.types.base import utc_now
from hotplug.types.errors import HotplugError, Unavailable
from hotplug.types.events import Event
from hotplug.types.revisions import Applied, Change, PrepareResult, Revision, RevisionInfo
from hotplug_registry.callers import Callers
from hotplug_registry.head import Head
from hotplug_registry.prepare import combine, prepare_all, send_outcome

log = logging.getLogger(__name__)


def _events_of(revision: RevisionInfo) -> list[Event]:
    """Their ids follow from the revision alone, so that a reader can tell a repeat."""
    time = revision.time or utc_now()
    return SystemEvents(lambda: time, revision.number).committed(revision)


class _InProgress(NamedTuple):
    """A change that this replica is carrying out, or has queued."""

    outcome: asyncio.Task[Applied | HotplugError]
    callers: Callers


class ChangeCoordinator:
    """Carries out changes, one at a time in this replica.

    Replicas of the registry need no lock between them: the commit is a compare-and-set, and the loser starts again.
    """

    def __init__(self, service: Service, head: Head, validator: Validator) -> None:
        self._service = service
        self._nats = service.nats
        self._head = head
        self._validator = validator
        self._system_events = SystemEvents.of_replica()
        self._one_at_a_time = asyncio.Lock()
        self._in_progress: dict[str, _InProgress] = {}

    async def change(self, change: Change) -> Applied:
        """A request that is repeated while its change is in progress waits for the same outcome."""
        key = change.id or token_hex(8)
        if key not in self._in_progress:
            callers = Callers()
            task = self._service.tasks.spawn(self._outcome(change.replace(id=key), callers))
            task.add_done_callback(lambda _: self._in_progress.pop(key))
            self._in_progress[key] = _InProgress(task, callers)
        in_progress = self._in_progress[key]
        with in_progress.callers.waiting():
            outcome = await asyncio.shield(in_progress.outcome)
        if isinstance(outcome, HotplugError):
            raise outcome
        with suppress(Unavailable):  # The change stands all the same.
            return outcome.replace(edits=await edits_of(outcome.differences, self._head.log.bundles.get))
        return outcome

    async def finish(self) -> None:
        if outcomes := [each.outcome for each in self._in_progress.values()]:
            await asyncio.wait(outcomes, timeout=self._service.settings.grace)

    async def _outcome(self, change: Change, callers: Callers) -> Applied | HotplugError:
        async with self._one_at_a_time:
            try:
                while True:
                    applied = await retry(partial(self._try, change, callers), 15)
                    if applied is not None:
                        return applied
                    log.info("Another change came first; validating again")
            except HotplugError as error:
                if error.problems:
                    await self._announce([self._system_events.refused(self._head.known.number, error.problems)])
                return error

    async def _try(self, change: Change, callers: Callers) -> Applied | None:
        """None if the log moved meanwhile."""
        base = await self._head.read()
        if done := await self._committed_already(change, base):
            return done
        await callers.require_one()
        rollouts.check_allowed(base, change)
        change = await with_rollback_target(base, change, self._head.log.get)
        say = partial(self._say, change)
        proposal, pins = await self._propose(base, change, say)
        if proposal.is_empty:
            return proposal.not_committed()
        prepare = Prepare(
            proposal=token_hex(8), base=base.number, differences=proposal.differences, examine=proposal.to_examine
        )

        async def ask_replicas() -> list[PrepareResult]:
            progress = say if pins else None  # Only an install of packages is slow enough to need progress lines.
            return await prepare_all(self._nats, prepare, progress) if proposal.differences else []

        results = await ask_replicas()
        try:
            while True:
                if await self._head.log.after(base.number):
                    return None
                # A freeze during the waits above drops the callers, so they are counted after those waits.
                if callers.someone_waits.is_set():
                    break
                await callers.require_one()
                results = await ask_replicas()  # A replica may have started during that wait.
            revision = self._revision(proposal, results)
            if not change.dry_run and not await self._commit(revision):
                return None
        finally:
            await asyncio.gather(send_outcome(self._nats, prepare.proposal, results), self._service.beat())
        return proposal.outcome(revision).replace(verdicts=tuple(result.replace(descriptors={}) for result in results))

    async def trial(self, change: Change) -> Trial:
        """Validates a change and stores what it would make, apart from the log. No replica is asked or told."""
        proposal, _ = await self._propose(await self._head.read(), change, partial(self._say, change))
        return Trial(id=await put_trial(self._head.log.bundles, proposal.entries))

    async def _propose(self, base: Revision, change: Change, say: Say) -> tuple[Proposal, Pins | None]:
        """What a change would make of `base`, and the new pins in that, if its requirements need any."""
        start = await starting_point(base, change, self._head.log.get)
        proposal = propose(self._validator, base, change, start)
        if pins := await self._pin(proposal, say):
            proposal = propose(self._validator, base, change, start, pins.as_entry_value())
        return proposal, pins

    async def _pin(self, proposal: Proposal, say: Say) -> Pins | None:
        """Only a change that brings requirements can get new pins, so a rollback or a removal never needs the index."""
        if proposal.change.validate_only or not requirements_of(proposal.change.put):
            return None
        bundles = self._head.log.bundles
        pins = await new_pins(proposal.entries, self._service.settings, bundles.get, say)
        if pins:
            await bundles.put(pins.as_bundle())
        return pins

    async def _say(self, change: Change, line: str) -> None:
        if change.progress_to:
            await self._nats.publish(change.progress_to, line.encode())

    async def _committed_already(self, change: Change, base: Revision) -> Applied | None:
        """Whoever committed it may have died before its events were out, so they are sent again."""
        number = base.recent_changes.get(change.id or "")
        found = await self._head.log.after(number - 1) if number else None
        if found is None:
            return None
        await self._announce(_events_of(found))
        return Applied.of(found)

    def _revision(self, proposal: Proposal, results: list[PrepareResult]) -> Revision:
        if not proposal.differences:
            return proposal.revision({})
        descriptors, problems = combine(results, force=proposal.change.force)
        if not (proposal.change.abandon_data or proposal.change.migration):
            problems += safety.stale(results)
        for component in proposal.changed - proposal.removed - descriptors.keys():
            if component.startswith("event_publisher:"):  # No publisher is up yet. It waits for one, with its events.
                entry = proposal.entries[component]
                spec = self._validator.spec(component, entry)
                descriptors[component] = discovery.descriptor_of(component, type_of(component, entry), spec)
        return proposal.revision(descriptors, problems)

    async def _commit(self, revision: Revision) -> bool:
        added = {each.component: each.after for each in revision.differences if each.before is None and each.after}
        await outbox.open_consumers(self._nats, outbox.publishers(added))
        if not await self._head.log.append(revision):
            return False
        self._head.known = revision
        log.info("Committed revision %d with %d differences", revision.number, len(revision.differences))
        await self._announce(_events_of(revision))
        removed = {each.component: each.before for each in revision.differences if each.before and each.after is None}
        for name in outbox.publishers(removed):
            with suppress(Unavailable):
                if name not in outbox.publishers((await self._head.read()).entries):  # It may have been added again.
                    await outbox.close_consumer(self._nats, name)
        return True

    async def _announce(self, events: list[Event]) -> None:
        try:
            await outbox.announce(self._nats, events)
        except Unavailable as error:
            log.warning("Registry events were not published. %s", error.message)
