"""The stream in which each worker keeps its count of a rollout's runs, so that the count outlives every process."""

import asyncio

from hotplug.nats.connection import NatsConnection
from hotplug.nats.jetstream import stream_state
from hotplug.types.rollouts import Rollout, Tallies

TALLIED = "tallied"
"""Tells the registries that a worker has stored its tallies."""
EARLIER = "earlier"
"""Stands in a worker's place for the runs from before the rollout, which only one need count."""


def _subject(nats: NatsConnection, rollout: Rollout, counter: str) -> str:
    return nats.names.subject(f"tally.{rollout.id}.{counter}")


async def put(nats: NatsConnection, rollout: Rollout, counter: str, tallies: Tallies) -> None:
    """Replaces what that counter had stored."""
    await nats.store(_subject(nats, rollout, counter), tallies.encode())
    await nats.publish(nats.names.internal(TALLIED), b"")


async def has(nats: NatsConnection, rollout: Rollout, counter: str) -> bool:
    return await nats.stored("tally", last_by_subj=_subject(nats, rollout, counter)) is not None


async def total(nats: NatsConnection, rollout: Rollout) -> Tallies:
    state = await stream_state(nats, "tally", {"subjects_filter": _subject(nats, rollout, "*")})
    reading = (nats.stored("tally", last_by_subj=subject) for subject in state.get("subjects") or ())
    tallies = Tallies()
    for stored in await asyncio.gather(*reading):
        if stored:
            tallies.add(Tallies.decode(stored.data))
    return tallies
