"""What the registry can tell: components, history, the fleet's status, and dead letters."""

import asyncio
from bisect import bisect_right

from hotplug.data import requests
from hotplug.data.base import Json
from hotplug.data.revisions import FleetStatus, Replica, Revision
from hotplug.data.specs import Descriptor
from hotplug.hosting import presence
from hotplug.registry import discovery
from hotplug.transport import api, outbox, parcels, refusals
from hotplug.transport.jetstream import backlog, stream_state
from hotplug.transport.names import RUNTIMES
from hotplug.transport.wire import Wire
from hotplug_registry.head import Head


class Queries:
    def __init__(self, wire: Wire, head: Head) -> None:
        self._wire = wire
        self._head = head
        self._listed: tuple[Revision, str | None, list[str]] | None = None
        """The last list's revision, kind and ids, so that its pages share one sort."""

    async def components(self, request: requests.ListComponents) -> api.Components:
        head = await self._head.read()
        if not (self._listed and self._listed[0] is head and self._listed[1] == request.kind):
            self._listed = head, request.kind, discovery.listed(head, request.kind)
        ids = self._listed[2]
        start = bisect_right(ids, request.after or "")
        page = ids[start : start + min(request.limit, requests.LARGEST_PAGE)]
        following = page[-1] if start + len(page) < len(ids) else None
        return api.Components(components=discovery.descriptors(head, page), revision=head.number, next=following)

    async def component(self, request: requests.OfComponent) -> Descriptor:
        return discovery.find(await self._head.read(), request.id)

    async def history(self, request: requests.History) -> api.Revisions:
        numbers = _newest((await self._head.read()).number, request)
        return api.Revisions(
            revisions=[found for number in numbers if (found := await self._head.log.after(number - 1))]
        )

    async def status(self, request: requests.Nothing) -> FleetStatus:
        head = await self._head.read()
        names = outbox.publishers(head.entries)
        replicas = await presence.replicas(self._wire)
        (queued, in_flight), dead = await asyncio.gather(
            backlog(self._wire, "invoke", RUNTIMES), stream_state(self._wire, "dead")
        )
        publishers = await asyncio.gather(*(self._publisher(name, replicas) for name in names))
        return FleetStatus(
            revision=head.number,
            locked=head.locked,
            replicas=tuple(replicas),
            queued=queued,
            in_flight=in_flight,
            dead_letters=dead["messages"],
            publishers=dict(zip(names, publishers, strict=True)),
        )

    async def _publisher(self, name: str, replicas: list[Replica]) -> dict[str, Json]:
        notices, (refused, last) = await asyncio.gather(
            backlog(self._wire, "outbox", name), refusals.kept(self._wire, name)
        )
        problems = [each.details.get("failing", {}).get(name) for each in replicas if each.service == "publisher"]
        return {
            "lag": sum(notices),
            "refused": refused,
            "last_refusal": last and f"{last.event_id} ({last.kind}): {last.reason}",
            "problem": next(filter(None, problems), None) if problems else "No publisher service is running.",
        }

    async def dead_letters(self, request: requests.History) -> api.DeadLetters:
        letters = []
        for seq in _newest((await stream_state(self._wire, "dead"))["last_seq"], request):
            if (found := await self._wire.stored("dead", seq=seq)) is None:
                break
            letter = api.DeadLetter.model_validate_json(await parcels.unpack(self._wire, "input", found.data))
            letters.append(letter.but(seq=seq, body=letter.body[:2000]))
        return api.DeadLetters(dead_letters=letters)


def _newest(last: int, request: requests.History) -> range:
    first = min(last, (request.before or last + 1) - 1)
    return range(first, 0, -1)[: min(request.limit, requests.LARGEST_PAGE)]
