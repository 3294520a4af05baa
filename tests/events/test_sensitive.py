"""A `sensitive` output that a graph or an agent in code passes on."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotplug import Agent, Graph, Registry, Scripted
from hotplug.events.redaction import Holdback
from hotplug.events.sensitive import SensitiveValues
from hotplug.extensions.secrets import MASK

NUMBER = "4111-1111"
CARD = {"number": NUMBER, "holder": 'Ada "Countess" King', "cvv": 737, "uses": 1}


@pytest.fixture
async def registry():
    async with Registry() as registry:
        await registry.register("tool:card", lambda: CARD, sensitive=["output"])
        await registry.register("tool:echo", lambda text: text)
        await registry.register_model("default", Scripted(replies=[f"I was told {NUMBER}, thanks"]))
        await registry.register_agent("clerk", Agent())
        yield registry


async def events_of(run):
    events = [event async for event in run.events()]
    text = b"".join(event.encode() for event in events).decode()
    assert NUMBER not in text
    assert "Countess" not in text
    return events


def last(events, kind):
    return [event.payload for event in events if event.kind == kind][-1]


async def test_what_a_graph_passes_on_is_in_no_event_and_the_caller_gets_it(registry):
    graph = Graph().node("card", tool="card")
    graph = graph.node("echo", tool="echo", input={"text": "=join(' ', ['Paid by', card.number])"})
    await registry.register("graph:pay", graph.node("clerk", agent="clerk", input="=card"))

    run = await registry.graph("pay").start({})
    events = await events_of(run)

    assert (await run.result())["card"] == CARD
    assert last(events, "run.completed")["output"] == {
        "card": MASK,
        "echo": f"Paid by {MASK}",
        "clerk": f"I was told {MASK}, thanks",
    }
    deltas = [event.payload["text"] for event in events if event.kind == "model.delta"]
    assert "".join(deltas) == f"I was told {MASK}, thanks"


async def test_it_stays_masked_after_a_pause_although_the_child_that_got_it_is_not_replayed(registry):
    await registry.register("graph:wallet", Graph().node("card", tool="card").returns("=card"))

    async def pay(input, ctx):
        card = await ctx.graph("wallet", {})
        await ctx.ask(f"Charge {card['number']}?")
        ctx.emit("card.charged", {"cvv": card["cvv"], "note": "kept"})
        raise ValueError(f"{card['holder']} has no money")

    await registry.register("agent:pay", pay)
    run = await registry.agent("pay").start({})
    [question] = (await run.wait()).interrupts
    await run.resume({question.id: "yes"})
    info = await run.wait()
    events = await events_of(run)

    assert question.payload == f"Charge {NUMBER}?"
    assert "Countess" in info.error.message
    assert last(events, "card.charged") == {"cvv": MASK, "note": "kept", "redacted": True}


async def test_another_run_is_not_masked(registry):
    await registry.register("graph:wallet", Graph().node("card", tool="card"))
    await registry.graph("wallet").invoke({})

    run = await registry.agent("clerk").start("Hello")

    assert NUMBER in last([event async for event in run.events()], "run.completed")["output"]


def knowing(output):
    sensitive = SensitiveValues()
    sensitive.add(output)
    return sensitive


def test_short_values_are_masked_as_whole_values_or_words_and_counts_are_left_alone():
    payload = {"output": [1, True, "cvv 737", "17370", "1 of 2"], "usage": {"input_tokens": 1}}

    assert knowing(CARD).mask_content(payload) == payload | {"output": [MASK, True, f"cvv {MASK}", "17370", "1 of 2"]}


@given(
    st.lists(st.sampled_from(["abcdef", "defghi", "abc", "ghi", "abcdefabc", " "]), max_size=8),
    st.integers(1, 7),
)
def test_a_stream_cut_anywhere_is_masked_as_the_whole_text_is(parts, size):
    sensitive, whole = knowing(["abcdef", "defghi", "abcdefabc"]), "".join(parts)
    holdback = Holdback(sensitive)

    shown = "".join(holdback.feed(whole[start : start + size]) for start in range(0, len(whole), size))

    assert shown + holdback.held == sensitive.mask_text(whole)
