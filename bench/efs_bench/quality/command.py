"""The flags and printed tables of `efs-bench quality`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument, Option

from efs_fast.base.arguments import OneOf
from efs_fast.base.errors import ArgumentError, EfsError, reraise
from efs_fast.cli.options import Backend, Json, with_flags
from efs_fast.cli.output import print_json, print_line, print_table, reporting


@with_flags
def quality(
    backend: Backend,
    clips: Annotated[Path | None, Argument(help="A folder of clips.")] = None,
    questions: Annotated[
        Path | None, Option(metavar="FILE", help="The questions; by default questions.csv in it.")
    ] = None,
    forms: Annotated[
        Path | None, Option(metavar="FILE", help="Templates that wrap each question about edited footage.")
    ] = None,
    qvhighlights: Annotated[Path | None, Option(metavar="FILE.npz", help="QVHighlights, as signals.")] = None,
    half: Annotated[str, Option(metavar="NAME", help="The labelled half to use: test or tune.")] = "test",
    montages: Annotated[int, Option(min=1, help="How many montages to make.")] = 3,
    seconds: Annotated[int, Option(min=30, help="The least length of each.")] = 360,
    seed: Annotated[int, Option(min=0, help="The first montage's.")] = 0,
    ablations: Annotated[bool, Option(help="Also EFS with each step swapped.")] = True,
    int8: Annotated[bool, Option(help="Also EFS in INT8, if this runs on a CPU.")] = True,
    keep: Annotated[
        Path | None,
        Option(metavar="DIR", help="A new folder for the videos, with a manifest for efs eval."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure how well each method picks.

    Questions with an `evidence` column are asked of their clips as edited. Others are asked of montages.
    """
    from efs_bench.quality import edited, montage, qvh, reel
    from efs_bench.quality.run import measure_quality
    from efs_fast.base.devices import choose_device

    report: dict[str, Any] = {}
    with reporting(), reraise(OSError, EfsError), TemporaryDirectory(prefix="efs-quality-") as scratch:
        OneOf(("test", "tune")).check("half", half)
        if clips is None and qvhighlights is None:
            raise ArgumentError("give a folder of clips, or --qvhighlights, or both")
        if keep is not None:
            keep.mkdir(parents=True, exist_ok=True)
            if any(keep.iterdir()):
                raise ArgumentError(f"{keep} is not empty; name another folder")
        if qvhighlights is not None:
            report["qvhighlights"] = qvh.measure(qvhighlights, half)
        if clips is not None:
            questions, folder = questions or clips / "questions.csv", keep or Path(scratch)
            if reel.has_evidence_column(questions):
                report["edited"] = edited.measure(backend, clips, questions, forms, half, folder)
            else:
                int8 = int8 and backend.precision != "int8" and choose_device(backend.device) == "cpu"
                labelled, seeds = montage.read_clips(clips, questions), range(seed, seed + montages)
                report |= measure_quality(backend, labelled, folder, seeds, seconds, ablations, int8)
    if as_json:
        print_json(report)
        return
    for part in ("qvhighlights", "edited"):
        for table in report.get(part, {}).get("tables", []):
            _print_table(table)
    if "measures" in report:
        _print_montages(report)


def _print_table(table: dict[str, Any]) -> None:
    columns = list(next(iter(table["rows"].values())))
    rows = [
        (name, *(" / ".join(f"{value:.2f}" for value in cell) for cell in cells.values()))
        for name, cells in table["rows"].items()
    ]
    print_line(table["title"])
    print_table(["method", *columns], rows, left=["method"])
    print_line("")


def _print_montages(report: dict[str, Any]) -> None:
    from efs_bench.quality.run import KS
    from efs_bench.quality.scoring import MEASURES

    lengths = ", ".join(f"{seconds:.0f}" for seconds in report["montage_seconds"])
    print_line(f"{report['questions']} questions on montages of {lengths} s, from {report['clips']} clips")
    print_line("{structure_model} and {relevance_model}: {engine}, {precision}".format(**report["config"]))
    for measure, title in MEASURES.items():
        rows = [
            (method, *(f"{values[k]:.2f}" if k in values else "" for k in KS))
            for method, values in report["measures"][measure].items()
        ]
        print_line("")
        print_line(title)
        print_table(["k", *map(str, KS)], rows, left=["k"])
    times = report["indexing_seconds"]
    print_line("")
    rows = [(name, f"{seconds:.1f}", f"{times['efs'] / seconds:.2f}x") for name, seconds in times.items()]
    print_table(["indexing", "s", "against efs"], rows, left=["indexing"])
