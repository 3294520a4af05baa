"""From a document's bytes to the text that is searched. Pictures are left out."""

import re
import threading
from contextlib import closing
from importlib.util import find_spec
from io import BytesIO, TextIOWrapper
from pathlib import PurePosixPath
from zipfile import ZipFile

from hotplug.nats.documents import Format
from hotplug.types.errors import HotplugError, InvalidRequest, LimitExceeded, Unsupported, describe

MAX_DOCUMENT_BYTES = 32 * 2**20

FORMATS: dict[str, Format] = {
    ".txt": "text",
    ".text": "text",
    ".rst": "text",
    ".md": "markdown",
    ".markdown": "markdown",
    ".mdx": "markdown",
    ".html": "html",
    ".htm": "html",
    ".pdf": "pdf",
    ".docx": "docx",
}
"""By suffix."""
WITH_HEADINGS = ("markdown", "html", "docx")
"""The formats whose text comes out as Markdown."""
BINARY = ("pdf", "docx")

_LIBRARIES = {"html": ("markdownify", "lxml"), "pdf": ("pypdfium2",), "docx": ("mammoth", "markdownify", "lxml")}
_PDFIUM = threading.Lock()
"""PDFium must not be called from two threads at once."""

_INLINE_PICTURE = re.compile(
    r"""
    !\[ (?P<alt> [^\[\]]* ) \]
    \( \s* (?: <data: [^<>]* > | data: [^()]* (?: \( [^()]* \) [^()]* )* ) \)
    """,
    re.VERBOSE,
)
"""`![alt](data:…)`. An SVG is not always in base64, and may hold parentheses."""
_BASE64_ADDRESS = re.compile(
    r"""
    data: [\w.+-]+ / [\w.+-]+ (?: ; [\w.=-]+ ){0,4} ;base64, [\w+/=%-]*
    (?: (?: \s+ [\w+/=%-]{60,} )+ (?: \s+ [\w+/=%-]+ (?= ["'>)] ) )? )?  # Some tools wrap the data into lines.
    """,
    re.ASCII | re.VERBOSE,
)
"""The data of a picture that is written in another way: in an `<img>`, or in a link's definition."""


def format_of(name: str) -> Format:
    return FORMATS.get(PurePosixPath(name).suffix.lower(), "text")


def can_read(format: Format) -> bool:
    """False where a library that the format needs is not installed."""
    return all(find_spec(library) for library in _LIBRARIES.get(format, ()))


def check_size(size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise LimitExceeded(f"It is over {MAX_DOCUMENT_BYTES >> 20} MiB. Split it.")


def extract_text(content: bytes | str, format: Format) -> str:
    """The text of a document. `content` is text already only for a format that is not `BINARY`."""
    check_size(len(content))
    if not can_read(format):
        raise Unsupported(f"Reading {format} needs the `documents` extra. Install hotplug[documents].")
    try:
        text = _convert(content, format)
    except HotplugError:
        raise
    except Exception as error:  # A damaged file can make a parser raise anything.
        cause = describe(error)[:200].removesuffix(".")
        raise InvalidRequest(f"It cannot be read as {format} ({cause}). Save it again, without a password.") from None
    return _BASE64_ADDRESS.sub("", _INLINE_PICTURE.sub(r"\g<alt>", text))


def _convert(content: bytes | str, format: Format) -> str:
    if format == "html":
        return _from_html(content)
    data = content.encode() if isinstance(content, str) else content
    if format == "pdf":
        return _from_pdf(data)
    if format == "docx":
        return _from_docx(data)
    return _from_utf8(data)


def _from_utf8(data: bytes) -> str:
    if data.startswith((b"%PDF-", b"PK\3\4")):
        raise InvalidRequest("It is a PDF or an archive, not text. End its name in .pdf or .docx, or give its format.")
    try:
        text = TextIOWrapper(BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"It is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
    if "\0" in text:
        raise InvalidRequest("It holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text


def _from_html(html: bytes | str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "lxml")  # Python's own parser nests what HTML lets you leave open, such as `<li>`.
    for unseen in page.find_all(["script", "style", "template", "svg"]):
        unseen.extract()
    for picture in page.find_all("img"):
        picture.replace_with(str(picture.get("alt") or ""))
    converter = MarkdownConverter(
        heading_style="atx", escape_asterisks=False, escape_underscores=False, table_infer_header=True
    )
    return converter.convert_soup(page).replace("\r\n", "\n")


def _from_docx(data: bytes) -> str:
    import mammoth

    with ZipFile(BytesIO(data)) as archive:
        unpacked = sum(part.file_size for part in archive.infolist() if part.filename.endswith((".xml", ".rels")))
    check_size(unpacked)
    without_data = mammoth.images.img_element(lambda picture: {})
    return _from_html(mammoth.convert_to_html(BytesIO(data), convert_image=without_data).value)


def _from_pdf(data: bytes) -> str:
    from pypdfium2 import PdfDocument

    pages = []
    with _PDFIUM, closing(PdfDocument(data)) as pdf:
        for page in pdf:
            with closing(page), closing(page.get_textpage()) as characters:
                pages.append(characters.get_text_bounded())
    # PDFium ends lines with CRLF, and puts U+0002 where a word was hyphenated at the end of one.
    text = "\n\n".join(pages).translate(str.maketrans("", "", "\r\x02\0"))
    if not text.strip():
        raise InvalidRequest("This PDF holds no text, as is usual for a scan. Run it through OCR first.")
    return text
