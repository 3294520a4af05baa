"""`hotplug ingest` from a caller that has NATS alone, and agents that search what it stored in Redis."""

import json
import os
from pathlib import Path

import pytest

from hotplug import errors
from hotplug.plugins.context.ingestion import ingest
from tests.harness import Fleet, Process, eventually, free_port
from tests.harness.processes import listening
from tests.plugins.context.samples import docx, paragraph, pdf
from tests.plugins.tools.model_server import model_server

TESTS = Path(__file__).parents[1]
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"


def manifest(url, model="words"):
    return {
        "chat_providers": {"default": {"type": "scripted", "replies": ["Fine."]}},
        "embedding_providers": {"default": {"type": "openai", "base_url": url, "model": model}},
        "context_adapters": {"docs": {"type": "rag", "top_k": 1}},
        "agents": {"reader": {"context_adapters": ["docs"]}},
    }


@pytest.fixture(scope="module")
async def model():
    async with model_server() as model:
        yield model


@pytest.fixture(scope="module")
async def fleet(servers, model, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("fleet"), runtimes=2) as fleet:
        await fleet.apply(manifest(model.url))
        yield fleet


async def found(fleet, question):
    """The names of the files whose passages a run was given."""
    run = await fleet.client.invoke("reader", question)
    [event] = [event async for event in run.events() if event.kind == "retrieval.completed"]
    return [Path(passage["source"]).name for passage in event.payload["passages"]]


async def test_a_rerun_embeds_only_what_changed_and_every_replica_finds_it(fleet, model):
    fleet.write("docs/cats.md", "# Cats\n\nCats purr.")
    fleet.write("docs/dogs.txt", "Dogs bark.")
    first = await fleet.cli("ingest", "docs")
    assert [await found(fleet, "bark") for _ in range(4)] == [["dogs.txt"]] * 4

    fleet.write("docs/dogs.txt", "Dogs howl.")
    model.embedded.clear()
    second = json.loads((await fleet.cli("ingest", ".", "--json", cwd=fleet.folder / "docs")).stdout)

    assert first.stdout == "Files in docs: 2 added. Passages embedded: 2.\n"
    assert (len(second["unchanged"]), len(second["replaced"]), model.embedded) == (1, 1, ["Dogs howl."])
    assert [(await found(fleet, "bark"), await found(fleet, "howl")) for _ in range(4)] == [([], ["dogs.txt"])] * 4


async def test_a_file_that_is_no_text_is_named_and_fails_the_command_after_the_others_are_stored(fleet):
    fleet.write("mixed/good.txt", "Owls hoot.").with_name("bad.txt").write_bytes(b"\xff\xfe\0\1")

    result = await fleet.cli("ingest", "mixed")

    assert (result.returncode, "bad.txt: It is not UTF-8" in result.stderr) == (1, True)
    assert await found(fleet, "hoot") == ["good.txt"]


async def test_a_document_larger_than_a_nats_message_is_stored_whole(fleet):
    big = fleet.write("big.txt", ("filler " * 120 + "\n\n") * 1400 + "narwhal " * 100)

    assert (await ingest(fleet.client, big)).passages > 1400
    assert await found(fleet, "narwhal") == ["big.txt"]


async def test_a_folder_gives_its_pdf_docx_and_html_files(fleet):
    folder = fleet.write("office/page.html", "<h1>Bees</h1><p>They buzz.</p>").parent
    (folder / "report.pdf").write_bytes(pdf(["Lions roar."]))
    (folder / "memo.docx").write_bytes(docx(paragraph("Snakes hiss.")))
    (folder / "~$memo.docx").write_bytes(b"The lock of an open document")

    assert (await fleet.cli("ingest", "office")).stdout == "Files in docs: 3 added. Passages embedded: 3.\n"
    assert [await found(fleet, word) for word in ("buzz", "roar", "hiss")] == [
        ["page.html"],
        ["report.pdf"],
        ["memo.docx"],
    ]


async def test_uploads_are_found_until_they_are_deleted(fleet):
    await fleet.client.put_document("frogs.pdf", pdf(["Frogs croak."]), {"batch": 1})
    fleet.write("sheep.md", "Sheep bleat.")
    put = await fleet.cli("documents", "put", "sheep.md", "--metadata", '{"batch": 1}')
    assert put.stdout == "sheep.md: added. Passages embedded: 1.\n"
    assert (await found(fleet, "croak"), await found(fleet, "bleat")) == (["frogs.pdf"], ["sheep.md"])

    assert await fleet.client.delete_documents(id="frogs.pdf") == 1
    assert (await fleet.cli("documents", "delete", "--where", '{"batch": 1}')).stdout == "Documents deleted: 1.\n"

    assert {"frogs.pdf", "sheep.md"}.isdisjoint(await found(fleet, "croak") + await found(fleet, "bleat"))


async def test_stored_vectors_cannot_be_given_another_model(fleet, model):
    await ingest(fleet.client, fleet.write("one.txt", "Geese honk."))

    with pytest.raises(errors.DataLoss, match="--abandon-data"):
        await fleet.apply(manifest(model.url, "other"))


@pytest.mark.skipif(
    "HOTPLUG_TEST_MODEL_PYTHON" not in os.environ,
    reason="Set HOTPLUG_TEST_MODEL_PYTHON to an interpreter that has sentence-transformers.",
)
@pytest.mark.timeout(600)
async def test_real_embeddings_find_a_passage_by_its_meaning(servers, tmp_path):
    script, port = TESTS / "plugins" / "tools" / "embedding_server.py", free_port()
    server = Process([os.environ["HOTPLUG_TEST_MODEL_PYTHON"], script, MINI_LM, str(port)], tmp_path / "model.log")
    try:
        await eventually(lambda: listening(port) or not server.alive, timeout=400)
        assert server.alive, server.log
        async with Fleet(servers, tmp_path) as fleet:
            await fleet.apply(manifest(f"http://127.0.0.1:{port}/v1", MINI_LM))
            await ingest(fleet.client, TESTS.parent / "examples" / "support" / "policies")

            assert await found(fleet, "Shattered lantern, reimburse me!") == ["refunds.md"]
            assert await found(fleet, "My package never showed up") == ["shipping.md"]
    finally:
        server.kill()
