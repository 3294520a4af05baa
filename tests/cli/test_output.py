"""What the commands print."""

import pytest
from rich.console import Console

from hotplug_cli.output import table


@pytest.mark.parametrize(
    ("rows", "width", "lines"),
    [
        ([("你好", None), ("a", "[b]c")], 20, ["id    note", "你好", "a     [b]c"]),
        ([("a", "one two")], 8, ["id  note", "a   one", "    two"]),
        ([("a", "one\ntwo")], 20, ["id  note", "a   one", "    two"]),
        ([], 20, ["id  note"]),
    ],
)
def test_a_table_lines_its_columns_up_and_wraps_what_does_not_fit(rows, width, lines):
    console = Console(width=width, color_system=None)
    with console.capture() as printed:
        console.print(table(("id", "note"), rows))
    assert [line.rstrip() for line in printed.get().splitlines()] == lines
