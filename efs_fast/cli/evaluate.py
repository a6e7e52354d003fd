"""`efs eval`."""

import hashlib
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from efs_fast.answering.evaluation import Examinee, checked, summarise
from efs_fast.base.errors import ArgumentError, EfsError
from efs_fast.cli.answering import Answering, Model
from efs_fast.cli.jobs import Job, raise_failures
from efs_fast.cli.options import Backend, Json, Tuning, ablation, with_flags
from efs_fast.cli.output import print_json, print_line, print_table, printable, reporting
from efs_fast.methods.recipe import ANCHORS, METHODS, PARTITIONS

Values = list[str] | None


def _several(text: str) -> Any:
    return ablation(text, metavar="A,B,...", show_default=False)


@dataclass(frozen=True)
class Sweep:
    """Each takes several values, and every combination is run."""

    k: Annotated[Values, Option("-k", "--k", metavar="A,B,...", help="How many frames; else 16.")] = None
    method: Annotated[Values, _several(f"Beside uniform: {', '.join(METHODS)}. By default efs.")] = None
    events: Annotated[Values, _several("The most events (M).")] = None
    alpha: Annotated[Values, _several("Spread of the thresholds.")] = None
    delta: Annotated[Values, _several("Step of the threshold.")] = None
    window: Annotated[Values, _several("Width of the similarity window.")] = None
    partition: Annotated[Values, _several(f"{', '.join(PARTITIONS)}.")] = None
    anchor: Annotated[Values, _several(f"{', '.join(ANCHORS)}.")] = None
    threshold: Annotated[Values, _several("Fixed thresholds, or adaptive.")] = None
    seed: Annotated[Values, _several("For the random and clustered steps.")] = None
    part_efs: Annotated[
        bool, ablation("Also run with uniform frames for the questions that the model calls general.")
    ] = False

    def queries(self) -> list[dict[str, Any]]:
        """Without the values that are the default, so that naming one changes no result's key."""
        default = vars(Tuning())
        steps = {name: self._values(name, value) for name, value in default.items() if name != "method"}
        swept = [
            {name: value for name, value in zip(steps, values, strict=True) if value != default[name]}
            for values in product(*steps.values())
        ]
        ways = [*swept, *(way | {"part_efs": True} for way in swept if self.part_efs)]
        methods = dict.fromkeys(["uniform", *self._values("method", "efs")])
        if ways != [{}] and "efs" not in methods:
            raise ArgumentError("the parameters and steps of efs need efs among the methods")
        return [
            {"k": k, "method": method, **way}
            for k, method in product(self._values("k", 16), methods)
            for way in (ways if method == "efs" else [{}])
        ]

    def _values(self, name: str, default: Any) -> list[Any]:
        parse: Callable[[str], Any] = _threshold if default is None else type(default)
        words = [word.strip() for text in getattr(self, name) or [] for word in text.split(",")]
        try:
            return list(dict.fromkeys(map(parse, words))) or [default]
        except ValueError as error:
            raise ArgumentError(f"{name} takes values separated by commas: {error}") from error


def _threshold(text: str) -> float | None:
    return None if text == "adaptive" else float(text)


@with_flags
def evaluate(
    job: Job,
    answering: Answering,
    backend: Backend,
    sweep: Sweep,
    annotations: Annotated[Path, Argument(help="Video-MME's, LongVideoBench's, MLVU's, or your own.")],
    model: Model,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Every answer, to resume from; by default named by the settings."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure multiple-choice accuracy, beside uniform sampling."""
    with reporting():
        answering.check()
        rows, queries = list(map(checked, job.rows(annotations))), sweep.queries()
        if all(row.problem for row in rows):
            raise EfsError(f"{annotations} has no multiple-choice question; {rows[0].problem}")
        settings = [model, vars(answering)]
        if out is None:
            about = [annotations.absolute(), job.videos, job.options, job.fps, backend.models]
            digest = hashlib.sha256(json.dumps([about, queries, settings], default=str).encode()).hexdigest()
            out = Path(f"{annotations.stem}.eval-{digest[:8]}.jsonl")
        if not job.quiet:
            print(f"The answers go to {printable(out)}", file=sys.stderr)
        worker = partial(Examinee, partial(answering.load, model, backend.device))
        with job.finished(rows, queries, out, backend, worker, settings) as (results, _):
            summary = {"model": model, "results": str(out)} | summarise(rows, results.read())
            print_json(summary) if as_json else _print_summary(summary)
            raise_failures(results.read(), out)


def _print_summary(summary: dict[str, Any]) -> None:
    def span(interval: tuple[float, float], sign: str = "") -> str:
        return f"{100 * interval[0]:{sign}.1f} to {100 * interval[1]:{sign}.1f}"

    rows = []
    for line in summary["accuracy"]:
        setting = line["setting"]
        more = [f"{name}={value}" for name, value in setting.items() if name not in ("k", "method", "fps")]
        gain = (
            [f"{100 * line['gain']:+.1f}", span(line["gain_interval"], "+")] if "gain" in line else ["", ""]
        )
        group = "all" if line["split"] == "all" else f"{line['split']}: {line['group']}"
        score = f"{100 * line['accuracy']:.1f}", span(line["interval"])
        way = " ".join([setting["method"], *more])
        rows.append([group, line["questions"], setting["k"], way, *score, *gain, line["unreadable"]])
    columns = ["", "questions", "k", "method", "right %", "95%", "over uniform", "95%", "unreadable"]
    print_table(columns, rows, left=["", "method"])
    print_line("")
    print_line(
        f"{summary['questions']} questions were scored, and {summary['failed']} left out."
        f" Every answer is in {summary['results']}."
    )
