"""From entries to instances, and back."""

import asyncio
from contextlib import asynccontextmanager, contextmanager

import pytest

from hotplug import AgentRuntime, Factory, FactoryRegistry, Manifest, Registry
from hotplug.extensions import lifecycle
from hotplug.plugins.python import ObjectTarget
from hotplug.types import errors
from hotplug.types.ids import KIND_OF, POINTS, STORE_KINDS
from tests.harness import eventually


class Part:
    def __init__(self, log, name, fails=None):
        self.log, self.name, self.fails = log, name, fails

    async def _step(self, step):
        self.log.append(f"{step} {self.name}")
        if self.fails == step:
            raise OSError(f"no {step}")
        if self.fails == f"hangs in {step}":
            await asyncio.Future()

    async def __aenter__(self):
        await self._step("start")

    async def check(self):
        await self._step("check")

    async def __aexit__(self, *exc_info):
        await self._step("close")


def chain(log, version="", **fails):
    """c needs b, and b needs a."""
    needs = {"c": ["b"], "a": [], "b": ["a"]}
    entries = {
        name: {
            "type": "python",
            "target": ObjectTarget(Part(log, name + version, fails.get(name))),
            "resources": needed,
        }
        for name, needed in needs.items()
    }
    return {"resources": entries}


def steps(log, step):
    return [line.split()[1] for line in log if line.startswith(step)]


async def test_components_start_in_dependency_order_are_checked_and_close_in_reverse():
    async with await Manifest(chain(log := [])).into_extensions() as extensions:
        assert extensions.resources.names() == ["a", "b", "c"]
        assert (steps(log, "start"), sorted(steps(log, "check"))) == (["a", "b", "c"], ["a", "b", "c"])
    await extensions.aclose()

    assert steps(log, "close") == ["c", "b", "a"]


@pytest.mark.parametrize(("step", "closed"), [("start", ["b", "a"]), ("check", ["c", "b", "a"])])
async def test_a_failure_closes_what_had_started(step, closed):
    with pytest.raises(errors.ChangeRefused, match=f"resource:c: OSError: no {step}"):
        await Manifest(chain(log := [], c=step)).into_extensions()

    assert steps(log, "close") == closed


@pytest.mark.parametrize("fault", ["close", "hangs in close"])
async def test_closing_goes_on_past_one_that_will_not_close(fault, monkeypatch):
    monkeypatch.setattr(lifecycle, "CLOSING_SECONDS", 0.01)

    await (await Manifest(chain(log := [], b=fault)).into_extensions()).aclose()

    assert steps(log, "close") == ["c", "b", "a"]


async def test_a_start_that_hangs_is_refused_by_the_name_of_the_limit(monkeypatch):
    monkeypatch.setenv("HOTPLUG_PREPARE_TIMEOUT", "0.05")

    with pytest.raises(errors.ChangeRefused, match="prepare_timeout"):
        await Manifest(chain([], a="hangs in start")).into_extensions()


async def test_a_cancelled_change_closes_what_had_started(registry):
    applying = asyncio.create_task(registry.apply(chain(log := [], c="hangs in start")))
    await eventually(lambda: "start c" in log)

    applying.cancel()
    await asyncio.wait([applying])

    assert (steps(log, "close"), await registry.history()) == (["b", "a"], [])


async def test_only_what_changed_is_built_again(registry):
    await registry.apply(manifest := chain(log := []))
    log.clear()

    manifest["resources"]["a"] = chain(log, "2")["resources"]["a"]
    await registry.apply(manifest)

    await eventually(lambda: "close a" in log)
    assert log == ["start a2", "check a2", "close a"]


async def test_replaced_instances_close_once_their_last_holder_has_left_and_in_reverse(registry):
    await registry.apply(chain(log := []))

    with registry.extensions.pin():
        await registry.apply(chain(log, "2"))
        await registry.apply(chain(log, "3"))
        await eventually(lambda: "close a2" in log)
        assert steps(log, "close") == ["c2", "b2", "a2"]

    await eventually(lambda: "close a" in log)
    assert steps(log, "close")[3:] == ["c", "b", "a"]


async def test_an_instance_that_a_rollback_brings_back_while_it_drains_is_started_and_closed_once():
    async with Registry() as registry:
        await registry.register("resource:a", Part(log := [], "old"))
        with registry.extensions.pin():
            await registry.replace("resource:a", Part(log, "new"))
            await registry.rollback()
            await registry.rollback()
            await registry.rollback()
        await registry.lock()
        assert "close old" not in log

    assert (log.count("start old"), log.count("close old")) == (1, 1)


async def test_an_object_that_is_registered_again_stays_open():
    async with Registry() as registry:
        await registry.register("resource:a", part := Part(log := [], "pool"))
        await registry.replace("resource:a", part, tags=["db"])
        await registry.reload("resource:a")

    assert [line for line in log if line != "check pool"] == ["start pool", "close pool"]


