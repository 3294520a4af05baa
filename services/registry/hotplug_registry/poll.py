"""Prepare: every live runtime and publisher builds and checks a proposal, and gives its verdict."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from hotplug.nats.connection import NatsConnection, Silence, retry
from hotplug.nats.requester import ask
from hotplug.service import presence
from hotplug.service.prepare_handler import ChangeOutcome, Prepare
from hotplug.types.base import Json, Record
from hotplug.types.errors import ChangeRefused, HotplugError, Problem, Unavailable
from hotplug.types.revisions import PrepareResult, Replica

_SPLIT = "It does not reach the same data or model as on the other replicas. Give them all the same settings."


async def poll(nats: NatsConnection, prepare: Prepare) -> list[PrepareResult]:
    """Replicas that start meanwhile are asked too. One whose heartbeat stops no longer counts."""
    verdicts: dict[str, PrepareResult | None] = {}
    while waiting := [each for each in await _voters(nats) if each.id not in verdicts]:
        answers = await asyncio.gather(*(_verdict(nats, replica, prepare) for replica in waiting))
        verdicts |= {replica.id: answer for replica, answer in zip(waiting, answers, strict=True)}
    return [verdict for verdict in verdicts.values() if verdict]


async def _voters(nats: NatsConnection) -> list[Replica]:
    replicas = await retry(lambda: presence.replicas(nats), 10)
    if await _was_unsettled(nats):
        return await _voters(nats)
    return [each for each in replicas if each.service in ("runtime", "publisher") and not each.stopping]


async def _was_unsettled(nats: NatsConnection) -> bool:
    """Waits for replicas that may be slower to reconnect, and says whether it had to."""
    if wait := nats.monitor.unsettled_for:
        await asyncio.sleep(wait)
    return wait > 0


async def _verdict(nats: NatsConnection, replica: Replica, prepare: Prepare) -> PrepareResult | None:
    seconds = 2 * nats.settings.prepare_timeout
    asking = asyncio.create_task(_ask(nats, replica, prepare))
    try:
        async with asyncio.timeout(seconds):
            while not (await asyncio.wait([asking], timeout=nats.settings.ack_wait / 8))[0]:
                latest = await retry(lambda: presence.find(nats, replica.id))
                if (latest is None or latest.stopping) and not await _was_unsettled(nats):
                    return None
        return asking.result()
    except TimeoutError:
        problem = ChangeRefused.problem(f"It is alive, but gave no verdict within {seconds:g} s.")
    except HotplugError as error:
        problem = ChangeRefused.problem(f"It could not take the request. {error.message}")
    finally:
        asking.cancel()
    return PrepareResult(replica=replica.id, service=replica.service, problems=(problem,))


async def _ask(nats: NatsConnection, replica: Replica, prepare: Prepare) -> PrepareResult:
    """A request or its answer may be lost, but a large change is slow to send, so the waits grow."""
    timeout, task = 2, asyncio.current_task()
    while task and not task.cancelling():  # nats-py can swallow a cancellation.
        try:
            return await ask(nats, nats.names.of_replica(replica.id, "prepare"), prepare, PrepareResult, timeout)
        except Silence:
            timeout *= 2
        except Unavailable:
            await asyncio.sleep(0.1)
    raise asyncio.CancelledError


async def settle(nats: NatsConnection, proposal: str, verdicts: Sequence[PrepareResult]) -> None:
    """Hurries the replicas along. One that misses this catches up at its next heartbeat or its next invoke."""

    async def tell(replica: str) -> None:
        with suppress(Unavailable):
            await ask(
                nats, nats.names.of_replica(replica, "settle"), ChangeOutcome(proposal=proposal), Record, timeout=2
            )

    await asyncio.gather(*(tell(verdict.replica) for verdict in verdicts))


def tally(verdicts: Sequence[PrepareResult], *, force: bool) -> tuple[dict[str, Json], list[Problem]]:
    """The descriptors, and the problems that stand in the change's way."""
    runtimes = [verdict for verdict in verdicts if verdict.service == "runtime"]
    if not runtimes:
        return {}, [ChangeRefused.problem("No runtime is live to check the change. Start one: hotplug serve runtime.")]
    passable = any(not verdict.problems for verdict in runtimes)
    hint = " (Other replicas agreed. --force would leave this one unready.)" if passable else ""
    problems = [
        each.replace(replica=verdict.replica, message=each.message + hint)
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
        replicas.setdefault(problem.replace(replica=None), []).append(problem.replica or "")
    return [problem.replace(replica=", ".join(names)) for problem, names in replicas.items()]
