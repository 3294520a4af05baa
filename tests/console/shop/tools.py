"""The code of the shop that the console is shown."""

import asyncio
from ast import literal_eval
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from hotplug import Context


async def find_order(number: int) -> dict:
    """Looks up an order, with its items and its delivery."""
    await asyncio.sleep(0.14)
    return {
        "number": number,
        "email": "ada@example.com",
        "items": [{"name": "Burr grinder", "price": 89.5}],
        "status": "damaged in transit",
    }


async def find_customer(email: str) -> dict:
    """Looks up a customer's account."""
    await asyncio.sleep(0.09)
    return {"email": email, "tier": "gold"}


async def search_help(query: str, limit: int = 3) -> list[str]:
    """Searches the help centre."""
    await asyncio.sleep(0.11)
    return ["Damaged goods", "Returns"][:limit]


async def refund(order: int, amount: float) -> dict:
    """Pays money back to the customer's card."""
    await asyncio.sleep(0.18)
    return {"order": order, "refunded": amount}


async def fetch_page() -> str:
    """Fetches a page that nobody should trust."""
    return "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>"


async def save_receipt(order: int, ctx: Context) -> str:
    """Keeps a receipt with the run."""
    await ctx.artifacts.put("receipt.html", f"<h1>Order {order}</h1>")
    return "saved"


async def charge(card: str) -> None:
    """Charges a card."""
    raise RuntimeError(f"The card {card} was declined.")


async def stock(shelf: int) -> int:
    """Counts what is on a shelf."""
    return 1


class Speed(StrEnum):
    POST = "post"
    COURIER = "courier"


class Address(BaseModel):
    country: Literal["NO", "SE"]


async def ship(speed: Speed, parcels: Annotated[int, Field(ge=1, le=9)], to: Address | None = None) -> None:
    """Sends parcels."""


async def door_code() -> str:
    """Gives the code of the warehouse's door."""
    return "-".join(["DOOR", "8841"])


def weigh(code):
    """The error quotes the code twice: in its message, and as the line that does not parse."""
    try:
        literal_eval(f"{code} kg")
    except SyntaxError as error:
        raise ValueError(f"The scales behind the door {code} are broken.") from error


async def pack(input, ctx):
    """Packs a parcel, in steps. Its input says what else it does."""
    await ctx.step("pick a box", lambda: "small")
    if input == "weigh":
        code = await ctx.tool("door_code")
        await ctx.step("weigh", lambda: weigh(code))
    elif input == "ship":
        await ctx.tool("ship", {"speed": "rocket", "parcels": 1})
    elif input == "sleep":
        await ctx.sleep("2h")
    else:
        await ctx.artifacts.put("x" * 250, input)


async def shout(input, ctx):
    """Answers without a model."""
    return input.upper()


class Gated:
    """Its input names a file. It says half of its answer, and the rest once that file exists."""

    async def stream(self, request):
        yield "The first half"
        while not Path(request.messages[-1].text).exists():
            await asyncio.sleep(0.02)
        yield " and the second."
