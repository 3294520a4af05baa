"""Changes as an operator makes them: through `Client` and the `hotplug` command."""

import json
from uuid import uuid4

import pytest

from hotplug import Agent, Client, Scripted
from hotplug.types import errors
from tests.harness import Fleet, Process, eventually, free_port
from tests.harness.fleet import HOTPLUG

MANIFEST = """
chat_providers:
  default: {type: scripted, replies: [{tool_calls: [{name: greet}]}, "{{result}}"]}
tools:
  greet: {type: python, target: "tools.py:greet"}
agents:
  greeter: {tools: [greet]}
"""


def greeting(text):
    return f'def greet() -> str:\n    """Greets."""\n    return {text!r}\n'


async def greet(client):
    return await (await client.invoke("greeter", "")).result()


@pytest.fixture(scope="module")
async def shared(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("my fleet"), publishers=1) as fleet:
        yield fleet


@pytest.fixture
async def fleet(shared):
    await shared.client.unlock()
    shared.write("tools.py", greeting("Hello"))
    await shared.apply(MANIFEST, prune=True)
    return shared


async def test_apply_prints_the_difference_and_each_verdict_and_a_dry_run_stops_there(fleet):
    fleet.write("tools.py", greeting("Hej"))
    file = fleet.write("hotplug.yaml", MANIFEST.replace("[greet]}", "[greet], instructions: Smile.}\n  other:"))
    difference = ["~ tool:greet", "~ agent:greeter", '    instructions: (unset) → "Smile."', "+ agent:other"]
    code = ["@@ -1,3 +1,3 @@", " def greet() -> str:", '     """Greets."""', "-    return 'Hello'", "+    return 'Hej'"]
    difference += ["~ tools.py", *(f"    {line}" for line in code)]
    verdicts = [f"{service.id} agreed" for service in (*fleet.live("publisher"), *fleet.runtimes)]
    revision = (await fleet.client.status()).revision

    *lines, last = (await fleet.cli("apply", file, "--dry-run", cwd="/")).stdout.splitlines()
    assert (lines, last) == ([*difference, *verdicts], f"Dry run: still on revision {revision}.")
    assert await greet(fleet.client) == "Hello"

    assert (await fleet.cli("apply", file, cwd="/")).stdout.splitlines() == [
        *lines,
        f"Revision {revision + 1} is live.",
    ]
    assert await greet(fleet.client) == "Hej"


async def test_a_refusal_names_file_line_replica_and_cause_on_stderr(fleet):
    fleet.write("tools.py", "import not_installed\n" + greeting("Hej"))

    done = await fleet.cli("apply", "hotplug.yaml", "--json")

    assert done.returncode == 1
    assert f"hotplug.yaml:5: tool:greet: on {fleet.runtimes[0].id}: ModuleNotFoundError" in done.stderr
    assert json.loads(done.stdout)["error"]["code"] == "change_refused"


async def test_rollback_brings_back_code_that_is_gone_from_the_disk_and_history_shows_it(fleet):
    fleet.write("tools.py", greeting("Hej"))
    revision = (await fleet.apply(MANIFEST)).revision

    assert (await fleet.cli("rollback")).returncode == 0

    assert await greet(fleet.client) == "Hello"
    lines = (await fleet.cli("history", "--limit", 2)).stdout.splitlines()
    assert [line.split("  ")[0] for line in lines if line[0] != " "] == [
        f"Revision {revision + 1}",
        "~ tool:greet",
        "~ tools.py",
        f"Revision {revision}",
        "~ tool:greet",
        "~ tools.py",
    ]
    assert lines[0].endswith(f"rolled back to revision {revision - 1}")


