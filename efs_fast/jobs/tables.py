"""A manifest's file as records, whichever format it has."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from efs_fast.base.errors import EfsError, first_line, require

_HEADER_WITHIN_LINES = 30


class Record(NamedTuple):
    number: int
    """The row in a spreadsheet, the line in JSON Lines, or the place in a list; from 1."""
    values: dict[str, Any]
    """By `column_name`, without the empty ones."""
    problem: str | None = None


def column_name(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.strip().lower())


def read_records(path: Path, is_header: Callable[[Iterable[str]], bool]) -> list[Record]:
    """Without the blank ones."""
    return [record for record in _read(path, is_header) if record.values or record.problem]


def _read(path: Path, is_header: Callable[[Iterable[str]], bool]) -> list[Record]:
    try:
        if path.suffix.lower() == ".parquet":
            require("parquet", "a Parquet file", "pyarrow")
            from pyarrow import parquet

            return [_record(n, row) for n, row in enumerate(parquet.ParquetFile(path).read().to_pylist(), 1)]
        text = path.read_text(encoding="utf-8-sig")
        is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
        return list(_from_json(text) if is_json else _from_csv(text, is_header))
    except UnicodeDecodeError:
        raise EfsError(f"{path} is not UTF-8 text; save it as CSV UTF-8, JSON or JSON Lines") from None
    except (OSError, ValueError, RecursionError) as error:
        raise EfsError(f"cannot read {path}: {getattr(error, 'strerror', 0) or first_line(error)}") from error


def _record(number: int, row: Any) -> Record:
    if not isinstance(row, dict):
        return Record(number, {}, "it is not a JSON object")
    # pandas writes NaN for an empty cell, and that alone is not equal to itself.
    row = {name: value for name, value in row.items() if value not in (None, "") and value == value}
    # An exact name wins over one that only comes to the same.
    return Record(number, {column_name(name): value for name, value in row.items()} | row)


def _from_json(text: str) -> Iterator[Record]:
    """One list, or objects one after another: on a line each, or indented."""
    decoder, at, line, found = json.JSONDecoder(), 0, 1, []
    while start := re.compile(r"\S").search(text, at):
        line += text.count("\n", at, start.start())
        value, at = decoder.raw_decode(text, start.start())
        found.append((line, value))
        line += text.count("\n", start.start(), at)
    if len(found) == 1 and isinstance(found[0][1], list):
        found = list(enumerate(found[0][1], 1))
    return (_record(number, row) for number, row in found)


def _from_csv(text: str, is_header: Callable[[Iterable[str]], bool]) -> Iterator[Record]:
    lines = io.StringIO(text).readlines()
    skipped, delimiter = _find_header(lines, is_header)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    ended = 0
    try:
        names = list(map(column_name, next(reader)))
        if twice := {name for name in names if name and names.count(name) > 1}:
            raise ValueError(f"it has two columns named {twice.pop()}")
        ended, rows = reader.line_num, []
        for number, cells in enumerate(reader, skipped + 2):
            ended, cells = reader.line_num, [cell.strip() for cell in cells]
            if any(cells) and list(map(column_name, cells)) != names:  # joined files repeat their header
                rows.append((number, cells))
    except csv.Error as error:
        raise ValueError(
            f"line {skipped + ended + 1}: {error}; quote the whole cell, and double each quote inside it"
        ) from error
    # Every row may end in a delimiter. If only some are too wide, a cell of theirs has been cut in two.
    named = max(n for n, name in enumerate(names, 1) if name)
    width = max(len(names), min((len(cells) for _, cells in rows), default=0))
    spilt = f"it has more cells than the header; put text with {delimiter!r} in double quotes"
    for number, cells in rows:
        record = _record(number, dict(zip(names, cells, strict=False)))
        yield record._replace(problem=spilt) if any(cells[named:]) or len(cells) > width else record


def _find_header(lines: list[str], is_header: Callable[[Iterable[str]], bool]) -> tuple[int, str]:
    """Its line, and the delimiter that makes it one. Questions are too full of commas to count those."""
    for n, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for delimiter in ",;\t|":
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if is_header(map(column_name, cells)):
                    return n, delimiter
    raise ValueError("it has no header with the columns video and question")
