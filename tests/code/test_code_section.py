"""A manifest's `code` section, and what its entries share."""

import pytest
from prometheus_client import REGISTRY

from hotplug import Manifest
from hotplug.code.bundles import Bundle
from hotplug.code.versions import code_version
from hotplug.types.errors import ChangeRefused, InvalidManifest, Unsupported
from hotplug.types.revisions import CODE, PINS, RELOADED, REQUIREMENTS, Change


@pytest.fixture
def project(write, tmp_path):
    """A manifest with a resource for each target file, named after it."""

    def project(files, *targets, **code):
        for name, text in files.items():
            write(name, text)
        names = [each.removesuffix(".py").replace("/", "-") for each in targets]
        entries = [{"type": "python", "target": f"{each}:value"} for each in targets]
        resources = dict(zip(names, entries, strict=True))
        return Manifest({"resources": resources, "code": code}, tmp_path)

    return project


async def test_targets_share_the_modules_that_they_both_import(registry, project):
    files = {
        "shop/db.py": "class Missing(Exception): ...\nvalue = [Missing]",
        "shop/tools.py": "from shop.db import Missing\nvalue = [Missing]",
        "shop/more.py": "from db import Missing\nvalue = [Missing]",
    }
    await registry.apply(project(files, *files))

    resources = registry.extensions.resources
    assert resources.get("shop-db") == resources.get("shop-tools") == resources.get("shop-more")


async def test_a_pool_in_a_file_of_its_own_outlives_an_edit_to_another(registry, project):
    await registry.apply(project({"pool.py": "value = []", "tools.py": "value = 1"}, "pool.py", "tools.py"))
    pool = registry.extensions.resources.get("pool")

    applied = await registry.apply(project({"tools.py": "value = 2"}, "pool.py", "tools.py"))

    assert [each.component for each in applied.differences] == ["resource:tools"]
    assert registry.extensions.resources.get("pool") is pool


@pytest.mark.parametrize("common", ["import settings; X = settings.X", "X = 0"])
async def test_each_target_keeps_its_own_neighbours(registry, project, common):
    tools = "import common, settings; value = [settings.X, common.X or settings.X]"
    files = {"a/tools.py": tools, "a/settings.py": "X = 1", "b/tools.py": tools, "b/settings.py": "X = 2"}

    await registry.apply(project(files | {"common.py": common}, "a/tools.py", "b/tools.py"))

    assert [registry.extensions.resources.get(name) for name in ("a-tools", "b-tools")] == [[1, 1], [2, 2]]


READS = "from pathlib import Path\nvalue = (Path(__file__).parent / 'templates/deep/logo.png').read_bytes()"


async def test_a_file_beside_the_code_travels_once_it_is_included(registry, project):
    files = {"tools.py": READS, "templates/deep/logo.png": b"\x89\xff\r\n", "templates/module.py": "{{ body }"}
    with pytest.raises(ChangeRefused, match=r"'templates/deep/logo.png' did not travel.*`code.include`"):
        await registry.apply(project(files, "tools.py"))

    await registry.apply(project(files, "tools.py", include=["templates/**"]))

    assert registry.extensions.resources.get("tools") == b"\x89\xff\r\n"


def test_hidden_files_travel_only_by_name(project):
    files = {"tools.py": "value = 1", ".env": "", ".git/config": "", "__pycache__/a.pyc": "", ".style": "", "a.txt": ""}

    [bundle] = project(files, "tools.py", include=["**", ".style"]).bundles.values()

    assert list(bundle.data) == [".style", "a.txt"]


