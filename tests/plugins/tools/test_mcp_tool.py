"""A real MCP server as a child process."""

import sys
from functools import partial
from pathlib import Path

import mcp
import psutil
import pytest

from hotplug import Context, Manifest, Registry, errors
from hotplug.plugins.tools import mcp_client
from hotplug.support.retry import Backoff
from tests.harness import Process, eventually, free_port
from tests.harness.processes import listening
from tests.plugins.tools.calls import call, caller, events_of

SERVER = str(Path(__file__).with_name("mcp_server.py"))
STDIO = {"type": "mcp", "command": sys.executable, "args": [SERVER]}


@pytest.fixture(scope="module")
async def workshop():
    async with Registry() as registry:
        await registry.register("tool:shop", STDIO | {"env": {"COLOUR": "red"}})
        yield registry


async def test_the_servers_tools_are_in_discovery_with_their_schemas(workshop):
    tools = {tool["name"]: tool for tool in (await workshop.component("tool:shop")).tools}

    assert tools.keys() == {"add", "env.read", "refuse", "count", "draw", "hang", "die"}
    assert (tools["add"]["description"], tools["add"]["parameters"]["required"]) == ("Adds two numbers.", ["a", "b"])


async def test_structured_content_is_the_output(workshop):
    assert (await call(workshop, "shop/add", {"a": 2, "b": 3}))["output"]["sum"] == 5


async def test_arguments_are_checked_before_they_are_sent(workshop):
    assert (await call(workshop, "shop/add", {"a": "two", "b": 3}))["error"]["code"] == "invalid_arguments"


async def test_the_child_gets_the_entrys_variables_and_not_the_runtimes(workshop):
    assert (await call(workshop, "shop/env.read", {"name": "COLOUR"}))["output"] == "red"
    assert (await call(workshop, "shop/env.read", {"name": "PYTEST_VERSION"}))["output"] == "unset"


async def test_the_servers_error_is_the_tools(workshop):
    error = (await call(workshop, "shop/refuse"))["error"]

    assert error["code"] == "tool_error"
    assert "The workshop is shut." in error["message"]


async def test_progress_becomes_events_and_the_server_gets_the_idempotency_key(workshop):
    payloads = {event.kind: event.payload for event in await events_of(workshop, "shop", "count", {}, run_id="r1")}

    assert payloads["tool.progress"].items() >= {"message": "Halfway", "progress": 1, "total": 2}.items()
    assert payloads["tool.completed"]["output"].startswith("r1-")


async def test_an_image_is_kept_as_an_artifact(workshop):
    output = (await call(workshop, "shop/draw", thread_id="t"))["output"]
    name = output.split()[-1].removesuffix("]")

    async def read(ctx: Context) -> str:
        return (await ctx.artifacts.get(name)).hex()

    await workshop.register_tool(read)
    assert (await call(workshop, "read", thread_id="t"))["output"] == b"\x89PNG".hex()


async def test_a_call_that_times_out_leaves_the_server_in_use(workshop):
    before = (await call(workshop, "shop/add", {"a": 1, "b": 1}))["output"]["pid"]

    assert (await call(workshop, "shop/hang", config={"tool_timeout": 0.2}))["error"]["code"] == "timeout"
    assert (await call(workshop, "shop/add", {"a": 1, "b": 1}))["output"]["pid"] == before


async def test_a_call_that_the_server_dies_in_is_not_sent_again_and_the_next_one_works(workshop, tmp_path):
    error = (await call(workshop, "shop/die", {"log": str(tmp_path / "log")}))["error"]

    assert "may still have taken effect" in error["message"]
    assert (await call(workshop, "shop/add", {"a": 1, "b": 1}))["output"]["sum"] == 2
    assert (tmp_path / "log").read_text() == "called\n"


async def test_an_entry_picks_and_renames_tools_and_its_removal_ends_the_child(registry):
    await registry.register("tool:shop", STDIO | {"only": ["add"], "prefix": "shop_", "idempotent": True})
    [tool] = (await registry.component("tool:shop")).tools
    pid = (await call(registry, "shop/shop_add", {"a": 1, "b": 1}))["output"]["pid"]

    await registry.remove("agent:caller")
    await registry.remove("tool:shop")

    assert (tool["name"], tool["idempotent"]) == ("shop_add", True)
    await eventually(lambda: not psutil.pid_exists(pid))


