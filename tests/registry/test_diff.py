"""`diff`, overlays, `export`, and what the history says of a change."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotplug import Manifest, errors
from hotplug.code.bundles import Bundle
from hotplug.manifest.export import Export
from hotplug.manifest.source import Source
from hotplug.registry.edits import edits_of
from hotplug.types.revisions import CODE, Difference

PROMPT = "Be polite. " + "Answer from the documents. " * 20 + "Refund up to 100 euros."
TOOLS = "import rates\n\ndef price() -> int:\n    return rates.BASE\n\ndef tax() -> int:\n    return 25\n"
MANIFEST = f"""
chat_providers:
  default: {{type: scripted, replies: [Hi], delay: 0}}
tools:
  price: {{type: python, target: "tools.py:price"}}
  tax: {{type: python, target: "tools.py:tax"}}
agents:
  shop: {{instructions: {PROMPT}, tools: [price, tax]}}
"""


@pytest.fixture
async def file(registry, write):
    write("rates.py", "BASE = 12\n")
    write("tools.py", TOOLS)
    await registry.apply(file := write("hotplug.yaml", MANIFEST))
    return file


async def test_diff_apply_and_history_show_each_line_once_and_every_word(registry, write, file):
    write("rates.py", "BASE = 9\n")
    write("hotplug.yaml", MANIFEST.replace("polite", "brief").replace("100", "10000"))

    found = await registry.diff(file)
    applied = await registry.apply(file, message="Cheaper")

    [code], [prompt] = found.edits.files, found.edits.values
    assert (code.path, code.lines) == ("rates.py", ("@@ -1,1 +1,1 @@", "-BASE = 12", "+BASE = 9"))
    assert [each.text for each in prompt.words if each.action != "kept"] == ["polite", "brief", "100", "10000"]
    assert found.edits == applied.edits == (await registry.history())[0].edits
    assert not (await registry.diff(file)).differences


async def test_diff_runs_no_code_and_ignores_a_lock(registry, write, file):
    write("rates.py", "raise SystemExit\n")
    await registry.lock()

    assert [each.component for each in (await registry.diff(file)).differences] == ["tool:price", "tool:tax"]


async def test_the_lines_of_a_hidden_file_are_not_shown(registry, write, file):
    write(".env", "KEY=hunter2\n")
    write("hotplug.yaml", MANIFEST + "code: {include: [.env]}")

    [edit] = (await registry.diff(file)).edits.files

    assert (edit.path, edit.action, edit.lines) == (".env", "added", ())


async def test_a_revision_records_its_message_its_author_and_what_it_rolls_back_to(registry, file, monkeypatch):
    monkeypatch.setenv("HOTPLUG_AUTHOR", "ci")
    await registry.apply({"agents": {"other": {}}}, message="One more")
    await registry.rollback(message="No")

    said = [(each.message, each.author, each.rollback_to) for each in await registry.history(limit=2)]

    assert said == [("No", "ci", 1), ("One more", "ci", None)]


TEXTS = st.text("ab \n", max_size=60)


@given(TEXTS, TEXTS)
async def test_the_words_make_up_both_texts(old, new):
    old, new = f"x {old}", f"y {new}"
    difference = Difference(component="agent:a", action="replaced", before={"text": old}, after={"text": new})

    [edit] = (await edits_of([difference], None)).values

    assert "".join(each.text for each in edit.words if each.action != "added") == old
    assert "".join(each.text for each in edit.words if each.action != "removed") == new


async def test_git_can_apply_the_lines(tmp_path):
    old = "".join(f"line {number}\n" for number in range(40))
    new = "first\n" + old.replace("line 20\n", "").replace("line 25\n", "other\n") + "no newline"

    async def fetch(digest):
        return Bundle(files={"a.py": {"old": old, "new": new}[digest]})

    difference = Difference(component="tool:a", action="replaced", before={CODE: "old"}, after={CODE: "new"})
    [edit] = (await edits_of([difference], fetch)).files
    (tmp_path / "a.py").write_text(old)
    patch = "\n".join(["--- a/a.py", "+++ b/a.py", *edit.lines, ""])
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=tmp_path, check=True)

    assert (tmp_path / "a.py").read_text() == new


def test_later_files_override_earlier_ones(write):
    base = """
        chat_providers:
          default: {type: openai, model: small, base_url: "http://localhost/v1"}
          spare: {type: openai, model: small}
        agents:
          shop: {tags: [a, b], instructions: Help.}
          debug:
    """
    overlay = """
        chat_providers:
          default: {model: 1.10}
          spare: {type: scripted, replies: [Hi]}
        agents:
          shop: {tags: [c], instructions: null}
          debug: null
    """

    assert Manifest.load([write("base.yaml", base), write("empty.yaml", ""), write("prod.yaml", overlay)]).entries == {
        "chat_provider:default": {"type": "openai", "model": "1.10", "base_url": "http://localhost/v1"},
        "chat_provider:spare": {"type": "scripted", "replies": ["Hi"]},
        "agent:shop": {"tags": ["c"]},
    }


def test_a_problem_names_the_file_that_has_it(write):
    base = write("base.yaml", "chat_providers:\n  default:\n    type: scripted\n    replies: [Hi]\n    dely: 1\n")
    overlay = write("prod.yaml", "chat_providers:\n  default: {colour: red}\n")

    with pytest.raises(errors.InvalidManifest) as raised:
        Manifest.load([base, overlay]).validate()

    assert {(each.file, each.line) for each in raised.value.problems} == {(str(base), 5), (str(overlay), 2)}


async def test_an_export_applies_as_no_change(registry, write, file):
    write("plugins/extra.py", "X = 1\n")
    write("templates/[a].bin", b"\xff\x00")
    await registry.apply(write("hotplug.yaml", MANIFEST + "code: {include: [templates, plugins]}"))

    exported = Export.decode((await registry.export()).encode())
    for path, data in exported.files.items():
        write(f"out/{path}", data)

    assert not (await registry.diff(write("out/hotplug.yaml", exported.as_yaml().encode()), prune=True)).differences
    assert "code" not in (await registry.export(1)).manifest


async def test_an_export_keeps_both_versions_of_a_file(registry, write, file):
    write("rates.py", "BASE = 9\n")
    await registry.apply(Manifest({"tools": {"price": {"type": "python", "target": "tools.py:price"}}}, file.parent))

    files = (await registry.export()).files

    assert {data for path, data in files.items() if path.endswith("rates.py")} == {b"BASE = 12\n", b"BASE = 9\n"}


@given(st.text("1e.-: #\n'nul\u2028é", max_size=8) | st.sampled_from(["1e3", "no", "null", ""]) | st.floats(0, 1e30))
def test_exported_yaml_reads_back_the_same(value):
    manifest = {"agents": {"a": {"value": value}}}

    assert Source(Export(revision=1, manifest=manifest).as_yaml().encode()).value == manifest
