"""`proto/` is what the code generates, and the manifest's schema is fit for an editor."""

import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from hotplug.types.payloads import PAYLOADS
from hotplug_cli.proto.channels import MODELS
from hotplug_cli.proto.files import generated, write
from tests.plugins.publishers.support import made_up

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def files():
    return generated()


def faults(files, path, value):
    return [error.message for error in Draft202012Validator(json.loads(files[path])).iter_errors(value)]


def test_the_committed_files_are_not_stale(files):
    folder = ROOT / "proto"
    found = {file.relative_to(folder).as_posix(): file.read_text("utf-8") for file in folder.rglob("*.json")}

    stale = sorted(path for path in files.keys() | found.keys() if files.get(path) != found.get(path))

    assert not stale, "Run `python -m hotplug_cli.proto proto`."


def test_each_message_has_a_valid_schema_of_its_own(files):
    schemas = [json.loads(text) for path, text in files.items() if path.startswith("schemas/")]

    assert len(schemas) == len(MODELS)
    for schema in schemas:
        Draft202012Validator.check_schema(schema)


def test_writing_again_removes_old_schemas_and_nothing_else(tmp_path):
    (tmp_path / "schemas").mkdir()
    (tmp_path / "asyncapi.json").write_text('{"$ref": "./schemas/Old.json"}')
    for name in ("Old", "Mine"):
        (tmp_path / "schemas" / f"{name}.json").write_text("{}")

    write(tmp_path)

    assert [(tmp_path / "schemas" / f"{name}.json").exists() for name in ("Old", "Mine", "Event")] == [
        False,
        True,
        True,
    ]


def test_each_kind_that_the_source_emits_by_name_has_a_payload_schema():
    source = "".join(file.read_text("utf-8") for file in (ROOT / "shared").rglob("*.py"))

    emitted = set(re.findall(r'(?:emit|\.event)\(\s*"([a-z]+\.[a-z_]+)"', source))

    assert "tool.started" in emitted
    assert emitted <= {kind for kinds in PAYLOADS.values() for kind in kinds}


@pytest.mark.parametrize(
    ("payload", "fits"),
    [
        ({"call_id": "c1", "text": "Hi", "later": 1}, True),
        ({"redacted": True}, True),
        ({"$ref": "runs.events"}, True),
        ({"call_id": "c1"}, False),
        ({"call_id": "c1", "text": 7}, False),
    ],
)
def test_a_payload_is_checked_by_its_kind(files, payload, fits):
    event = made_up("model.delta", **payload).model_dump(mode="json")

    assert (not faults(files, "schemas/Event.json", event)) is fits


def test_the_manifests_of_the_docs_and_examples_fit_the_manifests_schema(files):
    texts = [
        file.read_text("utf-8") for folder in ("examples", "services") for file in (ROOT / folder).rglob("hotplug.yaml")
    ]
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        texts += re.findall(r"(?<!<!-- fragment -->\n)```yaml\n(.*?)```", page.read_text("utf-8"), re.DOTALL)

    assert texts
    assert [fault for text in texts for fault in faults(files, "manifest.schema.json", yaml.safe_load(text))] == []


@pytest.mark.parametrize(
    ("manifest", "named"),
    [
        ("agent: {}", "agent"),
        ("agents: {a: {tool: [x]}}", "tool"),
        ("agents: {Big: {}}", "Big"),
        ("tools: {a: {target: 'a.py:f'}}", "type"),
        ("tools: {a: {type: pyhton}}", "pyhton"),
        ("event_publishers: {a: {type: jetstream, stream: A}}", "subject"),
    ],
)
def test_the_manifests_schema_names_a_mistake(files, manifest, named):
    (fault,) = faults(files, "manifest.schema.json", yaml.safe_load(manifest))

    assert repr(named) in fault


def test_the_manifests_schema_takes_a_reference_for_a_number(files):
    manifest = {"context_adapters": {"docs": {"type": "rag", "top_k": "${TOP_K:-4}"}}}

    assert list(faults(files, "manifest.schema.json", manifest)) == []
