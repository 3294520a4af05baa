"""A worker around the scheduler in memory: slots, order, owners, start times and repairs."""

import asyncio
from datetime import timedelta

import pytest

from hotplug import Agent, AgentRuntime, Context, Extensions, RuntimePolicy, Scripted, errors
from hotplug.local.host import LocalHost
from hotplug.scheduler import commands
from hotplug.scheduler.deleting import delete_run
from hotplug.scheduler.interface import Job, Repair
from hotplug.scheduler.jobs import job_of, new_record
from hotplug.scheduler.memory import MemoryScheduler
from hotplug.scheduler.repair import repair
from hotplug.scheduler.retry import retry
from hotplug.scheduler.worker import Worker
from hotplug.types.base import utc_now
from hotplug.types.runs import Invoke
from tests.harness import eventually


class OneSlot:
    """A worker with one slot. Each run notes its start, and the run `gate` waits until it is let go."""

    def __init__(self):
        self.started, self.gate = [], asyncio.Event()
        self.extensions = Extensions()
        for name in ("batch", "chat"):
            self.extensions.agents.register(name, self._agent)
        self.host = LocalHost(self.extensions, RuntimePolicy(), utc_now)
        self.worker = Worker("w", 1, self.extensions, RuntimePolicy(), MemoryScheduler(), self.host)
        self.host.worker = self.worker

    async def _agent(self, input, ctx):
        self.started.append(ctx.run.run_id)
        if ctx.run.run_id == "gate":
            await self.gate.wait()

    def record(self, run_id, agent="batch", **options):
        return new_record(run_id, f"agent:{agent}", None, Invoke(input="", **options), utc_now(), ticket=run_id)

    async def admit(self, run_id, agent="batch", **options):
        await self.worker.admit(self.record(run_id, agent, **options))

    async def order(self, count):
        self.gate.set()
        await eventually(lambda: len(self.started) == count)
        return self.started


@pytest.fixture
async def one():
    yield (one := OneSlot())
    await one.worker.aclose()


async def test_the_next_slot_goes_by_priority_and_then_to_each_tenant_and_target_in_turn(one):
    await one.admit("gate")
    for number in (1, 2, 3):
        await one.admit(f"batch{number}")
    await one.admit("last", priority=5)
    await one.admit("chat", "chat")
    await one.admit("other-tenant", tenant="other")
    await one.admit("first", priority=1)

    assert await one.order(8) == ["gate", "first", "batch1", "chat", "other-tenant", "batch2", "batch3", "last"]


async def test_a_queued_run_is_cancelled_at_once_while_no_slot_is_free(one):
    await one.admit("gate")
    await one.admit("queued")

    assert (await commands.cancel(one.worker, "queued")).status == "cancelled"
    assert (await one.worker.scheduler.backlog()).queued == 0


async def test_a_routine_repair_finds_a_run_whose_wake_up_was_lost(one):
    with one.worker.queries() as queries:
        await queries.states.create(one.record("lost"))

    await repair(one.worker, await one.worker.scheduler.begin_repair("w", 0))

    assert await one.order(1) == ["lost"]


async def test_a_repair_leaves_a_runs_input_whole_though_it_lists_records_without_it(one):
    await one.admit("gate")
    with one.worker.queries() as queries:
        await queries.states.create(one.record("lost", context={"order": 42}))

        await repair(one.worker, await one.worker.scheduler.begin_repair("w", 0))

        assert (await one.worker.scheduler.backlog()).ready == 1
        assert (await queries.stores.run.get("lost")).invoke.context == {"order": 42}


async def test_a_rebuild_keeps_a_threads_order_and_what_is_parked(one):
    await one.admit("gate", thread_id="t")
    for run_id in ("z", "y", "x"):
        await one.admit(run_id, thread_id="t", priority=1)
    await one.admit("tomorrow", delay="1d")
    scheduler = one.worker.scheduler = MemoryScheduler(is_open=False)

    assert await scheduler.begin_repair("w", 0) == Repair.REBUILD
    await repair(one.worker, Repair.REBUILD)

    backlog = await scheduler.backlog()
    assert (backlog.running, backlog.blocked, backlog.ready, backlog.parked) == (1, 3, 0, 1)
    assert await one.order(4) == ["gate", "z", "y", "x"]


