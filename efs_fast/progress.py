"""Progress on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)


@contextmanager
def step(shown: bool, text: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and one line in a log. Yields a function that counts work done."""
    console = Console(stderr=True)
    if shown and not console.is_terminal:
        console.print(text, markup=False, soft_wrap=True)
    counters = [TimeElapsedColumn()] if total is None else [MofNCompleteColumn(), TimeRemainingColumn()]
    columns = [TextColumn("{task.description}", markup=False), BarColumn(), *counters]
    hidden = not (shown and console.is_terminal)
    with Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False) as bar:
        task = bar.add_task(text, total=total)
        yield lambda count: bar.advance(task, count)
