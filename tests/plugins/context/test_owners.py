"""Whose a document is: ingests, uploads and deletions among several tenants."""

import json
from hashlib import sha256

import pytest

from hotplug import errors
from hotplug.extensions.stores import Passage
from hotplug.plugins.context import catalog
from hotplug.plugins.context.ingestion import ingest
from hotplug.testkit.offline import WordEmbeddings
from hotplug.types.messages import Usage, Vectors
from tests.plugins.context.samples import docx, paragraph, pdf
from tests.plugins.context.test_rag import write

A, B = {"tenant": "a"}, {"tenant": "b"}
PER_TENANT = {"type": "rag", "match_context": ["tenant"]}


class Counting(WordEmbeddings):
    calls = 0

    async def embed(self, texts):
        self.calls += 1
        return Vectors(await super().embed(texts), Usage(input_tokens=10 * len(texts)))


@pytest.fixture
def provider():
    return Counting()


@pytest.fixture
async def store(registry, provider):
    await registry.register("embedding_provider:default", provider)
    await registry.register("context_adapter:docs", PER_TENANT)
    return registry.extensions.embedding_stores.get("default")


@pytest.fixture
def texts(store):
    async def texts(where):
        model = WordEmbeddings()
        [vector] = await model.embed(["anything"])
        return sorted(passage.text for passage in await store.search(model.model, vector, 100, where))

    return texts


async def store_as_version_0_1(store, path, text, metadata, where=None):
    model, where = WordEmbeddings(), where or {}
    digest = sha256(json.dumps([[text], metadata], sort_keys=True).encode()).hexdigest()
    passage = Passage(text=text, source=str(path), metadata=metadata | where)
    await store.put(model.model, json.dumps(where) + str(path), digest, [passage], await model.embed([text]))


async def test_two_tenants_each_keep_their_own_files_from_one_path(registry, texts, tmp_path):
    await ingest(registry.extensions, write(tmp_path, {"faq.md": "ten", "only-a.md": "mine"}), metadata=A)
    (tmp_path / "only-a.md").unlink()

    report = await ingest(registry.extensions, write(tmp_path, {"faq.md": "twenty"}), metadata=B)

    assert (report.added, report.removed) == ([f"{tmp_path}/faq.md"], [])
    assert (await texts(A), await texts(B)) == (["mine", "ten"], ["twenty"])


@pytest.mark.parametrize(
    ("named", "edits"),
    [(".", {}), (".", {"b/faq.md": "edited"}), ("b", {}), ("b/faq.md", {"b/faq.md": "edited"})],
    ids=["the parent folder", "the parent after an edit", "the other's folder", "the other's edited file"],
)
async def test_a_change_of_owner_is_refused_and_stores_nothing(registry, texts, tmp_path, named, edits):
    await ingest(registry.extensions, write(tmp_path, {"b/faq.md": "twenty"}) / "b", metadata=B)
    write(tmp_path, {"a/faq.md": "ten", "b/new.md": "secret", **edits})

    with pytest.raises(errors.Conflict, match=r'b/faq.md belongs to \{"tenant":"b"\}'):
        await ingest(registry.extensions, tmp_path / named, metadata=A)

    assert (await texts(A), await texts(B)) == ([], ["twenty"])


@pytest.mark.parametrize("stored_as", ["b", "b/faq.md", "version 0.1"])
async def test_a_parent_folder_takes_no_new_file_from_another_owners_folder(
    registry, store, texts, tmp_path, stored_as
):
    write(tmp_path, {"b/faq.md": "twenty"})
    if stored_as == "version 0.1":
        await store_as_version_0_1(store, tmp_path / "b/faq.md", "twenty", B)
    else:
        await ingest(registry.extensions, tmp_path / stored_as, metadata=B)
    (tmp_path / "b/faq.md").unlink()
    write(tmp_path, {"a/faq.md": "ten", "b/2027/faq.md": "secret"})

    with pytest.raises(errors.Conflict, match=r'/b, which was ingested for \{"tenant":"b"\}'):
        await ingest(registry.extensions, tmp_path, metadata=A)
    await ingest(registry.extensions, tmp_path / "a", metadata=A)

    assert (await texts(A), await texts(B)) == (["ten"], ["twenty"])


