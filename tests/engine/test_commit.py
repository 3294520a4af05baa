"""The way from an attempt's journal to the stores, and what an attempt does when they fail it."""

import asyncio
from secrets import token_hex

import pytest
from redis.asyncio import Redis

from hotplug import Agent, Context, Manifest, RuntimePolicy, Scripted, errors
from hotplug.engine.attempt import Attempt
from hotplug.engine.records.states import RunStateMachine
from hotplug.extensions.functions import FunctionTool
from hotplug.plugins.context.rag import RagSpec
from hotplug.stores.memory import MemoryFileStore
from hotplug.stores.redis import link
from hotplug.stores.selection import Stores
from hotplug.stores.vectors import MemoryEmbeddingStore
from hotplug.types.base import utc_now
from hotplug.types.events import Batch
from hotplug.types.ids import Position
from hotplug.types.runs import Invoke, Lease, RunRecord
from hotplug.types.steps import Commit, Execution, read_step

KINDS = ("run", "snapshot", "runtime_event", "session", "execution", "session_data")
CALL = {"tool_calls": [{"name": "work"}]}

on_redis = pytest.mark.parametrize("host", ["redis"], indirect=True)
in_memory = pytest.mark.parametrize("host", ["memory"], indirect=True)


class Host:
    """Claims one run, on a thread, and makes attempts at it by hand."""

    def __init__(self, extensions):
        self.extensions = extensions
        self.published = []
        self._empty = Stores()

    @property
    def stores(self):
        with self.extensions.pin() as pinned:
            return self._empty.overlaid(pinned)

    async def publish(self, events, lines):
        self.published += events

    def logged(self, run_id):
        pass

    async def start(self, work, replies=(CALL, "Done."), agents=(), **options):
        self.extensions.chat_providers.register("default", Scripted(replies=list(replies)))
        self.extensions.tools.register("work", FunctionTool(work, **options))
        self.extensions.agents.register("main", Agent(tools=["work"], agents=agents))
        now = utc_now()
        ids = {"run_id": "r", "root_run_id": "r", "thread_id": "t"}
        record = RunRecord(**ids, component="agent:main", invoke=Invoke(input="Go"), created=now, updated=now)
        await self.stores.run.swap(None, record)

    async def claim(self):
        states = RunStateMachine(self.stores.run, RuntimePolicy(), utc_now)
        record = await states.get("r")
        return await states.swap(record, states.claimed(record, "replica", 1))

    async def attempt(self, claimed=None):
        claimed = claimed or await self.claim()
        with self.extensions.pin() as pinned:
            return await Attempt(claimed, pinned, self.stores, RuntimePolicy(), self, utc_now).run()


@pytest.fixture(params=["memory", "redis"])
async def host(request, servers, monkeypatch):
    monkeypatch.setenv("HOTPLUG_REDIS_URL", servers.redis_url)
    monkeypatch.setenv("HOTPLUG_NAMESPACE", namespace := f"t{token_hex(4)}")
    manifest = Manifest({f"{kind}_stores": {"default": {"type": request.param}} for kind in KINDS})
    async with await manifest.into_extensions() as extensions:
        host = Host(extensions)
        host.namespace = namespace
        yield host


async def done() -> str:
    return "ok"


@on_redis
async def test_a_tool_run_takes_one_round_trip_for_its_intent_and_one_for_its_ending(host, monkeypatch):
    await host.start(done)
    claimed = await host.claim()
    scripts = {}
    async with Redis.from_url(host.stores.run._link.address) as redis:
        for name in ("write_run", "put_turn", "list_thread", "swap_run"):
            for past_limit in (False, True):
                scripts[await redis.script_load(link.script(name, past_limit).source)] = name
    trips, exchange = [], link.exchange

    async def counted(client, commands):
        trips.append([scripts.get(command[1], command[0]) for command in commands])
        return await exchange(client, commands)

    monkeypatch.setattr(link, "exchange", counted)

    assert (await host.attempt(claimed)).output == "Done."
    assert trips == [["LRANGE"], ["write_run"], ["write_run", "put_turn", "list_thread"], ["swap_run"]]


