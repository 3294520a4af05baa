"""An agent whose every model call uses 100 tokens, and leaves a line in a file for its tenant."""

CALL_TOKENS = 100
SOURCE = """
import asyncio, pathlib, random
from hotplug.types.messages import Completion, Usage

class Model:
    counts_tokens = False
    prices = {{"input": 1000, "output": 1000}}

    async def stream(self, request):
        tenant, *seconds = request.messages[-1].text.split()
        with (pathlib.Path({folder!r}) / f"{{tenant}}.spent").open("a") as file:
            print("call", file=file)
        await asyncio.sleep(random.uniform(float(seconds[0]), float(seconds[-1])))
        yield "Done"
        yield Completion(usage=Usage(input_tokens=20, output_tokens=80), model="metered")
"""


async def install(fleet, **plans):
    """The agent is `metered`. Its input is the tenant, and the seconds that the call takes, or their bounds."""
    fleet.write("metered.py", SOURCE.format(folder=str(fleet.folder)))
    provider = {"type": "python", "target": "metered.py:Model"}
    await fleet.apply(
        {"chat_providers": {"metered": provider}, "agents": {"metered": {"model": "metered"}}, "plans": plans}
    )


def calls_made(fleet, tenant):
    """What the provider would bill, including calls whose answers were lost."""
    file = fleet.folder / f"{tenant}.spent"
    return len(file.read_text().splitlines()) if file.exists() else 0
