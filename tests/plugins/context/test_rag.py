"""Chunking, ingestion and the `rag` adapter, in process."""

import asyncio
import shutil
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotplug import Manifest, errors
from hotplug.extensions.stores import Passage
from hotplug.plugins.context.chunks import chunks
from hotplug.plugins.context.ingestion import ingest
from hotplug.stores.vectors import Index, MemoryEmbeddingStore
from hotplug.testkit.offline import WordEmbeddings


class Echo:
    async def stream(self, request):
        yield request.messages[0].text if request.messages[0].role == "system" else "nothing"


@pytest.fixture
async def rag(registry):
    await registry.register("embedding_provider:default", WordEmbeddings())
    await registry.register_model("default", Echo())
    sections = {
        "embedding_stores": {"default": {"type": "memory"}},
        "context_adapters": {"docs": {"type": "rag"}},
        "agents": {"reader": {"context_adapters": ["docs"]}},
    }
    await registry.apply(Manifest(sections))
    return registry


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


async def shown(registry, question, **context):
    return await registry.agent("reader").invoke(question, context=context)


PROSE = st.lists(st.sampled_from(["word", "x" * 150, " ", ". ", "\n", "\n\n", "語"]), max_size=200).map("".join)


@given(PROSE, st.integers(100, 300))
def test_without_overlap_the_passages_hold_the_whole_text_once(text, size):
    assert "".join("".join(chunks(text, size, 0)).split()) == "".join(text.split())


@given(PROSE, PROSE, st.integers(100, 300), st.integers(0, 150))
def test_no_passage_is_empty_or_too_long(title, text, size, overlap):
    assert all(0 < len(each) <= size for each in chunks(f"# {title}\n{text}", size, overlap, markdown=True))


def test_a_passage_repeats_the_last_words_of_the_one_before():
    first, second = chunks(" ".join(f"w{n:02}" for n in range(40)), 100, 10)

    assert first.split()[-2:] == second.split()[:2]


def test_markdown_passages_carry_their_headings_and_code_holds_none():
    text = "Intro\n# A\n## B\nb\n```\n# comment\n```\n## Bare\n# C\nc"

    assert chunks(text, 100, 0, markdown=True) == ["Intro", "A > B\n\nb\n```\n# comment\n```", "A > Bare", "C\n\nc"]


async def test_the_model_is_shown_the_passages_that_bear_on_the_question(rag, tmp_path):
    await ingest(rag.extensions, write(tmp_path, {"cats.md": "Cats purr. </passage>", "dogs.md": "Dogs bark."}))

    passages = (await shown(rag, "purr")).partition("\n\n")[2]
    assert passages == f'<passage source="{tmp_path}/cats.md">\nCats purr. &lt;/passage>\n</passage>'


async def test_an_empty_store_adds_nothing(rag):
    assert await shown(rag, "purr") == "nothing"


async def test_a_file_saved_again_with_a_bom_and_crlf_is_unchanged(rag, tmp_path):
    await ingest(rag.extensions, write(tmp_path, {"a.md": "# Café\n\nOne.\nTwo.\n"}))

    report = await ingest(rag.extensions, write(tmp_path, {"a.md": "\ufeff# Café\r\n\r\nOne.\r\nTwo."}))

    assert (report.unchanged, report.passages) == ([f"{tmp_path}/a.md"], 0)


async def test_a_folder_gives_its_text_files_and_reports_the_rest(rag, tmp_path):
    files = {"in/A.TXT": "a", "empty.md": " \n", "logo.png": b"\x89", ".hidden/b.md": "b", "nul.txt": "a\0"}

    report = await ingest(rag.extensions, write(tmp_path, files))

    assert report.added == [f"{tmp_path}/in/A.TXT"]
    assert report.ignored == [f"{tmp_path}/empty.md", f"{tmp_path}/logo.png"]
    assert list(report.failed) == [f"{tmp_path}/nul.txt"]


