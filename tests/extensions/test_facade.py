import copy
import gc

import pytest

from hotplug import AgentRuntime, Extensions, Manifest, RuntimePolicy, Scripted
from hotplug.types.errors import ComponentInUse, ComponentNotFound, Unsupported
from hotplug.types.ids import KIND_OF, POINTS


def test_there_are_thirteen_points_and_a_name_is_independent_across_them():
    extensions = Extensions(queue=True)
    assert extensions.populated_categories() == 0

    for section in POINTS:
        getattr(extensions, section).register("primary", section)

    assert extensions.populated_categories() == 13
    assert [getattr(extensions, section).get("primary") for section in POINTS] == list(POINTS)


def test_populated_categories_counts_points_and_not_entries():
    extensions = Extensions()
    extensions.chat_providers.register("a", object())
    extensions.chat_providers.register("b", object())
    extensions.session_stores.register("a", object())
    extensions.agents.register("a", object())

    assert extensions.populated_categories() == 2


def test_publishers_behind_a_shut_gate_say_how_to_open_it():
    with pytest.raises(Unsupported, match=r"Extensions\(queue=True\)"):
        Extensions().event_publishers.names()


@pytest.mark.parametrize("clone", [copy.copy, Extensions.copy])
def test_a_copy_shares_its_entries_and_holds(clone):
    original = Extensions()
    other = clone(original)

    other.tools.register("add", print)

    assert original.tools.get("add") is print
    with other.pin(), pytest.raises(ComponentInUse):
        original.tools.unregister("add")


def test_a_pin_is_beyond_later_swaps_and_the_next_pin_is_not():
    extensions = Extensions()
    extensions.tools.register("add", min)

    with extensions.pin() as before:
        extensions.tools.replace("add", max)
        with extensions.pin() as after:
            assert (before.get("tool:add"), after.get("tool:add")) == (min, max)
            assert before.revision < after.revision


def test_the_default_is_the_one_of_that_name_or_else_the_only_one():
    extensions = Extensions()
    assert extensions.default("session_store") is None
    extensions.session_stores.register("main", "main")
    assert extensions.default("session_store") == "main"
    extensions.session_stores.register("spare", "spare")
    with pytest.raises(ComponentNotFound, match="Name one 'default'"):
        extensions.default("session_store")
    extensions.session_stores.register("default", "default")
    assert extensions.default("session_store") == "default"


def test_an_id_of_no_kind_is_not_found():
    with pytest.raises(ComponentNotFound, match="Did you mean 'tool'"):
        Extensions().get("tools:add")


async def test_a_swap_through_the_facade_reaches_the_next_run():
    extensions = Extensions()
    extensions.chat_providers.register("primary", Scripted(replies=["old"]))
    runtime = AgentRuntime(extensions, RuntimePolicy())
    assert await runtime.run_one_shot("primary", "Hello") == "old"

    runtime.extensions().chat_providers.replace("primary", Scripted(replies=["new"]))

    assert await runtime.run_one_shot("primary", "Hello") == "new"


async def test_an_empty_facade_emits_state_events_and_fails_as_unsupported():
    runtime = AgentRuntime(Extensions(), RuntimePolicy())

    events = [event async for event in runtime.stream("chat_provider:primary", "Hello")]

    assert (events[0].kind, events[-1].kind) == ("run.started", "run.failed")
    assert events[-1].payload["error"]["code"] == "unsupported"


async def test_dropping_the_facade_closes_nothing_that_is_still_held(tmp_path):
    (tmp_path / "pool.py").write_text("async def pool():\n    state = ['open']\n    yield state\n    state.clear()\n")
    manifest = Manifest({"resources": {"pool": {"type": "python", "target": "pool.py:pool"}}}, tmp_path)
    held = (await manifest.into_extensions()).resources.get("pool")

    gc.collect()

    assert held == ["open"]


def test_every_section_is_declared_as_a_point():
    assert {*Extensions.__annotations__, "event_publishers"} == set(KIND_OF)
