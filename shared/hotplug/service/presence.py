"""Which replicas are alive: each keeps a heartbeat in a stream that forgets it after the ack wait."""

import asyncio

from hotplug.nats import jetstream
from hotplug.nats.connection import BRIEF, NatsConnection
from hotplug.types.errors import Unavailable
from hotplug.types.revisions import Replica


def _subject(nats: NatsConnection, replica: str) -> str:
    return nats.names.subject(f"replica.{replica}")


async def beat(nats: NatsConnection, replica: Replica) -> None:
    """It waits only briefly for an answer, so that after a lost heartbeat the next is still in time."""
    timeout = min(BRIEF, nats.settings.ack_wait / 4)
    await nats.store(_subject(nats, replica.id), replica.encode(), timeout=timeout)
    nats.monitor.note_heartbeat()


async def leave(nats: NatsConnection, replica: str) -> None:
    await jetstream.purge(nats, "replica", _subject(nats, replica))


async def find(nats: NatsConnection, replica: str) -> Replica | None:
    found = await nats.stored("replica", last_by_subj=_subject(nats, replica))
    return Replica.model_validate_json(found.data) if found else None


async def replicas(nats: NatsConnection) -> list[Replica]:
    # NATS 2.9 crashes if it is asked for the subjects of a stream that it is just creating.
    if not (await jetstream.stream_state(nats, "replica"))["messages"]:
        return []
    state = await jetstream.stream_state(nats, "replica", {"subjects_filter": _subject(nats, "*")})
    ids = sorted(subject.rpartition(".")[2] for subject in state.get("subjects") or ())
    return [replica for replica in await asyncio.gather(*(find(nats, each) for each in ids)) if replica]


async def all_live_replicas(nats: NatsConnection) -> list[Replica]:
    """Like `replicas`, but it raises `Unavailable` if an outage or a stall of NATS may have hidden one."""
    trusted_before = nats.monitor.trusts_heartbeats
    found = await replicas(nats)
    if trusted_before and nats.monitor.trusts_heartbeats:
        return found
    raise Unavailable(
        "NATS has not been storing heartbeats steadily, so it is not known which replicas are live. "
        "Check the load on NATS, or raise HOTPLUG_ACK_WAIT."
    )
