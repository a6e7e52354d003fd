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

OnProgress = Callable[[int, int], object]
"""Gets the candidates that are done, and how many there are."""


@contextmanager
def step(shown: bool, text: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and a line for each tenth in a log. Yields a function that counts work done."""
    console = Console(stderr=True)
    logged, drawn = shown and not console.is_terminal, shown and console.is_terminal
    counters = [TimeElapsedColumn()] if total is None else [MofNCompleteColumn(), TimeRemainingColumn()]
    columns = [TextColumn("{task.description}", markup=False), BarColumn(), *counters]
    with Progress(*columns, console=console, transient=True, disable=not drawn, redirect_stdout=False) as bar:
        task = bar.add_task(text, total=total)

        def advance(count: int) -> None:
            bar.advance(task, count)
            done = int(bar.tasks[0].completed)
            if logged and total and 10 * done // total > 10 * (done - count) // total:
                console.print(f"{text}: {done} of {total}", markup=False, soft_wrap=True)

        if logged:
            console.print(text, markup=False, soft_wrap=True)
        yield advance