@on_redis
@pytest.mark.parametrize("fenced", ["snapshot", "runtime_event", "execution"])
async def test_a_commit_that_one_store_refuses_reaches_none(host, fenced):
    stores, successor = host.stores, Lease("r", 2)
    await (stores.execution.put(successor, []) if fenced == "execution" else getattr(stores, fenced).open(successor))
    execution = Execution("/call", "r", "c", "work", utc_now(), 1)

    with pytest.raises(errors.Fenced):
        await stores.joint_writer()(Commit(Lease("r", 1), 0, [b"1"], Batch(1, 1, [b"1"]), [execution]))

    assert await stores.snapshot.open(successor) == ([], None)
    assert await stores.runtime_event.open(successor) == Position()
    assert await stores.execution.executions("r") == []


@on_redis
async def test_a_commit_that_is_sent_twice_is_stored_once(host):
    commit = Commit(Lease("r", 1), 0, [b"1", b"2"], Batch(1, 1, [b"3"]))
    for _ in range(2):
        await host.stores.joint_writer()(commit)

    assert await host.stores.snapshot.open(commit.lease) == ([b"1", b"2"], None)
    assert await host.stores.runtime_event.read("r", Position(), 10) == [commit.events]


@pytest.mark.parametrize("kind", ["session_data", "artifact"])
async def test_a_replica_that_freezes_just_before_a_write_cannot_overwrite_its_successors(host, kind, monkeypatch):
    frozen, thawed = asyncio.Event(), asyncio.Event()
    store = getattr(host.stores, kind)
    put_fenced = store.put_fenced

    async def freezing(owner, lease, *entry):
        if lease.attempt == 1:
            frozen.set()
            await thawed.wait()
        await put_fenced(owner, lease, *entry)

    async def work(ctx: Context) -> None:
        await (ctx.artifacts.put if kind == "artifact" else ctx.session.set)("key", "2" if frozen.is_set() else "1")

    monkeypatch.setattr(store, "put_fenced", freezing)
    await host.start(work, idempotent=True)
    stale = asyncio.create_task(host.attempt())
    await frozen.wait()
    record = await host.attempt()
    thawed.set()

    with pytest.raises(errors.Fenced):
        await stale
    assert (await store.get(record.data_key, "key")).strip(b'"') == b"2"


async def test_a_replica_that_freezes_just_before_a_childs_record_cannot_overwrite_its_successors(host, monkeypatch):
    frozen, thawed = asyncio.Event(), asyncio.Event()
    swap = host.stores.run.swap

    async def freezing(old, new):
        if new.parent_run_id and new.attempt == 1:
            frozen.set()
            await thawed.wait()
        return await swap(old, new)

    monkeypatch.setattr(host.stores.run, "swap", freezing)
    host.extensions.chat_providers.register("small", Scripted(replies=[CALL, "Helped."]))
    await host.start(done, [{"tool_calls": [{"name": "helper", "arguments": {"input": "go"}}]}, "Done."], ["helper"])
    host.extensions.agents.register("helper", Agent(model="small", tools=["work"]))
    stale = asyncio.create_task(host.attempt())
    await frozen.wait()
    await host.attempt()
    thawed.set()

    with pytest.raises(errors.Fenced):
        await stale
    (child,) = await host.stores.run.page("root:r", None, 10)
    assert (child.status, child.attempt) == ("completed", 2)


