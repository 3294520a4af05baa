"""What is remembered of a user, and forgetting one."""

import pytest

from hotplug import Completion, Registry, ToolCall, errors
from hotplug.engine.records.deletion import Deleter
from hotplug.scheduler.jobs import new_record
from hotplug.stores.memory import MemoryFileStore
from hotplug.types.base import utc_now
from hotplug.types.runs import Invoke, memory_key, thread_data_key, thread_key

OWNERS = [
    {"tenant": "acme", "user": "ann"},
    {"tenant": "acme", "user": "bob"},
    {"tenant": "other", "user": "ann"},
    {"user": "ann"},
]
ANN = OWNERS[0]


class Noting:
    """Notes each `topic=fact` that it is told, all at once, and then repeats its instructions and its results."""

    async def stream(self, request):
        facts = [each.split("=") for each in request.messages[-1].text.split() if "=" in each]
        if request.index == 0 and facts:
            for topic, fact in facts:
                yield ToolCall(name="remember", arguments={"topic": topic, "fact": fact})
        else:
            yield " ".join(each.text for each in request.messages if each.role in ("system", "tool")) or "Nothing"
        yield Completion()


async def with_assistant(registry):
    await registry.register_model("default", Noting())
    await registry.register("tool:remember", {"type": "remember", "max_facts": 2})
    await registry.register("context_adapter:memory", {"type": "memory", "preamble": "Known:"})
    await registry.register_agent("assistant", {"tools": ["remember"], "context_adapters": ["memory"]})
    return registry.agent("assistant").invoke


async def test_facts_last_across_threads_and_can_be_replaced_and_dropped(stored):
    say = await with_assistant(stored)
    await say("diet=vegan city=Oslo", thread_id="a", **ANN)
    assert await say("Hi", thread_id="b", **ANN) == 'Known:\n{"city":"Oslo"}\n{"diet":"vegan"}'
    assert [await say("Hi", **owner) for owner in [*OWNERS[1:], {}]] == ["Nothing"] * 4

    assert "2 facts already" in await say("pet=cat", **ANN)
    await say("diet= city=Bergen", **ANN)
    assert await say("Hi", **ANN) == 'Known:\n{"city":"Bergen"}'
    assert "Give the invoke a `user`" in await say("pet=cat", tenant="acme")


@pytest.mark.parametrize(
    ("forgotten", "erased"), [(("acme", "ann"), [0]), (("acme", None), [0, 1]), ((None, "ann"), [3])]
)
async def test_forget_erases_that_owner_and_no_other(stored, forgotten, erased):
    say, runtime = await with_assistant(stored), stored.runtime
    for owner in OWNERS:
        await say("diet=vegan", thread_id="t", **owner)
        await runtime.invoke("assistant", "Later", delay="1h", **owner)

    assert [await runtime.forget(*forgotten) for _ in range(2)] == [2 * len(erased), 0]

    assert len((await runtime.runs()).runs) == 2 * (len(OWNERS) - len(erased))
    for number, owner in enumerate(OWNERS):
        has_history = bool((await runtime.thread_messages("t", **owner)).messages)
        assert (has_history, "vegan" in await say("Hi", **owner)) == (number not in erased,) * 2


async def test_usage_keeps_its_figures_without_the_users_name(stored):
    say = await with_assistant(stored)
    for owner in OWNERS[:2]:
        await say("Hi", **owner)
    await stored.runtime.forget(**ANN)
    assert {row.key: row.runs for row in (await stored.runtime.usage("user")).rows} == {None: 1, "bob": 1}


async def test_forget_finds_threads_that_have_no_runs_or_no_turns(stored):
    async def keep(input, ctx):
        await ctx.session.set("note", input)

    runtime = stored.runtime
    await stored.register_agent("keep", keep)
    for run_id in ("first", "second"):
        await stored.agent("keep").invoke("Secret", run_id=run_id, thread_id="t", **ANN)
    await runtime.fork_thread("t", "second", "fork", **ANN)
    await runtime.rewind_thread("t", "first", **ANN)
    for run_id in ("first", "second"):
        await runtime.delete_run(run_id)

    await runtime.forget("acme")

    assert (await runtime.thread_messages("fork", **ANN)).messages == []
    with runtime.worker.queries() as queries:
        assert await queries.stores.session_data.get(thread_data_key(thread_key("t", **ANN)), "note") is None


async def test_forget_deletes_the_owners_documents_from_every_adapter():
    class Embeddings:
        model = "one"

        async def embed(self, texts):
            return [[1.0] for _ in texts]

    async with Registry() as registry:
        await registry.register("embedding_provider:default", Embeddings())
        await registry.register("embedding_store:default", {"type": "memory"})
        for name, keys in (("files", []), ("notes", ["user"])):
            rag = {"type": "rag", "where": {"kind": name}, "match_context": keys}
            await registry.register(f"context_adapter:{name}", rag)
        for number, owner in enumerate(OWNERS):
            for adapter in ("files", "notes"):
                await registry.put_document(f"{adapter}{number}", "Text", owner, adapter=adapter)

        await registry.runtime.forget("acme", "ann")

        left = await registry.extensions.default("embedding_store").search("one", [1.0], 100)
        assert {each.source for each in left} == {"files1", "files2", "files3", "notes1", "notes2"}


async def test_an_invoke_that_was_barred_starts_nothing(stored):
    worker, stored_at = stored.runtime.worker, utc_now()
    with worker.queries() as queries:
        await Deleter(queries).bar_invoke("queued", stored_at)
    late = new_record("queued", "agent:assistant", None, Invoke(input="Hi", **ANN), stored_at, ticket="q1")
    assert (await worker.admit(late)).tombstone


async def test_a_writer_that_thaws_cannot_bring_memory_back(stored):
    say, worker = await with_assistant(stored), stored.runtime.worker
    await say("diet=vegan", run_id="frozen", **ANN)
    with worker.queries() as queries:
        first = await queries.states.get("frozen")
        await queries.stores.fence_thread_data(first.replace(attempt=2, crashes=1))
        await stored.runtime.forget(**ANN)
        with pytest.raises(errors.Fenced):
            await queries.stores.session_data.put_fenced(memory_key(**ANN), first.thread_lease, "diet", b"1")


async def test_forget_needs_an_owner_and_a_store_that_can_list():
    class Released(MemoryFileStore):
        names = None

    async with Registry() as registry:
        await registry.register("session_data_store:own", Released())
        run = await registry.runtime.invoke("assistant", "Later", delay="1h", **ANN)
        with pytest.raises(errors.InvalidRequest, match="Name a tenant"):
            await registry.runtime.forget(None)
        with pytest.raises(errors.Unsupported, match="ListableDataStore"):
            await registry.runtime.forget(**ANN)
        assert (await run.info()).status == "queued"
