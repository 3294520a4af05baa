"""What `import hotplug` gives, and what it costs."""

import ast
import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.version import Version

import hotplug

ROOT = Path(__file__).parents[1]
EXPORTS = """
Agent AgentContext AgentRuntime Call ChatRequest Client Completion Context Event EventFilter ExtensionPoint Extensions
Factory FactoryRegistry Graph HotplugError Manifest Message Proceed Reasoning Registry Run RuntimePolicy Scripted
ToolCall ToolDescriptor Usage errors
"""


def loaded_by(code):
    listing = subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], capture_output=True, check=True
    )
    return set(listing.stdout.decode().split())


def test_the_exports_are_these():
    assert hotplug.__all__ == EXPORTS.split()
    assert all(hasattr(hotplug, name) for name in hotplug.__all__)


def test_a_type_checker_finds_each_export_where_the_interpreter_does():
    tree = ast.parse(inspect.getsource(hotplug))
    block = next(node for node in tree.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING")
    typed = {alias.name: line.module for line in block.body for alias in line.names}

    assert typed == {"errors": "hotplug"} | {name: f"hotplug.{home}" for name, home in hotplug._HOME_OF.items()}
    assert sorted(typed) == hotplug.__all__


def test_importing_it_loads_no_web_server_and_nothing_optional():
    heavy = {"aiohttp.web", "fastapi", "uvicorn", "faststream", "mcp", "pydantic_ai", "numpy", "redis", "pytest"}
    assert loaded_by("from hotplug import *") & heavy == set()


def test_errors_are_imported_from_hotplug_errors():
    from hotplug.errors import ToolError

    assert ToolError is hotplug.errors.ToolError is hotplug.errors.ERRORS["tool_error"]


def test_a_command_loads_neither_the_engine_nor_an_http_client_until_nats_needs_one():
    load = "from hotplug_cli.loading import load; load('hotplug_cli.invoke:invoke')"
    assert loaded_by(load) & {"hotplug.engine", "aiohttp"} == set()
    assert "aiohttp.client" in loaded_by(f"{load}; import nats; nats.aio.transport.aiohttp.ClientSession")


def test_the_command_line_loads_the_library_only_to_run_a_command():
    assert loaded_by("import hotplug_cli.main") & {"hotplug", "pydantic", "nats"} == set()


def test_unreleased_changes_have_a_later_version_than_the_last_release():
    """pip leaves a package as it is if a git URL offers the same version, even with `--upgrade`."""
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    newest, *earlier = re.findall(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)

    if newest == "Unreleased":
        assert Version(version) > Version(earlier[0])
    else:
        assert version == newest
