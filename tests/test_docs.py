"""The examples in the README and the manual work. A block after `<!-- fragment -->` is part of something larger."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from hotplug import Manifest
from hotplug_cli.reference.pages import generated

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(<!-- fragment -->\n)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
RUN = """
import ast, asyncio, sys
code = compile(sys.stdin.read(), "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
result = eval(code, globals())
result and asyncio.run(result)
"""


def blocks(language):
    return [
        pytest.param(match[3], id=f"{page.name}:{match.string.count(chr(10), 0, match.start()) + 1}")
        for page in PAGES
        for match in BLOCK.finditer(page.read_text())
        if match[2] == language and not match[1]
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_a_python_example_runs(code, tmp_path):
    ran = subprocess.run([sys.executable, "-c", RUN], input=code, cwd=tmp_path, capture_output=True, text=True)

    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("text", blocks("yaml"))
def test_a_manifest_example_is_valid(text, tmp_path):
    for name in re.findall(r"([\w/]+\.py):", text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("def __getattr__(name): ...")
    (file := tmp_path / "hotplug.yaml").write_text(text)

    assert Manifest.load(file).validate()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_repository_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text()))

    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_a_section_name_one_that_exists(page):
    def anchors(file):
        titles = re.findall(r"^#+ (.+)", BLOCK.sub("", file.read_text()), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]

    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", BLOCK.sub("", page.read_text()))

    assert [link for link in links if link[1] not in anchors(page.parent / (link[0] or page.name))] == []


def test_the_committed_reference_is_what_the_code_generates():
    committed = {page.name: page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md")}
    pages = generated()

    stale = sorted(name for name in pages.keys() | committed.keys() if pages.get(name) != committed.get(name))

    assert not stale, "Run `make reference`."