async def test_a_run_whose_claim_was_never_heard_of_is_taken_up(one):
    await one.admit("gate")
    await one.admit("unheard")
    await one.worker.scheduler.claim("w", 1)

    await one.worker.check_leases()

    assert await one.order(2) == ["gate", "unheard"]


async def admit_two_turns_due_together(one):
    invoked = utc_now()
    invoke = Invoke(input="", thread_id="t", delay=0.05)
    for run_id in ("first", "second"):
        await one.worker.admit(new_record(run_id, "agent:batch", None, invoke, invoked, ticket=run_id))


@pytest.mark.parametrize("lag", [0.1, 0.3], ids=["waited out", "put off"])
async def test_delayed_turns_keep_their_order_on_a_worker_whose_clock_is_behind(one, monkeypatch, lag):
    monkeypatch.setattr("hotplug.scheduler.worker.RETRY_SECONDS", 0.2)
    one.worker.now = lambda: utc_now() - timedelta(seconds=lag)

    await admit_two_turns_due_together(one)

    assert await one.order(2) == ["first", "second"]


async def test_a_delayed_turn_keeps_its_place_while_the_worker_has_no_room_for_it(one, monkeypatch):
    monkeypatch.setattr("hotplug.scheduler.worker.RETRY_SECONDS", 0.01)
    has_room = iter([False, True, True])
    monkeypatch.setattr(one.worker, "_has_room_for", lambda record: next(has_room))

    await admit_two_turns_due_together(one)

    assert await one.order(2) == ["first", "second"]


async def test_a_run_keeps_its_turn_when_an_attempt_is_fenced_while_its_worker_has_the_lease(one):
    await one.admit("gate", thread_id="t")
    await one.admit("next", thread_id="t")
    await eventually(lambda: one.started)

    one.worker.attempts["gate"].lose()

    await eventually(lambda: len(one.started) == 2)
    assert await one.order(3) == ["gate", "gate", "next"]


async def test_a_run_keeps_its_turn_when_its_lease_comes_back_to_a_worker_that_froze_before_the_release(one):
    worker = one.worker

    async def freeze_and_thaw(run_id, record):
        del one.host.before_release
        await worker.scheduler.retire("w")
        (claim,) = (await worker.scheduler.claim("w", 1)).claimed
        worker.take_up(claim)

    one.host.before_release = freeze_and_thaw
    await one.admit("gate", thread_id="t")
    await one.admit("next", thread_id="t")
    await one.order(1)
    await worker.until_at_rest(60)
    backlog = await worker.scheduler.backlog()
    assert (one.started, backlog.running, backlog.blocked) == (["gate"], 1, 1)

    await worker.check_leases()

    assert await one.order(2) == ["gate", "next"]


async def test_a_run_goes_on_when_its_record_changes_before_the_write_that_created_it_is_sent_again(one, monkeypatch):
    store = one.worker.implicit_stores.run

    async def lose_the_reply(old, new):
        monkeypatch.undo()
        assert await store.swap(old, new)
        assert await store.swap(new, new.replace(version=new.version + 1))
        return False

    monkeypatch.setattr(store, "swap", lose_the_reply)
    await one.admit("first", thread_id="t")
    await one.admit("next", thread_id="t")

    assert await one.order(2) == ["first", "next"]


async def test_a_run_keeps_its_job_when_a_second_invoke_with_its_id_gets_the_lease(one):
    first = one.record("resent", thread_id="t")
    with one.worker.queries() as queries:
        await queries.states.create(first)
    await one.worker.scheduler.start(job_of(first, one.extensions), "w")  # As by a claim whose reply is on its way.

    await one.worker.admit(one.record("resent", thread_id="t").replace(ticket="second"))
    await one.admit("next", thread_id="t")

    assert await one.order(2) == ["resent", "next"]


