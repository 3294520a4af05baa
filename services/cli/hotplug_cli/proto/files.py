"""The generated files."""

import json
from pathlib import Path

from hotplug.extensions.factories import FactoryRegistry
from hotplug_cli.proto.asyncapi import asyncapi
from hotplug_cli.proto.channels import MODELS
from hotplug_cli.proto.manifest import manifest_schema
from hotplug_cli.proto.schemas import path_of, schema_of
from hotplug_gateway.app import openapi


def generated() -> dict[str, str]:
    """Each file's text, by its path within the folder."""
    documents = {
        "asyncapi.json": asyncapi(),
        "openapi.json": openapi(),
        "manifest.schema.json": manifest_schema(FactoryRegistry.installed()),
        **{path_of(model): schema_of(model) for model in MODELS},
    }
    return {path: json.dumps(document, indent=2, ensure_ascii=False) + "\n" for path, document in documents.items()}


def write(folder: Path) -> None:
    """Also removes the schemas that an earlier run wrote, of messages that no longer exist."""
    files = generated()
    for path in _written_before(folder) - files.keys():
        (folder / path).unlink()
    (folder / "schemas").mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        (folder / path).write_text(text, encoding="utf-8")


def _written_before(folder: Path) -> set[str]:
    index = folder / "asyncapi.json"
    named = index.read_text(encoding="utf-8") if index.exists() else ""
    return {f"schemas/{file.name}" for file in folder.glob("schemas/*.json") if f"./schemas/{file.name}" in named}
