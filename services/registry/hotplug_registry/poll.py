"""Prepare: every live runtime and publisher builds and checks a proposal, and gives its verdict."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from hotplug.data.base import Json, Record
from hotplug.data.errors import ChangeRefused, HotplugError, Problem, Unavailable
from hotplug.data.revisions import Replica, Verdict
from hotplug.hosting import presence
from hotplug.hosting.voting import Prepare, Settle
from hotplug.transport.requester import ask
from hotplug.transport.wire import Silence, Wire, patiently

_SPLIT = "It does not reach the same data or model as on the other replicas. Give them all the same settings."


async def poll(wire: Wire, prepare: Prepare) -> list[Verdict]:
    """Replicas that start meanwhile are asked too. One whose heartbeat stops no longer counts."""
    verdicts: dict[str, Verdict | None] = {}
    while waiting := [each for each in await _voters(wire) if each.id not in verdicts]:
        answers = await asyncio.gather(*(_verdict(wire, replica, prepare) for replica in waiting))
        verdicts |= {replica.id: answer for replica, answer in zip(waiting, answers, strict=True)}
    return [verdict for verdict in verdicts.values() if verdict]


async def _voters(wire: Wire) -> list[Replica]:
    replicas = await patiently(lambda: presence.replicas(wire), 10)
    if await _was_unsettled(wire):
        return await _voters(wire)
    return [each for each in replicas if each.service in ("runtime", "publisher") and not each.stopping]


async def _was_unsettled(wire: Wire) -> bool:
    """Waits for replicas that may be slower to reconnect, and says whether it had to."""
    if wait := wire.connection.unsettled_for:
        await asyncio.sleep(wait)
    return wait > 0


async def _verdict(wire: Wire, replica: Replica, prepare: Prepare) -> Verdict | None:
    seconds = 2 * wire.settings.prepare_timeout
    asking = asyncio.create_task(_ask(wire, replica, prepare))
    try:
        async with asyncio.timeout(seconds):
            while not (await asyncio.wait([asking], timeout=wire.settings.ack_wait / 8))[0]:
                latest = await patiently(lambda: presence.find(wire, replica.id))
                if (latest is None or latest.stopping) and not await _was_unsettled(wire):
                    return None
        return asking.result()
    except TimeoutError:
        problem = ChangeRefused.problem(f"It is alive, but gave no verdict within {seconds:g} s.")
    except HotplugError as error:
        problem = ChangeRefused.problem(f"It could not take the request. {error.message}")
    finally:
        asking.cancel()
    return Verdict(replica=replica.id, service=replica.service, problems=(problem,))


async def _ask(wire: Wire, replica: Replica, prepare: Prepare) -> Verdict:
    """A request or its answer may be lost, but a large change is slow to send, so the waits grow."""
    timeout, task = 2, asyncio.current_task()
    while task and not task.cancelling():  # nats-py can swallow a cancellation.
        try:
            return await ask(wire, wire.names.of_replica(replica.id, "prepare"), prepare, Verdict, timeout)
        except Silence:
            timeout *= 2
        except Unavailable:
            await asyncio.sleep(0.1)
    raise asyncio.CancelledError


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
    passable = any(not verdict.problems for verdict in runtimes)
    hint = " (Other replicas agreed. --force would leave this one unready.)" if passable else ""
    problems = [
        each.but(replica=verdict.replica, message=each.message + hint)
        for verdict in verdicts
        for each in (() if passable and force else verdict.problems)
    ]
    descriptors: dict[str, Json] = {}
    for verdict in verdicts:
        for component, descriptor in verdict.descriptors.items():
            if descriptors.setdefault(component, descriptor).get("identity") != descriptor.get("identity"):
                problems.append(
                    Problem(code=ChangeRefused.code, message=_SPLIT, component=component, replica=verdict.replica)
                )
    return descriptors, _merged(problems)


def _merged(problems: list[Problem]) -> list[Problem]:
    """The same problem on several replicas is listed once, with all of their names."""
    replicas: dict[Problem, list[str]] = {}
    for problem in problems:
        replicas.setdefault(problem.but(replica=None), []).append(problem.replica or "")
    return [problem.but(replica=", ".join(names)) for problem, names in replicas.items()]
