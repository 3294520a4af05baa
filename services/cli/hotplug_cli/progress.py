"""Shows how far a long command has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.progress import MofNCompleteColumn, Progress

from hotplug_cli.output import Output

REMARK_SECONDS = 10
"""Where there is no terminal to draw a bar on, progress is a line this often."""


@contextmanager
def showing_progress(output: Output, label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with the number of items that are done, and their total."""
    if output.errors.is_terminal:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=output.errors, transient=True) as progress:
            bar = progress.add_task(label, total=None)
            yield lambda done, total: progress.update(bar, completed=done, total=total)
        return
    last_remark = monotonic()

    def remark(done: int, total: int) -> None:
        nonlocal last_remark
        if monotonic() - last_remark > REMARK_SECONDS:
            last_remark = monotonic()
            output.remark(f"{done:,} of {total:,}")

    yield remark
