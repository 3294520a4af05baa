"""Which replicas are alive: each keeps a heartbeat in a stream that forgets it after the ack wait."""

import asyncio

from hotplug.data.revisions import Replica
from hotplug.transport import jetstream
from hotplug.transport.wire import Wire


def _subject(wire: Wire, replica: str) -> str:
    return wire.names.subject(f"replica.{replica}")


async def beat(wire: Wire, replica: Replica) -> None:
    await wire.store(_subject(wire, replica.id), replica.encode())


async def leave(wire: Wire, replica: str) -> None:
    await jetstream.purge(wire, "replica", _subject(wire, replica))


async def find(wire: Wire, replica: str) -> Replica | None:
    found = await wire.stored("replica", last_by_subj=_subject(wire, replica))
    return Replica.model_validate_json(found.data) if found else None


async def replicas(wire: Wire) -> list[Replica]:
    state = await jetstream.stream_state(wire, "replica", {"subjects_filter": _subject(wire, "*")})
    ids = sorted(subject.rpartition(".")[2] for subject in state.get("subjects") or ())
    return [replica for replica in await asyncio.gather(*(find(wire, each) for each in ids)) if replica]