async def test_a_session_of_an_older_protocol_is_renewed_after_a_restart(registry, tmp_path, monkeypatch):
    monkeypatch.setattr(mcp_client, "Client", partial(mcp.Client, mode="legacy"))
    server = Process([sys.executable, SERVER, str(port := free_port())], tmp_path / "log")
    try:
        await eventually(lambda: listening(port))
        await registry.register("tool:shop", {"type": "mcp", "url": f"http://127.0.0.1:{port}/mcp"})
        server.kill()
        server.start()
        await eventually(lambda: listening(port))

        assert (await call(registry, "shop/add", {"a": 1, "b": 1}))["output"] == {"sum": 2, "pid": server.pid}
    finally:
        server.kill()


async def test_a_replica_starts_without_its_server_and_runs_are_unavailable_until_it_is_back(
    registry, tmp_path, monkeypatch
):
    monkeypatch.setattr(mcp_client, "BACKOFF", Backoff(0.05, 0.05))
    entries = {
        "tool:shop": {"type": "mcp", "url": f"http://127.0.0.1:{(port := free_port())}/mcp"},
        **Manifest(caller("shop", "add", {"a": 1, "b": 1})).entries,
    }
    # As a replica does, with no health checks.
    registry._component_set.commit(await registry._component_set.build(entries), 1, None)
    with pytest.raises(errors.Unavailable, match=r"tool:shop has not listed .* Cannot connect"):
        await registry.agent("caller").invoke("Go.")

    server = Process([sys.executable, SERVER, str(port)], tmp_path / "log")
    try:
        assert '"sum":2' in await eventually(lambda: registry.agent("caller").invoke("Go."))
    finally:
        server.kill()


async def test_a_server_that_never_answers_is_refused_but_does_not_hold_up_a_replica(monkeypatch):
    monkeypatch.setenv("HOTPLUG_PREPARE_TIMEOUT", "0.6")
    entry = {"type": "mcp", "command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}
    async with Registry() as registry:
        with pytest.raises(errors.ChangeRefused, match="within prepare_timeout"):
            await registry.register("tool:shop", entry)
        registry._component_set.commit(await registry._component_set.build({"tool:shop": entry}), 1, None)

        assert "shop" in registry.extensions.tools


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({}, "either `command`"),
        ({"url": "http://127.0.0.1/mcp", "args": ["x"]}, "goes with `command`"),
        ({"command": "./no-such-program"}, "No such file"),
        ({"command": sys.executable, "args": ["-c", "pass"]}, "Check `command`"),
        (STDIO | {"only": ["ad"]}, "Did you mean 'add'"),
    ],
)
async def test_an_entry_that_cannot_work_is_refused(registry, entry, words):
    with pytest.raises(errors.HotplugError, match=words):
        await registry.register("tool:shop", {"type": "mcp"} | entry)


async def test_without_the_sdk_the_refusal_says_what_to_install(registry, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, mcp_client.__name__)

    with pytest.raises(errors.ChangeRefused, match=r"Install hotplug\[mcp\]"):
        await registry.register("tool:shop", STDIO)


def printing(code):
    return {"type": "mcp", "command": sys.executable, "args": ["-c", code], "env": {"PEM": "${SHOP_PEM}"}}


async def test_the_childs_stderr_reaches_the_log_with_secrets_masked(registry, monkeypatch, caplog, capfd):
    monkeypatch.setenv("SHOP_PEM", "first-half-of-it\nsecond-half-of-it")
    caplog.set_level("INFO")

    with pytest.raises(errors.ChangeRefused, match=r"last line was 'Bad key: \[redacted\]'"):
        await registry.register("tool:shop", printing("import os, sys; sys.exit('Bad key: ' + os.environ['PEM'])"))

    assert "tool:shop: Bad key: [redacted]" in caplog.messages
    assert "half-of-it" not in caplog.text + capfd.readouterr().err


async def test_a_child_that_writes_more_than_a_pipe_holds_is_not_blocked(registry, monkeypatch, caplog):
    monkeypatch.setenv("SHOP_PEM", "first-half-of-it")
    caplog.set_level("INFO")

    with pytest.raises(errors.ChangeRefused):
        await registry.register("tool:shop", printing("import os, sys; sys.exit(os.environ['PEM'] * 20_000)"))

    assert caplog.text.count("[redacted]") == 20_000


async def test_no_part_of_a_secret_that_the_child_prints_on_stdout_is_logged(registry, monkeypatch, caplog):
    monkeypatch.setenv("SHOP_PEM", "half-of-it-" * 9)
    caplog.set_level("INFO")

    with pytest.raises(errors.ChangeRefused):
        await registry.register("tool:shop", printing("import os; print('Key:', os.environ['PEM'])"))

    assert "Failed to parse" in caplog.text
    assert "half-of-it" not in caplog.text
