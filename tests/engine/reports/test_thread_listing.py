"""`threads.list`: in process, and over the threads that the first release left in Redis."""

from datetime import UTC, datetime
from secrets import token_hex

import pytest

from hotplug import Manifest, Registry, errors
from hotplug.engine.reports.threads import list_threads
from hotplug.types.runs import RunRecord
from hotplug.types.threads import ListThreads

ADA = {"tenant": "acme", "user": "ada"}
BEGAN = datetime(2026, 12, 1, tzinfo=UTC)


@pytest.fixture
async def runtime():
    async with Registry() as registry:
        await registry.apply(
            {"chat_providers": {"default": {"type": "scripted", "replies": ["é" * 300]}}, "agents": {"chat": {}}}
        )
        yield registry.runtime


async def say(runtime, thread_id, **owner):
    run = await runtime.invoke("chat", "Hello", thread_id=thread_id, **owner)
    await run.result()
    return run.run_id


async def test_threads_come_in_pages_the_latest_first_with_the_start_of_the_last_message(runtime):
    for thread_id in ("a", "b", "c", "a"):
        await say(runtime, thread_id, **ADA)
    await say(runtime, "a")

    first = await runtime.threads(limit=2, **ADA)
    second = await runtime.threads(limit=2, after=first.next, **ADA)

    assert [(each.thread_id, each.turns) for each in first.threads + second.threads] == [("a", 2), ("c", 1), ("b", 1)]
    assert (second.next, dict(first.threads[0].last_message)) == (None, {"role": "assistant", "text": "é" * 200})
    assert [each.user for each in (await runtime.threads()).threads] == [None, "ada", "ada", "ada"]


async def test_the_list_follows_a_fork_a_rewind_and_a_delete(runtime):
    first, second = await say(runtime, "old", **ADA), await say(runtime, "old", **ADA)
    await say(runtime, "gone", **ADA)

    await runtime.fork_thread("old", second, "new", **ADA)
    await runtime.rewind_thread("old", first, **ADA)
    await runtime.delete_thread("gone", **ADA)

    threads = (await runtime.threads(**ADA)).threads
    assert [(each.thread_id, each.turns, bool(each.last_message)) for each in threads] == [
        ("new", 1, True),
        ("old", 0, False),
    ]


async def test_a_store_without_the_method_is_named():
    with pytest.raises(errors.Unsupported, match="ListableSessionStore"):
        await list_threads(object(), ListThreads())


async def test_threads_of_the_first_release_are_found_by_their_runs_or_else_by_a_scan(servers, monkeypatch):
    monkeypatch.setenv("HOTPLUG_NAMESPACE", f"t{token_hex(4)}")
    on_redis = {"default": {"type": "redis", "url": servers.redis_url}}
    async with await Manifest({"session_stores": on_redis, "run_stores": on_redis}).into_extensions() as extensions:
        store = extensions.default("session_store")
        turn = b'{"run_id":"r1","began":"2026-12-01T00:00:00Z","messages":[{"role":"user","content":"Hi"}]}'
        for thread in ("recent", "{ol/d}"):
            await store._link.call("RPUSH", store._keys.thread(thread)[0], turn)
        record = RunRecord(
            run_id="r1", root_run_id="r1", component="agent:a", thread_id="recent", created=BEGAN, updated=BEGAN
        )
        await extensions.default("run_store").swap(None, record)

        async def no_scan():
            raise errors.PermissionDenied("No SCAN.")
            yield

        with monkeypatch.context() as restricted:
            restricted.setattr(store, "thread_keys", no_scan)
            assert [each.thread_id for each in (await list_threads(store, ListThreads())).threads] == ["recent"]
        threads = (await list_threads(store, ListThreads())).threads

    assert {(each.thread_id, each.updated, each.last_message.text) for each in threads} == {
        ("recent", BEGAN, "Hi"),
        ("{ol/d}", BEGAN, "Hi"),
    }
