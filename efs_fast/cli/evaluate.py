"""`efs eval`."""

import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from efs_fast.answering.evaluation import EvaluationWorker, summarise, with_answer_checked
from efs_fast.base.digests import digest_of
from efs_fast.base.errors import ArgumentError, EfsError
from efs_fast.cli.answering import Answering, Model
from efs_fast.cli.jobs import JobOptions, raise_failures
from efs_fast.cli.method_flags import SweepFlags
from efs_fast.cli.options import Backend, Json, with_flags
from efs_fast.cli.output import print_json, print_line, print_table, printable, reporting
from efs_fast.jobs.items import Setting
from efs_fast.jobs.unversioned_keys import was_begun_by_first_release
from efs_fast.methods import PAPER_METHOD


@with_flags
def evaluate(
    job: JobOptions,
    answering: Answering,
    backend: Backend,
    sweep: SweepFlags,
    annotations: Annotated[Path, Argument(help="Video-MME's, LongVideoBench's, MLVU's, or your own.")],
    model: Model,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Every answer, to resume from; by default named by the settings."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure multiple-choice accuracy, beside uniform sampling.

    -k, --method and the methods' flags each take several values, and every combination is run.
    """
    with reporting():
        answering.check()
        rows, settings = list(map(with_answer_checked, job.rows(annotations))), sweep.settings()
        if all(row.problem for row in rows):
            raise EfsError(f"{annotations} has no multiple-choice question; {rows[0].problem}")
        # Spelled out, so that a new flag changes neither the results' keys nor their file's name.
        task = [model, {name: getattr(answering, name) for name in ("base_url", "max_tokens", "max_side")}]
        if out is None:
            out = _default_results_file(annotations, job, backend, settings, task)
            with suppress(ArgumentError):  # from flags that release 0.1.0 did not have
                old_job, old_settings = replace(job, literal=False), sweep.settings(PAPER_METHOD)
                earlier = _default_results_file(annotations, old_job, backend, old_settings, task)
                out = earlier if was_begun_by_first_release(earlier) else out
        if not job.quiet:
            print(f"The answers go to {printable(out)}", file=sys.stderr)
        worker = partial(EvaluationWorker, partial(answering.load, model, backend.device))
        with job.run(rows, sweep.settings, out, backend, worker, task) as (results, _):
            summary = {"model": model, "results": str(out)} | summarise(rows, results.read())
            print_json(summary) if as_json else _print_summary(summary)
            raise_failures(results.read(), out)


def _default_results_file(
    annotations: Path, job: JobOptions, backend: Backend, settings: list[Setting], task: object
) -> Path:
    """Return a name that the same command arrives at again, so that it resumes."""
    videos = job.videos and str(job.videos)
    about = [str(annotations.absolute()), videos, job.options, job.fps, backend.model_names()]
    if job.literal:
        about.append("literal")
    return Path(f"{annotations.stem}.eval-{digest_of([about, settings, task], sort_keys=False)[:8]}.jsonl")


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
