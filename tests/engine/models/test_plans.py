"""Plans, budgets and usage, in one process."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import pytest

from hotplug import Context, Registry
from hotplug.engine.attempt import Attempt
from hotplug.engine.models.meter import LONG_ANSWER
from hotplug.engine.models.provider_gate import BYTES_A_TOKEN
from hotplug.errors import BudgetExceeded, ComponentNotFound, HotplugError, InvalidRequest, ProviderUnavailable
from hotplug.stores.memory import MemoryRunStore
from hotplug.support.retry import Backoff
from hotplug.types.errors import Fenced
from hotplug.types.messages import Completion, Usage, Vectors
from tests.harness import eventually

USAGE = Usage(input_tokens=20, output_tokens=80)
ENDS_OF_TRIES = ("model.completed", "model.failed")
READER = {
    "embedding_stores": {"default": {"type": "memory"}},
    "context_adapters": {"docs": {"type": "rag"}},
    "agents": {"reader": {"context_adapters": ["docs"]}},
}


class Model:
    """Each call uses 100 tokens, which cost $0.1."""

    counts_tokens = False
    retries = 1

    def __init__(self):
        self.prices = {"input": 1000, "output": 1000}
        self.calls = self.failures = 0
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    async def stream(self, request):
        self.calls += 1
        await self.may_answer.wait()
        await asyncio.sleep(0)
        yield "Hello"
        yield Completion(usage=USAGE, model="made-up")
        if self.failures:
            self.failures -= 1
            raise ProviderUnavailable("The line dropped.")


class Embedder:
    model = "made-up-embeddings"

    async def embed(self, texts):
        return Vectors([[1.0, 0.0] for _ in texts], Usage(input_tokens=100))


async def asks(input, ctx):
    return (await ctx.model("Hi")).text


async def delegates(input, ctx):
    return [await ctx.agent("chat", str(number)) for number in range(input)]


async def streams(input, ctx):
    return await ctx.stream("own", lambda: Model().stream(None))


async def own_model(ctx: Context):
    ctx.add_usage(USAGE, "own")


async def uses_tool(input, ctx):
    await ctx.tool("own_model")


async def submits(input, ctx):
    return await ctx.submit("chat", "Hi")


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def on(model):
    @asynccontextmanager
    async def on(**plans):
        async with Registry() as registry:
            await registry.register("chat_provider:default", model)
            await registry.register("tool:own_model", own_model)
            await registry.apply({"plans": plans, "agents": {"chat": {}}})
            for agent in (asks, delegates, streams, uses_tool, submits):
                await registry.register(f"agent:{agent.__name__}", agent)
            yield registry

    return on


def tokens(count, per="day"):
    return {"tokens": count, "per": per}


async def ended(registry, name="chat", input="Hi", **options):
    return await (await registry.runtime.invoke(name, input, **options)).wait()


async def used(registry):
    (budget,) = (await registry.runtime.budgets()).budgets
    return budget.used


async def usage(registry, by, **filters):
    return [tuple(row.model_dump().values()) for row in (await registry.runtime.usage(by, **filters)).rows]


@pytest.mark.parametrize("budget", [tokens(5000), {"usd": 5.001, "per": "month"}])
async def test_runs_at_once_use_a_budget_up_and_stay_within_it(on, model, budget, monkeypatch):
    monkeypatch.setattr("hotplug.engine.models.accounts.BACKOFF", Backoff(0.03, 0.03))
    async with on(default={"budget": budget}) as registry:
        infos = await asyncio.gather(*(ended(registry, tenant="acme") for _ in range(80)))

        assert model.calls == 50
        assert [info.error.code for info in infos if info.error] == ["budget_exceeded"] * 30
        assert await usage(registry, "tenant") == [("acme", 80, 1000, 4000, 5)]
        assert (await ended(registry, tenant="other")).cost_usd == 0.1
        assert (await ended(registry)).status == "completed"


async def test_each_user_has_a_budget_within_the_tenants(on):
    async with on(default={"budget": tokens(200, "month"), "user_budget": tokens(100)}) as registry:
        errors = [(await ended(registry, tenant="acme", user=user)).error for user in "aabc"]

    assert [error and error.message[:18] for error in errors] == [
        None,
        "The user's budget ",
        None,
        "The tenant's budge",
    ]


@pytest.mark.parametrize("name", ["asks", "streams", "uses_tool"])
async def test_agents_in_code_are_charged(on, name):
    async with on(default={"budget": tokens(100)}) as registry:
        assert (await ended(registry, name, tenant="acme")).usage == USAGE
        assert (await ended(registry, tenant="acme")).error.code == "budget_exceeded"
        assert (await usage(registry, "component"))[0 if name == "asks" else 1][:4] == (f"agent:{name}", 1, 20, 80)


async def test_summaries_are_charged(on, model):
    model.context_window = 1000
    async with on(default={"budget": tokens(10_000)}) as registry:
        purposes = []
        for _ in range(4):
            run = await registry.runtime.invoke("chat", "word " * 300, tenant="acme", thread_id="t")
            purposes += [each.payload.get("purpose") async for each in run.events() if each.kind == "model.completed"]
        assert "summary" in purposes
        assert (await usage(registry, "tenant"))[0][:4] == ("acme", 4, 20 * model.calls, 80 * model.calls)

        await registry.replace("plan:default", {"budget": tokens(100 * model.calls)})
        assert (await ended(registry, tenant="acme")).error.code == "budget_exceeded"


async def test_embeddings_are_charged(on):
    async with on(default={"budget": tokens(200)}) as registry:
        await registry.register("embedding_provider:default", Embedder())
        await registry.apply(READER)
        assert (await ended(registry, "reader", tenant="acme")).status == "completed"
        assert (await ended(registry, "reader", tenant="acme")).error.code == "budget_exceeded"
        assert await usage(registry, "model") == [("made-up", 1, 20, 80, 0.1), ("made-up-embeddings", 1, 100, 0, 0)]


async def test_a_run_whose_children_went_over_is_retried_on_a_raised_budget_and_counted_once(on, model):
    async with on(pro={"budget": tokens(200)}) as registry:
        run = await registry.runtime.invoke("delegates", 3, tenant="acme", plan="pro")
        with pytest.raises(BudgetExceeded):
            await run.result()
        await registry.replace("plan:pro", {"budget": tokens(300)})
        again = await (await run.retry()).wait()

        assert (again.output, again.plan, again.cost_usd, model.calls) == (["Hello"] * 3, "pro", 0.1, 3)
        await registry.runtime.delete_run(run.run_id)
        assert await usage(registry, "tenant") == [("acme", 2, 60, 240, 0.3)]


async def test_a_try_that_failed_counts_as_its_event_says(on, model):
    model.failures = 1
    async with on() as registry:
        run = await registry.runtime.invoke("chat", "Hi")
        told = [each.payload["usage"]["output_tokens"] async for each in run.events() if each.kind in ENDS_OF_TRIES]

        assert told == [80, 80]
        assert (await run.info()).usage == USAGE + USAGE
        assert await usage(registry, "model") == [("made-up", 1, 40, 160, 0.2)]


async def test_a_budget_in_dollars_refuses_a_model_with_no_price(on, model):
    model.prices = None
    async with on(default={"budget": {"usd": 50, "per": "month"}}) as registry:
        assert "has no known price" in (await ended(registry, tenant="acme")).error.message
        assert model.calls == 0
        assert (await ended(registry)).cost_usd is None


async def test_max_running_holds_a_tenant_back_until_its_plan_changes(on, model):
    model.may_answer.clear()
    async with on(default={"max_running": 2}) as registry:
        runs = [await registry.runtime.invoke("chat", "Hi", tenant=tenant) for tenant in "aaaaab"]
        await eventually(lambda: model.calls == 3)
        assert [(await run.info()).status for run in runs] == ["running"] * 2 + ["queued"] * 3 + ["running"]

        await registry.replace("plan:default", {"max_running": 4})
        await eventually(lambda: model.calls == 5)
        assert (await runs[4].info()).status == "queued"
        model.may_answer.set()
        assert [await run.result() for run in runs] == ["Hello"] * 6


async def test_a_submitted_run_has_the_plan_and_an_unknown_plan_starts_nothing(on):
    async with on(pro={}) as registry:
        submitter = await ended(registry, "submits", tenant="acme", plan="pro")
        assert (await registry.runtime.run(submitter.output).wait()).plan == "pro"
        with pytest.raises(ComponentNotFound, match="pro"):
            await (await registry.runtime.invoke("chat", "Hi", tenant="acme", plan="pr0")).result()


async def test_bad_plans_and_bad_questions_are_refused(on):
    async with on() as registry:
        with pytest.raises(HotplugError, match="needs `usd` or `tokens`"):
            await registry.register("plan:default", {"budget": {"per": "day"}})
        with pytest.raises(InvalidRequest):
            await registry.runtime.usage("colour")


async def test_a_run_on_no_plan_does_not_hide_its_tenants_budget(on):
    async with on(small={"budget": tokens(200)}) as registry:
        await ended(registry, tenant="acme", plan="small")
        await ended(registry, tenant="acme")

        assert [(each.plan, each.used) for each in (await registry.runtime.budgets()).budgets] == [("small", 100)]


async def test_budgets_and_traffic_are_reported_for_each_tenant(on):
    async with on(default={"budget": tokens(1000)}, small={"budget": tokens(200) | {"usd": 1}}, free={}) as registry:
        for plan in (None, "small", "free"):
            await ended(registry, tenant=plan or "acme", plan=plan)
        await ended(registry, "delegates")
        budgets = (await registry.runtime.budgets()).budgets
        traffic = await registry.runtime.traffic("1h", by="tenant")

        assert [(each.tenant, each.plan, each.used, each.limit) for each in budgets] == [
            ("small", "small", 100, 200),
            ("acme", "default", 100, 1000),
            ("small", "small", 0.1, 1),
        ]
        assert (await registry.runtime.budgets("nobody")).budgets == []
        assert [group.key for group in traffic.groups] == ["acme", "free", "small"]
        assert (traffic.total.runs, traffic.rest.total.runs) == (4, 1)  # Children count with their root.


async def test_a_run_goes_on_while_a_call_is_settled_but_does_not_end_before(on, monkeypatch):
    settle, may_settle = MemoryRunStore.settle, asyncio.Event()

    async def slow_settle(*arguments):
        await may_settle.wait()
        await settle(*arguments)

    monkeypatch.setattr(MemoryRunStore, "settle", slow_settle)
    async with on(default={"budget": tokens(50_000)}) as registry:
        run = await registry.runtime.invoke("chat", "Hi", tenant="acme")

        async def answer_is_logged():
            with registry.runtime.worker.queries() as queries:
                return b'"run.completed"' in (await queries.last_event(run.run_id) or b"")

        await eventually(answer_is_logged, "the last commit")
        assert (await run.info()).status == "running"

        may_settle.set()
        assert (await run.wait()).status == "completed"


def refuse_next_commit(attempt):
    """What a worker finds that wakes from a freeze."""

    async def fenced(turn=None):
        raise Fenced("A later attempt owns the run.")

    attempt._committer.commit = fenced
    attempt._journal.commit_soon()


@pytest.mark.parametrize("give_up", [refuse_next_commit, Attempt.lose, partial(Attempt.hand_over, now=True)])
async def test_a_call_that_its_attempt_gives_up_is_charged_all_that_it_reserved(on, model, give_up):
    model.max_tokens = 500
    model.may_answer.clear()
    async with on(default={"budget": tokens(50_000)}) as registry:
        run = await registry.runtime.invoke("chat", "Hi", tenant="acme")
        await eventually(lambda: model.calls == 1)
        give_up(registry.runtime.worker.attempts[run.run_id])
        await eventually(lambda: model.calls == 2)
        model.may_answer.set()

        assert await run.result() == "Hello"
        assert 600 < await used(registry) < 610


async def test_a_stream_that_its_attempt_gives_up_is_charged_all_that_it_reserved(on, model):
    async def streams_slowly(input, ctx):
        return await ctx.stream("own", lambda: model.stream(None), idempotent=True)

    model.may_answer.clear()
    async with on(default={"budget": tokens(50_000)}) as registry:
        await registry.register("agent:streams_slowly", streams_slowly)
        run = await registry.runtime.invoke("streams_slowly", "Hi", tenant="acme")
        await eventually(lambda: model.calls == 1)
        registry.runtime.worker.attempts[run.run_id].lose()
        await eventually(lambda: model.calls == 2)
        model.may_answer.set()

        assert await run.result() == "Hello"
        assert await used(registry) == LONG_ANSWER + 100


async def test_an_embedding_that_is_cancelled_is_charged_for_its_text(on):
    is_asked = asyncio.Event()

    class Silent(Embedder):
        async def embed(self, texts):
            is_asked.set()
            await asyncio.Event().wait()

    async with on(default={"budget": tokens(50_000)}) as registry:
        await registry.register("embedding_provider:default", Silent())
        await registry.apply(READER)
        run = await registry.runtime.invoke("reader", "a" * 100 * BYTES_A_TOKEN, tenant="acme")
        await is_asked.wait()
        await run.cancel()

        assert (await run.wait()).status == "cancelled"
        assert await used(registry) == 100
