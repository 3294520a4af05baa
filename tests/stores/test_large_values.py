"""Large values go to the artifact store once, and the stores on Redis give them back whole."""

import random
from hashlib import sha256
from secrets import token_hex

import pytest
from redis.asyncio import Redis
from zstandard import ZstdCompressor

from hotplug import Agent, AgentRuntime, Manifest, errors
from hotplug.stores import dictionaries, large_values, packing
from hotplug.stores.large_values import LARGE, LargeValues
from hotplug.stores.memory import MemorySessionStore
from hotplug.stores.selection import Stores
from hotplug.types.base import encode
from hotplug.types.runs import Lease

ON_REDIS = ("run", "snapshot", "runtime_event", "session", "execution", "session_data")


class Files:
    """An artifact store with only the methods that it must have."""

    def __init__(self):
        self.owners = {}
        self.is_full = False

    async def identity(self):
        return "files"

    async def get(self, owner, name):
        return self.owners.get(owner, {}).get(name)

    async def put(self, owner, name, data):
        if self.is_full:
            raise errors.LimitExceeded("It is full.")
        self.owners.setdefault(owner, {})[name] = data

    async def names(self, owner):
        return sorted(self.owners.get(owner, {}))

    async def delete(self, owner):
        self.owners.pop(owner, None)

    @property
    def size(self):
        return sum(len(data) for files in self.owners.values() for data in files.values())


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setattr(large_values, "CACHE_BYTES", 0)


async def echo(input, ctx):
    return await ctx.step("copy", lambda: input)


async def confirm(input, ctx):
    copy = await ctx.step("copy", lambda: input)
    await ctx.ask("Go on?")
    return copy


class Setup:
    """A runtime in process, on Redis."""

    def __init__(self, extensions, redis, namespace):
        self.extensions, self.redis, self.namespace = extensions, redis, namespace
        self.files = Files()
        extensions.artifact_stores.register("default", self.files)
        extensions.agents.register("echo", echo)
        extensions.agents.register("confirm", confirm)
        self.runtime = AgentRuntime(extensions)

    @property
    def stores(self):
        with self.extensions.pin() as pinned:
            return Stores().overlaid(pinned)

    async def redis_bytes(self):
        return sum([await self.redis.memory_usage(key) for key in await self.redis.keys(f"{self.namespace}:*")])


@pytest.fixture
async def setup(servers, monkeypatch):
    monkeypatch.setenv("HOTPLUG_REDIS_URL", servers.redis_url)
    monkeypatch.setenv("HOTPLUG_NAMESPACE", namespace := f"t{token_hex(4)}")
    manifest = Manifest({f"{kind}_stores": {"default": {"type": "redis"}} for kind in ON_REDIS})
    async with await manifest.into_extensions() as extensions, Redis.from_url(servers.redis_url) as redis:
        setup = Setup(extensions, redis, namespace)
        async with setup.runtime:
            yield setup


