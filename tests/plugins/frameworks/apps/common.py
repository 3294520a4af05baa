"""What the apps share, so that one test runs on each framework.

Each word of a user's message names a tool. The model calls them all at once, and then says what they gave.
"""

import asyncio
from collections import Counter

effects = Counter()
failing = set()
hanging = asyncio.Event()


class BankError(Exception):
    pass


def reply(questions, results):
    """The tools to call, or the words of the answer."""
    effects["model"] += 1
    if "model" in failing:
        raise BankError("The model is away.")
    if not results:
        return questions[-1].split(), []
    return [], [f"Turn {len(questions)}: ", ", ".join(map(str, results))]


def use(tool):
    if tool in failing:
        raise BankError("The bank is closed.")
    effects[tool] += 1
    return f"{tool} done"


async def look() -> str:
    return use("look")


async def charge() -> str:
    return use("charge")


async def book() -> str:
    return use("book")


async def hang() -> str:
    hanging.set()
    await asyncio.Future()
