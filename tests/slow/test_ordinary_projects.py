"""An ordinary Python project is swapped on a live fleet, with its own files and packages."""

import pytest

from hotplug.types.errors import ChangeRefused
from tests.harness import Fleet
from tests.harness.index import Index

TOOL = {"type": "python", "target": "shop/tools.py:work"}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("wheels")) as index:
        yield index


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory, index):
    folder = tmp_path_factory.mktemp("project")
    async with Fleet(servers, folder, env=index.env, cache_dir=folder / "cache") as fleet:
        yield fleet


async def apply(fleet, source, tool=TOOL, **sections):
    fleet.write("shop/tools.py", source)
    model = {"type": "scripted", "replies": [{"tool_calls": [{"name": "work"}]}, "{{result}}"]}
    agent = {"tools": ["work"]}
    manifest = {"chat_providers": {"default": model}, "tools": {"work": tool}, "agents": {"worker": agent}}
    await fleet.apply(manifest | sections, prune=True)


async def answer(fleet):
    return await (await fleet.client.invoke("worker", "")).result()


async def test_a_file_that_defines_a_metric_is_swapped(fleet):
    for version in ("one", "two"):
        source = f"import prometheus_client\nprometheus_client.Counter('calls', '')\ndef work(): return {version!r}"
        await apply(fleet, source)

        assert await answer(fleet) == version


async def test_a_tool_catches_the_exception_of_its_resource(fleet):
    fleet.write("shop/db.py", "class Missing(Exception): ...\nclass Database:\n    def get(self): raise Missing")
    source = """
        from hotplug import Context
        from shop.db import Missing

        def work(ctx: Context):
            try:
                ctx.resources["db"].get()
            except Missing:
                return "caught"
    """
    resources = {"db": {"type": "python", "target": "shop/db.py:Database"}}
    await apply(fleet, source, TOOL | {"resources": ["db"]}, resources=resources)

    assert await answer(fleet) == "caught"


async def test_a_template_travels_once_it_is_included(fleet):
    fleet.write("shop/templates/hello.txt", "Hello")
    source = "from pathlib import Path\ndef work(): return (Path(__file__).parent / 'templates/hello.txt').read_text()"
    await apply(fleet, source)
    assert "`code.include`" in await answer(fleet)

    await apply(fleet, source, code={"include": ["shop/templates/**"]})

    assert await answer(fleet) == "Hello"


async def test_a_pickle_is_read_after_a_swap(fleet):
    order = "import dataclasses, pickle\n@dataclasses.dataclass\nclass Order:\n    item: str\n"
    await apply(fleet, f"{order}def work(): return 'hex:' + pickle.dumps(Order('tea')).hex()")
    pickled = bytes.fromhex((await answer(fleet)).removeprefix("hex:"))

    await apply(fleet, f"{order}def work(): return pickle.loads({pickled!r}).item")

    assert await answer(fleet) == "tea"


async def test_a_newer_package_takes_one_apply_and_a_paused_run_keeps_the_old_one(fleet, index):
    source = "import psutil\ndef work(): return f'v{getattr(psutil, \"VERSION\", 0)}'"
    for version in ("900", "901"):
        index.add("psutil", version)
    await apply(fleet, source, TOOL | {"approval": True}, code={"requirements": ["psutil==900"]})
    paused = await fleet.client.invoke("worker", "")
    [question] = (await paused.wait()).interrupts

    await apply(fleet, source, code={"requirements": ["psutil==901"]})
    assert await answer(fleet) == "v901"

    await fleet.client.resume(paused.run_id, {question.id: True})
    assert await paused.result() == "v900"

    await apply(fleet, source)
    assert await answer(fleet) == "v0"


async def test_a_package_that_cannot_be_installed_refuses_the_change(fleet, index):
    await apply(fleet, "def work(): return 'before'")
    index.add("foreign", "1.0", tag="py3-none-win_amd64")

    with pytest.raises(ChangeRefused, match=r"no wheel for this platform.*foreign"):
        await apply(fleet, "def work(): return 'after'", code={"requirements": ["foreign"]})

    assert await answer(fleet) == "before"


async def test_a_replica_that_starts_later_installs_the_same_pins(fleet, index, tmp_path):
    index.add("tiny", "1.0")
    await apply(fleet, "import tiny\ndef work(): return f'v{tiny.VERSION}'", code={"requirements": ["tiny"]})
    index.add("tiny", "2.0")
    [first] = fleet.runtimes

    await fleet.add("runtime", env={"HOTPLUG_CACHE_DIR": str(tmp_path)})
    first.kill()

    assert await answer(fleet) == "v1.0"