async def test_a_dry_run_closes_what_it_built(registry):
    await registry.apply(chain(log := []), dry_run=True)

    assert steps(log, "close") == ["c", "b", "a"]


def sync_generator(log):
    yield "pool"
    log.append("closed")


async def async_generator(log):
    yield "pool"
    log.append("closed")


async def awaited(log):
    return asynccontextmanager(async_generator)(log)


@pytest.mark.parametrize(
    "maker",
    [sync_generator, async_generator, contextmanager(sync_generator), asynccontextmanager(async_generator), awaited],
)
async def test_a_resource_may_be_a_generator_or_a_context_manager(maker):
    async with Registry() as registry:
        await registry.register("resource:db", maker, options={"log": (log := [])})
        assert (registry.extensions.resources.get("db"), log) == ("pool", [])

    assert log == ["closed"]


async def test_reload_picks_up_a_rotated_secret_file_and_history_keeps_the_reference(registry, write):
    reference = "${file:" + str(write("key", "first-secret\n")) + "}"
    await registry.register("resource:db", lambda password: password, options={"password": reference})
    write("key", "second-secret")

    await registry.reload("resource:db")

    assert registry.extensions.resources.get("db") == "second-secret"
    assert "-secret" not in str(await registry.history())


async def test_a_resolved_secret_is_masked_in_a_refusal(registry, monkeypatch):
    def connect(password):
        raise OSError(f"{password} was rejected")

    monkeypatch.setenv("DB_PASSWORD", "hunter2-hunter2")

    with pytest.raises(errors.ChangeRefused, match=r"\[redacted\] was rejected"):
        await registry.register("resource:db", connect, options={"password": "${DB_PASSWORD}"})


async def test_extensions_from_a_manifest_serve_a_runtime_on_memory_stores():
    stores = {f"{kind}s": {"memory": {"type": "memory"}} for kind in STORE_KINDS}
    manifest = Manifest(stores | {"chat_providers": {"primary": {"type": "scripted", "replies": ["Hi"]}}})

    async with await manifest.into_extensions() as extensions:
        assert await AgentRuntime(extensions).run_one_shot("primary", "Hello") == "Hi"
        assert len(await extensions.run_stores.get("memory").page("all", None, 10)) == 1


def test_every_section_for_code_has_python_and_every_point_a_type_for_fleets():
    types = {section: set(FactoryRegistry.installed().types(kind)) for section, kind in KIND_OF.items()}

    assert {section for section, each in types.items() if "python" not in each} == {"plans", "schedules"}
    assert all(types[section] - {"python", "memory"} for section in POINTS)


PLUGIN = """
from hotplug import Factory

class Counter(Factory):
    start: int

    async def build(self, site):
        return [site.name, self.start]

TYPES = {"resources": {"counter": Counter, "absent": "not_installed:Spec"}}
"""


@pytest.fixture
def plugin(write, tmp_path, monkeypatch):
    write("counting_plugin.py", PLUGIN)
    write("counting-1.dist-info/METADATA", "Name: counting\nVersion: 1\n")
    write("counting-1.dist-info/entry_points.txt", "[hotplug.factories]\nok = counting_plugin:TYPES\nbad = gone:TYPES")
    monkeypatch.syspath_prepend(tmp_path)


async def test_another_package_adds_a_type_with_a_typed_config(plugin):
    async with Registry() as registry:
        await registry.register("resource:tickets", {"type": "counter", "start": 7})

        assert registry.extensions.resources.get("tickets") == ["tickets", 7]
        with pytest.raises(errors.InvalidManifest, match="Did you mean 'start'"):
            await registry.register("resource:more", {"type": "counter", "strat": 7})


def test_a_type_that_does_not_import_fails_only_the_entries_that_name_it(plugin):
    with pytest.raises(errors.Unsupported, match="not_installed"):
        Manifest({"resources": {"a": {"type": "absent"}}}).validate()


def test_two_factories_may_not_claim_one_type():
    with pytest.raises(errors.DuplicateComponent):
        FactoryRegistry.installed().register("tools", "python", Factory)


class Sick:
    def __call__(self, text: str = "", flavour: str = ""):
        return {}

    async def check(self):
        raise OSError("no luck")


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("tool", {}),
        ("listener", {}),
        ("event_publisher", {}),
        ("transformer", {}),
        ("redactor", {"filter": {"kinds": ["tool.*"]}}),
        ("context_adapter", {"options": {"flavour": "plain"}}),
    ],
)
async def test_a_failed_check_refuses_the_change_whatever_the_entry_wraps_its_target_in(kind, keys):
    async with Registry(queue=True) as registry:
        with pytest.raises(errors.ChangeRefused, match="no luck"):
            await registry.register(f"{kind}:sick", Sick(), **keys)
