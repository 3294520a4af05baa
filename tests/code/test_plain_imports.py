"""In a worker, code has its ordinary names. That lasts for good, so each case gets a process of its own."""

import asyncio
import multiprocessing

import pytest

from hotplug import Manifest
from hotplug.code.importer import Importer
from hotplug.types.errors import HotplugError
from hotplug.types.revisions import CODE
from hotplug.types.settings import Settings
from tests.code.layouts import LAYOUTS


def values(entries, bundles):
    """What each target gives, or its refusal."""

    async def load():
        async def fetch(digest):
            return bundles[digest]

        async def value_of(entry):
            try:
                async with importer(f"{entry[CODE]}.", entry["target"]) as value:
                    return value() if callable(value) else value
            except HotplugError as error:
                return error.message

        importer = Importer(fetch, Settings.load(), plain=True)
        importer.expect(entries)
        return [await value_of(entry) for entry in entries.values()]

    return asyncio.run(load())


def _send_values(connection, entries, bundles):
    connection.send(values(entries, bundles))


def in_a_worker(*manifests):
    entries = {component: entry for manifest in manifests for component, entry in manifest.entries.items()}
    bundles = {digest: bundle for manifest in manifests for digest, bundle in manifest.bundles.items()}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    ours, theirs = multiprocessing.Pipe()
    process = context.Process(target=_send_values, args=(theirs, entries, bundles))
    process.start()
    theirs.close()
    try:
        return ours.recv()
    finally:
        process.join()


@pytest.fixture
def project(write, tmp_path):
    def project(files, *targets, folder=".", **sections):
        for name, text in files.items():
            write(f"{folder}/{name}", text)
        resources = {f"{folder}-{each}": {"type": "python", "target": f"{each}:value"} for each in targets}
        manifest = Manifest({"resources": resources, **sections}, tmp_path / folder)
        manifest.check_read()
        return manifest

    return project


@pytest.mark.parametrize("layout", LAYOUTS)
def test_imports_mean_the_same_as_in_process(project, layout):
    files = LAYOUTS[layout]
    assert in_a_worker(project(files, next(iter(files)))) == [7]


@pytest.mark.parametrize(
    ("target", "others", "name"),
    [
        ("tools.py", [], "tools"),
        ("shop/tools.py", [], "shop.tools"),
        ("shop/tools.py", ["shop/__init__.py"], "shop.tools"),
        ("src/shop/tools.py", ["src/shop/__init__.py"], "shop.tools"),
    ],
)
def test_a_module_has_its_ordinary_name(project, target, others, name):
    assert in_a_worker(project({target: "value = __name__", **dict.fromkeys(others, "")}, target)) == [name]


def test_a_pickle_from_one_version_opens_in_the_next(project):
    order = "import dataclasses, pickle\n@dataclasses.dataclass\nclass Order:\n    total: int\n"

    [pickled] = in_a_worker(project({"shop/a.py": f"{order}value = pickle.dumps(Order(7))"}, "shop/a.py"))

    assert in_a_worker(project({"shop/a.py": f"{order}value = pickle.loads({pickled!r}).total"}, "shop/a.py")) == [7]


def test_included_files_are_found_as_in_any_project(project):
    files = {
        "shop/tools.py": """
            import importlib, importlib.resources, pkgutil, shop.plugins
            names = [each.name for each in pkgutil.iter_modules(shop.plugins.__path__)]
            found = [importlib.import_module(f"shop.plugins.{name}").X for name in names]
            value = [found, importlib.resources.files("shop").joinpath("hello.txt").read_text()]
        """,
        "shop/__init__.py": "",
        "shop/plugins/__init__.py": "",
        "shop/plugins/one.py": "from helpers import X",
        "helpers.py": "X = 7",
        "shop/hello.txt": "Hello",
    }
    assert in_a_worker(project(files, "shop/tools.py", code={"include": ["shop"]})) == [[[7], "Hello"]]


def test_a_spawned_process_can_import_the_code(project):
    tools = """
        import multiprocessing, helpers
        def seven():
            return helpers.X
        def value():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply_async(seven).get(60)
    """
    assert in_a_worker(project({"shop/tools.py": tools, "shop/helpers.py": "X = 7"}, "shop/tools.py")) == [7]


def test_of_two_trees_that_clash_the_second_gets_private_names(project):
    files = {"tools.py": "import helpers; value = [__name__, helpers.X]"}
    first = project(files | {"helpers.py": "X = 1"}, "tools.py", folder="first")
    second = project(files | {"helpers.py": "X = 2"}, "tools.py", folder="second")
    third = project({"other.py": "value = __name__"}, "other.py", folder="third")

    one, (name, two), other = in_a_worker(first, second, third)

    assert (one, two, other) == (["tools", 1], 2, "other")
    assert name.startswith("hotplug_code_")


def test_a_clash_that_loads_a_metric_twice_is_explained(project):
    metric = "import prometheus_client; prometheus_client.Counter('clashing', ''); value = "
    first = project({"tools.py": f"{metric}1"}, "tools.py", folder="first")
    second = project({"tools.py": f"{metric}2"}, "tools.py", folder="second")

    one, refusal = in_a_worker(first, second)

    assert one == 1
    assert "have their own `tools`" in refusal
    assert "--prune" in refusal
