"""Rewinds and forks, and what a page of messages says of its turns."""

import asyncio

import pytest

from hotplug import Registry, errors
from hotplug.engine.agent.withholding import MARKS_PREFIX, MESSAGE_NOTE
from hotplug.engine.threads.history import SUMMARY_KEY, UNFINISHED, Summary
from hotplug.engine.threads.state import keep_on_turn, latest_on_turns
from hotplug.stores.memory import MemorySessionStore

OWNER = {"tenant": "acme", "user": "ann"}


class Chat:
    def __init__(self, registry):
        self.registry, self.runtime, self.hanging = registry, registry.runtime, asyncio.Event()

    async def agent(self, input, ctx):
        seen = [message.text for message in await ctx.history() if message.role == "user"]
        match input.split():
            case ["refuse"]:
                raise errors.Refused("No.")
            case ["ask"]:
                await ctx.ask("Go on?")
            case ["sleep"]:
                await ctx.sleep("1h")
            case ["hang"]:
                self.hanging.set()
                await asyncio.Event().wait()
            case ["keep", value]:
                keep_on_turn(ctx.scope, "colour", value)
            case ["colour"]:
                return await ctx.step("look", lambda: latest_on_turns(ctx.scope, "colour"))
            case ["summarised", count]:
                await ctx.session.set(SUMMARY_KEY, Summary(text="all", turns=int(count)))
            case ["set", key]:
                await ctx.session.set(key, ["kept"])
            case ["get", key]:
                return await ctx.session.get(key)
        return [text[:60] for text in seen]

    async def start(self, text, thread="t", agent="chat", **options):
        return await self.runtime.invoke(agent, text, thread_id=thread, **OWNER, **options)

    async def say(self, text, thread="t", **options):
        return await (await self.start(text, thread, **options)).wait()

    async def page(self, thread="t"):
        return await self.runtime.thread_messages(thread, **OWNER)

    async def rewind(self, before, thread="t"):
        return await self.runtime.rewind_thread(thread, before.run_id, **OWNER)

    async def fork(self, before, new="copy"):
        return await self.runtime.fork_thread("t", before.run_id, new, **OWNER)


@pytest.fixture
async def chat(stored):
    chat = Chat(stored)
    await stored.register_agent("chat", chat.agent)
    return chat


async def test_a_rewind_drops_a_turn_and_the_later_ones_and_can_be_repeated(chat):
    first, second, third = [await chat.say(text) for text in ("one", "two", "three")]

    assert await chat.rewind(second) == 2
    assert (await chat.say("edited")).output == ["one"]
    assert await chat.rewind(second) == 0
    assert (await chat.say("more")).output == ["one", "edited"]

    dropped = await chat.runtime.get_run(third.run_id)
    assert (dropped.output, bool(dropped.rewound_at)) == (["one", "two"], True)
    assert await chat.rewind(first) == 3
    assert (await chat.page()).messages == []


async def test_a_rewind_ends_every_later_run_and_lets_an_earlier_one_go_on(chat):
    earlier, edited, paused = [await chat.say(text) for text in ("ask", "two", "ask")]
    later = [paused, *[await chat.start(text) for text in ("sleep", "hang", "queued")]]
    later.append(await chat.start("delayed", delay="1h"))
    await chat.hanging.wait()

    assert await chat.rewind(edited) == 4

    assert [(await chat.runtime.get_run(run.run_id)).status for run in later] == ["cancelled"] * 5
    with pytest.raises(errors.Conflict, match="rewind"):
        await chat.runtime.retry(paused.run_id)
    await chat.runtime.resume(earlier.run_id, {earlier.interrupts[0].id: True})
    await chat.runtime.run(earlier.run_id).result()
    assert [(turn.run_id, turn.status) for turn in (await chat.page()).turns] == [(earlier.run_id, "completed")]


async def test_a_rewind_may_name_a_turn_that_is_queued_or_running(chat):
    running, queued = await chat.start("hang"), await chat.start("queued")
    await chat.hanging.wait()

    assert await chat.rewind(queued) == 0
    assert [(await run.info()).status for run in (running, queued)] == ["running", "cancelled"]
    assert await chat.rewind(running) == 1
    assert (await chat.say("again")).output == []


