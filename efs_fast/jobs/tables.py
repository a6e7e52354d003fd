"""Reads a manifest file as records, whichever format it has."""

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
    """One row of a manifest file, before its columns are interpreted.

    Attributes:
        number: The row in a spreadsheet, the line in JSON Lines, or the position in a list; from 1.
        values: The non-empty cells, by `column_name`.
        problem: Why the row is malformed, or None if it is not.
    """

    number: int
    values: dict[str, Any]
    problem: str | None = None


def column_name(text: str) -> str:
    """Normalise a heading to lower case, with one underscore between words."""
    return re.sub(r"[\s_-]+", "_", text.strip().lower())


def read_records(path: Path, is_header: Callable[[Iterable[str]], bool]) -> list[Record]:
    """Read the records of a file, leaving out blank ones.

    Args:
        path: A Parquet, JSON or JSON Lines file, going by its suffix. Anything else is read as CSV.
        is_header: Says whether a line's column names are those of the header. It is used to find a CSV
            file's header and delimiter.

    Raises:
        EfsError: If the file cannot be read or parsed, or is Parquet and pyarrow is not installed.
    """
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
    # pandas writes NaN for an empty cell, and NaN is the only value that is not equal to itself.
    row = {name: value for name, value in row.items() if value not in (None, "") and value == value}
    # A column with the exact name wins over one whose name only normalises to it.
    return Record(number, {column_name(name): value for name, value in row.items()} | row)


def _from_json(text: str) -> Iterator[Record]:
    """Parse one list of objects, or objects one after another, each on one line or on several."""
    decoder, offset, line, found = json.JSONDecoder(), 0, 1, []
    while start := re.compile(r"\S").search(text, offset):
        line += text.count("\n", offset, start.start())
        value, offset = decoder.raw_decode(text, start.start())
        found.append((line, value))
        line += text.count("\n", start.start(), offset)
    if len(found) == 1 and isinstance(found[0][1], list):
        found = list(enumerate(found[0][1], 1))
    return (_record(number, row) for number, row in found)


def _from_csv(text: str, is_header: Callable[[Iterable[str]], bool]) -> Iterator[Record]:
    lines = io.StringIO(text).readlines()
    header_line, delimiter = _find_header(lines, is_header)
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    lines_read = 0
    try:
        names = list(map(column_name, next(reader)))
        if duplicates := {name for name in names if name and names.count(name) > 1}:
            raise ValueError(f"it has two columns named {duplicates.pop()}")
        lines_read, rows = reader.line_num, []
        for number, cells in enumerate(reader, header_line + 2):
            lines_read, cells = reader.line_num, [cell.strip() for cell in cells]
            if any(cells) and list(map(column_name, cells)) != names:  # joined files repeat their header
                rows.append((number, cells))
    except csv.Error as error:
        line = header_line + lines_read + 1
        raise ValueError(
            f"line {line}: {error}; quote the whole cell, and double each quote inside it"
        ) from error
    # Every row may end in a delimiter. If only some are too wide, a cell of theirs has been cut in two.
    named_columns = max(n for n, name in enumerate(names, 1) if name)
    width = max(len(names), min((len(cells) for _, cells in rows), default=0))
    too_wide = f"it has more cells than the header; put text with {delimiter!r} in double quotes"
    for number, cells in rows:
        record = _record(number, dict(zip(names, cells, strict=False)))
        yield (
            record._replace(problem=too_wide) if any(cells[named_columns:]) or len(cells) > width else record
        )


def _find_header(lines: list[str], is_header: Callable[[Iterable[str]], bool]) -> tuple[int, str]:
    """Return the header's line number, from 0, and the delimiter that makes that line a header.

    Counting delimiters would not work, because questions are full of commas.
    """
    for n, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for delimiter in ",;\t|":
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if is_header(map(column_name, cells)):
                    return n, delimiter
    raise ValueError("it has no header with the columns video and question")
