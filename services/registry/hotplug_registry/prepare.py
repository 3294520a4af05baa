"""The first phase of a change: every live runtime and publisher builds and checks it, and says how that went."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

from hotplug.code.pins import Say
from hotplug.nats.connection import NatsConnection, Silence, retry
from hotplug.nats.requester import ask
from hotplug.service import presence
from hotplug.service.prepare_handler import OUTCOME, PREPARE, ChangeOutcome, Prepare
from hotplug.support.tasks import is_being_cancelled
from hotplug.types.base import Json, Record
from hotplug.types.errors import ChangeRefused, HotplugError, Problem, Unavailable
from hotplug.types.revisions import PrepareResult, Replica

_SPLIT = "It does not reach the same data or model as on the other replicas. Give them all the same settings."


async def prepare_all(nats: NatsConnection, prepare: Prepare, say: Say | None = None) -> list[PrepareResult]:
    """Replicas that start meanwhile are asked too. One whose heartbeat stops does not count, unless it comes back."""
    # A replica that comes back gets no new time, so those that come and go cannot hold a change open.
    seconds_used: defaultdict[str, float] = defaultdict(float)

    async def prepare_one(replica: Replica) -> PrepareResult | None:
        began = monotonic()
        result = await _prepare_one(nats, replica, prepare, seconds_used[replica.id])
        seconds_used[replica.id] += monotonic() - began
        if say and result and not result.problems:
            await say(f"{replica.id} is ready")
        return result

    results: dict[str, PrepareResult] = {}
    while waiting := [replica for replica in await _building_replicas(nats) if replica.id not in results]:
        for result in await asyncio.gather(*map(prepare_one, waiting)):
            if result:
                results[result.replica] = result
    return list(results.values())


async def _building_replicas(nats: NatsConnection) -> list[Replica]:
    """The live replicas that build components."""
    replicas = await retry(lambda: presence.all_live_replicas(nats), 10 + nats.settings.ack_wait)
    return [each for each in replicas if each.service in ("runtime", "publisher") and not each.stopping]


async def _prepare_one(nats: NatsConnection, replica: Replica, prepare: Prepare, used: float) -> PrepareResult | None:
    """None if the replica has left. `used` is the seconds that it has had already."""
    seconds = 2 * nats.settings.prepare_timeout
    asking = asyncio.create_task(_ask_until_answered(nats, replica, prepare))
    try:
        async with asyncio.timeout(seconds - used):
            while True:
                await asyncio.wait([asking], timeout=nats.settings.ack_wait / 8)
                if asking.done():
                    return asking.result()
                if await _has_left(nats, replica):
                    return None
    except TimeoutError:
        problem = ChangeRefused.problem(f"It is alive, but gave no answer within {seconds:g} s.")
    except HotplugError as error:
        problem = ChangeRefused.problem(f"It could not take the request. {error.message}")
    finally:
        asking.cancel()
    return PrepareResult(replica=replica.id, service=replica.service, problems=(problem,))


async def _has_left(nats: NatsConnection, replica: Replica) -> bool:
    """While NATS is away or stalls, a replica counts as still there."""
    try:
        if latest := await presence.find(nats, replica.id):
            return latest.stopping
        return all(each.id != replica.id for each in await presence.all_live_replicas(nats))
    except Unavailable:
        return False


async def _ask_until_answered(nats: NatsConnection, replica: Replica, prepare: Prepare) -> PrepareResult:
    """A request or its answer may be lost, but a large change is slow to send, so the timeout grows."""
    timeout = 2

    async def ask_once() -> PrepareResult:
        nonlocal timeout
        if is_being_cancelled():  # nats-py can swallow a cancellation.
            raise asyncio.CancelledError
        try:
            return await ask(nats, nats.names.of_replica(replica.id, PREPARE), prepare, PrepareResult, timeout)
        except Silence:
            timeout *= 2
            raise

    return await retry(ask_once)


async def send_outcome(nats: NatsConnection, proposal: str, results: Sequence[PrepareResult]) -> None:
    """Tells the replicas that the proposal is decided. One that misses this catches up at its next check or invoke."""
    outcome = ChangeOutcome(proposal=proposal)

    async def tell(replica: str) -> None:
        with suppress(Unavailable):
            await ask(nats, nats.names.of_replica(replica, OUTCOME), outcome, Record, timeout=2)

    await asyncio.gather(*(tell(result.replica) for result in results))


def combine(results: Sequence[PrepareResult], *, force: bool) -> tuple[dict[str, Json], list[Problem]]:
    """The descriptors that the replicas gave, and the problems that stand in the change's way."""
    if not any(result.service == "runtime" for result in results):
        return {}, [ChangeRefused.problem("No runtime is live to check the change. Start one: hotplug serve runtime.")]
    problems = _refusals(results, force=force)
    descriptors: dict[str, Json] = {}
    for result in results:
        for component, descriptor in result.descriptors.items():
            first = descriptors.setdefault(component, descriptor)
            if first.get("identity") != descriptor.get("identity"):
                problems.append(ChangeRefused.problem(_SPLIT, component).replace(replica=result.replica))
    return descriptors, _merged(problems)


def _refusals(results: Sequence[PrepareResult], *, force: bool) -> list[Problem]:
    """A change is rejected if any replica refuses it. With `force`, it is enough that one runtime agrees."""
    a_runtime_agrees = any(result.service == "runtime" and not result.problems for result in results)
    if force and a_runtime_agrees:
        return []
    hint = " (Other replicas agreed. --force would leave this one unready.)" if a_runtime_agrees else ""
    problems = []
    for result in results:
        for problem in result.problems:
            problems.append(problem.replace(replica=result.replica, message=problem.message + hint))
    return problems


def _merged(problems: list[Problem]) -> list[Problem]:
    """The same problem on several replicas is listed once, with all of their names."""
    replicas: dict[Problem, list[str]] = {}
    for problem in problems:
        replicas.setdefault(problem.replace(replica=None), []).append(problem.replica or "")
    return [problem.replace(replica=", ".join(names)) for problem, names in replicas.items()]