def test_included_files_count_toward_the_limit(project, monkeypatch):
    monkeypatch.setenv("HOTPLUG_MAX_BUNDLE_BYTES", "100")
    manifest = project({"tools.py": "value = 1", "a.txt": "x" * 60, "b.txt": "x" * 60}, "tools.py", include="*.txt")

    assert ["max_bundle_bytes" in problem.message for problem in manifest.problems] == [True]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "Tiny_Lib == 1.0  # why\r\n\r\n-r more/base.txt\r\n"),
        ("requirements.txt", "\ufefftiny-lib==1.0 \\\n  --hash=sha256:00 \\\n  --hash=sha256:11\n  # via x\nother>=2"),
        ("pyproject.toml", "[project]\ndependencies = ['other >= 2', 'tiny.lib==1.0']"),
    ],
)
def test_requirements_are_read_as_people_write_them(project, name, text):
    files = {name: text.encode(), "more/base.txt": "other>=2\n-r ../requirements.txt", "tools.py": "value = 1"}

    manifest = project(files, "tools.py", requirements=name)

    assert manifest.validate()["resource:tools"][REQUIREMENTS] == ["other>=2", "tiny-lib==1.0"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--index-url https://user:s3cret@example.com/simple", "Remove --index-url.*UV_DEFAULT_INDEX"),
        ("-ihttps://user:s3cret@example.com/simple", "Remove -i"),
        ("-r https://user:s3cret@example.com/more.txt", "-r is not supported"),
        ("tiny @ https://user:s3cret@example.com/tiny.whl", "address or a path"),
        ("-e .", "-e is not supported"),
        ("tiny=1.0", "not a requirement"),
    ],
)
def test_a_line_that_is_no_package_is_refused_without_being_quoted(project, line, cause):
    manifest = project({"r.txt": f"fine\n{line}", "tools.py": "value = 1"}, "tools.py", requirements="r.txt")

    with pytest.raises(InvalidManifest, match=f"r.txt, line 2: .*{cause}") as caught:
        manifest.validate()

    assert "s3cret" not in caught.value.message


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("requirement: [tiny]", "3: code.requirement: .*'requirements'"),
        ("requirements: tiny==1.0", "3: code.requirements: Cannot read .* write a list"),
        ("include: [templats/**]", r"3: code.include\S*: No file matches"),
    ],
)
def test_a_mistake_in_the_section_has_its_line(write, code, cause):
    with pytest.raises(InvalidManifest, match=cause):
        Manifest.load(write("hotplug.yaml", f"tools:\ncode:\n  {code}")).validate()


async def test_in_process_requirements_must_be_installed_already(registry, project):
    files = {"tools.py": "value = 1"}
    await registry.apply(project(files, "tools.py", requirements=["pytest>=1", "absent; python_version < '3'"]))

    with pytest.raises(InvalidManifest, match=r"absent is not installed(.|\n)*pytest<1 is needed, but \d"):
        await registry.apply(project(files, "tools.py", requirements=["absent", "pytest<1"]))


async def test_in_process_a_module_that_cannot_be_loaded_twice_says_why(registry, project):
    metric = "import prometheus_client\nvalue = prometheus_client.Counter('twice', '')\n"
    await registry.apply(project({"tools.py": metric}, "tools.py"))

    with pytest.raises(ChangeRefused, match=r"Duplicated.*\(at tools.py:2\).*cannot be loaded twice.*hotplug dev"):
        await registry.apply(project({"tools.py": f"{metric}# edited"}, "tools.py"))

    REGISTRY.unregister(registry.extensions.resources.get("tools"))


async def test_a_bundle_of_the_first_release_loads(registry):
    stored = b'{"main":"a/t.py","roots":["a","."],"files":{"a/t.py":"from h import X as value","h.py":"X = 7"}}'
    entry = {"type": "python", "target": "./a/t.py:value", CODE: "0" * 32}

    await registry.change(Change(put={"resource:it": entry}), {"0" * 32: Bundle.decode(stored)})

    assert registry.extensions.resources.get("it") == 7


def test_a_bundle_of_a_later_release_is_refused():
    with pytest.raises(Unsupported, match="newer Hotplug"):
        Bundle.decode(b'{"format":3}')


def test_a_code_version_follows_the_code_and_nothing_else():
    tool = {"type": "python", "target": "t.py:a", CODE: "1"}
    version = code_version({"tool:a": tool})

    assert code_version({"agent:a": {}, "alias:b": {"target": "agent:a"}}) == ""
    assert code_version({"tool:b": tool | {"timeout": 1}, "tool:c": tool, "agent:a": {RELOADED: "x"}}) == version
    for edit in ({CODE: "2"}, {RELOADED: "x"}, {PINS: {"bundle": "3"}}):
        assert code_version({"tool:a": tool | edit}) != version
    assert code_version({"tool:a": tool, "tool:b": {"type": "python", "target": "os:getcwd"}}) != version