async def test_a_document_can_change_its_owner_once_it_is_deleted(registry, texts, tmp_path):
    await ingest(registry.extensions, write(tmp_path, {"faq.md": "ten"}), metadata=A)

    await registry.delete_documents(A, id=f"{tmp_path}/faq.md")
    await ingest(registry.extensions, tmp_path, metadata=B)

    assert (await texts(A), await texts(B)) == ([], ["ten"])


async def test_documents_from_before_match_context_was_set_are_replaced_not_doubled(registry, texts, tmp_path):
    await registry.replace("context_adapter:docs", {"type": "rag"})
    await ingest(registry.extensions, write(tmp_path, {"owned.md": "old"}) / "owned.md", metadata=A)
    await ingest(registry.extensions, write(tmp_path, {"unowned.md": "same"}) / "unowned.md")
    await registry.replace("context_adapter:docs", PER_TENANT)

    await ingest(registry.extensions, write(tmp_path, {"owned.md": "new"}), metadata=A)

    assert await texts({}) == await texts(A) == ["new", "same"]


async def test_an_adapter_without_match_context_leaves_owned_documents_alone(registry, texts):
    await registry.register("context_adapter:all", {"type": "rag"})
    await registry.put_document("faq.md", "ten", A, adapter="docs")

    await registry.put_document("faq.md", "general", adapter="all")

    assert await texts({}) == ["general", "ten"]


async def test_unchanged_files_of_version_0_1_cost_no_embedding(registry, store, provider, tmp_path):
    await store_as_version_0_1(store, tmp_path / "faq.md", "ten", A)

    report = await ingest(registry.extensions, write(tmp_path, {"faq.md": "ten"}), metadata=A)

    assert (report.unchanged, provider.calls) == ([f"{tmp_path}/faq.md"], 0)


async def test_documents_of_version_0_1_are_changed_by_their_owner_alone(registry, store, texts, tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "_FIRST_SEARCH_LIMIT", 1)
    await store_as_version_0_1(store, tmp_path / "faq.md", "old", A)
    await store_as_version_0_1(store, tmp_path / "gone.md", "gone", A)

    await ingest(registry.extensions, write(tmp_path, {"faq.md": "twenty"}), metadata=B)
    assert (await texts(A), await texts(B)) == (["gone", "old"], ["twenty"])

    await ingest(registry.extensions, write(tmp_path, {"faq.md": "new"}), metadata=A)
    assert (await texts(A), await texts(B)) == (["new"], ["twenty"])


@pytest.mark.parametrize(("named", "text"), [("b", "twenty"), (".", "edited")])
async def test_a_document_of_version_0_1_keeps_its_owner(registry, store, tmp_path, named, text):
    await store_as_version_0_1(store, tmp_path / "b/faq.md", "twenty", B)

    with pytest.raises(errors.Conflict):
        await ingest(registry.extensions, write(tmp_path, {"b/faq.md": text}) / named, metadata=A)


async def test_documents_of_version_0_1_are_deleted_by_their_metadata(registry, store, texts):
    await store_as_version_0_1(store, "a.md", "ten", A)
    await store_as_version_0_1(store, "b.md", "twenty", B)
    await store_as_version_0_1(store, "b.md", "another adapter's", A, where={"shelf": "hr"})

    assert await registry.delete_documents(A) == 1
    assert await texts({}) == ["another adapter's", "twenty"]