async def test_turns_do_not_overlap_when_a_lease_runs_out_before_the_record_is_written(one, monkeypatch):
    scheduler = one.worker.scheduler
    start = scheduler.start

    async def start_and_freeze(job, worker):
        del scheduler.start
        claim = await start(job, worker)
        await scheduler.release(claim, worker)  # As by another worker, which has found no record.
        return claim

    monkeypatch.setattr("hotplug.scheduler.worker.FRESH_LEASE_SECONDS", 0)
    scheduler.start = start_and_freeze
    await one.admit("gate", thread_id="t")
    await one.admit("next", thread_id="t")
    await eventually(lambda: one.started)

    backlog = await scheduler.backlog()
    assert (backlog.running, backlog.blocked) == (1, 1)
    assert await one.order(2) == ["gate", "next"]


async def test_a_delayed_submit_has_its_job_though_its_submitter_dies_once_the_record_is_written(one, monkeypatch):
    async def die(record):
        raise ConnectionError

    monkeypatch.setattr(one.worker, "enqueue", die)
    with pytest.raises(ConnectionError):
        await one.worker.start_run("later", "agent:batch", Invoke(input="", delay="1d"), "a submit")

    assert (await one.worker.scheduler.backlog()).parked == 1


async def test_a_delayed_retry_has_its_job_though_its_worker_dies_once_the_record_is_written(one, monkeypatch):
    async def die(record):
        raise ConnectionError

    await one.admit("later", delay="1d")
    await commands.cancel(one.worker, "later")
    assert (await one.worker.scheduler.backlog()).parked == 0

    monkeypatch.setattr(one.worker, "enqueue", die)
    with pytest.raises(ConnectionError):
        await retry(one.worker, "later")

    assert (await one.worker.scheduler.backlog()).parked == 1


async def test_a_delayed_submit_that_is_repeated_later_gives_its_run_no_new_job(one):
    await one.admit("done")
    await one.worker.until_at_rest(60)

    await one.worker.start_run("done", "agent:batch", Invoke(input="", delay="1d"), "a submit")

    assert (await one.worker.scheduler.backlog()).parked == 0


async def test_one_cause_starts_one_run_even_if_that_has_been_deleted(one):
    async def start(cause):
        await one.worker.start_run("run", "agent:batch", Invoke(input=""), cause)
        await one.worker.until_at_rest(60)

    await start("a tick")
    await delete_run(one.worker, "run")

    await start("a tick")
    assert one.started == ["run"]
    await start("another")
    assert one.started == ["run", "run"]


async def test_a_worker_that_has_stopped_does_not_drop_a_job_that_is_passed_to_it(one):
    scheduler = one.worker.scheduler
    await one.worker.aclose()
    claim = await scheduler.start(Job("passed", "flow", 3, 1, None), "w")

    one.worker.take_up(claim)

    await one.worker.until_at_rest(60)
    assert await scheduler.confirm_lease("passed", "w")


async def test_a_job_that_stands_for_no_run_is_not_leased_twice_at_once(one):
    job = Job("chore", "chores", 5, 1)

    async with one.worker.leased(job):
        with pytest.raises(errors.Unavailable, match="in progress"):
            await one.worker.leased(job).__aenter__()

    await eventually(lambda: one.worker.is_idle)


@pytest.fixture
async def runtime():
    async def whoami(ctx: Context):
        await ctx.session.set("visits", visits := await ctx.session.get("visits", 0) + 1)
        return [ctx.tenant, ctx.user, ctx.context, visits]

    async def parent(input, ctx):
        return await ctx.agent("child", "")

    async def child(input, ctx):
        return [ctx.run.run_id, await ctx.tool("whoami")]

    extensions = Extensions()
    extensions.chat_providers.register("default", Scripted(replies=["Hello"]))
    extensions.tools.register("whoami", whoami)
    extensions.agents.register("chat", Agent(priority=2))
    extensions.agents.register("parent", parent)
    extensions.agents.register("child", child)
    async with AgentRuntime(extensions) as runtime:
        yield runtime


async def test_a_run_has_the_invokes_priority_or_else_its_agents(runtime):
    runs = [await runtime.invoke("chat", "", priority=5), await runtime.invoke("chat", "")]
    runs.append(await runtime.invoke("parent", ""))

    assert [(await run.wait()).priority for run in runs] == [5, 2, 3]


