import asyncio
import threading

import jsonpatch
import pytest

from hotplug import Completion, EventFilter, Usage, errors
from hotplug.events.views import Views
from hotplug.testkit import EventRecorder
from tests.events.support import ANSWER, an_event, logged, payloads, support

FIVE = ["agent_tree", "graph_diff", "token_text", "tool_timeline", "usage"]
FLOW = {
    "nodes": {"who": {"tool": "lookup", "input": {"user": "=input"}}, "reply": {"agent": "support", "input": "=who"}},
    "output": "=reply",
}


class Counting:
    id, input_filter = "count", EventFilter(kinds=["tool.*"])

    def __init__(self):
        self.seen = []

    async def transform(self, event):
        self.seen.append(event.kind)
        return [{"seen": self.seen}]


class Billed:
    def __init__(self, model, prices=None, written=0):
        self.model, self.prices = model, prices
        self.usage = Usage(input_tokens=1000, cached_tokens=400, cache_write_tokens=written, output_tokens=100)

    async def stream(self, request):
        yield "Hi"
        yield Completion(usage=self.usage, model=self.model)


async def add(registry, *types):
    for name in types:
        await registry.register(f"transformer:{name}", {"type": name})


@pytest.fixture(scope="module")
async def flow():
    """A graph with a tool and a child agent, under all five: the registry, and one run's events."""
    async with support(model={"prices": {"input": 1, "output": 2}}) as registry:
        await registry.register_graph("flow", FLOW)
        await add(registry, *FIVE)
        yield registry, (await logged(registry, "flow", "u7"))[1]


async def test_the_timeline_has_each_tool_call_as_it_starts_and_ends(flow):
    rows = payloads(flow[1], "view.tool_timeline")

    assert [(row["name"], row["status"]) for row in rows] == [("lookup", "running"), ("lookup", "completed")] * 2
    assert rows[0]["span_id"] == rows[1]["span_id"] != rows[2]["span_id"]
    assert (rows[0]["seconds"], rows[1]["started"]) == (None, rows[0]["started"])
    assert rows[1]["seconds"] > 0


async def test_the_agent_tree_has_each_run_under_its_parent(flow):
    rows = payloads(flow[1], "view.agent_tree")

    assert [(row["path"], row["status"]) for row in rows] == [
        (["flow"], "running"),
        (["flow", "support"], "running"),
        (["flow", "support"], "completed"),
        (["flow"], "completed"),
    ]
    assert rows[1]["parent_run_id"] == rows[0]["run_id"]


async def test_token_text_gives_the_answer_by_sentences(flow):
    pieces = [(each["offset"], each["text"], each["status"]) for each in payloads(flow[1], "view.token_text")]

    assert pieces == [(0, "Ada is a gold customer. ", "streaming"), (24, "She joined in May.", "completed")]


async def test_the_graphs_diffs_are_json_patches_that_rebuild_its_state(flow):
    patch = [operation for each in payloads(flow[1], "view.graph_diff") for operation in each["patch"]]

    state = {"input": "u7", "who": {"name": "Ada", "email": "ada@example.com"}, "reply": ANSWER}
    assert jsonpatch.apply_patch({}, patch) == state


async def test_usage_adds_up_to_the_runs_own(flow):
    total, used = payloads(flow[1], "view.usage")[-1], flow[1][-1].payload["usage"]

    assert (total["calls"], total["usage"]) == (2, used)
    assert total["cost"] == pytest.approx((used["input_tokens"] + 2 * used["output_tokens"]) / 1e6)


async def test_a_successor_emits_exactly_what_the_log_lacks_wherever_it_was_cut(flow):
    registry, events = flow
    whole = sorted(((each.kind, each.payload) for each in events if each.kind.startswith("view.")), key=lambda x: x[0])

    for cut in range(len(events)):
        found = [(each.kind, each.payload) for each in events[:cut] if each.kind.startswith("view.")]
        with registry.extensions.pin() as pinned:
            views = Views(pinned, lambda kind, payload, *rest, into=found: into.append((kind, payload)), print)
        for event in events[:cut]:
            await views.replay(event)
        await views.deliver(events[cut:])
        await views.wait_until_idle()

        assert sorted(found, key=lambda x: x[0]) == whole


@pytest.mark.parametrize(
    ("provider", "cost"),
    [
        (Billed("own", {"input": 10, "cached": 1, "output": 100}), 0.0164),
        (Billed("own", {"input": 0, "output": 0}), 0),
        (Billed("gpt-4o-2024-08-06"), 0.003),  # $2.50, $1.25 and $10 a million.
        (Billed("own", {"input": 10, "cached": 1, "cache_write": 20, "output": 100}, written=500), 0.0214),
        (Billed("claude-sonnet-4-6", written=500), pytest.approx(0.003795)),  # $3, $0.30, $3.75 and $15 a million.
        (Billed("gpt-4o-2024-08-06", written=500), 0.003),  # It has no price for writes.
        (Billed("nobodys-model"), None),
    ],
)
async def test_a_price_is_the_providers_or_the_listed_one_or_unknown(provider, cost):
    async with support() as registry:
        await registry.register_model("billed", provider)
        await add(registry, "usage")
        _, events = await logged(registry, "chat_provider:billed")

    [total] = payloads(events, "view.usage")
    assert (total["cost"], total["call"]["cost"], total["unpriced_calls"]) == (cost, cost, cost is None)


