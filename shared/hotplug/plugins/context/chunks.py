"""Cuts a document into passages, where a reader would."""

import re
from collections.abc import Iterator

_BREAKS = ("\n\n", ". ", ".\n", "。", "\n", " ")
"""Best first."""
_SPACE = re.compile(r"\s")
_FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})(.*)")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")


def chunks(text: str, size: int, overlap: int, *, markdown: bool = False) -> list[str]:
    """Passages of at most `size` characters. In Markdown, each lies in one section and starts with its headings."""
    passages = []
    sections = _sections(text) if markdown else [("", text)]
    for headings, body in sections:
        lead = f"{headings[-(size // 4) :]}\n\n" if headings and body else ""
        passages += [lead + piece for piece in _pieces(body or headings, size - len(lead), overlap)]
    return passages


def _pieces(text: str, size: int, overlap: int) -> Iterator[str]:
    text = text.strip()
    overlap = min(overlap, size // 2)
    shortest = max(size // 2, overlap + size // 4)
    start = 0
    while len(text) - start > size:
        cut = _best_cut(text, start + shortest, start + size)
        if piece := text[start:cut].strip():
            yield piece
        word = _SPACE.search(text, cut - overlap, cut - 1)
        start = word.end() if word else cut - overlap
    if piece := text[start:].strip():
        yield piece


def _best_cut(text: str, earliest: int, latest: int) -> int:
    """Just after the last of the best kind of break between the two places; or at `latest`, if there is none."""
    for mark in _BREAKS:
        at = text.rfind(mark, earliest, latest)
        if at >= 0:
            return at + len(mark)
    return latest


def _sections(text: str) -> Iterator[tuple[str, str]]:
    """Each section's headings, outermost first, and its own text. One that only holds other sections is left out."""
    headings: dict[int, str] = {}
    lines: list[str] = []
    for level, line in _levels(text):
        if not level:
            lines.append(line)
            continue
        if (body := "\n".join(lines).strip()) or level <= max(headings, default=0):
            yield " > ".join(headings.values()), body
        headings = {outer: title for outer, title in headings.items() if outer < level}
        headings[level] = line
        lines = []
    yield " > ".join(headings.values()), "\n".join(lines).strip()


def _levels(text: str) -> Iterator[tuple[int, str]]:
    """A heading's level and title; or 0 and any other line, such as a comment in a block of code."""
    open_fence = ""
    for line in text.split("\n"):
        fence = _FENCE.match(line)
        if fence and not open_fence:
            open_fence = fence[1]
        elif fence and fence[1].startswith(open_fence) and not fence[2].strip():
            open_fence = ""
        heading = None if open_fence else _HEADING.match(line)
        yield (len(heading[1]), heading[2].strip()) if heading else (0, line)