async def test_diff_runs_no_code_and_finds_no_difference_in_an_export(fleet):
    assert (await fleet.cli("export", "--to", "exported")).returncode == 0
    assert (await fleet.cli("diff", "exported/hotplug.yaml", "--prune")).returncode == 0
    fleet.write("tools.py", f"open({str(fleet.folder / 'ran')!r}, 'w')\n" + greeting("Hello"))
    fleet.write("prod.yaml", "agents: {greeter: {instructions: Be brief.}}")

    done = await fleet.cli("diff", "hotplug.yaml", "prod.yaml")

    assert done.returncode == 2
    assert "    +open(" in done.stdout
    assert "Be brief." in done.stdout
    assert not (fleet.folder / "ran").exists()


@pytest.mark.parametrize(
    ("redactor", "call"),
    [
        ("{type: rules, summary: true}", "→ greet([redacted])"),
        ("{type: rules, keys: ['*_tokens', output]}", "→ greet({})"),
        ("{type: python, target: 'tools.py:fail'}", "→ greet([redacted])"),
    ],
    ids=["summary", "keys", "failing"],
)
async def test_invoke_and_events_show_what_a_redactor_leaves(fleet, redactor, call):
    fleet.write("tools.py", greeting("Hello") + "def fail(event):\n    raise ValueError\n")
    await fleet.apply(f"{MANIFEST}redactors:\n  strict: {redactor}\n")

    done = await fleet.cli("invoke", "greeter", "Hi", "--run-id", run_id := uuid4().hex)
    assert (done.stdout, done.stderr.splitlines()) == ("Hello\n", [call, "← [redacted]"])

    tree = await fleet.cli("events", run_id, "--tree")
    assert (tree.stderr, tree.stdout.count("completed")) == ("", 4)


async def test_an_empty_file_prunes_nothing(fleet):
    done = await fleet.cli("apply", fleet.write("empty.yaml", ""), "--prune")

    assert "would remove everything" in done.stderr
    assert await greet(fleet.client) == "Hello"


async def test_lock_refuses_changes_until_unlock(fleet):
    assert "locked" in (await fleet.cli("lock")).stdout
    assert "registration_locked" in (await fleet.cli("remove", "agent:greeter")).stderr
    assert await greet(fleet.client) == "Hello"

    await fleet.cli("unlock")

    assert "    built again\n" in (await fleet.cli("reload", "tool:greet")).stdout


async def test_status_and_components_show_the_fleet(fleet):
    status = json.loads((await fleet.cli("status", "--json")).stdout)
    replicas = {(each["service"], each["revision"], each["ready"]) for each in status["replicas"]}
    assert replicas == {(service, status["revision"], True) for service in ("registry", "runtime", "publisher")}

    assert (await fleet.cli("components", "tools")).stdout.splitlines()[1].split() == [
        "tool:greet",
        "python",
        "Greets.",
    ]


async def test_validate_needs_no_servers_and_lists_every_problem(fleet, monkeypatch):
    monkeypatch.setitem(fleet.env, "HOTPLUG_NATS_URL", f"nats://127.0.0.1:{free_port()}")
    assert (await fleet.cli("validate", "hotplug.yaml")).stdout == "hotplug.yaml is valid: 3 components.\n"
    fleet.write("bad.yaml", MANIFEST.replace("[greet]", "[gret]").replace("scripted", "scriptd"))

    done = await fleet.cli("validate", "bad.yaml")

    assert done.returncode == 1
    assert [line.split(": ")[0] for line in done.stderr.splitlines()[1:]] == ["bad.yaml:3", "bad.yaml:7"]


async def test_the_client_registers_replaces_and_removes(fleet):
    await fleet.client.register("chat_provider:canned", Scripted(replies=["One"]))
    await fleet.client.register("agent:parrot", Agent(model="canned"))
    await fleet.client.replace("chat_provider:canned", {"type": "scripted", "replies": ["Two"]})
    assert await (await fleet.client.invoke("parrot", "")).result() == "Two"

    await fleet.client.remove("agent:parrot", "chat_provider:canned")

    with pytest.raises(errors.ComponentNotFound):
        await (await fleet.client.invoke("parrot", "")).result()


def python(target):
    return {"type": "python", "target": target}


