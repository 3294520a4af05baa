import asyncio
import socket
import threading
from dataclasses import dataclass
from datetime import date
from functools import partial, wraps
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from hotplug import Context
from hotplug.extensions.functions import FunctionTool
from hotplug.types.errors import InvalidArguments, InvalidSchema


class Address(BaseModel):
    city: str


@dataclass
class Parcel:
    grams: int


def ship(to: Address, parcel: Parcel, day: date, ctx: Context, speed: Literal["slow", "fast"] = "slow") -> list[str]:
    """Ships a parcel.

    It cannot be undone.
    """
    return [to.city, parcel.grams, day, ctx, speed]


SHIPMENT = {"to": {"city": "Oslo"}, "parcel": {"grams": 5}, "day": "2027-01-02"}


def test_the_signature_is_the_schema_and_the_docstring_the_description():
    descriptor = FunctionTool(ship).descriptor

    assert (descriptor.name, descriptor.description) == ("ship", "Ships a parcel.\n\nIt cannot be undone.")
    assert descriptor.parameters["required"] == ["to", "parcel", "day"]
    assert descriptor.parameters["properties"]["speed"] == {
        "default": "slow",
        "enum": ["slow", "fast"],
        "type": "string",
    }
    assert descriptor.returns == {"type": "array", "items": {"type": "string"}}


async def test_arguments_arrive_as_their_annotated_types_with_the_context():
    assert await FunctionTool(ship).call(SHIPMENT, "the context") == [
        "Oslo",
        5,
        date(2027, 1, 2),
        "the context",
        "slow",
    ]


async def test_the_model_can_neither_see_nor_set_the_context():
    def whoami(ctx: Context | None = None, **rest):
        return ctx

    tool = FunctionTool(whoami)

    assert tool.descriptor.parameters["properties"] == {}
    assert await tool.call({"ctx": "forged"}, "real") == "real"


async def test_the_model_can_neither_see_nor_set_an_option():
    def query(text: str, table: str, **rest):
        """Searches."""
        return table

    tool = FunctionTool(partial(query, table="orders"))

    assert (list(tool.descriptor.parameters["properties"]), tool.descriptor.description) == (["text"], "Searches.")
    assert await tool.call({"text": "x", "table": "salaries"}, None) == "orders"


def test_a_parameter_is_described_by_text_or_by_a_field():
    third = Field(1, description="Third.")

    def find(a: Annotated[int, "First."], b: Annotated[int, Field(description="Second.")], c=third): ...

    properties = FunctionTool(find).descriptor.parameters["properties"]

    assert [each["description"] for each in properties.values()] == ["First.", "Second.", "Third."]


async def test_a_parameter_may_have_a_name_that_pydantic_keeps_for_itself():
    def dump(schema: str, model_config: int, _private: bool, title: str):
        return [schema, model_config, _private, title]

    arguments = {"schema": "s", "model_config": 1, "_private": True, "title": "t"}

    assert await FunctionTool(dump).call(arguments, None) == ["s", 1, True, "t"]


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({}, "to: This key is required"),
        (SHIPMENT | {"sped": "fast"}, "Did you mean 'speed'"),
        (SHIPMENT | {"day": "soon"}, "day: Input should be a valid date"),
    ],
)
async def test_bad_arguments_are_explained(arguments, fault):
    with pytest.raises(InvalidArguments, match=fault):
        await FunctionTool(ship).call(arguments, None)


def takes_a_socket(connection: socket.socket): ...
def takes_any_number(*numbers: int): ...
def names_an_unknown_type(order: "Order"): ...  # noqa: F821


@pytest.mark.parametrize("function", [takes_a_socket, takes_any_number, names_an_unknown_type])
def test_a_signature_with_no_schema_is_refused_by_name(function):
    with pytest.raises(InvalidSchema, match=function.__name__):
        FunctionTool(function)


async def test_sync_tools_run_side_by_side_in_threads():
    barrier = threading.Barrier(40, timeout=30)
    tool = FunctionTool(lambda: barrier.wait(), "meet")

    assert sorted(await asyncio.gather(*(tool.call({}, None) for _ in range(40)))) == list(range(40))


async def test_an_async_function_behind_a_sync_decorator_is_awaited():
    async def double(n: int):
        return 2 * n

    tool = FunctionTool(wraps(double)(lambda **arguments: double(**arguments)))

    assert await tool.call({"n": 2}, None) == 4


async def test_a_callable_object_is_a_tool():
    class Greeter:
        """Greets."""

        async def __call__(self, name: str):
            return f"Hello, {name}"

    tool = FunctionTool(Greeter(), "greet")

    assert (tool.descriptor.description, await tool.call({"name": "Ada"}, None)) == ("Greets.", "Hello, Ada")


async def test_stop_iteration_in_a_sync_tool_is_an_error_and_no_hang():
    with pytest.raises(RuntimeError, match="StopIteration"):
        await FunctionTool(lambda: next(iter(())), "first").call({}, None)
