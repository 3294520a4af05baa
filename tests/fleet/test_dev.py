"""A new user's first minutes: `init`, `dev`, `invoke`, an edit, and Ctrl-C."""

import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from hotplug import Registry
from hotplug.types.settings import Settings
from hotplug_cli.dev import _ManifestWatcher
from hotplug_cli.output import Output
from hotplug_cli.servers import with_free_ports
from tests.harness import Process, eventually, free_port

HOTPLUG = os.environ.get("HOTPLUG_TEST_COMMAND", f"{sys.executable} -m hotplug_cli").split()


@pytest.fixture
def env():
    return {
        "HOTPLUG_NATS_URL": f"nats://127.0.0.1:{free_port()}",
        "HOTPLUG_REDIS_URL": f"redis://127.0.0.1:{free_port()}",
    }


@pytest.fixture
def hotplug(tmp_path, env):
    def run(*arguments, **changed):
        options = {"cwd": tmp_path, "env": os.environ | env | changed, "stdin": subprocess.DEVNULL, "timeout": 100}
        return subprocess.run([*HOTPLUG, *arguments], capture_output=True, text=True, **options)

    return run


async def test_dev_runs_the_starter_applies_saved_edits_and_stops_all_that_it_started(tmp_path, env, hotplug):
    assert hotplug("init").returncode == 0
    dev = Process([*HOTPLUG, "dev", "--port", str(free_port())], tmp_path / "dev.log", env, tmp_path)
    try:
        await eventually(lambda: "Ready" in dev.log or not dev.alive, timeout=120)
        children = psutil.Process(dev.pid).children(recursive=True)
        started_by_dev = psutil.Process(dev.pid).children()

        second = hotplug("dev", HOTPLUG_NATS_URL="", HOTPLUG_REDIS_URL="")
        assert (second.returncode, "running in this folder already" in second.stderr) == (1, True)

        invoked = hotplug("invoke", "support", "Where", "is order 42?", HOTPLUG_NATS_URL="")
        assert invoked.stdout == "I looked it up. Order 42 is on its way.\n"
        assert '→ order_status({"order_id":42})' in invoked.stderr

        tools = tmp_path / "tools.py"
        tools.write_text((good := tools.read_text()) + "def oops(:\n")
        await eventually(lambda: "last good revision" in dev.log)
        assert "on its way" in hotplug("invoke", "support", "Where?").stdout
        tools.write_text(good.replace("on its way", "delivered"))
        await eventually(lambda: "Revision 2 is live" in dev.log)
        assert "delivered" in hotplug("invoke", "support", "Where?").stdout

        manifest = tmp_path / "hotplug.yaml"
        manifest.write_text("")
        await eventually(lambda: "hotplug.yaml is empty" in dev.log)
        manifest.write_text("chat_providers: {default: {type: openai, model: m, base_url: '${NEVER_SET}'}}")
        await eventually(lambda: "export NEVER_SET=" in dev.log)

        status = json.loads(hotplug("status", "--json").stdout)
        assert status["revision"] == 2
        assert {each["service"] for each in status["replicas"] if each["ready"]} == {
            "registry",
            "runtime",
            "publisher",
            "gateway",
        }
        dev.popen.send_signal(signal.SIGINT)
        await eventually(lambda: not dev.alive)
    finally:
        await dev.stop()

    assert dev.popen.returncode == 0, dev.log
    assert (len(started_by_dev), [child for child in children if child.is_running()]) == (6, [])


async def test_an_entry_deleted_from_the_file_goes_at_the_next_save_if_its_removal_was_refused(tmp_path):
    file, model = tmp_path / "hotplug.yaml", {"type": "scripted", "replies": ["Hi"]}
    async with Registry() as registry:
        watcher = _ManifestWatcher(Output(as_json=True), registry, file, tmp_path)
        file.write_text(
            json.dumps({"chat_providers": {"kept": model, "old": model}, "aliases": {"o": "chat_provider:old"}})
        )
        assert await watcher.apply()
        await registry.register("agent:user", {"model": "old"})

        file.write_text(json.dumps({"chat_providers": {"kept": model}}))
        assert not await watcher.apply()
        await registry.remove("agent:user")

        assert await watcher.apply()
        assert [each.id for each in await registry.components()] == ["chat_provider:kept"]


async def test_an_entry_deleted_while_dev_is_stopped_goes_at_its_next_start_and_others_stay(tmp_path):
    model = {"type": "scripted", "replies": ["Hi"]}

    async def start_dev(name, *models):
        (tmp_path / name).write_text(json.dumps({"chat_providers": dict.fromkeys(models, model)}))
        assert await _ManifestWatcher(Output(as_json=True), registry, tmp_path / name, tmp_path).apply()

    async with Registry() as registry:
        await start_dev("hotplug.yaml", "kept", "deleted")
        await start_dev("other.yaml", "from-another-file")
        await registry.register_model("by-hand", model)

        await start_dev("hotplug.yaml", "kept")

        assert [each.name for each in await registry.components()] == ["by-hand", "from-another-file", "kept"]


def test_init_overwrites_nothing(tmp_path, hotplug):
    (tmp_path / "tools.py").write_text("mine")

    refused = hotplug("init")

    assert (refused.returncode, "tools.py would be overwritten" in refused.stderr) == (1, True)
    assert [file.name for file in tmp_path.iterdir()] == ["tools.py"]


def test_a_taken_port_is_named_with_the_remedy(hotplug):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = hotplug("dev", HOTPLUG_NATS_URL=f"nats://127.0.0.1:{port}")

    assert refused.returncode == 1
    assert f"Port {port} is taken" in refused.stderr
    assert "unset HOTPLUG_NATS_URL" in refused.stderr


def test_a_taken_port_that_nobody_asked_for_gives_way():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        urls = {"nats_url": f"nats://{address}", "redis_url": f"redis://{address}"}
        settings = with_free_ports(Settings.model_construct({"redis_url"}, **urls))

    assert settings.nats_url != urls["nats_url"]
    assert settings.redis_url == urls["redis_url"]


def test_a_missing_server_is_named_with_how_to_install_it(hotplug):
    refused = hotplug("dev", PATH="")

    assert (refused.returncode, "apt-get install nats-server redis-server" in refused.stderr) == (1, True)


def test_with_no_fleet_a_command_says_how_to_start_one(hotplug):
    refused = hotplug("status", "--json")

    assert (refused.returncode, "hotplug dev" in refused.stderr) == (1, True)
    assert json.loads(refused.stdout)["error"]["code"] == "unavailable"
