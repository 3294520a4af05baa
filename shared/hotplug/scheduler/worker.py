"""Takes runs from the scheduler and executes them, in a fleet or in a single process.

A run has two parts. Its *record*, in the run store, is the truth about it. Its *job*, in the scheduler, only says when
it should next be looked at. To *carry* a run is to take it through these steps:

1. `admit` stores the record and *wakes* the run: it gives the scheduler the job.
2. `_claim` asks the scheduler for ready jobs. Each comes with a *lease*, which keeps other workers from getting it.
3. `_carry` reads the record and decides what to do. Usually it marks the record as running on this worker.
4. `_attempt` executes the run until it ends, has to wait, or is handed over to another worker.
5. `_work_and_release` ends the lease, and tells the scheduler what remains to be done.

When a slot is free and no run is ahead, `admit` takes the lease itself and goes straight to step 4.

Two rules keep jobs and records in step. A record is written before its run is woken. And marking a record as running
is a compare-and-set, so a lease alone lets nobody execute a run. A needless wake-up is therefore harmless.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import datetime, timedelta
from math import inf
from time import monotonic
from typing import Any

from hotplug.engine.attempt import Attempt
from hotplug.engine.commit import steps_lost
from hotplug.engine.records.delayed import delay_event
from hotplug.engine.records.deletion import Deleter
from hotplug.engine.records.queries import RunQueries
from hotplug.engine.records.states import RunStateMachine
from hotplug.engine.retry.turn import with_turn_placed
from hotplug.events.system import announce
from hotplug.extensions.facade import Extensions
from hotplug.scheduler import schedules
from hotplug.scheduler.claiming import Claimer, Slots
from hotplug.scheduler.gatekeeper import Gatekeeper
from hotplug.scheduler.host import CatchUp, Host, raise_if_behind
from hotplug.scheduler.if_busy import apply_if_busy
from hotplug.scheduler.interface import CLOSED, Claim, Claims, Job, Scheduler, WrongWorker
from hotplug.scheduler.jobs import job_of, must_make_room, new_record, remaining_job
from hotplug.scheduler.sides import Sides
from hotplug.stores.selection import Stores
from hotplug.support.tasks import Tasks
from hotplug.types.base import encode_quickly, utc_now
from hotplug.types.errors import (
    ErrorInfo,
    Fenced,
    HotplugError,
    LimitExceeded,
    NotFound,
    Unavailable,
)
from hotplug.types.events import Event
from hotplug.types.ids import name_of
from hotplug.types.policy import RuntimePolicy
from hotplug.types.runs import CAUSED_BY, Invoke, RunRecord
from hotplug.types.status import STOP_STARTING_AT

log = logging.getLogger(__name__)

MAX_CLAIM = 64
"""How many runs a worker claims at a time, so that the others get their share of a backlog."""
RETRY_SECONDS = 1
"""How long a run is put off after a store or a server has failed it."""
FRESH_LEASE_SECONDS = 0.5
"""A lease that was given so lately cannot have run out, so the scheduler is not asked about it."""
BUILD_RETRY_SECONDS = 5
MAX_UNBUILDABLE = timedelta(minutes=5)
"""How long a run waits for its revision to build, for example while a secret is missing."""


class Worker:
    """Runs as many runs at once as it has slots. A run that waits is in the scheduler, and costs the worker nothing."""

    def __init__(
        self,
        worker_id: str,
        slots: int,
        extensions: Extensions,
        policy: RuntimePolicy,
        scheduler: Scheduler,
        host: Host,
        now: Callable[[], datetime] = utc_now,
    ) -> None:
        self.id = worker_id
        self.extensions = extensions
        self.policy = policy
        self.scheduler = scheduler
        self.now = now
        self.attempts: dict[str, Attempt] = {}
        """The attempts in progress here, by run id."""
        self.takeovers = 0
        """How many runs it has taken over from a worker that died in the middle of them."""
        self.implicit_stores = Stores()
        """Stores in memory, used for each kind of store that is not registered."""
        self.max_queued: int | None = None
        """In a fleet, how many runs may be queued before invokes stay in NATS."""
        self.sides = Sides()
        self._host = host
        self._slots = Slots(slots)
        self._tasks = Tasks()
        self._claimer = Claimer(self._claim, self._tasks)
        self.gates = Gatekeeper(scheduler, worker_id, host.default_outage_wait, self._tasks, self._wake_all)
        self._stopping = False
        self._memory_is_full = False
        self._last_claim_found_work = False

    @property
    def free_slots(self) -> int:
        return self._slots.free if self._host.is_ready and not self._stopping else 0

    @property
    def is_idle(self) -> bool:
        return not (self._slots.run_ids() or self._slots.used_elsewhere)

    def note_memory(self, used: float) -> None:
        """Slows the worker down as its stores run short. `used` is the share of their memory that is in use."""
        self._slots.limit_by_memory(used)
        self._memory_is_full = used >= STOP_STARTING_AT

    def queries_of(self, pinned: Extensions) -> RunQueries:
        """Reads and changes runs in the stores of one revision."""
        stores = self.implicit_stores.overlaid(pinned)
        return RunQueries(stores, RunStateMachine(stores.run, self.policy, self.now))

    @contextmanager
    def queries(self) -> Iterator[RunQueries]:
        """As `queries_of`, for the live revision. Its stores stay open until the block ends."""
        with self.extensions.pin() as pinned:
            yield self.queries_of(pinned)

    # Admitting

    async def admit(self, new: RunRecord) -> RunRecord:
        """Stores a new run, and starts it or hands it to the scheduler. If its id is taken, returns that run."""
        if self.free_slots and not (self._memory_is_full or new.waiting or new.abort):
            caught_up = self._host.catch_up()
            asked_at = monotonic()
            if claim := await self._lease_now(new):
                stored: asyncio.Future[RunRecord] = asyncio.get_running_loop().create_future()
                self._hold(claim, self._create_and_attempt(claim, asked_at, new, caught_up, stored))
                return await asyncio.shield(stored)
        with self.queries() as queries:
            record, _ = await queries.states.create(new)
        if record.status == "queued" and record.came_with(new):
            if record.delayed_until and record.created == new.created:  # Not for a replayed `ctx.submit`.
                await self._announce_delay(record)
            await self.enqueue(record)
        return record

    async def _announce_delay(self, record: RunRecord) -> None:
        event = delay_event(record)
        await self._host.publish([event], [event.encode()])
        await self._host.announce_record(record)
        self._host.logged(record.run_id)
        with self.extensions.pin() as pinned:
            await announce(pinned, [event])

    async def start_run(self, run_id: str, component: str, invoke: Invoke, cause: str) -> RunRecord:
        """Admits a run that comes from a schedule or from another run. See `StartRun`."""
        await self.check_queue_has_room(run_id)
        is_registered = self.extensions.target(name_of(component)) == component
        target = self.extensions.get(component) if is_registered else None
        new = new_record(run_id, component, target, invoke, self.now(), ticket=CAUSED_BY + cause)
        await self.give_job_if_delayed(new)
        return await self.admit(new)

    async def give_job_if_delayed(self, new: RunRecord) -> None:
        """Gives a delayed run its job before its record is written. It is for a run that does not come through NATS.

        After a crash between the two, no message would come again, and routine repairs leave delayed runs out.
        """
        if new.waiting and not await self._is_stored(new.run_id):
            await self.scheduler.wake(job_of(new, self.extensions))

    async def check_queue_has_room(self, run_id: str) -> None:
        """For a run that does not come through NATS. Invokes are refused once as many wait there as here."""
        if self.max_queued is None or (await self.scheduler.backlog()).queued < 2 * self.max_queued:
            return
        if not await self._is_stored(run_id):
            raise LimitExceeded("The queue is full. Wait, add runtimes, or raise HOTPLUG_MAX_QUEUED.")

    async def _is_stored(self, run_id: str) -> bool:
        record = await self._read_record(run_id)
        return record is not None and not record.is_marker

    async def enqueue(self, record: RunRecord) -> None:
        """Hands a queued run to the scheduler. Doing so twice is harmless."""
        if must_make_room(record) and not record.waiting:
            record = await apply_if_busy(self, record, record.created)
        await self.scheduler.wake(job_of(record, self.extensions))
        self.look_for_work()

    async def _lease_now(self, record: RunRecord) -> Claim | None:
        """Asks for a run's lease without waiting for a claim. None if the run must wait its turn, or is taken."""
        if record.run_id in self._slots:
            return None
        self._slots.take(record.run_id)
        try:
            return await self.scheduler.start(job_of(record, self.extensions), self.id)
        finally:
            self._slots.give_back(record.run_id)

    @asynccontextmanager
    async def leased(self, job: Job) -> AsyncIterator[None]:
        """Leases a job that stands for no run, so that later turns of its thread wait until the block ends."""
        if job.run_id in self._slots:
            raise Unavailable("The same request is still in progress. Try again in a moment.")
        self._slots.take(job.run_id)
        claim = None
        try:
            claim = await self.scheduler.start(job, self.id)
            if claim is None:
                raise Unavailable(CLOSED)
            yield
        finally:
            self._slots.give_back(job.run_id)
            if claim:
                self._hold(claim, asyncio.sleep(0))  # With no work to do, this only releases the lease.

    async def require_lease(self, job: Job) -> None:
        """Call it inside `leased`, just before a write that no store fences. A freeze may have cost the lease."""
        if not await self.scheduler.confirm_lease(job.run_id, self.id):
            raise Unavailable("The request lost its hold on the thread, and was not finished. Send it again.")

    async def _create_and_attempt(
        self, claim: Claim, asked_at: float, new: RunRecord, caught_up: CatchUp, stored: asyncio.Future[RunRecord]
    ) -> RunRecord | None:
        """The short way for a run with nothing ahead of it: one write creates its record, already running.

        `asked_at` is when the lease was asked for. `admit` waits for `stored`, which gets the record once that is
        written and sure to have a job.
        """
        try:
            has_room = self._has_room_for(new)
            for_candidate = None
            if has_room:
                await raise_if_behind(caught_up)
                for_candidate = self.sides.moved(new)
            if has_room and not for_candidate:
                async with self._host.pinned(new) as pinned:
                    states = self.queries_of(pinned).states
                    running = states.claimed(new, self.id, pinned.revision, pinned.digest)
                    record, created = await states.create(running)
                    is_leased = await self._keep_job(record, new, asked_at)
                    stored.set_result(record)
                    if created and is_leased:
                        return await self._attempt(record, pinned)
            else:  # It takes the long way, which may lead to another worker.
                with self.queries() as queries:
                    record, _ = await queries.states.create(for_candidate or new)
                is_leased = await self._keep_job(record, new, asked_at)
                stored.set_result(record)
        except Exception as error:
            if not stored.done():
                stored.set_exception(error)
            raise
        finally:
            stored.cancel()
        if not is_leased:
            return None
        if not has_room:
            return record
        return await self._carry(claim, now=0)

    async def _keep_job(self, record: RunRecord, new: RunRecord, asked_at: float) -> bool:
        """Whether the lease that was taken for `new` is good for the stored record. If not, that run is woken.

        Its id may be another run's, whose job the release would drop. Or the lease has run out in a freeze, and
        another worker found no record and dropped the job.
        """
        is_fresh = monotonic() - asked_at < FRESH_LEASE_SECONDS
        if record.came_with(new) and (is_fresh or await self.scheduler.confirm_lease(record.run_id, self.id)):
            return True
        if job := remaining_job(record, self.extensions):
            await self.scheduler.wake(job)
        return False

    # Claiming

    def look_for_work(self) -> None:
        """Asks the scheduler for runs soon. Call it whenever one may have become ready."""
        self._claimer.request()

    def _wake_all(self) -> None:
        """Has every worker, this one included, ask the scheduler for runs."""
        self.look_for_work()
        self._host.announce_ready()

    async def _claim(self) -> float:
        """Fills the free slots. Returns the seconds after which it is worth asking again."""
        if self._stopping or not self._host.is_ready:
            self._host.announce_ready()
            return inf
        with self._slots.reserve(MAX_CLAIM) as limit:
            claims = await self.scheduler.claim(self.id, limit)
        self._last_claim_found_work = bool(claims.claimed)
        watched = set(claims.watched_gates)
        if watched - self.gates.watched:
            self._host.announce_ready()
        self.gates.watched = watched
        self._carry_all(claims)
        if claims.more_ready:
            self._host.announce_ready()
            if claims.claimed or self.free_slots:
                return 0
        return inf if claims.next_due is None else claims.next_due - claims.now

    def _carry_all(self, claims: Claims) -> None:
        for claim in claims.claimed:
            if claim.run_id not in self._slots:
                self._hold(claim, self._carry(claim, claims.now))

    def take_up(self, claim: Claim) -> None:
        """Carries a run whose lease another worker has transferred to this one.

        A worker that is stopping lets the lease run out. Its stores may be closed, and the run would seem to be gone.
        """
        if not self._stopping:
            self._carry_all(Claims([claim], now=inf))

    def note_runs_elsewhere(self, count: int) -> None:
        """That many of the slots are in use in the replica's other workers."""
        before = self._slots.used_elsewhere
        self._slots.used_elsewhere = count
        if count < before:
            self.look_for_work()

    async def check_leases(self) -> None:
        """Compares the leases that the scheduler lists for this worker with the runs that it has in hand.

        A lease without a run means that the reply to a claim was lost, or came while an earlier lease of that run was
        being released. A run without a lease may have been taken over.
        """
        held_before = self._slots.run_ids()
        leases = await self.scheduler.leases(self.id)
        unheard_of = [each for each in leases.claimed if each.run_id not in held_before]
        self._carry_all(Claims(unheard_of, leases.now))
        unleased = (held_before & self.attempts.keys()) - {each.run_id for each in leases.claimed}
        await asyncio.gather(*map(self.recheck, unleased))

    # Carrying

    def _hold(self, claim: Claim, work: Coroutine[Any, Any, RunRecord | None]) -> asyncio.Task[None]:
        """Gives a leased run a slot for as long as `work` takes."""
        self._slots.take(claim.run_id)
        return self._tasks.spawn(self._work_and_release(claim, work))

    async def _work_and_release(self, claim: Claim, work: Awaitable[RunRecord | None]) -> None:
        """Ends the lease after `work`, which gives the run's latest record. If it fails, the run is tried later."""
        run_id = claim.run_id
        any_ready = True
        try:
            try:
                record = await work
            except Fenced:  # Another attempt took the run over, or the lease was lost.
                record = await self._read_record(run_id)
            except NotFound:  # It was deleted.
                record = None
            if record:
                await self._host.announce_record(record)
            await self._host.before_release(run_id, record)
            any_ready = await self._release(claim, record)
        except WrongWorker as error:
            await self.scheduler.postpone(run_id, self.id, error.retry_after)
        except Exception as error:
            log.warning("Run %s is put off. %s", run_id, error, exc_info=not isinstance(error, HotplugError))
            seconds = BUILD_RETRY_SECONDS if isinstance(error, _UnbuildableError) else RETRY_SECONDS
            await self.scheduler.postpone(run_id, self.id, seconds)
        finally:
            self._slots.give_back(run_id)
        if any_ready or self.gates.watched:
            self.look_for_work()

    async def _release(self, claim: Claim, record: RunRecord | None) -> bool:
        """Returns whether the worker should now ask for work."""
        again = remaining_job(record, self.extensions)
        if again is None and self._last_claim_found_work and self.free_slots:
            self.look_for_work()  # It follows the release in one round trip, so a thread's next turn starts sooner.
            await self.scheduler.release(claim, self.id)
            return not self.free_slots  # Then that claim took the last slot, and this one is about to be free.
        any_ready = await self.scheduler.release(claim, self.id, again)
        return any_ready or bool(record and (record.waiting or record.wake_at))

    async def _carry(self, claim: Claim, now: float) -> RunRecord | None:
        """Does what a leased run's record calls for, which may be nothing. Returns the record as it then is.

        `now` is the scheduler's time at the claim. The loop starts again whenever the record may have changed.
        """
        caught_up = self._host.catch_up()
        while True:
            record = await self._read_record(claim.run_id)
            job = remaining_job(record, self.extensions)
            if record is None or job is None:  # It has ended, is gone, or waits for a person.
                if record and claim.abandoned:
                    await self.repeat_ending(record)
                return record
            if record.schedule and not self._stopping:  # It is a schedule's timer, and no run.
                await raise_if_behind(caught_up)
                return await schedules.fire(self, record, now)

            if job.due and job.due > now:  # It was woken early, and is parked again.
                return record
            if self._stopping:
                return _hand_back(record, self.extensions)
            if job.due and (lag := job.due - self.now().timestamp()) > 0:
                await _wait_for_own_clock(lag)
                continue
            if record.waiting and must_make_room(record):
                return await self._join_thread(record, due=record.waiting.until or record.created)

            if not await self._can_attempt(record, caught_up):
                return _hand_back(record, self.extensions)
            if ended := await self._claim_and_attempt(record):
                return ended

    async def _read_record(self, run_id: str) -> RunRecord | None:
        with self.queries() as queries:
            return await queries.stores.run.get(run_id)

    async def _join_thread(self, record: RunRecord, due: datetime) -> RunRecord:
        """A delayed turn has come due. Its `if_busy` applies now, and it is then queued like any other."""
        with self.queries() as queries:
            record = await apply_if_busy(self, record, due)
            return await queries.states.update(record, lambda latest: latest.replace(waiting=None))

    async def _can_attempt(self, record: RunRecord, caught_up: CatchUp) -> bool:
        """False if the run is for a worker with more memory. Raises if it must be put off, or is no longer ours."""
        if not record.abort:  # To end a run takes neither memory nor the latest revision.
            if self._memory_is_full and record.status == "queued":
                await asyncio.sleep(RETRY_SECONDS)  # In the one slot that is left, so that a backlog is not churned.
                raise Unavailable("A store is full.")
            if not self._has_room_for(record):
                return False
            await raise_if_behind(caught_up)
        if record.attempt and not await self.scheduler.confirm_lease(record.run_id, self.id):
            raise Fenced(f"This worker no longer has the lease of run {record.run_id}.")
        return True

    def _has_room_for(self, record: RunRecord) -> bool:
        """Whether the worker has the memory for a run that it holds. If so, that is now taken."""
        invoke = record.invoke
        size = len(encode_quickly((invoke.input, invoke.context))) if invoke else 0
        return self._slots.make_room(record.run_id, size)

    async def _claim_and_attempt(self, record: RunRecord) -> RunRecord | None:
        """Marks the record as running here, and makes an attempt. None if the record changed since it was read."""
        if self._stopping:
            return _hand_back(record, self.extensions)
        with self.queries() as queries:
            if moved := self.sides.moved(record):
                if await queries.states.swap(record, moved) and record.unbuildable_since and self.sides.observer:
                    self.sides.observer.could_not_start()
                return None
            only_to_end = queries.states.reason_to_abort(record) is not None
        is_built = False
        try:
            async with self._host.pinned(record, live=only_to_end) as pinned:
                is_built = True
                queries = self.queries_of(pinned)
                states = queries.states
                placed = record if only_to_end else await with_turn_placed(queries.stores, record)
                claimed = await states.swap(record, states.claimed(placed, self.id, pinned.revision, pinned.digest))
                if claimed is None:
                    return None
                if record.status == "running":
                    self.takeovers += 1
                return await self._attempt(claimed, pinned)
        except HotplugError as error:
            if is_built or isinstance(error, Unavailable):
                raise
            await self._note_unbuildable(record, error)
            return None

    async def _note_unbuildable(self, record: RunRecord, error: HotplugError) -> None:
        """Aborts a run whose revision is gone, or has failed to build for too long. Otherwise it raises."""
        since = record.unbuildable_since or self.now()
        with self.queries() as queries:
            if isinstance(error, NotFound) or self.now() - since > MAX_UNBUILDABLE:
                # End users read a run's error, so a worker's output and tracebacks stay in the log.
                cause = error.message.partition("\n")[0]
                await queries.states.abort(record, error.info.replace(message=cause))
                return
            if record.unbuildable_since is None:
                await queries.states.swap(record, record.replace(unbuildable_since=since))
        raise _UnbuildableError(f"Revision {record.revision} cannot be built. {error.message}")

    async def _attempt(self, claimed: RunRecord, pinned: Extensions) -> RunRecord:
        """Works on a claimed run until it ends, pauses or is handed over."""
        attempt = Attempt(
            claimed,
            pinned,
            self.implicit_stores.overlaid(pinned),
            self.policy,
            self._host,
            self.now,
            self.gates,
            self.start_run,
            self.extensions,
        )
        self.attempts[claimed.run_id] = attempt
        try:
            if not await self._host.confirm_claim(claimed) or self._stopping:
                attempt.hand_over()
            record = await attempt.run()
        except (Fenced, NotFound):
            await Deleter(self.queries_of(pinned)).erase_late_writes(claimed)
            raise
        except Exception as error:
            return await self._host.attempt_failed(claimed, error)
        finally:
            del self.attempts[claimed.run_id]
            self.gates.forget(claimed.run_id)
        if self.sides.observer and record.finished:
            self.sides.observer.ended(record)
        if attempt.was_decided:
            await self.repeat_ending(record)
        return record

    async def repeat_ending(self, record: RunRecord) -> None:
        """Publishes a run's last event, for a worker that may have died between storing and publishing it."""
        with self.queries() as queries:
            line = await queries.last_event(record.run_id)
        if line:
            await self._host.publish([Event.decode(line)], [line])

    # Stopping runs

    async def abort(self, record: RunRecord, error: ErrorInfo) -> None:
        """Makes a root run end with `error`. If no worker is executing it, this one ends it at once."""
        with self.queries() as queries:
            record = await queries.states.abort(record, error)
        if record.finished or record.is_marker:
            return
        if record.status == "running":
            await self.interrupt_attempt(record)
        elif not self._stopping and (claim := await self._lease_now(record)):
            await asyncio.shield(self._hold(claim, self._carry(claim, now=0)))
        else:
            with suppress(Unavailable):  # The scheduler is being rebuilt, and the repair after that finds the abort.
                await self.enqueue(record)

    async def interrupt_attempt(self, record: RunRecord) -> None:
        """Tells whoever is running a run that its record has an abort or a new signal."""
        if attempt := self.attempts.get(record.run_id):
            _follow_record(attempt, record)
        else:
            await self._host.announce_abort(record)

    async def recheck(self, run_id: str) -> None:
        """Reads the record of a run that is in progress here, and passes any change on to its attempt."""
        record = await self._read_record(run_id)
        if attempt := self.attempts.get(run_id):
            _follow_record(attempt, record)

    async def until_at_rest(self, seconds: float) -> None:
        """Returns once no run is in progress here, or after so many seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while len(self._tasks):
                    await self._tasks.join()

    async def drain(self, grace: float) -> None:
        """Takes no more runs, and hands each on at the end of its present steps, or after `grace` seconds."""
        self._stopping = True
        for attempt in self.attempts.values():
            attempt.hand_over()
        await self._tasks.join(grace)
        for attempt in self.attempts.values():
            attempt.hand_over(now=True)
        await self._tasks.join(3)
        await self.aclose()

    async def aclose(self) -> None:
        """Stops the runs in progress where they are."""
        self._stopping = True
        self._claimer.stop()
        await self._tasks.aclose()


class _UnbuildableError(HotplugError):
    """The run's revision cannot be built on this replica now."""


def _hand_back(record: RunRecord, live: Extensions) -> RunRecord:
    """Gives up a run that this worker cannot work on now.

    One that has a due time is postponed, by raising, since a release would send it to the end of its thread.
    """
    if job_of(record, live).due:
        raise Unavailable("It is due, but this worker is stopping or short of memory.")
    return record


async def _wait_for_own_clock(lag: float) -> None:
    """A run is due by the scheduler's clock, and this machine's is `lag` seconds short of that time."""
    if lag > RETRY_SECONDS:
        raise Unavailable(f"This machine's clock is at least {lag:.1f} s behind Redis's. Synchronise the two.")
    await asyncio.sleep(lag)


def _follow_record(attempt: Attempt, record: RunRecord | None) -> None:
    """Tells an attempt that its record was lost, deleted, taken over or aborted, or that it has signals."""
    if record is None:
        attempt.abort(steps_lost(attempt.record).info)
    elif record.tombstone or record.attempt > attempt.record.attempt:
        attempt.lose()
    elif record.abort:
        attempt.abort(record.abort)
    elif record.signals:
        attempt.receive(record.signals)
