"""Videos and questions, from a user's manifest or from Video-MME's, LongVideoBench's or MLVU's file."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from efs_fast.base.errors import ArgumentError, EfsError
from efs_fast.jobs.tables import Record, read_records

# Each in order of preference.
_VIDEO = ("video", "video_path", "video_name", "video_file", "videoid")
_ID = ("question_id", "id")
_OPTIONS = ("options", "candidates", "choices")
_TASK = ("task_type", "question_category", "question_type", "task")


@dataclass(frozen=True)
class Row:
    number: int
    id: str | None
    video: str
    """As the manifest gives it."""
    path: Path
    question: str
    """Without its options."""
    query: str = ""
    """What the frames are selected for."""
    options: list[str] = field(default_factory=list)
    """Without their letters."""
    answer: int | str | None = None
    """The right option's place where that is certain, and otherwise as written."""
    task: str | None = None
    duration: str | None = None
    """Its class, if the manifest has classes."""
    problem: str | None = None
    source: str = ""
    """Names the video whether or not it is there, which `path` depends on."""


def read_manifest(path: Path, videos: Path | None, with_options: bool) -> list[Row]:
    """Videos are looked for in `videos`, or else beside the manifest. A bad row comes with its problem."""
    if videos is not None and not videos.is_dir():
        raise ArgumentError(f"{videos} is not a folder")
    records, folder = read_records(path, _is_header), (videos or path.parent).absolute()
    if not any(_is_header(record.values) for record in records):
        raise EfsError(f"{path} has no rows with a video and a question")
    rows = [_row(record, folder, path.stem, with_options) for record in records]
    return [replace(row, source=os.path.normpath(folder / row.video)) for row in rows]


def _is_header(names: Iterable[str]) -> bool:
    found = set(names)
    return "question" in found and not found.isdisjoint(_VIDEO)


def _first(values: dict[str, Any], names: Iterable[str]) -> Any:
    return next((values[name] for name in names if name in values), None)


def _text(values: dict[str, Any], *names: str) -> str | None:
    value = _first(values, names)
    return str(value).strip() if isinstance(value, str | int | float) else None


def _row(record: Record, folder: Path, stem: str, with_options: bool) -> Row:
    values = record.values
    video, asked = _text(values, *_VIDEO) or "", _text(values, "question") or ""
    known = record.number, _text(values, *_ID), video, _locate(values, video, folder, stem)
    try:
        if record.problem or not (video and asked):
            raise ValueError(record.problem or f"it has no {'question' if video else 'video'}")
        if "\0" in video or "\n" in video:
            raise ValueError("its video is not a file name")
        written: list[str] = []
        with nullcontext() if with_options else suppress(ValueError):
            written = _options(values)
    except ValueError as error:
        return Row(*known, asked, problem=f"row {record.number} cannot be used: {error}")

    options = _unlettered(written)
    # MLVU's questions end in their options, on lines that begin with (A), (B) and so on.
    question = re.split(r"\n\s*\(A\)", asked)[0].strip() if options else asked
    query = question if not with_options else asked if question != asked else " ".join([asked, *written])
    answer: int | str | None = _text(values, "answer")
    if (choice := _text(values, "correct_choice")) and choice.isdecimal():
        answer = int(choice)
    elif answer in list(ascii_uppercase) and (options != written or question != asked):
        answer = ascii_uppercase.index(str(answer))
    duration = _text(values, "duration_group", "duration")
    if "duration_group" not in values and duration and not duration[0].isalpha():
        duration = None  # a length, not a class
    return Row(*known, question, query, options, answer, _text(values, *_TASK), duration)


def _locate(values: dict[str, Any], video: str, folder: Path, stem: str) -> Path:
    """Also where each benchmark's archive unpacks to."""
    names = [video]
    if _first(values, _VIDEO[:-1]) is None:
        names = [f"{inside}{video}.{ending}" for ending in ("mp4", "MP4", "mkv") for inside in ("", "data/")]
    elif "correct_choice" in values:
        names += [f"videos/{video}"]
    elif "candidates" in values or "question_type" in values:
        names += [f"{stem}/{video}", f"video/{stem}/{video}"]
    return next((folder / name for name in names if os.path.isfile(folder / name)), folder / names[0])  # noqa: PTH113


def _options(values: dict[str, Any]) -> list[str]:
    found = _first(values, _OPTIONS)
    if found is None:
        return _option_columns(values)
    if isinstance(found, str):
        with suppress(ValueError, RecursionError):
            found = json.loads(found)
    if not (isinstance(found, list) and all(isinstance(option, str | int | float) for option in found)):
        raise ValueError(
            'its options must be a list such as ["red", "blue"], or columns named A, B and so on'
        )
    if len(found) > len(ascii_uppercase):
        raise ValueError(f"it has more than {len(ascii_uppercase)} options")
    return [str(option).strip() for option in found]


def _option_columns(values: dict[str, Any]) -> list[str]:
    """Lettered or numbered. LongVideoBench's Parquet file numbers them from 0, and pads with N/A."""
    cells = [_text(values, letter, f"option_{letter}") for letter in "abcdefgh"]
    if not any(cells):
        cells = [_text(values, f"option{n}", f"option_{n}") for n in range(10)]
        cells = cells[1:] if cells[0] is None and "correct_choice" not in values else cells
    while cells and (cells[-1] is None or (cells[-1] == "N/A" and "correct_choice" in values)):
        cells.pop()
    if None in cells and any(cells[:2]):
        raise ValueError(f"its option {ascii_uppercase[cells.index(None)]} is empty")
    return [] if None in cells else list(map(str, cells))


def _unlettered(options: list[str]) -> list[str]:
    pairs = zip(ascii_uppercase, options, strict=False)
    matches = [re.fullmatch(rf"\(?{letter}[.):]\s*(.*)", option, re.S) for letter, option in pairs]
    return [match[1] for match in matches if match] if all(matches) else options
