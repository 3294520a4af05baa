import asyncio
import json
from datetime import timedelta
from email.utils import format_datetime

import pytest

from hotplug import Completion, Scripted, errors
from hotplug.engine.models.backoff import pause_before_retry
from hotplug.plugins.providers.failures import failure
from hotplug.types.base import utc_now
from tests.plugins.providers.server import Refuse, Say

PERSON = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}


def add(a, id="c"):
    return Say(calls=[("add", {"a": a, "b": 0}, id)])


async def test_each_try_has_its_own_call_id_and_span(lab, api):
    lab.server.will(Refuse(529), Refuse(429), "Hi.")
    assert (await lab.run()).output == "Hi."
    tries = [event for event in lab.events if event.kind in ("model.started", "model.failed", "model.completed")]
    assert [event.kind[6:] for event in tries] == ["started", "failed", "started", "failed", "started", "completed"]
    for marks in ([event.payload["call_id"] for event in tries], [event.run.span_id for event in tries]):
        assert (marks[::2], len(set(marks))) == (marks[1::2], 3)


async def test_retries_are_bounded(lab, api):
    lab.server.will(*[Refuse(500)] * 9)
    assert (await lab.run()).error.code == "provider_unavailable"
    assert len(lab.server.requests) == len(lab.payloads("model.failed")) == 3


PERMANENT = [
    *map(Refuse, (400, 401, 402, 404, 422)),
    Refuse(307, headers={"location": "/v1/elsewhere"}),
    Refuse(429, {"code": "insufficient_quota"}),
    Refuse(429, {"details": {"error_code": "enforced_spend_limit_reached"}}),
    Refuse(500, headers={"x-should-retry": "false"}),
]


@pytest.mark.parametrize("refusal", PERMANENT)
async def test_a_permanent_error_is_not_tried_again(lab, refusal):
    await lab.provider()
    lab.server.will(refusal)
    assert ((await lab.run()).error.code, len(lab.server.requests)) == ("provider_error", 1)


async def test_a_retry_waits_as_long_as_it_was_asked_to(lab, api):
    lab.server.will(Refuse(429, headers={"Retry-After": "0.2"}), "Hi.")
    await lab.run()
    failed, again = [event for event in lab.events if event.kind in ("model.failed", "model.started")][1:]
    assert failed.payload["retry_in"] >= 0.2
    assert again.time - failed.time >= timedelta(seconds=0.19)


def test_retry_after_may_be_a_date_or_nonsense():
    later = format_datetime(utc_now() + timedelta(hours=1), usegmt=True)
    asked = [failure(429, "", {"retry-after": value}).retry_after for value in (later, "soon", "nan", "-1")]
    assert asked == [pytest.approx(3600, abs=200), None, None, 0]


def test_pauses_grow_with_jitter_up_to_a_cap():
    pauses = [{pause_before_retry(errors.ProviderUnavailable(""), n, 99) for _ in range(20)} for n in (0, 2, 50)]
    assert all(len(each) > 1 for each in pauses)
    assert max(pauses[0]) <= min(pauses[1]) <= max(pauses[2]) <= 8


async def test_a_cancel_ends_the_wait_for_a_retry(lab, api):
    lab.server.will(Refuse(429, headers={"Retry-After": "100"}))
    run, kinds = await lab.runtime.invoke("main", "Hello"), []
    async for event in run.events():
        kinds.append(event.kind)
        if event.kind == "model.failed":
            await lab.runtime.cancel(run.run_id)
    assert (kinds.count("model.failed"), kinds[-1]) == (1, "run.cancelled")


@pytest.mark.parametrize("refusals", [[Refuse(503)] * 3, [Refuse(401)], [Refuse(429, headers={"Retry-After": "60"})]])
async def test_a_fallback_answers_when_the_model_cannot(lab, refusals):
    await lab.provider("anthropic")
    await lab.provider("openai", "spare")
    lab.agent(fallbacks=["spare"])
    lab.server.will(add(1), *refusals, "Spare here.")
    assert (await lab.run()).output == "Spare here."
    answered = [event.component for event in lab.events if event.kind == "model.completed"]
    assert answered == ["chat_provider:default", "chat_provider:spare"]


async def test_a_provider_gets_no_more_calls_at_once_than_its_cap(lab):
    class Counting:
        max_concurrency, now, most = 3, 0, 0

        async def stream(self, request):
            self.now += 1
            self.most = max(self.most, self.now)
            for _ in range(50):
                await asyncio.sleep(0)
            self.now -= 1
            yield Completion()

    lab.extensions.chat_providers.register("default", provider := Counting())
    runs = await asyncio.gather(*(lab.run() for _ in range(20)))
    assert ({run.status for run in runs}, provider.most) == ({"completed"}, 3)


async def test_more_than_a_hundred_calls_can_wait_at_once(lab):
    await lab.provider()
    lab.server.will(*[Say(stall=True)] * 120)
    for _ in range(120):
        await lab.runtime.invoke("main", "Hello")
    while len(lab.server.requests) < 120:
        lab.server.stalled.clear()
        await lab.server.stalled.wait()
    assert not lab.server.script


@pytest.mark.parametrize("limit", [{"max_tokens": 200}, {"max_model_calls": 2}])
async def test_a_budget_stops_the_run(lab, api, limit):
    lab.server.will(*map(add, range(9)))
    run = await lab.run(config=limit)
    assert (run.error.code, len(lab.server.requests)) == ("limit_exceeded", 2)
    assert next(iter(limit)) in run.error.message


async def test_a_child_cannot_spend_past_its_parents_budget(lab):
    await lab.provider()
    lab.agent(agents=["helper"], limits={"max_tokens": 300})
    lab.agent("helper", limits={"max_tokens": 9000})
    lab.server.will(Say(calls=[("helper", {"input": "Add."}, "h")]), *map(add, range(9)))
    assert ((await lab.run()).error.code, len(lab.server.requests)) == ("limit_exceeded", 3)


@pytest.mark.parametrize(("cycle", "calls"), [([1], 4), ([1, 2], 5)])
async def test_a_model_that_goes_in_circles_is_stopped(lab, cycle, calls):
    await lab.provider()
    lab.server.will(*map(add, cycle * 9))
    assert "in a loop" in (await lab.run()).error.message
    assert len(lab.added) == calls


async def test_the_same_call_with_new_results_is_no_loop(lab):
    ticks = iter(range(99))
    lab.extensions.tools.register("tick", lambda: next(ticks))
    lab.extensions.chat_providers.register(
        "default", Scripted(replies=[{"tool_calls": [{"name": "tick"}]}] * 9 + ["."])
    )
    lab.agent(tools=["tick"])
    assert (await lab.run()).status == "completed"


async def test_output_that_misses_its_schema_is_asked_for_again(lab, api):
    lab.agent(output_schema=PERSON)
    lab.server.will("Forty.", '{"age": "40"}', '```json\n{"age": 40}\n```')
    assert (await lab.run(thread_id="t")).output == {"age": 40}
    assert "JSON Schema" in json.dumps(lab.server.requests[0])
    assert "$.age" in json.dumps(lab.server.requests[2]["messages"][-1])
    assert len((await lab.runtime.thread_messages("t")).messages) == 2


async def test_asking_again_for_output_is_bounded(lab, api):
    lab.agent(output_schema=PERSON)
    lab.server.will(*["{}"] * 9)
    assert ((await lab.run()).error.code, len(lab.server.requests)) == ("invalid_output", 3)
