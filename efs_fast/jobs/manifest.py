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
from efs_fast.question.parts import without_letters

# The names that each column may have, in order of preference.
_VIDEO_COLUMNS = ("video", "video_path", "video_name", "video_file", "videoid")
_ID_COLUMNS = ("question_id", "id")
_OPTIONS_COLUMNS = ("options", "candidates", "choices")
_TASK_COLUMNS = ("task_type", "question_category", "question_type", "task")


@dataclass(frozen=True)
class Row:
    """One question about one video, from a manifest.

    Attributes:
        number: Where it is in the manifest; see `Record.number`.
        id: The question's id, if the manifest gives one.
        video: The video as the manifest names it.
        path: Where the video was found, or else the first place that was tried.
        question: The question without its options.
        query: The question as one text, with its options unless the job leaves them out.
        options: The answer options, without their letters.
        answer: The right option's position, from 0, where that is certain. Otherwise the answer as written,
            or None if there is none.
        task: The type of question, if the manifest gives one.
        duration: The video's class of length, if the manifest has such classes.
        problem: Why the row cannot be used, or None if it can.
        source: An absolute name for the video. Unlike `path`, it does not depend on which files exist.
        start: Its `start` as written, if it has one. `Selector.select` checks it.
        end: The same for `end`.
    """

    number: int
    id: str | None
    video: str
    path: Path
    question: str
    query: str = ""
    options: list[str] = field(default_factory=list)
    answer: int | str | None = None
    task: str | None = None
    duration: str | None = None
    problem: str | None = None
    source: str = ""
    start: str | None = None
    end: str | None = None

    def arguments(self, literal: bool) -> dict[str, Any]:
        """Return the row's arguments of `Selector.select`, for a job that does or does not set `literal`."""
        span = {"start": self.start, "end": self.end}
        if literal or self.query == self.question:
            return {"question": self.query, **span}
        return {"question": self.question, "options": self.options, **span}


def read_manifest(path: Path, videos: Path | None, with_options: bool) -> list[Row]:
    """Read a manifest's rows. A row that cannot be used is returned with its `problem` set.

    Args:
        path: A CSV, JSON, JSON Lines or Parquet file.
        videos: The folder to look for videos in. With None, the manifest's own folder.
        with_options: Whether each row's `query` includes the answer options. If not, malformed options are
            ignored.

    Raises:
        ArgumentError: If `videos` is not a folder.
        EfsError: If the file cannot be read, or has no row with a video and a question.
    """
    if videos is not None and not videos.is_dir():
        raise ArgumentError(f"{videos} is not a folder")
    records, folder = read_records(path, _is_header), (videos or path.parent).absolute()
    if not any(_is_header(record.values) for record in records):
        raise EfsError(f"{path} has no rows with a video and a question")
    rows = [_row(record, folder, path.stem, with_options) for record in records]
    return [replace(row, source=os.path.normpath(folder / row.video)) for row in rows]


def _is_header(names: Iterable[str]) -> bool:
    found = set(names)
    return "question" in found and not found.isdisjoint(_VIDEO_COLUMNS)


def _first_present(values: dict[str, Any], names: Iterable[str]) -> Any:
    return next((values[name] for name in names if name in values), None)


def _text(values: dict[str, Any], *names: str) -> str | None:
    """Return the first of these columns that the row has, as text. None if it is no string or number."""
    value = _first_present(values, names)
    return str(value).strip() if isinstance(value, str | int | float) else None


def _row(record: Record, folder: Path, manifest_stem: str, with_options: bool) -> Row:
    values = record.values
    video, full_question = _text(values, *_VIDEO_COLUMNS) or "", _text(values, "question") or ""
    common_fields = (
        record.number,
        _text(values, *_ID_COLUMNS),
        video,
        _locate(values, video, folder, manifest_stem),
    )
    try:
        if record.problem or not (video and full_question):
            raise ValueError(record.problem or f"it has no {'question' if video else 'video'}")
        if "\0" in video or "\n" in video:
            raise ValueError("its video is not a file name")
        written_options: list[str] = []
        with nullcontext() if with_options else suppress(ValueError):
            written_options = _options(values)
    except ValueError as error:
        return Row(*common_fields, full_question, problem=f"row {record.number} cannot be used: {error}")

    options = without_letters(written_options)
    # MLVU's questions end in their options, on lines that begin with (A), (B) and so on.
    question = re.split(r"\n\s*\(A\)", full_question)[0].strip() if options else full_question
    options_in_question = question != full_question
    if not with_options:
        query = question
    elif options_in_question:
        query = full_question
    else:
        query = " ".join([full_question, *written_options])
    answer: int | str | None = _text(values, "answer")
    if (choice := _text(values, "correct_choice")) and choice.isdecimal():
        answer = int(choice)
    elif answer in list(ascii_uppercase) and (options != written_options or options_in_question):
        # The options came with letters, so a letter can only name one of them.
        answer = ascii_uppercase.index(str(answer))
    duration = _text(values, "duration_group", "duration")
    if "duration_group" not in values and duration and not duration[0].isalpha():
        duration = None  # a length, not a class
    task, start, end = _text(values, *_TASK_COLUMNS), _text(values, "start"), _text(values, "end")
    return Row(*common_fields, question, query, options, answer, task, duration, start=start, end=end)


def _locate(values: dict[str, Any], video: str, folder: Path, manifest_stem: str) -> Path:
    """Find a video in `folder`, also trying the places that each benchmark's archive unpacks to."""
    names = [video]
    if _first_present(values, _VIDEO_COLUMNS[:-1]) is None:  # Video-MME, which gives only an id
        names = [
            f"{subfolder}{video}.{ending}" for ending in ("mp4", "MP4", "mkv") for subfolder in ("", "data/")
        ]
    elif "correct_choice" in values:  # LongVideoBench
        names += [f"videos/{video}"]
    elif "candidates" in values or "question_type" in values:  # MLVU
        names += [f"{manifest_stem}/{video}", f"video/{manifest_stem}/{video}"]
    return next((folder / name for name in names if os.path.isfile(folder / name)), folder / names[0])  # noqa: PTH113


def _options(values: dict[str, Any]) -> list[str]:
    """Return a row's options as written, from a list or from columns. Raise `ValueError` if malformed."""
    found = _first_present(values, _OPTIONS_COLUMNS)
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
    """Return the options from lettered or numbered columns.

    LongVideoBench's Parquet file numbers them from 0, and pads them with N/A.
    """
    cells = [_text(values, letter, f"option_{letter}") for letter in "abcdefgh"]
    if not any(cells):
        cells = [_text(values, f"option{n}", f"option_{n}") for n in range(10)]
        cells = cells[1:] if cells[0] is None and "correct_choice" not in values else cells
    while cells and (cells[-1] is None or (cells[-1] == "N/A" and "correct_choice" in values)):
        cells.pop()
    if None in cells and any(cells[:2]):
        raise ValueError(f"its option {ascii_uppercase[cells.index(None)]} is empty")
    return [] if None in cells else list(map(str, cells))
