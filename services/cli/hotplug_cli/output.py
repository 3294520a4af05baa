"""Runs a command, and prints what it gives or why it failed."""

import logging
import os
import re
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest
from typing import Any

import uvloop
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from hotplug.types.base import encode
from hotplug.types.errors import HotplugError

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_GAP = "  "


def plain(text: object, style: str = "") -> Text:
    """Text from users, models and tools is neither markup nor commands to the terminal."""
    return Text(_CONTROL.sub("", str(text)), style)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> RenderableType:
    """Ids are never cut, as people copy them."""
    return _Table(headers, [[_cell(value) for _, value in zip_longest(headers, row)] for row in rows])


@dataclass(frozen=True)
class _Table:
    """Columns with no borders. Rich's layout takes seconds for a long table, so it is used only if cells must wrap."""

    headers: Sequence[str]
    rows: list[list[Text]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = [[Text(header, "bold") for header in self.headers], *self.rows]
        widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
        fits = sum(widths) + len(_GAP) * (len(widths) - 1) <= options.max_width
        if not fits or not all(_is_simple(cell) for line in lines for cell in line):
            yield self._wrapped()
            return
        for line in lines:
            for column, (cell, width) in enumerate(zip(line, widths, strict=True)):
                gap = _GAP if column else ""
                padded = gap + cell.plain + " " * (width - cell.cell_len)
                yield Segment(padded, console.get_style(cell.style) if cell.style else None)
            yield Segment.line()

    def _wrapped(self) -> Table:
        drawn = Table(box=None, pad_edge=False, header_style="bold")
        for header in self.headers:
            drawn.add_column(header, overflow="fold")
        for row in self.rows:
            drawn.add_row(*row)
        return drawn


def _is_simple(cell: Text) -> bool:
    """Whether it is one line in one style."""
    return not (cell.spans or "\n" in cell.plain or "\t" in cell.plain)


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    return plain("" if value is None else value)


def counted(number: int, noun: str) -> str:
    """Such as "1 run" or "2,000 runs"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


class Output:
    """Results go to standard output, and remarks to standard error."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 250)
        self.errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def result(self, value: object, draw: Callable[[], RenderableType | Iterable[RenderableType]]) -> None:
        if self.as_json:
            print(encode(value).decode(), flush=True)
            return
        drawn = draw()
        parts = drawn if isinstance(drawn, Iterator | list) else [drawn]
        for each in parts:
            self.console.print(plain(each) if isinstance(each, str) else each, soft_wrap=isinstance(each, str | Text))

    def write(self, text: str) -> None:
        sys.stdout.write(_CONTROL.sub("", text) if self.console.is_terminal else text)
        sys.stdout.flush()

    def remark(self, text: object, style: str = "dim") -> None:
        self.errors.print(plain(text, style))

    def failure(self, error: HotplugError) -> None:
        separator = "\n" if error.problems else " "
        self.remark(f"Error ({error.code}):{separator}{error.message}", "red")
        if self.as_json:
            print(encode({"error": error.info}).decode(), flush=True)


def run(command: Callable[..., Coroutine[Any, Any, None]], as_json: bool, *args: Any, **named: Any) -> None:
    """`command` takes an `Output` and the arguments."""
    output = Output(as_json)
    logging.getLogger("hotplug").addHandler(logging.NullHandler())
    try:
        uvloop.run(command(output, *args, **named))
    except HotplugError as error:
        output.failure(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(0)