async def test_where_a_search_misses_a_document_of_version_0_1_nothing_is_guessed(registry, store, tmp_path):
    async def find_nothing(*arguments):
        return []

    await store_as_version_0_1(store, tmp_path / "faq.md", "old", A)
    store.search = find_nothing

    report = await ingest(registry.extensions, write(tmp_path, {"faq.md": "new"}), metadata=A)

    assert (list(report.failed), report.passages) == ([f"{tmp_path}/faq.md"], 0)
    with pytest.raises(errors.Unsupported):
        await registry.delete_documents(A)


async def test_an_upload_replaces_only_its_owners_document_of_that_id(registry, texts):
    uploads = [("ten", A), ("ten", B), ("ten", A), (b"eleven", A)]

    outcomes = [(await registry.put_document("faq.md", *upload)).outcome for upload in uploads]

    assert outcomes == ["added", "added", "unchanged", "replaced"]
    assert (await texts(A), await texts(B)) == (["eleven"], ["ten"])


async def test_ingests_and_uploads_count_the_tokens_that_they_embed(registry, store, tmp_path):
    write(tmp_path, {"one.md": "one", "two.md": "two"})

    ingests = [await ingest(registry.extensions, tmp_path, metadata=A) for _ in range(2)]
    uploads = [await registry.put_document("faq.md", "ten", A) for _ in range(2)]

    assert [result.tokens for result in ingests + uploads] == [20, 0, 10, 0]


async def test_an_uploads_format_comes_from_its_id_unless_it_is_given(registry, texts):
    await registry.put_document("a.PDF", pdf(["one"]), A)
    await registry.put_document("4711", docx(paragraph("Title", "Heading1"), paragraph("two")), A, format="docx")
    await registry.put_document("c.pdf", "three, extracted already", A)

    assert await texts(A) == ["Title\n\ntwo", "one", "three, extracted already"]


@pytest.mark.parametrize(
    ("data", "metadata", "cause"),
    [("new", {}, "tenant"), ("new", {"tenant": None}, "tenant"), (" ", A, "no text"), (b"\xff", A, "UTF-8")],
)
async def test_a_bad_upload_is_refused_and_the_old_version_stays(registry, texts, data, metadata, cause):
    await registry.put_document("faq.md", "old", A)

    with pytest.raises(errors.InvalidRequest, match=cause):
        await registry.put_document("faq.md", data, metadata)

    assert await texts({}) == ["old"]


async def test_ingesting_a_folder_removes_no_upload(registry, texts, tmp_path):
    await registry.put_document(f"{tmp_path}/faq.md", "ten", A)

    await ingest(registry.extensions, tmp_path, metadata=A)

    assert await texts(A) == ["ten"]


async def test_documents_are_deleted_by_metadata_or_by_id(registry, texts):
    await registry.put_document("faq.md", "a's faq", A)
    await registry.put_document("faq.md", "b's faq", B)
    await registry.put_document("old-faq.md", "a's old faq", A)
    await registry.put_document("notes.md", "b's notes", B | {"user": "u1"})

    assert await registry.delete_documents(A, id="faq.md") == 1
    assert await registry.delete_documents({"user": "u1"}) == 1
    assert await registry.delete_documents({"user": "u1"}) == 0
    assert await texts({}) == ["a's old faq", "b's faq"]


@pytest.mark.parametrize("asked", [{"where": {}}, {"id": "faq.md"}], ids=["everything", "an id without its owner"])
async def test_a_deletion_that_would_hit_every_tenant_is_refused(registry, texts, asked):
    await registry.put_document("faq.md", "ten", A)

    with pytest.raises(errors.InvalidRequest):
        await registry.delete_documents(**asked)

    assert await texts(A) == ["ten"]


async def test_a_deletion_reaches_the_copy_of_an_earlier_embedding_model(registry, store):
    await registry.put_document("faq.md", "ten", A)
    newer = WordEmbeddings()
    newer.model = "newer"
    await registry.replace("embedding_provider:default", newer, abandon_data=True)
    await registry.put_document("faq.md", "ten", A)

    assert await registry.delete_documents(A) == 1
    assert await store.models() == []
