"""`efs eval`'s worker, and accuracy from its results."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from efs_fast.answering import Answerer
from efs_fast.answering.choices import choice_prompt, chosen_letter, right_letter
from efs_fast.answering.part_efs import as_uniform, is_general
from efs_fast.base.errors import ModelError, RefusedError
from efs_fast.jobs.manifest import Row
from efs_fast.jobs.results import Result
from efs_fast.jobs.runner import Item, MakeSelector, Worker

if TYPE_CHECKING:
    from efs_fast.results.selection import Selection

_MOST_REFUSALS = 5
_Z = 1.959964  # for 95%


def checked(row: Row) -> Row:
    try:
        if row.problem is None:
            right_letter(row)
    except ValueError as error:
        return replace(row, problem=f"row {row.number} cannot be used: {error}")
    return row


class Examinee(Worker):
    def __init__(self, make_answerer: Callable[[], Answerer], make_selector: MakeSelector) -> None:
        super().__init__(make_selector)
        self._answerer = make_answerer()
        self._row: Row | None = None
        self._refusals, self._answered = Counter[int](), set[int]()

    def result(self, item: Item) -> Result:
        row, query = item.row, dict(item.query)
        if row != self._row:
            self._row, self._replies = row, dict[tuple[int, ...], Result]()
            self._is_general = cache(partial(is_general, self._answerer, row.question))
        if query.pop("part_efs", False) and self._is_general():
            query = as_uniform(query)
        selection = self.select(row, query)
        # In a sweep, many settings give the same frames.
        if (frames := tuple(frame.frame_index for frame in selection.frames)) not in self._replies:
            began, answer = perf_counter(), self._answer(row, selection)
            self._replies[frames] = {"answer": answer, "answering_seconds": round(perf_counter() - began, 6)}
        reply = self._replies[frames]
        choice, expected = chosen_letter(reply["answer"], row.options), right_letter(row)
        marks = {"choice": choice, "expected": expected, "correct": choice == expected}
        return {"setting": item.query, **reply, **marks, **selection.to_dict()}

    def _answer(self, row: Row, selection: "Selection") -> str:
        k = selection.parameters.k
        try:
            answer = self._answerer.answer(choice_prompt(row), selection)
        except RefusedError as error:
            self._refusals[k] += 1
            if self._refusals[k] >= _MOST_REFUSALS and k not in self._answered:  # hours would score nothing
                raise ModelError(f"every question with k = {k} has failed: {error}") from error
            raise
        self._answered.add(k)
        return answer


def wilson(right: int, count: int) -> tuple[float, float]:
    centre = right + _Z**2 / 2
    spread = _Z * math.sqrt(right * (count - right) / count + _Z**2 / 4)
    return max((centre - spread) / (count + _Z**2), 0), min((centre + spread) / (count + _Z**2), 1)


def paired_interval(wins: int, losses: int, count: int) -> tuple[float, float]:
    """For a difference in accuracy on the same questions: Wald's, with half a question added to each cell."""
    wins_, losses_, count_ = wins + 0.5, losses + 0.5, count + 2
    centre = (wins_ - losses_) / count_
    spread = _Z * math.sqrt(wins_ + losses_ - (wins_ - losses_) ** 2 / count_) / count_
    return max(centre - spread, -1), min(centre + spread, 1)


def summarise(rows: list[Row], results: Iterable[Result]) -> dict[str, Any]:
    """Over the rows that every setting answered, so that all are compared on the same questions."""
    marks: dict[str, dict[int, bool | None]] = defaultdict(dict)
    failed = set()
    for result in results:
        if "error" in result:
            failed.add(result["row"])
        else:
            marks[json.dumps(result["setting"])][result["row"]] = result["choice"] and result["correct"]
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for split, name in [
        ("all", lambda _: "all"),
        ("duration", lambda r: r.duration),
        ("task", lambda r: r.task),
    ]:
        for row in rows:
            if row.number not in failed and name(row):
                groups[split, name(row)].append(row.number)

    settings = [(json.loads(text), marked) for text, marked in marks.items()]
    uniform = {setting["k"]: marked for setting, marked in settings if setting["method"] == "uniform"}
    table = []
    for (split, group), numbers in groups.items():
        for setting, marked in settings:
            right, count = sum(bool(marked[n]) for n in numbers), len(numbers)
            line = {"split": split, "group": group, "setting": setting, "questions": count}
            line |= {"accuracy": right / count, "interval": wilson(right, count)}
            line["unreadable"] = sum(marked[n] is None for n in numbers)
            if (base := uniform[setting["k"]]) is not marked:
                gains = [bool(marked[n]) - bool(base[n]) for n in numbers]
                line["gain"] = sum(gains) / count
                line["gain_interval"] = paired_interval(gains.count(1), gains.count(-1), count)
            table.append(line)
    return {"questions": len(rows) - len(failed), "failed": len(failed), "accuracy": table}
