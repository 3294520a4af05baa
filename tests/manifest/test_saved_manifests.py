"""Manifests as people and their editors save them."""

import json

import pytest

from hotplug import Manifest
from hotplug.types.errors import InvalidManifest

TEXT = """\
chat_providers:
  default:
    type: scripted
    replies: [Grüß dich 👋]
agents:
  greeter:
    instructions: |
      Be kind.
      Be brief.
"""
SECTIONS = {
    "chat_providers": {"default": {"type": "scripted", "replies": ["Grüß dich 👋"]}},
    "agents": {"greeter": {"instructions": "Be kind.\nBe brief.\n"}},
}
SAVED = {
    "plain": TEXT.encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "utf-16": TEXT.encode("utf-16"),
    "document marks": f"---\n{TEXT}...\n".encode(),
    "tab after a colon": TEXT.replace("type: ", "type:\t").encode(),
    "empty sections": f"tools:\ngraphs: {{}}\nlisteners: []\n{TEXT}".encode(),
    "anchors": (
        "x-base: &base {type: scripted, replies: [no]}\n" + TEXT.replace("type: scripted", "<<: *base")
    ).encode(),
    "json": json.dumps(SECTIONS).encode(),
    "json with tabs, a bom and $schema": json.dumps({"$schema": "x"} | SECTIONS, indent="\t").encode("utf-8-sig"),
}


@pytest.mark.parametrize("form", SAVED)
def test_it_means_the_same_however_it_was_saved(write, form):
    manifest = Manifest.load(write("hotplug.yaml", SAVED[form]))

    manifest.validate()

    assert manifest.entries == Manifest(SECTIONS).entries


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (TEXT.replace("  greeter", "\tgreeter").encode(), r":6: .*indented with a tab"),
        (TEXT.replace(" 👋", "").encode("cp1252"), "Save it as UTF-8"),
        (b"chat_providers:\n  a: {type: openai, api_key: ${KEY}}", r":2: .*needs quotes"),
        (b"agents:\n  a:\n    instructions: Note: be kind", r":3: .*quote text"),
        (TEXT.replace("type: ", "type:\xa0").encode(), "no-break space"),
        (b"agents: {}\n---\ntools: {}", r":2: .*single document"),
        (b"agents:\n  a: *base", r":2: .*undefined alias"),
    ],
)
def test_what_cannot_be_read_names_the_cause(write, data, cause):
    with pytest.raises(InvalidManifest, match=cause):
        Manifest.load(write("hotplug.yaml", data)).validate()


@pytest.mark.parametrize("text", ["no", "on", "true", "1.10", "007", "1e3", "12", "2027-01-01", "1:30"])
async def test_where_text_is_wanted_a_value_stays_as_it_was_typed(write, registry, text):
    file = write(
        "hotplug.yaml",
        f"""
        chat_providers:
          default:
            type: scripted
            replies:
              - {text}
        agents:
          echo:
            description: {text}
            tags:
              - {text}
        """,
    )

    await registry.apply(file)

    described = await registry.component("agent:echo")
    assert (await registry.agent("echo").invoke(""), described.description, *described.tags) == (text, text, text)


async def test_where_a_switch_is_wanted_yes_and_no_work(write, registry):
    write("tools.py", "def pay(): ...")

    await registry.apply(
        write("m.yaml", "tools: {pay: {type: python, target: 'tools.py:pay', approval: yes, idempotent: no}}")
    )

    descriptor = registry.extensions.tools.get("pay").descriptor
    assert (descriptor.approval, descriptor.idempotent) == (True, False)


@pytest.mark.parametrize("target", ["my tools/v1.2 final.py:greet", "./my tools\\v1.2 final.py:greet"])
async def test_paths_may_have_spaces_and_are_relative_to_the_manifest(write, registry, monkeypatch, tmp_path, target):
    write("My Agents/my tools/v1.2 final.py", '\ufeffdef greet():\r\n    """Grüß."""\r\n'.encode())
    write("My Agents/hotplug.yaml", f"tools:\n  greet:\n    type: python\n    target: {target}")
    monkeypatch.chdir(write("elsewhere/x", "").parent)

    await registry.apply("../My Agents/hotplug.yaml")

    assert (await registry.component("tool:greet")).description == "Grüß."


async def test_an_empty_file_and_a_key_with_no_value_say_nothing(write, registry):
    assert not (await registry.apply(write("empty.yaml", "# Soon.\n"))).committed

    await registry.apply(write("hotplug.yaml", TEXT + "    tools:\n  bare:\n"))

    assert await registry.agent("bare").invoke("") == "Grüß dich 👋"


def test_a_missing_file_says_what_to_do(tmp_path):
    with pytest.raises(InvalidManifest, match="hotplug init"):
        Manifest.load(tmp_path / "hotplug.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("```yaml\nagents: {}\n```\n", "code fence"), ('{\n  // Our agents\n  "agents": {}\n}\n', "`//` comment")],
)
def test_what_is_pasted_along_with_a_manifest_is_named(write, text, cause):
    [problem] = Manifest.load(write("hotplug.yaml", text)).problems

    assert cause in problem.message
