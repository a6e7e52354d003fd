"""Results on standard output, and messages on standard error."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from efs_fast.base.errors import ArgumentError, EfsError


def printable(text: object) -> str:
    """File names and questions cannot send escape sequences to the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2), flush=True)


def print_line(text: str) -> None:
    print(printable(text), flush=True)


def print_table(columns: list[str], rows: Iterable[Iterable[object]], left: Iterable[str] = ()) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in columns:
        table.add_column(Text(printable(name)), justify="left" if name in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


class Messages(logging.Handler):
    """Prints each warning once, whether it was logged, found in a result, or both."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        self.warn([record.getMessage()])

    def warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            if warning not in self._said:
                self._said.add(warning)
                print(f"warning: {printable(warning)}", file=sys.stderr)


@contextmanager
def reporting() -> Iterator[Messages]:
    """Turns an error that a user can cause into one line and an exit status."""
    messages, logger = Messages(), logging.getLogger("efs_fast")
    logger.addHandler(messages)
    try:
        yield messages
    except EfsError as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, ArgumentError) else 1) from None
    finally:
        logger.removeHandler(messages)
