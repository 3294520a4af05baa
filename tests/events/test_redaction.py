import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotplug import Context, errors
from hotplug.events.redaction import Holdback, Rules, masked
from hotplug.extensions.secrets import MASK, MASKER
from hotplug.testkit import EventRecorder
from tests.events.support import ANSWER, an_event, logged, payloads, support

SECRET = 'zq-made/up "sécret"+z'
EMAIL = r"[\w.]+@[\w.]+"


@pytest.fixture(autouse=True)
def masker(monkeypatch):
    for name in ("values", "opening"):
        monkeypatch.setattr(MASKER, name, getattr(MASKER, name))
    for secret in (SECRET, f"{SECRET}-and-more", "8675309123"):
        MASKER.add(secret)


def everything(events):
    return b"".join(event.encode() for event in events).decode()


@pytest.mark.parametrize("key", ["api_key", "X-Api-Key", "PASSWORD", "dbPassword", "Authorization", "access_token"])
def test_a_secret_key_is_masked_at_any_depth_and_in_any_case(key):
    assert masked({"a": [{"b": {key: {"x": 1}}}]}) == {"a": [{"b": {key: MASK}}]}


def test_what_holds_no_secret_is_left_as_the_same_object():
    value = {"max_tokens": 5, "usage": {"input_tokens": 1234567}, "key": "k", "items": [1.5, None, "tokens"]}

    assert masked(value) is value


@pytest.mark.parametrize("spelling", [str, quote, quote_plus, json.dumps, repr, lambda text: quote(text, safe="")])
def test_a_secret_is_masked_however_it_is_spelt(spelling):
    assert masked([f"see {spelling(SECRET)}"])[0].replace('"', "").replace("'", "") == f"see {MASK}"


def test_a_secret_is_masked_as_a_key_and_as_a_number():
    assert masked({SECRET: 8675309123}) == {MASK: MASK}


@given(
    st.lists(st.sampled_from([SECRET, f"{SECRET}-and-more", SECRET[:9], "z", "zq", " and ", "-and"]), max_size=8),
    st.lists(st.integers(1, 12), min_size=1),
)
def test_a_stream_cut_anywhere_is_masked_as_the_whole_text_is(parts, sizes):
    whole, holdback, shown, at = "".join(parts), Holdback(), "", 0
    for size in sizes * len(whole):
        shown += holdback.feed(whole[at : (at := at + size)])

    assert shown + holdback.held == MASKER.mask(whole)


async def test_the_model_and_the_caller_get_the_truth_and_the_events_do_not():
    async def lookup(user: str, ctx: Context):
        ctx.progress(f"using {SECRET}")
        return f"key {SECRET}"

    async with support(lookup, answer="{{result}}") as registry:
        run, events = await logged(registry, input=SECRET, tags=[SECRET], metadata={"note": SECRET, "token": "t"})

        assert await run.result() == f"key {SECRET}"
    assert "made/up" not in everything(events)
    assert "".join(each["text"] for each in payloads(events, "model.delta")) == f"key {MASK}"
    assert events[-1].payload["output"] == f"key {MASK}"
    assert (events[-1].payload["redacted"], events[-1].metadata) == (True, {"note": MASK, "token": MASK})


async def test_a_tool_keeps_what_it_marks_as_sensitive_out_of_every_event():
    async with support(arguments={"user": "u-4711"}, sensitive=["arguments.user", "output"]) as registry:
        _, events = await logged(registry)

    assert "u-4711" not in everything(events)
    assert payloads(events, "tool.completed")[0]["output"] == MASK


async def test_metadata_that_is_not_json_is_refused():
    async with support() as registry:
        with pytest.raises(errors.InvalidRequest, match="must be JSON"):
            await logged(registry, metadata={"connection": object()})


