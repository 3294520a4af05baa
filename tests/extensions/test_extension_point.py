import asyncio

import pytest

from hotplug import ExtensionPoint
from hotplug.types.errors import ComponentInUse, ComponentNotFound, DuplicateComponent, InvalidName


@pytest.fixture
def point():
    point = ExtensionPoint("tool")
    point.register("search", ["old"])
    return point


def test_a_duplicate_is_an_error_and_the_first_stays(point):
    with pytest.raises(DuplicateComponent, match="register_or_replace"):
        point.register("search", ["new"])

    assert point.get("search") == ["old"]


def test_register_or_replace_returns_what_it_replaced(point):
    assert point.register_or_replace("search", ["new"]) == ["old"]
    assert point.register_or_replace("fetch", ["first"]) is None


def test_replace_returns_the_old_instance_and_reaches_the_next_get(point):
    assert point.replace("search", ["new"]) == ["old"]
    assert point.get("search") == ["new"]


@pytest.mark.parametrize("method", ["get", "hold", "unregister"])
def test_a_missing_name_is_an_error_with_a_suggestion(point, method):
    with pytest.raises(ComponentNotFound, match="Did you mean 'search'"):
        getattr(point, method)("serch")


def test_replacing_a_missing_name_registers_nothing(point):
    with pytest.raises(ComponentNotFound):
        point.replace("fetch", [])

    assert "fetch" not in point


@pytest.mark.parametrize("name", ["", "Search", "1st", "a.b", "a b", "a\n", "a" * 65])
def test_a_name_that_breaks_the_rule_is_refused(point, name):
    with pytest.raises(InvalidName):
        point.register(name, [])


def test_names_are_sorted(point):
    point.register("zip", [])
    point.register("add", [])

    assert point.names() == ["add", "search", "zip"]


def test_unregister_is_refused_only_while_the_instance_is_held(point):
    with point.hold("search"), pytest.raises(ComponentInUse):
        point.unregister("search")

    assert point.unregister("search") == ["old"]
    assert len(point) == 0


def test_a_holder_keeps_the_old_instance_across_a_swap(point):
    with point.hold("search") as held:
        point.replace("search", ["new"])

        assert (held, point.get("search")) == (["old"], ["new"])


async def test_an_instance_is_drained_when_its_last_holder_leaves_whoever_holds_the_new_one(point):
    first, second = point.hold("search"), point.hold("search")
    first.__enter__(), second.__enter__()
    drained = asyncio.create_task(point.drained(point.replace("search", ["new"])))

    with point.hold("search"):
        first.__exit__()
        await asyncio.wait([drained], timeout=0.01)
        assert not drained.done()
        second.__exit__()
        await drained


async def test_a_waiter_that_gives_up_disturbs_no_other(point):
    with point.hold("search") as held:
        impatient, patient = (asyncio.create_task(point.drained(held)) for _ in range(2))
        await asyncio.sleep(0)
        impatient.cancel()
        await asyncio.wait([impatient])

    assert await patient is None
