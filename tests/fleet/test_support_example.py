"""`examples/support` as it is, with a model server that follows a script."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import pytest

from tests.harness import Fleet
from tests.plugins.tools.model_server import model_server

EXAMPLE = Path(__file__).parents[2] / "examples" / "support"
CUSTOMER = {"tenant": "summit", "user": "c-100"}


@pytest.fixture(scope="module")
async def model():
    async with model_server() as model:
        yield model


@pytest.fixture(scope="module")
async def fleet(servers, model, tmp_path_factory):
    env = {"MODEL_URL": model.url, "MODEL_KEY": "not-a-real-key", "CHAT_MODEL": "chat", "EMBEDDING_MODEL": "words"}
    async with Fleet(servers, tmp_path_factory.mktemp("support"), env=env) as fleet:
        await fleet.client.apply(EXAMPLE / "hotplug.yaml")
        for shop in ("summit", "tidewater"):
            metadata = json.dumps({"tenant": shop})
            assert (await fleet.cli("ingest", f"policies/{shop}", "--metadata", metadata, cwd=EXAMPLE)).returncode == 0
        yield fleet


def refunds(fleet):
    with closing(sqlite3.connect(fleet.runtimes[0].cwd / "shops.db")) as db:
        return db.execute("SELECT order_id, cents FROM refunds").fetchall()


async def decide(fleet, model, answer, **refund):
    """Has the model ask for a refund, answers for the staff, and returns what the model is told."""
    model.replies = [("refund", refund | {"reason": "Torn"}), "Done."]
    run = await fleet.client.invoke("support", "Refund it.", **CUSTOMER)
    [interrupt] = (await run.wait()).interrupts
    await fleet.client.resume(run.run_id, {interrupt.id: answer})
    await run.result()
    return model.chats[-1][-1]["content"]


async def test_a_damaged_tent_is_refunded_by_the_policy_once_a_person_approves(fleet, model):
    model.replies = [("list_orders", {}), ("refund", {"order_id": 42, "cents": 24900, "reason": "Torn"}), "Refunded."]
    question = "My tent arrived torn and damaged."

    await fleet.cli("invoke", "support", question, "--run-id", "r1", "--tenant", "summit", "--user", "c-100")
    assert ((await fleet.client.get_run("r1")).status, refunds(fleet)) == ("interrupted", [])
    resumed = await fleet.cli("resume", "r1", "--approve")

    system, _, _, orders, *_ = model.chats[-1]
    assert "Refunded." in resumed.stdout
    assert refunds(fleet) == [(42, 24900)]
    assert "we refund its full price" in system["content"]
    assert "wetsuit" not in system["content"]
    assert [order["id"] for order in json.loads(orders["content"])] == [41, 42]
    assert "c-100" not in json.dumps(model.chats)


@pytest.mark.parametrize(
    ("answer", "order_id", "cents", "words"),
    [
        ({"approved": False, "reason": "Still on its way"}, 41, 100, "Still on its way"),
        (True, 43, 100, "no order 43"),
        (True, 44, 100, "no order 44"),
        (True, 41, 5901, "Only 5900 cents"),
    ],
)
async def test_a_refund_that_is_denied_or_not_due_is_not_made(fleet, model, answer, order_id, cents, words):
    before = refunds(fleet)

    assert words in await decide(fleet, model, answer, order_id=order_id, cents=cents)
    assert refunds(fleet) == before


async def test_a_refund_that_comes_again_with_its_key_is_made_once():
    tools = run_path(EXAMPLE / "tools.py")
    async with run_path(EXAMPLE / "database.py")["open_pool"](":memory:", 1) as pool:
        ctx = SimpleNamespace(resources={"db": pool}, **CUSTOMER, idempotency_key="k")

        assert tools["refund"](41, 5900, "Lost", ctx) == tools["refund"](41, 5900, "Lost", ctx)
        assert tools["list_orders"](ctx)[0]["refunded_cents"] == 5900