async def test_children_and_tools_see_the_owner(runtime):
    run = await runtime.invoke("parent", "", tenant="acme", user="ü/1", context={"cart": 7})

    child_id, seen = await run.result()

    assert seen == ["acme", "ü/1", {"cart": 7, "tenant": "acme", "user": "ü/1"}, 1]
    child = await runtime.get_run(child_id)
    assert (child.tenant, child.user) == ("acme", "ü/1")


async def test_a_threads_id_counts_within_its_owner(runtime):
    owners = [{}, {"user": "a"}, {"tenant": "a"}, {"tenant": "a", "user": "a"}]
    for owner in owners:
        _, (*_, visits) = await (await runtime.invoke("parent", str(owner), thread_id="t1", **owner)).result()
        assert visits == 1

    assert await runtime.delete_thread("t1", user="a") == 1

    firsts = [(await runtime.thread_messages("t1", **owner)).messages[:1] for owner in owners]
    assert [[each.text for each in first] for first in firsts] == [["{}"], [], [str(owners[2])], [str(owners[3])]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"user": "a", "context": {"user": "b"}}, "context.user"),
        ({"tenant": "t" * 257}, "256"),
        ({"priority": 0}, "priority"),
        ({"delay": -1}, "from 0 to 100 years"),
        ({"delay": "soon"}, "90s, 5m"),
        ({"start_at": "2027-03-01T09:00"}, "timezone"),
        ({"delay": 1, "start_at": "2027-03-01T09:00Z"}, "either"),
    ],
)
async def test_a_bad_owner_priority_or_start_is_refused_with_its_cause(runtime, options, cause):
    with pytest.raises(errors.InvalidRequest, match=cause):
        await runtime.invoke("chat", "", **options)


@pytest.mark.parametrize("other", [{"name": "parent"}, {"thread_id": "u"}, {"user": "b"}, {"tenant": "x"}])
async def test_a_run_id_that_comes_again_for_another_run_is_a_conflict(runtime, other):
    invoke = {"name": "chat", "input": "", "run_id": "r1", "thread_id": "t", "user": "a"}
    await (await runtime.invoke(**invoke)).result()

    assert await (await runtime.invoke(**invoke)).result() == "Hello"
    with pytest.raises(errors.Conflict):
        await runtime.invoke(**invoke | other)


async def test_a_delayed_turn_starts_no_sooner_and_joins_its_thread_then(runtime):
    later = await runtime.invoke("chat", "later", thread_id="t", delay=timedelta(milliseconds=300))
    waiting = (await later.info()).waiting
    await (await runtime.invoke("chat", "now", thread_id="t")).result()

    started = next(event for event in [each async for each in later.events()] if event.kind == "run.started")

    assert (waiting.reason, (await later.info()).waiting) == ("start", None)
    assert started.time >= waiting.until
    assert [each.text for each in (await runtime.thread_messages("t")).messages[::2]] == ["now", "later"]


async def test_a_delayed_turn_applies_if_busy_when_it_is_due(one):
    await one.admit("rejected", thread_id="t", delay=0.2, config={"if_busy": "reject"})
    await one.admit("gate", thread_id="t")

    async def error():
        with one.worker.queries() as queries:
            return (await queries.get("rejected")).error

    assert (await eventually(error)).code == "thread_busy"


async def test_a_cancelled_id_that_never_existed_is_no_run(runtime):
    assert (await runtime.cancel("never")).status == "cancelled"

    with pytest.raises(errors.NotFound, match="cancelled"):
        await runtime.get_run("never")
    assert (await runtime.runs()).runs == []


async def test_a_run_whose_revision_cannot_be_built_fails_with_the_cause_but_no_traceback(monkeypatch):
    monkeypatch.setattr("hotplug.scheduler.worker.MAX_UNBUILDABLE", timedelta(seconds=-1))
    one = OneSlot()
    pinned = one.host.pinned

    def only_live(record, *, live=False):
        if not live:
            raise errors.ChangeRefused('It crashed.\nIts last output:\n  File "/srv/tools.py", line 1')
        return pinned(record, live=True)

    one.host.pinned = only_live
    with one.worker.queries() as queries:
        record, _ = await queries.states.create(one.record("old"))
        await one.worker.enqueue(record)

        async def error():
            return (await queries.stores.run.get("old")).error

        assert (await eventually(error)).message == "It crashed."
    await one.worker.aclose()
