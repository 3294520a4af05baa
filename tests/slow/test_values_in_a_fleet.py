"""A large value in a fleet: it reaches a publisher whole, and outlasts its runtime and a move of every store."""

from secrets import token_hex

from tests.harness import Fleet, eventually

CODE = """
from pathlib import Path

async def confirm(input, ctx):
    before = await ctx.history()
    await ctx.ask("Go on?")
    return input + "".join(message.text for message in before[:1])

async def note(events):
    for event in events:
        if event.kind == "run.completed":
            Path(FOLDER, event.run.run_id).write_text(event.payload["output"])
"""


async def pause(fleet, text):
    run = await fleet.client.invoke("confirm", text, thread_id="t")
    [question] = (await run.wait()).interrupts
    return run, {question.id: True}


async def test_large_values_reach_publishers_and_outlast_a_runtime_and_a_migration(servers, tmp_path):
    first, second = token_hex(600_000), token_hex(10_000)
    async with Fleet(servers, tmp_path, publishers=1) as fleet:
        fleet.write("confirming.py", f"FOLDER = {str(tmp_path)!r}\n{CODE}")
        await fleet.apply(
            {
                "agents": {"confirm": {"type": "python", "target": "confirming.py:confirm"}},
                "event_publishers": {"note": {"type": "python", "target": "confirming.py:note"}},
            }
        )
        run, answers = await pause(fleet, first)
        await run.resume(answers)
        published = tmp_path / run.run_id
        await eventually(lambda: published.exists() and published.read_text() == first)
        run, answers = await pause(fleet, second)

        kinds = ("run", "snapshot", "runtime_event", "session", "execution")
        moved = [f"{kind}_stores: {{default: {{type: redis, url: '{servers.redis_url}/1'}}}}" for kind in kinds]
        moved.append("artifact_stores: {default: {type: jetstream, bucket: moved}}")
        done = await fleet.cli("migrate", fleet.write("moved.yaml", "\n".join(moved)))
        assert done.returncode == 0, done.stderr
        await fleet.client.nats.jetstream(f"STREAM.DELETE.OBJ_{fleet.namespace}_artifacts")
        fleet.runtimes[0].kill()
        await fleet.add("runtime")

        await run.resume(answers)
        assert await run.result() == second + first
