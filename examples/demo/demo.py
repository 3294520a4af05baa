"""Starts a fleet with two runtimes, swaps a tool's code while runs are in flight, and has a canary catch a bug."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

from hotplug import Client, HotplugError, Manifest, Run
from hotplug.types.settings import Settings
from hotplug_cli.dev import local_fleet
from hotplug_cli.differences import draw_differences
from hotplug_cli.output import Output
from hotplug_cli.rollouts import draw_report
from hotplug_cli.servers import free_port

QUESTION = "What does shipping to Norway cost?"
CUSTOMERS = 8


async def start_four(client: Client) -> list[Run]:
    """Returns once all of them are under way."""
    runs = [await client.invoke("shop", QUESTION) for _ in range(4)]
    for run in runs:
        async for _ in run.events():
            break
    return runs


async def show(runs: list[Run]) -> None:
    for run in runs:
        answer, info = await run.result(), await run.info()
        print(f"  revision {info.revision} on {info.replica}: {answer}")


async def ship_a_bug(client: Client, output: Output, manifest: Path, tools: Path) -> None:
    print("\nNow a change with a bug in it, as a canary for a quarter of the runs:")
    tools.write_text(tools.read_text().replace('"9 EUR"', '{"Norway": "9 EUR"}[country]'))
    applied = await client.apply(manifest, canary=25, message="Look the price up by country")
    output.result(applied, lambda: draw_differences(applied.differences, applied.edits))

    async def keep_asking() -> None:
        while (await client.status()).rollout:
            await (await client.invoke("shop", QUESTION)).wait()

    print("\nCustomers go on asking, and nobody steps in.\n")
    await asyncio.wait_for(asyncio.gather(*(keep_asking() for _ in range(CUSTOMERS))), 120)
    report = await client.rollout()
    output.result(report, lambda: draw_report(report))
    print("\nEvery new run is on the good code again:")
    await show(await start_four(client))


async def main(folder: Path) -> None:
    manifest, tools = (
        Path(shutil.copy(Path(__file__).with_name(name), folder)) for name in ("hotplug.yaml", "tools.py")
    )
    if Manifest.load(manifest).entries["chat_provider:default"]["type"] == "scripted":
        print("The model is scripted, so no key is needed. The README shows how to use OpenAI or Ollama.")
    print("Starting NATS, Redis, a registry, a publisher, a gateway and two runtimes on loopback.")
    settings = Settings(nats_url=f"nats://127.0.0.1:{free_port()}", redis_url=f"redis://127.0.0.1:{free_port()}")
    output = Output(as_json=False)
    async with local_fleet(output, settings, folder / "data", 2, free_port() or 0) as client:
        await client.apply(manifest)
        old = await start_four(client)
        print(f"\nFour runs are in flight: {QUESTION}\nChanging tools.py from 12 EUR to 9 EUR, and applying it.")
        tools.write_text(tools.read_text().replace("12 EUR", "9 EUR"))
        applied = await client.apply(manifest)
        print(f"Revision {applied.revision} is live; {len(applied.verdicts)} replicas checked it first.")
        new = await start_four(client)
        print("\nThe runs that were in flight finish on the old code:")
        await show(old)
        print("The runs started since use the new code:")
        await show(new)
        await ship_a_bug(client, output, manifest, tools)
    print("\nEverything has stopped. `make dev` leaves a fleet running.")


if __name__ == "__main__":
    os.environ.setdefault("HOTPLUG_LOG_LEVEL", "error")  # The bug's tracebacks would bury the story.
    with tempfile.TemporaryDirectory() as name:
        try:
            asyncio.run(main(Path(name)))
        except HotplugError as error:
            sys.exit(error.message)
