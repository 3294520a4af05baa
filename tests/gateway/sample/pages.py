from hotplug import Context
from hotplug.types.messages import Reasoning


def pay(to: str, amount: int) -> str:
    return f"paid {amount} to {to}"


async def export(ctx: Context) -> str:
    ctx.progress("Half way", percent=50)
    return "done"


class Thinker:
    async def stream(self, request):
        yield Reasoning("Let me ")
        yield Reasoning("think.")
        yield "Four."


thinker = Thinker()