async def test_what_is_kept_of_the_history_follows_a_rewind_and_a_fork(chat):
    await chat.say("refuse")
    for text in ("keep red", "set mine", f"set {MARKS_PREFIX}provider"):
        await chat.say(text)
    blue = await chat.say("keep blue")
    await chat.say("summarised 5")
    assert (await chat.say("colour")).output == "blue"

    await chat.fork(blue)
    await chat.rewind(blue)

    for thread, mine in (("t", ["kept"]), ("copy", None)):
        assert (await chat.say("show", thread)).output[:2] == [MESSAGE_NOTE, "keep red"]
        assert (await chat.say("colour", thread)).output == "red"
        assert (await chat.say("get mine", thread)).output == mine
        assert (await chat.say(f"get {MARKS_PREFIX}provider", thread)).output is None


async def test_a_fork_in_several_batches_keeps_the_turns_in_order(chat):
    runs = [await chat.say(f"{number} {'x' * 100_000}") for number in range(6)]

    assert await chat.fork(runs[5]) == 5

    assert [turn.run_id for turn in (await chat.page("copy")).turns] == [run.run_id for run in runs[:5]]


async def test_a_fork_stands_alone_and_closes_a_call_that_waits(chat):
    async def refund() -> str:
        return "Refunded"

    script = {"type": "scripted", "replies": [{"tool_calls": [{"name": "refund", "id": "c1"}]}, "Done"]}
    await chat.registry.register_model("default", script)
    await chat.registry.register_tool(refund, approval=True)
    await chat.registry.register_agent("support", {"tools": ["refund"]})
    large = "x" * 100_000
    runs = [await chat.say(large), await chat.say("Refund", agent="support"), await chat.say("refuse")]
    assert [(each.run_id, each.start, each.status, each.pending_calls) for each in (await chat.page()).turns] == [
        (runs[0].run_id, 0, "completed", ()),
        (runs[1].run_id, 2, "interrupted", ("c1",)),
        (runs[2].run_id, 5, "failed", ()),
    ]

    assert [await chat.fork(runs[2]) for _ in range(2)] == [2, 2]
    await chat.runtime.delete_thread("t", **OWNER)

    page = await chat.page("copy")
    assert (page.messages[0].text, page.messages[-1].text) == (large, UNFINISHED)
    assert (page.turns[1].status, page.turns[1].pending_calls) == ("cancelled", ())
    assert await chat.rewind(runs[1], "copy") == 1


async def test_a_wrong_turn_or_a_thread_in_use_changes_nothing(chat):
    own, other = await chat.say("one"), await chat.say("two", "other")
    with pytest.raises(errors.NotFound, match="no turn"):
        await chat.rewind(other)
    with pytest.raises(errors.NotFound, match="no turn"):
        await chat.runtime.rewind_thread("t", own.run_id, tenant="acme", user="bob")
    with pytest.raises(errors.Conflict, match="in use"):
        await chat.fork(own, "other")
    assert [len((await chat.page(thread)).turns) for thread in ("t", "other")] == [1, 1]


async def test_a_store_that_cannot_drop_turns_is_refused_before_any_run_is_cancelled():
    class Released(MemorySessionStore):
        truncate = None

    async with Registry() as registry:
        chat = Chat(registry)
        await registry.register("session_store:own", Released())
        await registry.register_agent("chat", chat.agent)
        paused = await chat.say("ask")
        with pytest.raises(errors.Unsupported):
            await chat.rewind(paused)
        assert (await chat.runtime.get_run(paused.run_id)).status == "interrupted"


@pytest.mark.parametrize("request_name", ["rewind", "fork", "delete"])
async def test_a_request_that_has_lost_its_hold_in_a_freeze_leaves_the_turns_alone(chat, monkeypatch, request_name):
    _, second = [await chat.say(text) for text in ("one", "two")]
    worker = chat.runtime.worker
    await worker.until_at_rest(60)
    turns = worker.scheduler.turns

    async def freeze(thread, limit):
        line = await turns(thread, limit)
        await worker.scheduler.transfer(line[0], worker.id, "another")
        return line

    monkeypatch.setattr(worker.scheduler, "turns", freeze)
    requests = {
        "rewind": lambda: chat.rewind(second),
        "fork": lambda: chat.fork(second),
        "delete": lambda: chat.runtime.delete_thread("t", **OWNER),
    }
    with pytest.raises(errors.Unavailable, match="lost its hold"):
        await requests[request_name]()

    assert len((await chat.page()).messages) == 4
    assert not (await chat.page("copy")).messages
