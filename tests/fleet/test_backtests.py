"""Backtests on a fleet, through the commands."""

import asyncio
import json
from xml.etree import ElementTree

import pytest

from hotplug import Manifest, errors
from tests.harness import Fleet
from tests.harness.processes import eventually

TOOLS = """
import asyncio, pathlib

def note(what):
    with pathlib.Path({log!r}).open("a") as file:
        print(what, file=file)

def refund(amount: int):
    note("refund")
    return f"Refunded {{amount}}"

async def lookup():
    note("lookup")
    while pathlib.Path({log!r} + ".hold").exists():
        await asyncio.sleep(0.05)
    return "{version}"

def listen(event):
    note("event")

def refunded(run):
    return "Refunded" in run.output
"""


def sections(tool="refund", arguments=None):
    replies = [{"tool_calls": [{"name": tool, "arguments": arguments or {}}]}, "{{result}}"]
    return {
        "chat_providers": {"default": {"type": "scripted", "replies": replies, "rate_limit": {"requests": 6000}}},
        "tools": {
            "refund": {"type": "python", "target": "tools.py:refund"},
            "lookup": {"type": "python", "target": "tools.py:lookup", "read_only": True},
        },
        "agents": {"shop": {"tools": ["refund", "lookup"]}},
        "listeners": {"log": {"type": "python", "target": "tools.py:listen", "filter": {"kinds": ["run.completed"]}}},
        "evaluators": {"refunded": {"type": "python", "target": "tools.py:refunded"}},
    }


def write_tools(fleet, version):
    fleet.write("tools.py", TOOLS.format(log=str(fleet.folder / "log"), version=version))


def logged(fleet):
    return (fleet.folder / "log").read_text().split()


@pytest.fixture(scope="module")
async def served(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("backtests")) as fleet:
        write_tools(fleet, "old code")
        await fleet.apply(sections(arguments={"amount": 10}))
        for number in range(3):
            await (await fleet.client.invoke("shop", "Refund me", run_id=f"r{number}", thread_id="t")).result()
        await eventually(lambda: logged(fleet).count("event") == 3, "the listener")
        yield fleet


@pytest.fixture
def fleet(served):
    served.write("log", "")
    write_tools(served, "old code")
    return served


async def test_exported_cases_are_backtested_with_no_effects(fleet):
    client = fleet.client
    assert (await client.score("r1", "helpful", 1)).scores == {"helpful": 1}
    reads = (client.runs, client.history, lambda: client.thread_messages("t"), lambda: client.usage("component"))
    before = [await read() for read in reads]
    fleet.write("next.json", json.dumps(sections("lookup")))

    assert (await fleet.cli("runs", "--export", "cases.jsonl")).stdout == "Wrote 3 cases to cases.jsonl.\n"
    done = await fleet.cli("backtest", "next.json", "--cases", "cases.jsonl", "--junit", "out/junit.xml")

    assert done.returncode == 1, done
    for expected in ('- refund({"amount":10})', "+ old code", "0 same, 3 changed", "refunded fell from 1.000 to 0.000"):
        assert expected in done.stdout
    assert ElementTree.parse(fleet.folder / "out/junit.xml").find("testsuite").get("failures") == "1"
    assert (await client.backtest()).same == 3
    assert (logged(fleet), [await read() for read in reads]) == (["lookup"] * 3, before)


async def test_other_code_runs_in_a_worker_of_its_own_and_outlasts_its_death(fleet):
    write_tools(fleet, "new code")
    hold = fleet.write("log.hold", "")
    (runtime,) = fleet.runtimes
    (live,) = runtime.workers
    backtest = asyncio.create_task(fleet.client.backtest(Manifest(sections("lookup"), fleet.folder)))
    await eventually(lambda: len(logged(fleet)) == 3, "the cases to start")
    (trial,) = [worker for worker in runtime.workers if worker != live]
    trial.kill()
    hold.unlink()

    assert [result.new.output for result in (await backtest).results] == ["new code"] * 3
    assert (live.is_running(), (await fleet.client.status()).revision) == (True, 1)


async def test_code_that_does_not_load_is_refused_with_its_cause(fleet):
    fleet.write("tools.py", f"{(fleet.folder / 'tools.py').read_text()}\nraise RuntimeError('No such table')")

    with pytest.raises(errors.ChangeRefused, match="No such table"):
        await fleet.client.backtest(Manifest(sections(), fleet.folder))
