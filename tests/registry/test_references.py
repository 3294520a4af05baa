"""`${…}` in an entry: defaults, numbers, and the forms that are refused."""

import pytest

from hotplug import Manifest, errors
from hotplug.extensions.factories import FactoryRegistry
from hotplug.extensions.secrets import MASKER
from hotplug.registry.changes import FLEET_STORES, propose
from hotplug.registry.validation import Validator
from hotplug.types.revisions import Change, Revision
from hotplug.types.settings import Settings

MODEL = {"type": "scripted", "replies": ["Hi"]}


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("REGION", "us")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.delenv("UNSET", raising=False)


def holder(value):
    return [value]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("${REGION:-eu}", "us"),
        ("${UNSET:-eu}", "eu"),
        ("${EMPTY:-eu}", "eu"),
        ("a${UNSET:-}b", "ab"),
        ("${UNSET:-http://localhost:80/a b}/${REGION}", "http://localhost:80/a b/us"),
        ("$${REGION:-eu} $${1} $${", "${REGION:-eu} ${1} ${"),
        ("$5 {x} $REGION", "$5 {x} $REGION"),
    ],
)
async def test_a_reference_is_resolved(registry, written, meant):
    await registry.register("resource:it", holder, options={"value": written})

    assert registry.extensions.resources.get("it") == [meant]


UNKNOWN = ["${A-b}", "${A:?b}", "${A:+b}", "${A:=b}", "${env:A}", "${ A }", "${}", "${A", "${1}", "${A:-${REGION}}"]


@pytest.mark.parametrize("written", UNKNOWN)
def test_any_other_form_is_refused_with_its_line(write, written):
    file = write("hotplug.yaml", f"chat_providers:\n  it:\n    type: openai\n    model: '{written}'\n")

    with pytest.raises(errors.InvalidManifest, match=r"hotplug.yaml:4: chat_provider:it.model: .*\$\{NAME:-default\}"):
        Manifest.load(file).validate()


def test_content_may_hold_any_form():
    Manifest({"chat_providers": {"default": MODEL}, "agents": {"a": {"instructions": " ".join(UNKNOWN)}}}).validate()


def test_a_stored_entry_with_another_form_still_builds_and_allows_changes_and_rollbacks():
    validator = Validator(FactoryRegistry.installed(), Settings.load(), fleet=True)
    entry = {"type": "openai", "model": "${A:?b}"}
    stored = FLEET_STORES | {"chat_provider:old": entry}

    assert validator.resolved("chat_provider:old", entry).model == "${A:?b}"
    assert propose(validator, Revision(entries=stored), Change(put={"chat_provider:new": MODEL}), stored).differences
    assert propose(validator, Revision(entries=FLEET_STORES), Change(rollback=1), stored).differences


@pytest.mark.parametrize(
    "keys",
    [{"api_key": "${KEY:-sk-123456}"}, {"base_url": "${URL:-https://user:hunter22@host}"}],
    ids=["under its key", "in a URL"],
)
def test_a_default_cannot_be_a_secret(keys):
    with pytest.raises(errors.InvalidManifest, match="even as a default"):
        Manifest({"chat_providers": {"it": {"type": "openai", "model": "m", **keys}}}).validate()


def test_a_secret_may_default_to_nothing():
    Manifest({"chat_providers": {"it": {"type": "openai", "model": "m", "api_key": "${KEY:-}"}}}).validate()


async def test_a_reference_stands_for_a_number_at_any_depth_and_is_not_masked(registry, monkeypatch):
    monkeypatch.setenv("TOKENS", "765432")
    await registry.register_model("default", MODEL)

    await registry.register_agent("a", {"limits": {"max_tokens": "${TOKENS}"}})

    assert registry.extensions.get("agent:a").limits.max_tokens == 765432
    assert MASKER.mask("765432 tokens") == "765432 tokens"


def rag(**keys):
    provider = {"type": "openai", "model": "m", "base_url": "http://127.0.0.1:1"}
    return {"embedding_providers": {"default": provider}, "context_adapters": {"docs": {"type": "rag", **keys}}}


def test_numbers_are_validated_without_their_variables():
    Manifest(rag(chunk_size="${UNSET}", top_k="${UNSET}", min_score="${UNSET:-0.25}")).validate()


@pytest.mark.parametrize("written", ["${UNSET:-many}", "${UNSET:-0}"])
def test_a_default_that_does_not_fit_is_refused_at_once(written):
    with pytest.raises(errors.InvalidManifest, match="top_k"):
        Manifest(rag(top_k=written)).validate()


@pytest.mark.parametrize(("value", "cause"), [("many", "valid integer"), ("900", "half of chunk_size")])
def test_a_variable_that_does_not_fit_is_refused_where_it_is_resolved(monkeypatch, value, cause):
    monkeypatch.setenv("OVERLAP", value)
    validator = Validator(FactoryRegistry.installed(), Settings.load(), fleet=True)

    with pytest.raises(errors.InvalidManifest, match=f"chunk_overlap: .*{cause}"):
        validator.resolved("context_adapter:docs", {"type": "rag", "chunk_overlap": "${OVERLAP}"})