@in_memory
async def test_a_store_with_only_the_first_releases_methods_takes_session_data(host):
    class Plain:
        def __init__(self):
            inner = MemoryFileStore()
            self.identity, self.get, self.put, self.delete = inner.identity, inner.get, inner.put, inner.delete

    async def work(ctx: Context) -> None:
        await ctx.session.set("key", 1)

    host.extensions.session_data_stores.replace("default", store := Plain())
    await host.start(work)
    await host.claim()  # The attempt after this one fences the stores that can be.
    record = await host.attempt()

    assert await store.get(record.data_key, "key") == b"1"


@in_memory
@pytest.mark.parametrize("error", [errors.Unavailable("It is away."), ConnectionResetError()])
async def test_a_passing_store_error_stops_the_attempt_and_is_no_steps_result(host, monkeypatch, error):
    async def away(*_):
        raise error

    async def work(ctx: Context) -> str:
        try:
            return await ctx.session.get("key", "read")
        except Exception:
            return "swallowed"

    await host.start(work, idempotent=True)
    with monkeypatch.context() as patch:
        patch.setattr(host.stores.session_data, "get", away)
        with pytest.raises(errors.Unavailable):
            await host.attempt()

    assert (await host.attempt()).status == "completed"
    closing = [event for event in host.published if event.kind in ("tool.completed", "tool.failed")]
    assert [event.payload.get("output") for event in closing] == ["read"]


@in_memory
async def test_an_embedding_store_that_is_away_stops_the_attempt_too(host):
    class Embeddings:
        model = "m"

        async def embed(self, texts):
            return [[1.0] for _ in texts]

    class Away(MemoryEmbeddingStore):
        async def search(self, *_):
            raise errors.Unavailable("It is away.")

    async def work(ctx: Context) -> None:
        await RagSpec().search("where", ctx)

    host.extensions.embedding_providers.register("default", Embeddings())
    host.extensions.embedding_stores.register("default", Away())
    await host.start(work)

    with pytest.raises(errors.Unavailable):
        await host.attempt()


@on_redis
async def test_a_flush_under_a_running_run_ends_it_and_runs_no_more_tools(host, servers):
    calls = []

    async def work() -> None:
        calls.append(1)
        async with Redis.from_url(servers.redis_url) as redis:
            await redis.delete(*await redis.keys(f"{host.namespace}:*"))

    await host.start(work, [CALL, CALL, "Done."])
    record = await host.attempt()

    assert (record.status, record.error.code, calls) == ("failed", "data_loss", [1])
    assert (await host.stores.run.get("r")).error == record.error
    assert host.published[-1].kind == "run.failed"


@pytest.mark.parametrize("stop", ["crash", "hand over"])
async def test_an_attempt_that_misses_an_earlier_ones_steps_ends_the_run(host, stop):
    calls, reached = [], asyncio.Event()

    async def work() -> None:
        calls.append(1)
        reached.set()
        await asyncio.Future()

    await host.start(work)
    with host.extensions.pin() as pinned:
        first = Attempt(await host.claim(), pinned, host.stores, RuntimePolicy(), host, utc_now)
        running = asyncio.create_task(first.run())
        await reached.wait()
        if stop == "crash":
            running.cancel()
        else:
            first.hand_over(now=True)
        await asyncio.wait([running])
    await host.stores.snapshot.delete("r")
    if stop == "hand over":  # Its record says how many there were.
        await host.stores.runtime_event.delete("r")
    record = await host.attempt()

    assert (record.status, record.error.code, calls) == ("failed", "data_loss", [1])


@in_memory
async def test_a_paused_turn_says_so(host):
    await host.start(done, approval=True)
    record = await host.attempt()

    (turn,) = await host.stores.session.turns(record.thread_key)
    assert (record.status, turn.paused) == ("interrupted", True)


@in_memory
async def test_the_steps_are_stored_as_they_are_read(host):
    await host.start(done)
    await host.attempt()

    lines, unlogged = await host.stores.snapshot.open(Lease("r", 2))
    assert [read_step(line).encode() for line in lines] == lines
    assert (read_step(lines[-1]).kind, list(unlogged.lines)) == ("end", [])
