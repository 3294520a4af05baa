"""Signatures as people write them. Every annotation in this file is text."""

from __future__ import annotations

import enum
import functools
import itertools
import threading
from datetime import date
from typing import TYPE_CHECKING, Annotated, NotRequired, TypedDict, Unpack

import numpy as np
import pytest
from pydantic import BaseModel, ConfigDict

from hotplug import Registry
from hotplug.extensions.functions import FunctionTool
from hotplug.types.errors import InvalidArguments, InvalidSchema, LimitExceeded
from tests.plugins.tools.calls import call

if TYPE_CHECKING:
    import decimal
    from collections.abc import Sequence

    from only_for_type_checkers import Stub

    from hotplug import Context as Ctx


async def test_names_imported_for_type_checkers_are_found():
    def total(prices: Sequence[decimal.Decimal], ctx: Ctx, pool: Stub) -> Stub:
        return [str(sum(prices)), ctx, pool]

    tool = FunctionTool(functools.partial(total, pool="fixed"))

    assert list(tool.descriptor.parameters["properties"]) == ["prices"]
    assert await tool.call({"prices": ["0.1", "0.2"]}, "context") == ["0.3", "context", "fixed"]


def test_a_parameter_whose_type_cannot_be_imported_is_refused():
    def use(stub: Stub): ...

    with pytest.raises(InvalidSchema, match=r"only_for_type_checkers.*can import"):
        FunctionTool(use)


async def test_a_decorator_may_be_a_class():
    class Counted:
        def __init__(self, function):
            functools.update_wrapper(self, function)
            self.calls = 0

        def __call__(self, *args, **kwargs):
            self.calls += 1
            return self.__wrapped__(*args, **kwargs)

    @Counted
    async def due(day: date, ctx: Ctx):
        return [day.year, ctx]

    assert await FunctionTool(due).call({"day": "2027-01-02"}, "context") == [2027, "context"]
    assert due.calls == 1


class Order(TypedDict):
    item: Annotated[str, "What to send."]
    day: NotRequired[date]


async def test_keywords_described_by_a_typed_dict_are_parameters():
    def place(**order: Unpack[Order]):
        return order

    tool = FunctionTool(place)

    assert tool.descriptor.parameters["properties"]["item"]["description"] == "What to send."
    assert await tool.call({"item": "tent"}, None) == {"item": "tent"}
    assert await tool.call({"item": "tent", "day": "2027-01-02"}, None) == {"item": "tent", "day": date(2027, 1, 2)}
    for wrong in ({}, {"item": "tent", "day": "soon"}, {"item": "tent", "other": 1}):
        with pytest.raises(InvalidArguments):
            await tool.call(wrong, None)


async def test_the_annotation_of_other_keywords_is_that_of_each_value():
    def stock(**counts: int):
        return counts

    tool = FunctionTool(stock)

    assert tool.descriptor.parameters["additionalProperties"] == {"type": "integer"}
    assert await tool.call({"tents": "2"}, None) == {"tents": 2}
    with pytest.raises(InvalidArguments, match="tents"):
        await tool.call({"tents": "several"}, None)


class Speed(enum.Enum):
    FAST = "fast"


class Shipment(BaseModel):
    model_config = ConfigDict(strict=True)
    speed: Speed
    size: tuple[int, int]


async def test_a_strict_model_takes_what_fits_its_schema_and_no_more():
    def ship(shipment: Shipment):
        return shipment

    tool = FunctionTool(ship)

    shipment = await tool.call({"shipment": {"speed": "fast", "size": [1, 2]}}, None)
    assert shipment == Shipment(speed=Speed.FAST, size=(1, 2))
    with pytest.raises(InvalidArguments, match=r"shipment\.size\.0"):
        await tool.call({"shipment": {"speed": "fast", "size": ["1", 2]}}, None)


async def test_a_sync_generator_runs_in_a_thread():
    def threads():
        yield threading.current_thread()

    assert await FunctionTool(threads).call({}, None) != [threading.current_thread()]


async def test_an_endless_generator_is_stopped():
    def numbers():
        yield from itertools.count()

    with pytest.raises(LimitExceeded, match="a page at a time"):
        await FunctionTool(numbers).call({}, None)


async def test_the_output_of_a_generator_is_all_that_it_yields_as_json():
    async def headlines():
        yield np.int64(6)
        yield "cut \ud83d"

    async with Registry() as registry:
        await registry.register_tool(headlines)

        assert (await call(registry, "headlines"))["output"] == [6, "cut \ufffd"]


async def test_a_positional_only_parameter_is_refused_with_its_own_remedy():
    def double(number: int, /) -> int:
        return 2 * number

    async with Registry() as registry:
        with pytest.raises(InvalidSchema, match="remove the /"):
            await registry.register_tool(double)