async def test_rules_before_the_bus_reach_the_log_but_not_the_result():
    async with support(answer="Write to {{result}}") as registry:
        await registry.register("redactor:pii", {"type": "rules", "patterns": [EMAIL], "keys": ["USER", "ssn*"]})
        run, events = await logged(registry, metadata={"SSN_last4": "6789", "team": "eu"})

        assert "ada@example.com" in await run.result()
        assert (await registry.runtime.read_events(run.run_id)).events == events
    assert "example.com" not in everything(events)
    assert payloads(events, "tool.started")[0]["arguments"] == {"user": MASK}
    assert events[0].metadata == {"SSN_last4": MASK, "team": "eu"}


def test_patterns_empty_the_deltas_unless_those_are_kept():
    delta = an_event("model.delta", {"call_id": "c", "text": "to ada@ex"})

    assert Rules(patterns=[EMAIL]).apply(delta).payload == {"call_id": "c", "text": "", "redacted": True}
    assert Rules(patterns=[EMAIL], keep_deltas=True).apply(delta).payload["text"] == f"to {MASK}"


async def test_a_summary_is_for_its_own_listener_and_has_no_content():
    async def lookup(user: str, ctx: Context):
        ctx.progress("half", name="Ada")
        ctx.emit("user.found", {"name": "Ada"})
        raise LookupError("Ada has left")

    async with support(lookup) as registry:
        await registry.register_listener(safe := EventRecorder(), redact="summary")
        await registry.register_listener(full := EventRecorder())
        await logged(registry, input="Ada?", metadata={"who": "Ada"})

    assert "Ada" not in everything(safe.events)
    assert "u7" not in everything(safe.events)
    safe.saw("tool.failed", name="lookup", error={"code": "tool_error"})
    assert safe.saw("run.completed").event.payload["usage"]["output_tokens"] == 9
    full.saw("run.completed", output=ANSWER)


async def test_a_redactor_that_edits_in_place_changes_events_only():
    def strip(event):
        if isinstance(output := event.payload.pop("output", None), dict):
            output.clear()
        return event.payload

    async with support(answer="{{result}}") as registry:
        await registry.register("redactor:strip", strip)
        run, events = await logged(registry)

        assert json.loads(await run.result())["name"] == "Ada"
    assert ("output" in events[-1].payload, events[-1].payload["redacted"]) == (False, True)
    assert "redacted" not in events[0].payload


@pytest.mark.parametrize(
    "redactor", [lambda event: int(event.payload["output"]), lambda event: None, lambda event: {"a": object()}]
)
async def test_a_redactor_that_fails_withholds_the_payload_and_says_so(redactor, caplog):
    async with support() as registry:
        await registry.register("redactor:bad", redactor, filter={"kinds": ["*.completed"]})
        run, events = await logged(registry)

        assert await run.result() == ANSWER
    assert events[-1].payload.keys() == {"error", "redacted"}
    assert events[-1].payload["error"]["code"] == "redaction_failure"
    assert "Redaction failure: redactor:bad" in caplog.text
    assert "Ada" not in caplog.text + everything(event for event in events if event.kind.endswith(".completed"))


async def test_a_failed_runs_true_error_reaches_the_caller_past_a_summary():
    async with support() as registry:
        await registry.register_model("mute", {"type": "scripted", "replies": [{"tool_calls": [{"name": "x"}]}]})
        await registry.register_agent("mute", {"model": "mute"})
        await registry.register("redactor:all", {"type": "rules", "summary": True})
        run, _ = await logged(registry, "mute")

        with pytest.raises(errors.ProviderError, match="no reply"):
            await run.result()


async def test_an_async_redactor_is_refused():
    async def redact(event):
        return event.payload

    async with support() as registry:
        with pytest.raises(errors.TypeMismatch, match="cannot be async"):
            await registry.register("redactor:late", redact)


@pytest.mark.parametrize(("rules", "cause"), [({}, "redact nothing"), ({"patterns": ["("]}, "regular expression")])
async def test_rules_that_cannot_work_are_refused(rules, cause):
    async with support() as registry:
        with pytest.raises(errors.InvalidManifest, match=cause):
            await registry.register("redactor:pii", {"type": "rules", **rules})
