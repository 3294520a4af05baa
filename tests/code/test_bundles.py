"""Code travels with the change."""

import gc
import sys
import weakref

import pytest

from hotplug import Manifest
from hotplug.types.errors import ChangeRefused
from tests.code.layouts import LAYOUTS
from tests.harness import eventually


@pytest.fixture
def load(registry, write, tmp_path):
    """Writes files, applies the first one's `value` as a resource, and deletes them: only the bundle is left."""

    async def load(files):
        paths = [write(name, text) for name, text in files.items()]
        entry = {"type": "python", "target": f"{next(iter(files))}:value"}
        manifest = Manifest({"resources": {"it": entry}}, tmp_path)
        for path in paths:
            path.unlink()
        await registry.apply(manifest)
        return registry.extensions.resources.get("it")

    return load


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_imports_mean_what_they_mean_in_python(load, layout):
    assert await load(LAYOUTS[layout]) == 7


async def test_old_and_new_code_run_side_by_side_even_when_it_imports_late(load, registry):
    main = "def read():\n    import helpers\n    return helpers.X\nvalue = [read]"
    [old] = await load({"tools.py": main, "helpers.py": "X = 1"})

    with registry.extensions.pin():
        [new] = await load({"tools.py": main, "helpers.py": "X = 2"})

        assert (old(), new()) == (1, 2)
    assert "helpers" not in sys.modules


def test_a_bundle_holds_only_what_is_imported_and_is_the_same_in_any_folder(write, tmp_path):
    for folder in ("here", "over there"):
        for name, text in {"tools.py": "import os, helpers as a", "helpers.py": "", "unrelated.py": folder}.items():
            write(f"{folder}/{name}", text)
    sections = {"tools": {"a": {"type": "python", "target": "tools.py:a"}}}

    here, there = (Manifest(sections, tmp_path / folder) for folder in ("here", "over there"))

    assert here.entries == there.entries
    assert [list(bundle.files) for bundle in here.bundles.values()] == [["helpers.py", "tools.py"]]


async def test_components_of_one_file_share_its_module_until_one_is_reloaded(registry, write, tmp_path):
    write("state.py", "value = []")
    entry = {"type": "python", "target": "state.py:value"}
    await registry.apply(Manifest({"resources": {"a": entry, "b": entry}}, tmp_path))
    resources = registry.extensions.resources
    assert resources.get("a") is resources.get("b")

    await registry.reload("resource:a")

    assert resources.get("a") is not resources.get("b")


async def test_a_dotted_target_names_installed_code(registry):
    await registry.register("resource:digits", {"type": "python", "target": "string:digits"})

    assert registry.extensions.resources.get("digits") == "0123456789"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("#\n\nfrom not_installed import value", r"No module named 'not_installed' \(at tools.py:3\). Install it"),
        ("x = 1\nvalue = x / 0", r"ZeroDivisionError: division by zero \(at tools.py:2\)"),
        ("import sys; value = sys.exit(2)", "SystemExit: 2"),
        ("import asyncio\nasync def value(): raise asyncio.CancelledError", "cancelled"),
        ("valeu = 'value'", "Did you mean 'valeu'"),
    ],
)
async def test_code_that_does_not_load_is_refused_with_the_cause(load, code, cause):
    modules = {name for name in sys.modules if name.startswith("hotplug_code")}

    with pytest.raises(ChangeRefused, match=cause):
        await load({"tools.py": code})

    assert {name for name in sys.modules if name.startswith("hotplug_code")} <= modules


TOOL = """
import logging
from typing import Optional
from pydantic import BaseModel

log = logging.getLogger(__name__)

class Order(BaseModel):
    def total(self):
        return {}

def place(order: Optional[Order]) -> list[Order]: ...
"""


async def test_replaced_code_is_let_go(registry, write):
    file = write("hotplug.yaml", "tools: {place: {type: python, target: 'tools.py:place'}}")
    write("tools.py", TOOL.format(1))
    await registry.apply(file)
    module = registry.extensions.tools.get("place").inner.__globals__
    order, log = weakref.ref(module["Order"]), weakref.ref(module["log"])
    del module

    write("tools.py", TOOL.format(2))
    await registry.apply(file)

    await eventually(lambda: gc.collect() >= 0 and order() is None and log() is None, timeout=5)


@pytest.mark.parametrize("piece", ["-", "1+"])
def test_code_too_deep_to_parse_is_a_problem_of_the_manifest(tmp_path, piece):
    (tmp_path / "deep.py").write_text(f"f = {piece * 100_000}1")
    manifest = Manifest({"tools": {"f": {"type": "python", "target": "deep.py:f"}}}, tmp_path)
    assert [problem.message for problem in manifest.problems] == ["deep.py nests too deeply for Python to parse."]
