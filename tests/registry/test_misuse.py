"""Requests that are refused, or forgiven, before any server is asked."""

import pytest

from hotplug import Client, Registry, errors
from hotplug.nats import api
from hotplug.types.parsing import read_body
from hotplug.types.policy import RuntimePolicy
from hotplug.types.runs import read_invoke


async def test_a_client_says_which_value_is_not_json_and_what_to_write():
    with pytest.raises(errors.InvalidManifest, match=r"tool:size\.target: This is not JSON .*function.* 'tools\.py:"):
        await Client().register("tool:size", {"type": "python", "target": lambda text: len(text)})


async def test_a_closed_registry_refuses_changes():
    async with Registry() as registry:
        pass

    with pytest.raises(errors.InvalidRequest, match="closed"):
        await registry.register_model("default", {"type": "scripted", "replies": ["Hi."]})
    assert await registry.history() == []


def test_a_null_stands_for_an_optional_field_that_was_left_out():
    model = api.READ_EVENTS.request

    assert read_body(model, {"run_id": "r1", "after": None, "limit": None}) == model(run_id="r1")


def test_a_null_input_is_an_input():
    assert read_invoke({"input": None, "tags": None}, RuntimePolicy()).input is None
