"""The fleet's scheduler: each call is one script from `lua/`, over keys that share a hash tag."""

import asyncio
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

from msgspec.msgpack import encode as pack

from hotplug.scheduler import pace
from hotplug.scheduler.interface import CLOSED, MAX_INVITATIONS, MAX_URGENT_CLAIMS, Claim, Claims, Job, Repair
from hotplug.stores.redis.keys import Keys
from hotplug.stores.redis.link import Link, Script
from hotplug.support.replica_ids import replica_of
from hotplug.types.errors import Unavailable
from hotplug.types.gates import CallReport, Gate, GateStatus, Passage
from hotplug.types.status import Backlog


@cache
def _script(name: str) -> Script:
    folder = files(__package__) / "lua"
    constants = "".join(f"local {key} = {value}\n" for key, value in vars(pace).items() if key.isupper())
    parts = ("keys", "lines", "pace", "common", name)
    source = constants + "".join((folder / f"{part}.lua").read_text() for part in parts)
    return Script.of(source, past_limit=True)  # Without the scheduler, no run could end and make room.


class _MovedError(Exception):
    """The scheduler is now on another server, and the call must be made again there."""


class RedisScheduler:
    """See `Scheduler`. Its calls wait out an outage of Redis, as the stores' do."""

    def __init__(self, link: Link, keys: Keys, lease_seconds: float) -> None:
        self.link = link
        self.keys = keys
        self.store_links: set[Link] = set()
        """Those of the stores on Redis. The backlog tells of the fullest server among theirs and the scheduler's."""
        self.disk_checks: list[Callable[[], bool]] = []
        """Each says whether the disk of a store is full."""
        self._lease_seconds = str(lease_seconds)
        self._replies: set[asyncio.Future[Any]] = set()

    def move(self, link: Link, keys: Keys) -> None:
        """Goes on at another place, as do the calls that are waiting: the old server may never answer."""
        if (link, keys) == (self.link, self.keys):
            return
        self.link = link
        self.keys = keys
        for reply in self._replies:
            if not reply.done():
                reply.set_exception(_MovedError())

    async def check(self) -> None:
        """Raises `Unavailable` at once unless Redis takes a write now."""
        await self.link.check(self.keys.identity("probe"))

    async def require_full_repair(self) -> None:
        """Makes the next repair one of every unfinished run, as after a restart of Redis."""
        await self.link.call("HDEL", self.keys.scheduler_state, "server")

    async def _run(self, name: str, *args: str | bytes | int) -> Any:
        script = _script(name)
        keys = self.keys.scheduler
        reply = self.link.call("EVALSHA", script.sha, len(keys), *keys, *args, script=script)
        self._replies.add(reply)
        try:
            return await reply
        except _MovedError:
            return await self._run(name, *args)
        finally:
            self._replies.remove(reply)

    async def start(self, job: Job, worker: str) -> Claim | None:
        number = await self._run("start", pack(job), worker, self._lease_seconds)
        return Claim(job.run_id, number) if number else None

    async def wake(self, job: Job) -> None:
        if not await self._run("wake", pack(job)):
            raise Unavailable(CLOSED)

    async def claim(self, worker: str, limit: int) -> Claims:
        reply = await self._run("claim", worker, limit, MAX_URGENT_CLAIMS, self._lease_seconds, MAX_INVITATIONS)
        now, more_ready, next_due, claimed, watched = reply
        claims = [Claim(run_id.decode(), number, bool(abandoned)) for run_id, number, abandoned in claimed]
        gates = [name.decode() for name in watched]
        return Claims(claims, float(now), bool(more_ready), float(next_due) if next_due else None, gates)

    async def release(self, claim: Claim, worker: str, again: Job | None = None) -> bool:
        if again is None:
            return bool(await self._run("release", claim.run_id, claim.number, worker))
        return bool(await self._run("release", claim.run_id, claim.number, worker, pack(again)))

    async def postpone(self, run_id: str, worker: str, seconds: float) -> None:
        await self._run("postpone", run_id, worker, str(seconds))

    async def turns(self, thread: str, limit: int) -> list[str]:
        return [run_id.decode() for run_id in await self._run("turns", thread, limit)]

    async def backlog(self) -> Backlog:
        jobs, ready, leased, parked, age, gates, workers = await self._run("backlog")
        shares = await asyncio.gather(*(link.memory_used() for link in {self.link, *self.store_links}))
        return Backlog(
            ready=ready,
            blocked=jobs - ready - leased - parked,
            running=leased,
            parked=parked,
            age=max(0, float(age)),
            memory_used=max(shares),
            disk_is_full=any(is_full() for is_full in self.disk_checks),
            gates={name.decode(): GateStatus(state=state.decode(), waiting=count) for name, state, count in gates},
            runtimes=tuple(sorted({replica_of(worker.decode()) for worker in workers})),
        )

    async def enter(self, run_id: str, worker: str, call_id: str, gate: Gate, *, insist: bool = False) -> Passage:
        granted, wait, state = await self._run("enter", run_id, worker, call_id, pack(gate), int(insist))
        return Passage(bool(granted), float(wait), state.decode())

    async def leave(self, run_id: str, call_id: str, gate: str, report: CallReport) -> bool:
        return bool(await self._run("leave", run_id, call_id, gate, pack(report)))

    async def renew(self, worker: str) -> int:
        return int(await self._run("renew", worker, self._lease_seconds))

    async def retire(self, worker: str) -> None:
        while await self._run("retire", worker):
            pass

    async def transfer(self, run_id: str, worker: str, to: str) -> Claim | None:
        number = await self._run("transfer", run_id, worker, to, self._lease_seconds)
        return Claim(run_id, number) if number else None

    async def leases(self, worker: str) -> Claims:
        now, members = await self._run("leases", worker)
        claims = []
        for member in members:
            _, run_id, number = member.decode().rsplit(" ", 2)
            claims.append(Claim(run_id, int(number)))
        return Claims(claims, float(now))

    async def confirm_lease(self, run_id: str, worker: str) -> bool:
        return bool(await self._run("confirm_lease", run_id, worker))

    async def begin_repair(self, worker: str, interval: float) -> Repair | None:
        repair = await self._run("begin_repair", worker, str(interval), self._lease_seconds)
        return Repair(repair.decode()) if repair else None

    async def restore(self, job: Job, worker: str | None = None) -> bool:
        if worker is None:
            return bool(await self._run("restore", pack(job), self._lease_seconds))
        return bool(await self._run("restore", pack(job), self._lease_seconds, worker))

    async def end_repair(self, worker: str, *, completed: bool) -> None:
        await self._run("end_repair", worker, int(completed))
