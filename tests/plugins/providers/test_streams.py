"""Response bodies as servers send them. HOTPLUG_TEST_STREAMS names a folder of recordings to use as well."""

import json
import os
from itertools import pairwise, repeat
from pathlib import Path
from random import Random

import pytest

from hotplug.engine.models import answer
from hotplug.plugins.providers.sse import EventParser
from tests.plugins.providers.server import Say, Send, chunk, sse

FOLDERS = [Path(__file__).with_name("streams"), *map(Path, filter(None, [os.environ.get("HOTPLUG_TEST_STREAMS")]))]
SAMPLES = {
    name: ((folder / name).read_bytes(), expected)
    for folder in FOLDERS
    for name, expected in json.loads((folder / "expected.json").read_text()).items()
}


def parse(*pieces):
    parser = EventParser()
    return [(event.name, event.data) for piece in pieces for event in parser.feed(piece)]


def made_calls(lab):
    return [(call["name"], call["arguments"]) for call in lab.payloads("model.completed")[0]["tool_calls"]]


def fragment(name=None, arguments=None, **place):
    return chunk(tool_calls=[place | {"function": {"name": name, "arguments": arguments}}])


@pytest.mark.parametrize("name", SAMPLES)
async def test_a_sample_gives_its_expected_result(lab, name):
    data, expected = SAMPLES[name]
    await lab.provider(expected["api"], retries=0)
    lab.server.will(Send(data), "Done.")
    run = await lab.run()
    if expected.get("fails"):
        assert (run.status, lab.payloads("model.completed"), lab.payloads("tool.started")) == ("failed", [], [])
        return
    first = lab.payloads("model.completed")[0]
    deltas = [delta["text"] for delta in lab.payloads("model.delta") if delta["call_id"] == first["call_id"]]
    assert first["text"] == "".join(deltas) == expected["text"]
    assert made_calls(lab) == [(call["name"], call["arguments"]) for call in expected["tool_calls"]]
    assert all(first["usage"][count] == expected.get(count, 0) for count in ("input_tokens", "output_tokens"))


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_a_sample_parses_alike_however_its_bytes_are_split(name, ending):
    data, random = b"\xef\xbb\xbf" + SAMPLES[name][0].replace(b"\n", ending), Random(name)
    for longest in (1, 7, 300):
        cuts = [0]
        while cuts[-1] < len(data):
            cuts.append(cuts[-1] + random.randint(1, longest))
        assert parse(*(data[start:end] for start, end in pairwise(cuts))) == parse(SAMPLES[name][0])


def test_every_legal_framing_is_read():
    data = ": hi\nid: 1\nretry: 5\nevent:x\ndata:a\u2028b\ndata\ndata: c\n\n\nevent: y\n\ndata: d\n\ndata: unfinished\n"
    assert parse(data.encode()) == [(b"x", "a\u2028b\n\nc".encode()), (b"", b"d")]


async def test_a_line_may_be_of_any_length(lab, api):
    lab.server.will("x" * 3_000_000)
    assert len((await lab.run()).output) == 3_000_000


ONE, TWO = '{"a": 1, "b": 1}', '{"a": 2, "b": 2}'
TWO_CALLS = {
    "interleaved": [
        fragment("add", ONE[:4], index=0, id="x"),
        fragment("add", TWO[:4], index=1, id="y"),
        fragment(None, ONE[4:], index=0),
        fragment(None, TWO[4:], index=1),
    ],
    "interleaved by id alone": [
        fragment("add", ONE[:4], id="x"),
        fragment("add", TWO[:4], id="y"),
        fragment(None, ONE[4:], id="x"),
        fragment(None, TWO[4:], id="y"),
    ],
    "interleaved by id under one index": [
        fragment("add", ONE[:4], index=0, id="x"),
        fragment("add", TWO[:4], index=0, id="y"),
        fragment("add", ONE[4:], index=0, id="x"),
        fragment("add", TWO[4:], index=0, id="y"),
    ],
    "no index, no id": [fragment("add", ONE[:4]), fragment(None, ONE[4:]), fragment("add", TWO)],
    "one index, one id": [
        *(fragment("add", "", index=0, id="x"), fragment(None, ONE, index=0)),
        *(fragment("add", "", index=0, id="x"), fragment(None, TWO, index=0)),
    ],
    "one id, two indexes": [fragment("add", ONE, index=0, id="x"), fragment("add", TWO, index=1, id="x")],
    "the head echoed on each piece": [
        fragment("add", piece, index=index, id=f"c{index}")
        for index, whole in enumerate((ONE, TWO))
        for piece in (*whole, "")
    ],
    "a new id on each piece": [
        fragment("add", ONE[:4], index=0, id="p"),
        fragment("", ONE[4:], index=0, id="q"),
        fragment("add", TWO, index=1, id="r"),
    ],
    "a name in pieces": [fragment("a", index=0), fragment("dd", ONE, index=0), fragment("add", TWO, index=1)],
    "arguments as an object": [fragment("add", json.loads(ONE), index=3), fragment("add", json.loads(TWO), index=7)],
    "nulls and blanks between": [
        fragment("add", ONE, index=0, id=None),
        chunk(tool_calls=[None, {}, {"index": 5, "id": "", "function": None}]),
        chunk(tool_calls=None, content=None),
        fragment("add", TWO, index=1, id=""),
    ],
}


@pytest.mark.parametrize("shape", TWO_CALLS)
async def test_tool_fragments_make_the_calls_that_were_meant(lab, shape):
    await lab.provider()
    lab.server.will(Send(sse(*TWO_CALLS[shape], chunk("tool_calls"), "[DONE]")), "Done.")
    assert (await lab.run()).output == "Done."
    assert lab.added == [(1, 1), (2, 2)]
    assert len({call["call_id"] for call in lab.payloads("tool.completed")} - {""}) == 2


