"""Prepare: every live runtime and publisher builds and checks a proposal, and gives its verdict."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from hotplug.data.base import Json, Record
from hotplug.data.errors import ChangeRefused, DataLoss, Problem, Unavailable
from hotplug.data.revisions import Replica, Verdict
from hotplug.transport import presence
from hotplug.transport.follower import Prepare, Settle
from hotplug.transport.requester import ask
from hotplug.transport.wire import NoResponders, Wire, patiently


async def poll(wire: Wire, prepare: Prepare) -> list[Verdict]:
    """Replicas that start meanwhile are asked too. One whose heartbeat stops no longer counts."""
    verdicts: dict[str, Verdict | None] = {}
    while waiting := [each for each in await _voters(wire) if each.id not in verdicts]:
        answers = await asyncio.gather(*(_verdict(wire, replica, prepare) for replica in waiting))
        verdicts |= {replica.id: answer for replica, answer in zip(waiting, answers, strict=True)}
    return [verdict for verdict in verdicts.values() if verdict]


async def _voters(wire: Wire) -> list[Replica]:
    replicas = await patiently(lambda: presence.replicas(wire), 10)
    return [each for each in replicas if each.service in ("runtime", "publisher") and not each.stopping]


async def _verdict(wire: Wire, replica: Replica, prepare: Prepare) -> Verdict | None:
    seconds = 2 * wire.settings.prepare_timeout
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while True:
                try:
                    return await ask(wire, wire.names.of_replica(replica.id, "prepare"), prepare, Verdict, timeout=1)
                except NoResponders:
                    await asyncio.sleep(0.1)
                except Unavailable:
                    pass
                latest = await patiently(lambda: presence.find(wire, replica.id))
                if latest is None or latest.stopping:
                    return None
    silent = ChangeRefused.problem(f"It is alive, but gave no verdict within {seconds:g} s.")
    return Verdict(replica=replica.id, service=replica.service, problems=(silent,))


async def settle(wire: Wire, proposal: str, verdicts: Sequence[Verdict]) -> None:
    """Hurries the replicas along. One that misses this catches up at its next heartbeat or its next invoke."""

    async def tell(replica: str) -> None:
        with suppress(Unavailable):
            await ask(wire, wire.names.of_replica(replica, "settle"), Settle(proposal=proposal), Record, timeout=2)

    await asyncio.gather(*(tell(verdict.replica) for verdict in verdicts))


def tally(verdicts: Sequence[Verdict], *, force: bool) -> tuple[dict[str, Json], list[Problem]]:
    """The descriptors, and the problems that stand in the change's way."""
    runtimes = [verdict for verdict in verdicts if verdict.service == "runtime"]
    if not runtimes:
        return {}, [ChangeRefused.problem("No runtime is live to check the change. Start one: hotplug serve runtime.")]
    passable = force and any(not _faults(verdict) for verdict in runtimes)
    counted = [verdict for verdict in verdicts if not (passable and _faults(verdict))]
    problems = _merged(
        [each.model_copy(update={"replica": verdict.replica}) for verdict in counted for each in verdict.problems]
    )
    descriptors: dict[str, Json] = {}
    for verdict in counted:
        for component, descriptor in verdict.descriptors.items():
            if descriptors.setdefault(component, descriptor).get("identity") != descriptor.get("identity"):
                message = "The replicas do not reach the same data or model through it. Give them the same settings."
                problems.append(
                    ChangeRefused.problem(message, component).model_copy(update={"replica": verdict.replica})
                )
    return descriptors, problems


def _faults(verdict: Verdict) -> bool:
    """Data that would be lost is no sickness of a replica, and `force` does not pass it."""
    return any(problem.code != DataLoss.code for problem in verdict.problems)


def _merged(problems: list[Problem]) -> list[Problem]:
    """The same problem on several replicas is listed once, with all of their names."""
    replicas: dict[Problem, list[str]] = {}
    for problem in problems:
        replicas.setdefault(problem.model_copy(update={"replica": None}), []).append(problem.replica or "")
    return [problem.model_copy(update={"replica": ", ".join(names)}) for problem, names in replicas.items()]