async def test_usage_counts_the_tokens_of_a_failed_try_as_the_run_does():
    class BreaksOnce(Billed):
        tries = 0

        async def stream(self, request):
            async for chunk in super().stream(request):
                yield chunk
            self.tries += 1
            if self.tries == 1:
                raise errors.ProviderUnavailable("gone")

    async with support() as registry:
        await registry.register_model("billed", BreaksOnce("gpt-4o-2024-08-06"))
        await add(registry, "usage")
        _, events = await logged(registry, "chat_provider:billed")

    total = payloads(events, "view.usage")[-1]
    assert (total["calls"], total["usage"], total["cost"]) == (2, events[-1].payload["usage"], 0.006)


async def test_the_text_of_a_failed_call_is_discarded():
    class Failing:
        async def stream(self, request):
            yield "One. Tw"
            raise errors.ProviderError("gone")

    async with support() as registry:
        await registry.register_model("failing", Failing())
        await add(registry, "token_text")
        _, events = await logged(registry, "chat_provider:failing")

    assert [each["status"] for each in payloads(events, "view.token_text")] == ["streaming", "discarded"]


async def test_a_cancelled_runs_views_are_finished_before_its_ending():
    async def forever(user: str):
        await asyncio.Event().wait()

    async with support(forever) as registry:
        await add(registry, "tool_timeline", "agent_tree")
        run, events = await registry.agent("support").start("Hi"), []
        async for event in run.events():
            events.append(event)
            if event.kind == "view.tool_timeline" and event.payload["status"] == "running":
                await run.cancel()

    assert payloads(events, "view.tool_timeline")[-1]["error"]["code"] == "cancelled"
    assert (payloads(events, "view.agent_tree")[-1]["status"], events[-1].kind) == ("cancelled", "run.cancelled")


async def test_a_transformers_state_outlasts_a_pause():
    async with support(approval=True) as registry:
        await registry.register("transformer:mine", Counting, filter={"kinds": ["model.completed"]})
        run, events = await logged(registry)
        await run.resume({events[-1].payload["interrupts"][0]["id"]: True})
        events = [event async for event in run.events()]

    assert [len(each["seen"]) for each in payloads(events, "view.count")] == [1, 2]


async def test_each_run_has_a_transformer_of_its_own_and_listeners_can_filter_for_it():
    async with support() as registry:
        registry.extensions.transformers.register("mine", Counting())
        await registry.register_listener(recorder := EventRecorder(), filter={"kinds": ["view.count"]})
        await asyncio.gather(logged(registry), logged(registry))

    assert sorted(len(event.payload["seen"]) for event in recorder.events) == [1, 1, 2, 2]


@pytest.mark.parametrize("transform", [lambda event: 1 / 0, lambda event: {"not": "a list"}, lambda event: [{"a": id}]])
async def test_a_failing_transformer_is_reported_once_and_harms_nothing(transform):
    async with support() as registry:
        await registry.register("transformer:bad", transform)
        await add(registry, "usage")
        _, events = await logged(registry)

    assert [event.component for event in events if event.kind == "listener.failed"] == ["transformer:bad"]
    assert (len(payloads(events, "view.usage")), events[-1].kind) == (2, "run.completed")


async def test_the_five_do_without_what_a_redactor_took():
    async with support() as registry:
        await registry.register_graph("flow", FLOW)
        await registry.register("redactor:all", lambda event: event.payload if event.kind[:5] == "view." else {})
        await add(registry, *FIVE)
        _, events = await logged(registry, "flow", "u7")

    assert not payloads(events, "listener.failed")
    assert payloads(events, "view.usage")[-1]["cost"] is None
    assert "Ada" not in str(events)


async def test_token_text_does_not_wait_for_ever_for_a_sentence_to_end(flow):
    text = flow[0].extensions.transformers.get("token_text").for_run(None)

    pieces = [each for _ in range(200) for each in await text.transform(an_event("model.delta", {"text": "word "}))]

    assert [len(each["text"]) for each in pieces] == [400, 400]


async def test_a_transformer_that_cannot_be_copied_is_refused_with_the_remedy():
    locked = Counting()
    locked.lock = threading.Lock()

    async with support() as registry:
        with pytest.raises(errors.TypeMismatch, match="for_run"):
            await registry.register("transformer:mine", locked)
