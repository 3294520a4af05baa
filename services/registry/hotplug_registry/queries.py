"""What the registry can tell: components, history, differences, the fleet's status, and dead letters."""

import asyncio
from collections.abc import Sequence

from hotplug.manifest.export import Export, export
from hotplug.nats import api, dead_letters, outbox, queue, refusals, storage, tallies
from hotplug.nats.connection import NatsConnection
from hotplug.nats.jetstream import backlog, stream_state
from hotplug.registry import discovery
from hotplug.registry.changes import revision_named
from hotplug.registry.diff import DiffRequest, diff
from hotplug.registry.edits import with_edits
from hotplug.registry.rollouts import NO_ROLLOUT
from hotplug.registry.validation import Validator
from hotplug.rollout.report import report_of
from hotplug.service import presence
from hotplug.support.paging import page_of
from hotplug.types import requests
from hotplug.types.base import Json, encode_quickly
from hotplug.types.errors import NotFound, Unavailable
from hotplug.types.gates import GateStatus
from hotplug.types.ids import kind_of, name_of
from hotplug.types.revisions import Diff, FleetStatus, Replica
from hotplug.types.rollouts import RolloutReport
from hotplug.types.specs import Descriptor
from hotplug_registry.head import Head


class Queries:
    """The handlers of the registry's requests that change nothing."""

    def __init__(self, nats: NatsConnection, head: Head, validator: Validator) -> None:
        self._nats = nats
        self._head = head
        self._validator = validator
        self._storage = storage.Storage(nats)
        self._listing = discovery.Listing(head.known)

    async def components(self, request: requests.ListComponents) -> bytes:
        """An `api.Components`, put together from descriptors that are encoded once for each revision."""
        head = await self._head.read()
        listing = self._listing = self._listing.of(head)
        page, following = page_of(listing.ids(request.kind), request.after, min(request.limit, requests.MAX_PAGE_SIZE))
        return encode_quickly({"components": listing.encoded(page), "revision": head.live_number, "next": following})

    async def component(self, request: requests.ComponentRequest) -> Descriptor:
        return discovery.find(await self._head.read(), request.id)

    async def history(self, request: requests.History) -> api.Revisions:
        log = self._head.log
        revisions = []
        for number in _newest((await self._head.read()).number, request):
            if found := await log.after(number - 1):
                revisions.append(await with_edits(found, log.bundles.get))
        return api.Revisions(revisions=revisions)

    async def diff(self, request: DiffRequest) -> Diff:
        log = self._head.log
        return await diff(request, await self._head.read(), self._validator, log.get, log.bundles.get)

    async def export(self, request: requests.ExportRevision) -> Export:
        log = self._head.log
        revision = await revision_named(request.revision, await self._head.read(), log.get)
        return await export(revision, (await log.get(0)).entries, log.bundles.get)

    async def rollout(self, request: requests.EmptyRequest) -> RolloutReport:
        rollout = (await self._head.read()).rollout
        if rollout is None:
            raise NotFound(NO_ROLLOUT)
        return report_of(rollout, await tallies.total(self._nats, rollout))

    async def status(self, request: requests.EmptyRequest) -> FleetStatus:
        head = await self._head.read()
        names = outbox.publishers(head.entries)
        try:
            replicas = await presence.all_live_replicas(self._nats)
            nats_is_steady = True
        except Unavailable:
            replicas = await presence.replicas(self._nats)
            nats_is_steady = False
        runs, dead = await asyncio.gather(queue.backlog(self._nats), stream_state(self._nats, "dead"))
        has_all_replicas = nats_is_steady and runs.has_no_runtime_but({each.id for each in replicas})
        publishers = await asyncio.gather(*(self._publisher(name, replicas) for name in names))
        providers = {name_of(each): entry for each, entry in head.entries.items() if kind_of(each) == "chat_provider"}
        shortages = [runs.shortage, storage.SHORTAGE if await self._storage.is_short() else None]
        return FleetStatus(
            revision=head.live_number,
            rollout=head.running_rollout,
            locked=head.locked,
            migration=head.migration.id if head.migration else None,
            replicas=tuple(replicas),
            may_lack_replicas=not has_all_replicas,
            queued=runs.queued,
            in_flight=runs.running,
            waiting=runs.parked,
            dead_letters=dead["messages"],
            shortages=tuple(filter(None, shortages)),
            publishers=dict(zip(names, publishers, strict=True)),
            providers=dict.fromkeys(providers, GateStatus()) | runs.providers,
            rate_limits={name: entry["rate_limit"] for name, entry in providers.items() if entry.get("rate_limit")},
        )

    async def _publisher(self, name: str, replicas: list[Replica]) -> dict[str, Json]:
        notices, (refused, last) = await asyncio.gather(
            backlog(self._nats, "outbox", name), refusals.kept(self._nats, name)
        )
        problems = [each.details.get("failing", {}).get(name) for each in replicas if each.service == "publisher"]
        return {
            "lag": sum(notices),
            "refused": refused,
            "last_refusal": last and f"{last.event_id} ({last.kind}): {last.reason}",
            "problem": next(filter(None, problems), None) if problems else "No publisher service is running.",
        }

    async def dead_letters(self, request: requests.History) -> api.DeadLetters:
        letters = await dead_letters.newest(self._nats, request.before, min(request.limit, requests.MAX_PAGE_SIZE))
        return api.DeadLetters(dead_letters=letters)


def _newest(last: int, request: requests.History) -> Sequence[int]:
    """A page of the numbers from `last` down to 1."""
    limit = min(request.limit, requests.MAX_PAGE_SIZE)
    page, _ = page_of(range(1, last + 1), request.before or None, limit, descending=True)
    return page