@pytest.mark.parametrize(
    ("error", "act"),
    [
        (errors.DuplicateComponent, lambda client: client.register("agent:greeter", {})),
        (errors.ComponentNotFound, lambda client: client.replace("agent:nobody", {})),
        (errors.InvalidName, lambda client: client.register("agent:No.Body", {})),
        (errors.InvalidSchema, lambda client: client.register("tool:join", python("posixpath:join"))),
        (errors.MissingDependency, lambda client: client.remove("tool:greet")),
        (errors.TypeMismatch, lambda client: client.register("chat_provider:a", python("string:digits"))),
        (errors.InvalidManifest, lambda client: client.register("tool:a", print)),
    ],
)
async def test_a_refusal_has_the_type_that_it_has_in_process(fleet, error, act):
    with pytest.raises(error):
        await act(fleet.client)


async def test_a_literal_secret_reaches_neither_history_nor_events_nor_logs(fleet):
    events = await fleet.nats.subscribe(f"{fleet.namespace}.events._.>")
    await fleet.nats.flush()

    with pytest.raises(errors.InvalidManifest) as caught:
        await fleet.client.register("chat_provider:a", {"type": "openai", "model": "m", "api_key": "sk-typed-out"})

    event = await events.next_msg(10)
    assert event.subject.endswith("registry.validation_failed")
    everything = [caught.value, event.data, await fleet.client.history(), [each.log for each in fleet.services]]
    assert "sk-typed-out" not in str(everything)


async def test_the_registry_events_of_a_fleet_reach_a_publisher_that_asks_for_debug(fleet):
    wanted = {"kinds": ["registry.*"], "level": "debug"}
    entry = {
        "type": "jetstream",
        "stream": f"{fleet.namespace}_log",
        "subject": f"log{fleet.namespace}",
        "filter": wanted,
    }
    await fleet.client.register("event_publisher:log", entry)
    stream = await fleet.nats.jetstream().subscribe(f"log{fleet.namespace}.>")
    fleet.write("resolver.py", "async def resolve(name, ctx):\n    return lambda: None")

    await fleet.apply({"aliases": {"hi": "tool:greet"}, "resolvers": {"any": python("resolver.py:resolve")}})
    await fleet.client.register("agent:other", {"tools": ["hi"]})
    await (await fleet.client.invoke("other", "", config={"tools": ["extra"]})).result()
    await fleet.client.reload("tool:greet")
    await fleet.client.remove("resolver:any")
    with pytest.raises(errors.MissingDependency):
        await fleet.client.remove("alias:hi")

    steps = {f"{what}_{when}" for what in ("lookup", "resolve", "instantiate") for when in ("started", "completed")}
    unseen = steps | {"component_registered", "component_replaced", "component_removed"}
    unseen |= {"alias_resolved", "validation_failed"}
    while unseen:
        unseen.discard((await stream.next_msg(20)).subject.rpartition(".")[2])


async def test_dev_applies_on_save_and_keeps_the_last_good_revision(tmp_path):
    (tmp_path / "hotplug.yaml").write_text(MANIFEST)
    (code := tmp_path / "tools.py").write_text(greeting("Hello"))
    url = f"nats://127.0.0.1:{free_port()}"
    env = {"HOTPLUG_NATS_URL": url, "HOTPLUG_REDIS_URL": f"redis://127.0.0.1:{free_port()}"}
    dev = Process([*HOTPLUG, "dev", "--port", str(free_port())], tmp_path / "dev.log", env, tmp_path)
    try:
        await eventually(lambda: "Ready." in dev.log or not dev.alive)
        async with Client(url) as client:
            code.write_text("def greet(:")
            await eventually(lambda: "last good revision" in dev.log)
            assert await greet(client) == "Hello"

            code.write_text(greeting("Hej"))
            await eventually(lambda: "Revision 2 is live" in dev.log)
            assert await greet(client) == "Hej"
    finally:
        await dev.stop()
        print(dev.log)
