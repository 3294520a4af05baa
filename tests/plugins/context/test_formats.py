"""The text that is taken from each format."""

import base64
import random

import pytest

from hotplug import errors
from hotplug.plugins.context import formats
from hotplug.plugins.context.files import Listing
from hotplug.plugins.context.formats import extract_text
from tests.plugins.context.samples import PICTURE, docx, paragraph, pdf

BYTES = random.Random(0).randbytes(3000)
PNG = "data:image/png;base64," + base64.b64encode(BYTES).decode()
WRAPPED = "data:image/png;base64," + base64.encodebytes(BYTES).decode().strip()


@pytest.mark.parametrize(
    ("picture", "left"),
    [
        (f"![chart]({PNG})", "chart"),
        (f'![chart]({PNG} "Title")', "chart"),
        (f"![chart](<{PNG}>)", "chart"),
        (f"![]({WRAPPED})", ""),
        ("![logo](data:image/svg+xml;utf8,<svg transform='scale(2)'/>)", "logo"),
        (f"[image1]: <{PNG}>", "[image1]: <>"),
        (f"[image1]: {PNG}", "[image1]: "),
        (f'<img src="{WRAPPED}">', '<img src="">'),
        ("![chart](chart.png) and data: 5", "![chart](chart.png) and data: 5"),
    ],
    ids=lambda text: text[:24],
)
def test_inline_pictures_are_left_out_of_markdown(picture, left):
    assert extract_text(f"Before\n\n{picture}\n\nAfter (it)".encode(), "markdown") == f"Before\n\n{left}\n\nAfter (it)"


def test_html_gives_what_a_reader_sees_in_the_pages_own_encoding():
    page = (
        '<html><head><meta charset="windows-1252"><style>p {color: red}</style><script>track()</script></head>'
        f'<body><h1>Café</h1><!-- draft --><p>Use max_size &amp; wait. <img alt="Menu" src="{PNG}"></p></body></html>'
    )

    assert extract_text(page.encode("cp1252"), "html").strip() == "# Café\n\nUse max_size & wait. Menu"


def test_html_may_leave_its_items_open():
    assert extract_text(b"<ul>" + b"<li>item" * 2000, "html").strip().split("\n") == ["* item"] * 2000


def test_docx_keeps_headings_and_tables_but_no_pictures():
    table = f"<w:tbl><w:tr><w:tc>{paragraph('Shoes')}</w:tc><w:tc>{paragraph('30 days')}</w:tc></w:tr></w:tbl>"

    text = extract_text(docx(paragraph("Returns", "Heading1"), PICTURE, table), "docx")

    assert text.strip() == "# Returns\n\nLogo\n\n| Shoes | 30 days |\n| --- | --- |"


def test_pdf_gives_each_page_with_hyphenated_words_joined():
    data = pdf(["The café gives a re-", "fund in a week."], ["Page two."])

    assert extract_text(data, "pdf") == "The café gives a refund in a week.\n\nPage two."


@pytest.mark.parametrize(
    ("data", "format", "cause"),
    [
        (pdf([]), "pdf", "OCR"),
        (pdf(["Cut short"])[:60], "pdf", "cannot be read as pdf"),
        (b"An old Word file", "docx", "cannot be read as docx"),
        (pdf(["No suffix"]), "text", "give its format"),
    ],
    ids=["a scan", "a damaged PDF", "no docx", "a PDF as text"],
)
def test_what_cannot_be_read_is_refused_with_the_cause(data, format, cause):
    with pytest.raises(errors.InvalidRequest, match=cause):
        extract_text(data, format)


def test_a_docx_that_unpacks_to_more_than_the_limit_is_refused():
    with pytest.raises(errors.LimitExceeded):
        extract_text(docx(paragraph("x" * formats.MAX_DOCUMENT_BYTES)), "docx")


def test_without_the_extra_a_folders_documents_are_ignored_and_a_named_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "find_spec", lambda name: None)
    (tmp_path / "a.pdf").write_bytes(pdf(["Text"]))
    listing = Listing()

    listing.add(tmp_path)

    assert (listing.files, listing.ignored, listing.needing_extra) == ({}, [f"{tmp_path}/a.pdf"], 1)
    with pytest.raises(errors.Unsupported, match=r"hotplug\[documents\]"):
        extract_text(pdf(["Text"]), "pdf")
