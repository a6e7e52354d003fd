"""A job, a video at a time. `efs batch` and `efs eval` differ only in their worker."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from efs_fast.base.errors import ArgumentError, EfsError, RefusedError, VideoError, first_line
from efs_fast.jobs.manifest import Row
from efs_fast.jobs.results import Result, Results

if TYPE_CHECKING:
    from efs_fast.results.selection import Selection
    from efs_fast.selector import Selector
    from efs_fast.uniform import UniformSelector

MakeSelector = Callable[[], "Selector | UniformSelector"]


@dataclass(frozen=True)
class Item:
    """What makes one line of results."""

    key: str
    row: Row
    query: dict[str, Any]
    """The arguments of `Selector.select`, after the question."""

    @property
    def head(self) -> Result:
        return {"row": self.row.number, "id": self.row.id, "video": self.row.video}


Outcomes = Generator[tuple[str, Result], None, None]


class Worker:
    def __init__(self, make_selector: MakeSelector) -> None:
        self.selector = make_selector()

    def warm_up(self) -> None:
        self.selector.warm_up()

    def select(self, row: Row, query: dict[str, Any]) -> "Selection":
        return self.selector.select(row.path, row.query, **query)

    def result(self, item: Item) -> Result:
        return self.select(item.row, item.query).to_dict()

    def outcomes(self, items: list[Item]) -> Outcomes:
        """For one video's items. An error that would fail every other video too is raised."""
        unreadable: Result | None = None
        for item in items:
            try:
                result = unreadable or self.result(item)
            except VideoError as error:
                result = unreadable = {"error": str(error)}
            except (ArgumentError, RefusedError) as error:
                result = {"error": str(error)}
            except EfsError:
                raise
            except Exception as error:  # one file in thousands must not end the job
                result = {"error": f"{type(error).__name__}: {first_line(error)}"}
            yield item.key, result


Executor = Callable[[Callable[[], Worker], list[list[Item]]], Outcomes]


def make_items(rows: list[Row], queries: list[dict[str, Any]], settings: object) -> list[Item]:
    """A key covers all that decides a result, and not the row's number, so that a manifest may be edited."""
    items, seen = [], Counter[str]()
    for row in rows:
        for query in queries:
            about = [row.source, row.id, row.question, row.query, row.options, row.answer, query, settings]
            seen[text := json.dumps(about, sort_keys=True)] += 1
            items.append(Item(hashlib.sha256(f"{text}{seen[text]}".encode()).hexdigest()[:24], row, query))
    return items


def in_process(make_worker: Callable[[], Worker], videos: list[list[Item]]) -> Outcomes:
    worker = make_worker()
    with worker.selector:
        for items in videos:
            yield from worker.outcomes(items)


def run(
    items: Iterable[Item],
    results: Results,
    make_worker: Callable[[], Worker],
    execute: Executor,
    advance: Callable[[int], None],
) -> None:
    """Gives a line to each of `items` that has none."""
    left = {item.key: item for item in items if not results.has(item.key)}

    def add(key: str, result: Result) -> None:
        if item := left.pop(key, None):  # a retried worker may send it twice
            results.add(key, ({"question": item.row.question} if "error" in result else {}) | result)
            advance(1)

    videos: dict[str, list[Item]] = {}
    for item in list(left.values()):
        if item.row.problem:
            add(item.key, {"error": item.row.problem})
        else:
            videos.setdefault(os.path.realpath(item.row.path), []).append(item)
    if videos:
        with closing(execute(make_worker, list(videos.values()))) as outcomes:
            for key, result in outcomes:
                add(key, result)
    for key in list(left):
        add(key, {"error": "each worker that took this video died"})
    results.tidy()
