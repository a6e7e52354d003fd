"""The flags and printed tables of `efs-bench quality`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument, Option

from efs_fast.base.errors import ArgumentError, EfsError, reraise
from efs_fast.cli.options import Backend, Json, with_flags
from efs_fast.cli.output import print_json, print_line, print_table, reporting


@with_flags
def quality(
    backend: Backend,
    clips: Annotated[Path, Argument(help="A folder of clips.")],
    questions: Annotated[
        Path | None, Option(metavar="FILE", help="A question for each; by default questions.csv in it.")
    ] = None,
    montages: Annotated[int, Option(min=1, help="How many to make.")] = 3,
    seconds: Annotated[int, Option(min=30, help="The least length of each.")] = 360,
    seed: Annotated[int, Option(min=0, help="The first montage's.")] = 0,
    ablations: Annotated[bool, Option(help="Also EFS with each step swapped.")] = True,
    int8: Annotated[bool, Option(help="Also EFS in INT8, if this runs on a CPU.")] = True,
    keep: Annotated[
        Path | None,
        Option(metavar="DIR", help="A new folder for the montages, with a manifest for efs eval."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure how well each method picks, on montages whose truth is known."""
    from efs_bench.quality.montage import read_clips
    from efs_bench.quality.run import measure_quality
    from efs_fast.base.devices import choose_device

    with reporting(), reraise(OSError, EfsError), TemporaryDirectory(prefix="efs-quality-") as scratch:
        labelled_clips = read_clips(clips, questions or clips / "questions.csv")
        if keep is not None:
            keep.mkdir(parents=True, exist_ok=True)
            if any(keep.iterdir()):
                raise ArgumentError(f"{keep} is not empty; name another folder")
        int8 = int8 and backend.precision != "int8" and choose_device(backend.device) == "cpu"
        seeds = range(seed, seed + montages)
        report = measure_quality(
            backend, labelled_clips, keep or Path(scratch), seeds, seconds, ablations, int8
        )
    print_json(report) if as_json else _print_report(report)


def _print_report(report: dict[str, Any]) -> None:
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