@pytest.mark.parametrize("arguments", ["", " ", "null"])
async def test_empty_arguments_are_an_empty_object(lab, any_api, arguments):
    lab.server.will(Say(calls=[("clock", arguments, "c")]), "Done.")
    await lab.run()
    assert made_calls(lab) == [("clock", {})]


@pytest.mark.parametrize("arguments", ['{"a": 1, "b": ', "[1, 2]", '"text"', ONE + TWO, '{"a": NaN, "b": 1}'])
async def test_broken_arguments_run_nothing_and_go_back_as_an_error(lab, api, arguments):
    lab.server.will(Say(calls=[("add", arguments, "c")]), "Sorry.")
    assert (await lab.run()).output == "Sorry."
    assert lab.added == []
    assert "invalid_arguments" in json.dumps(lab.server.requests[1]["messages"][-1])


STOP = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
HI = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Hi"}}
WHOLE = [
    ("openai", Send(sse(chunk(content="Hi"), "[DONE]"))),
    ("openai", Send(sse(chunk("stop", content="Hi")))),
    ("openai", Send(sse(chunk(content=[None, {"type": "text", "text": "Hi"}, {"type": "x"}]), "[DONE]", "junk"))),
    ("openai", Send(b'{"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}', "application/json")),
    ("anthropic", Send(sse(HI, {"type": "something_new"}, STOP))),
    ("anthropic", Send(sse(HI, {"type": "message_stop"}))),
]


@pytest.mark.parametrize(("kind", "answer"), WHOLE)
async def test_either_end_marker_makes_an_answer_whole(lab, kind, answer):
    await lab.provider(kind)
    lab.server.will(answer)
    assert (await lab.run()).output == "Hi"


CALL = fragment("add", ONE, index=0, id="x")
BROKEN = [
    ("openai", Send(sse(CALL))),
    ("openai", Send(sse(CALL), drop=True)),
    ("openai", Send(sse(CALL) + b"data: [DO")),
    ("openai", Send(sse(CALL, "{broken", "[DONE]"))),
    ("openai", Send(sse(CALL, {"choices": 5}, "[DONE]"))),
    ("openai", Send(sse(CALL, chunk("error"), "[DONE]"))),
    ("openai", Send(sse(CALL, chunk("stop"), {"error": "Overloaded"}, "[DONE]"))),
    ("openai", Send(sse(CALL) + b"event: error\ndata: Overloaded\n\n" + sse("[DONE]"))),
    ("openai", Send(b'{"error": {"message": "Overloaded"}}', "application/json")),
    ("openai", Send(b"<html>Welcome</html>", "text/html")),
    ("openai", Send(sse("[DONE]"))),
    ("anthropic", Send(sse(HI))),
    ("anthropic", Send(sse(HI, {"type": "error", "error": {"type": "overloaded_error"}}, STOP))),
]


@pytest.mark.parametrize(("kind", "answer"), BROKEN)
async def test_a_broken_stream_runs_nothing_and_is_tried_again(lab, kind, answer):
    await lab.provider(kind)
    lab.server.will(answer, "Whole.")
    assert (await lab.run()).output == "Whole."
    assert [each["error"]["code"] for each in lab.payloads("model.failed")] == ["provider_unavailable"]
    assert lab.added == []


async def test_a_stream_that_stalls_fails(lab, any_api):
    await lab.provider(any_api, retries=0)
    lab.server.will(Say("The answer is", stall=True))
    run = await lab.run(config={"provider_silence": 0.1})
    assert (run.error.code, run.output) == ("provider_unavailable", None)


@pytest.mark.parametrize("ping", [b": waiting\n\n", b"event: ping\ndata: {}\n\n", sse(chunk(content=""))])
async def test_a_stream_of_nothing_but_keep_alives_fails(lab, ping):
    await lab.provider(retries=0)
    lab.server.will(Send(sse(chunk(content="The answer is")), then=repeat(ping)))
    run = await lab.run(config={"provider_silence": 0.05, "run_timeout": 5})
    assert run.error.code == "provider_unavailable"


async def test_a_tool_call_that_takes_long_to_write_is_not_taken_for_keep_alives(lab, api, monkeypatch):
    def piece(text):
        if api == "openai":
            return sse(chunk(tool_calls=[{"index": 0, "function": {"arguments": text}}]))
        return sse({"type": "content_block_delta", "index": 0, "delta": {"partial_json": text}})

    monkeypatch.setattr(answer, "KEPT_ALIVE", 1)
    start = chunk(tool_calls=[{"index": 0, "id": "c", "function": {"name": "add"}}])
    start |= {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "name": "add"}}
    pieces = map(piece, ['{"a": 1,', *" " * 70, '"b": 2}'])
    lab.server.will(Send(sse(start), then=[*pieces, sse("[DONE]")]), "Three.")
    await lab.run(config={"provider_silence": 0.6})
    assert (lab.added, lab.payloads("model.failed")) == ([(1, 2)], [])


async def test_an_answer_cut_by_the_token_limit_fails_and_is_still_counted(lab, any_api):
    lab.server.will(Say("Adding", [("add", ONE, "c")], cut_by_limit=True))
    run = await lab.run()
    assert (run.error.code, run.usage.output_tokens, lab.added) == ("incomplete_answer", 10, [])


async def test_deltas_that_end_as_a_secret_begins_add_up_to_the_answer(lab):
    await lab.provider()
    words = ["It", " takes", " two", " or", " three."]
    lab.server.will(Send(sse(*(chunk(content=word) for word in words), "[DONE]")))
    await lab.run()
    assert "".join(delta["text"] for delta in lab.payloads("model.delta")) == "".join(words)