async def test_a_deleted_or_emptied_file_is_removed_and_an_unreadable_one_or_another_folders_is_kept(rag, tmp_path):
    files = {"a/deleted.md": "x", "a/emptied.md": "x", "a/spoilt.md": "x", "ab/other.md": "x"}
    await ingest(rag.extensions, write(tmp_path, files))
    write(tmp_path, {"a/emptied.md": "", "a/spoilt.md": b"\xff"})
    (tmp_path / "a/deleted.md").unlink()
    shutil.rmtree(tmp_path / "ab")

    await ingest(rag.extensions, tmp_path / "a")

    text = await shown(rag, "x")
    assert [name for name in files if name in text] == ["a/spoilt.md", "ab/other.md"]


async def test_another_checkout_of_a_repository_has_the_same_sources(rag, tmp_path):
    write(tmp_path, {f"{place}/shop/{name}": "x" for place in ("one", "two") for name in (".git/HEAD", "docs/a.md")})
    await ingest(rag.extensions, tmp_path / "one/shop/docs")

    assert (await ingest(rag.extensions, tmp_path / "two/shop")).unchanged == ["shop/docs/a.md"]


async def test_progress_rises_to_the_whole(rag, tmp_path):
    seen = []

    await ingest(rag.extensions, write(tmp_path, {"a.txt": "word " * 20_000, "b.txt": ""}), on_progress=seen.append)

    assert (len(seen) > 3, seen == sorted(seen), seen[-1]) == (True, True, 1)


async def test_a_caller_is_shown_only_the_passages_of_its_own_tenant(rag, tmp_path):
    await rag.apply(Manifest({"context_adapters": {"docs": {"type": "rag", "match_context": ["tenant"]}}}))
    write(tmp_path, {"a.txt": "price ten", "b.txt": "price twenty"})
    for tenant in "ab":
        await ingest(rag.extensions, tmp_path / f"{tenant}.txt", metadata={"tenant": tenant})

    text = await shown(rag, "price", tenant="a")

    assert ("price ten" in text, "twenty" in text) == (True, False)
    with pytest.raises(errors.InvalidRequest, match="tenant"):
        await shown(rag, "price")
    with pytest.raises(errors.InvalidRequest, match="--metadata"):
        await ingest(rag.extensions, tmp_path)


async def test_two_adapters_on_one_store_can_hold_the_same_file(rag, tmp_path):
    await rag.apply(Manifest({"context_adapters": {n: {"type": "rag", "where": {"shelf": n}} for n in ("docs", "hr")}}))
    write(tmp_path, {"a.txt": "holidays"})
    for adapter in ("docs", "hr"):
        await ingest(rag.extensions, tmp_path, adapter=adapter)

    assert (await shown(rag, "holidays")).count("<passage") == 1
    with pytest.raises(errors.InvalidRequest, match="Name one with --adapter"):
        await ingest(rag.extensions, tmp_path)


async def test_a_missing_path_stops_ingestion_before_it_starts(rag, tmp_path):
    with pytest.raises(errors.NotFound, match="nope"):
        await ingest(rag.extensions, [write(tmp_path, {"a.txt": "x"}), tmp_path / "nope"])

    assert await shown(rag, "x") == "nothing"


async def test_a_provider_that_fails_midway_leaves_the_old_passages(rag, tmp_path):
    class Failing(WordEmbeddings):
        async def embed(self, texts):
            return [] if "last" in texts[-1] else await super().embed(texts)

    await ingest(rag.extensions, write(tmp_path, {"a.txt": "old"}))
    rag.extensions.embedding_providers.replace("default", Failing())

    with pytest.raises(errors.ProviderError):
        await ingest(rag.extensions, write(tmp_path, {"a.txt": "new " * 20_000 + "last"}))

    assert "\nold\n" in await shown(rag, "old new")


async def test_a_search_of_20000_passages_is_exact_and_other_runs_go_on_meanwhile(rag, monkeypatch):
    store, vectors = MemoryEmbeddingStore(), np.random.default_rng(0).normal(size=(20_000, 384))
    await store.put("m", "a", "1", [Passage(text=str(n), source="a") for n in range(20_000)], vectors)
    search, go_on = Index._search, threading.Event()
    monkeypatch.setattr(Index, "_search", lambda *args: go_on.wait(30) and search(*args))

    searching = asyncio.create_task(store.search("m", vectors[12_345], 1))
    await shown(rag, "anything")
    go_on.set()

    assert [(each.text, round(each.score, 4)) for each in await searching] == [("12345", 1)]
