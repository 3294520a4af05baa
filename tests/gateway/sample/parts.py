import asyncio
import json
from collections import Counter
from pathlib import Path

from hotplug import Context
from hotplug.types.errors import ProviderError, ProviderUnavailable


def add(a: int, b: int) -> int:
    return a + b


def refund(order: int) -> str:
    return f"refunded {order}"


async def keep(name: str, text: str, ctx: Context) -> None:
    await ctx.artifacts.put(name, text)


class Puppet:
    """Echoes the conversation, unless the last message is a JSON list: then each try follows one of its scripts.

    A script's steps are text to say, [count, text] to say it many times, {"gate": path} to wait for a file,
    {"fail": "now"} to fail so that the call is tried again, and {"fail": "for good"}.
    """

    def __init__(self):
        self.tries = Counter()

    async def stream(self, request):
        text = request.messages[-1].text
        if not text.startswith("[["):
            yield "|".join(message.text for message in request.messages if message.role == "user")
            return
        scripts = json.loads(text)
        self.tries[text] += 1
        for step in scripts[(self.tries[text] - 1) % len(scripts)]:
            match step:
                case {"gate": path}:
                    while not Path(path).exists():
                        await asyncio.sleep(0.01)
                case {"fail": when}:
                    raise (ProviderUnavailable if when == "now" else ProviderError)("The puppet fell over.")
                case [count, piece]:
                    for _ in range(count):
                        yield piece
                case _:
                    yield step


puppet = Puppet()