def any_json(rng, depth=0):
    text = rng.choice(["x", "é", "\0", '"', "\\", "\n", '\0["v1","thread:t","00",1,"{"]\0'])
    match rng.randrange(5 if depth < 3 else 3):
        case 0:
            return rng.choice([None, True, 1.5, 10**30, text])
        case 1:
            return text * (rng.choice([LARGE - 3, LARGE, 9 * LARGE]) // len(text))
        case 2:
            return [text] * rng.choice([0, 3000])
        case 3:
            return [any_json(rng, depth + 1) for _ in range(rng.randrange(4))]
    return {f"{text}{index}": any_json(rng, depth + 1) for index in range(rng.randrange(4))}


async def test_any_json_comes_back_as_it_was_even_if_it_looks_like_a_reference():
    rng, values = random.Random(7), LargeValues(Files())
    for _ in range(200):
        line = encode({"value": any_json(rng)})
        [shrunk] = await values.shrink([line], "thread:\0\n")
        assert len(shrunk) < 2 * large_values.LARGE_IN_TURN
        assert await values.expand(shrunk) == line


@pytest.mark.parametrize("thread_id", ["t", None])
async def test_a_value_is_stored_once_and_every_reader_gets_it_whole(setup, thread_id):
    text, runtime = token_hex(500_000), setup.runtime
    run = await runtime.invoke("confirm", text, thread_id=thread_id)
    [question] = (await run.wait()).interrupts
    await run.resume({question.id: True})

    assert (await run.wait()).output == text
    payloads = {event.kind: event.payload async for event in runtime.run(run.run_id).events()}
    assert payloads["agent.started"]["input"] == payloads["run.completed"]["output"] == text
    assert setup.files.size == len(text) + 2
    assert await setup.redis_bytes() < 20_000
    if thread_id:
        assert [each.content for each in (await runtime.thread_messages(thread_id)).messages] == [text, text]
        assert await setup.files.names("thread:t") == []


async def test_small_values_never_reach_the_artifact_store(setup):
    await (await setup.runtime.invoke("echo", "x" * 4000, thread_id="t")).result()
    assert not setup.files.owners


async def test_deleting_a_thread_deletes_its_values_and_spares_a_copy(setup):
    text, runtime = token_hex(50_000), setup.runtime
    for input in (text, text[:20_000]):
        await (await runtime.invoke("echo", input, thread_id="t")).result()
    first, _ = await setup.stores.session.turns("t")
    await setup.stores.session.put("copy", Lease("r", 1), first)

    await runtime.delete_thread("t")

    assert (await runtime.thread_messages("copy")).messages[0].content == text
    await runtime.delete_thread("copy")
    assert not setup.files.owners
    await (await runtime.invoke("echo", text, thread_id="t")).result()
    assert (await runtime.thread_messages("t")).messages[0].content == text


async def test_a_full_artifact_store_leaves_values_in_redis(setup):
    setup.files.is_full = True
    run = await setup.runtime.invoke("echo", text := token_hex(50_000), thread_id="t")
    assert (await run.wait()).output == text


async def test_runs_whose_values_are_lost_say_so_and_can_be_deleted(setup):
    text, runtime = token_hex(50_000), setup.runtime
    await (finished := await runtime.invoke("echo", text, thread_id="t")).wait()
    paused = await runtime.invoke("confirm", text, thread_id="t")
    await paused.wait()
    setup.files.owners.clear()

    assert (await finished.info()).error.code == "data_loss"
    *_, last = [event async for event in runtime.run(finished.run_id).events()]
    assert "lost" in last.payload["output"]
    await paused.cancel()
    assert (await paused.wait()).error.code == "data_loss"
    assert await runtime.delete_thread("t") == 2


def test_other_stores_get_whole_values():
    own = MemorySessionStore()
    assert Stores(session=own, artifact=Files()).keeping_values_apart().session is own
    assert Stores().keeping_values_apart().large_values.artifacts is None


def test_every_stored_form_opens():
    line = b'{"kind":"mark","key":"/root","name":"started"}'
    assert packing.decompress(line) == line
    assert packing.decompress(ZstdCompressor(level=1).compress(line)) == line
    assert packing.decompress(bytes.fromhex("0228b52ffd202e3d000000010077c28440")) == line
    assert sha256(dictionaries.FORMAT_2).hexdigest()[:16] == "2fb23d54f87d655c"
    assert packing.decompress(bytes.fromhex("03202e550000000200bde010a80bce40")) == line
    assert sha256(dictionaries.FORMAT_3).hexdigest()[:16] == "8b31996b1428ba48"


async def test_deleting_a_turns_run_leaves_only_the_values_of_its_messages(setup):
    text, runtime = token_hex(50_000), setup.runtime

    async def read(input, ctx):
        await ctx.step("fetch", lambda: token_hex(50_000))
        return "Read"

    setup.extensions.agents.register("read", read)
    run = await runtime.invoke("read", text, thread_id="t", context={"file": token_hex(50_000)})
    await run.result()

    await runtime.delete_run(run.run_id)

    assert setup.files.size == len(text) + 2
    assert (await runtime.thread_messages("t")).messages[0].content == text


async def test_an_agents_large_input_and_answer_are_each_kept_once_for_the_thread(setup):
    text, answer = token_hex(50_000), token_hex(50_000)

    class Model:
        async def stream(self, request):
            yield answer

    setup.extensions.chat_providers.register("default", Model())
    setup.extensions.agents.register("chat", Agent())
    run = await setup.runtime.invoke("chat", text, thread_id="t")
    await run.result()
    await setup.runtime.delete_run(run.run_id)
    assert setup.files.size == len(text) + len(answer) + 4
