"""The flags and output files of `efs-bench table6`."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument, Option

from efs_bench.table6 import LENGTHS
from efs_fast.base.errors import ArgumentError, EfsError, require, reraise
from efs_fast.cli.options import Backend, Json, with_flags
from efs_fast.cli.output import print_json, reporting
from efs_fast.methods import DEFAULT_METHOD
from efs_fast.video.container import check_video

_COMPARABLE = ("decoder", "engine", "kernels", "precision", "batch-size", "method", "scan")
_FILES = ("table6.json", "table6.png")


@with_flags
def table6(
    backend: Backend,
    videos: Annotated[
        list[Path] | None, Argument(help="Your own videos. Without any, three are made.")
    ] = None,
    compare: Annotated[
        list[str] | None,
        Option(
            metavar="FLAGS", help="Also time other settings, as precision=fp32,method=efs-plus. Repeatable."
        ),
    ] = None,
    scale: Annotated[float, Option(help="Length of the made videos, as a multiple of the paper's.")] = 1.0,
    length: Annotated[
        list[str] | None, Option(metavar="NAME", help="Make only short, medium or long. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write table6.json and the chart table6.png there.")
    ] = None,
    as_json: Json = False,
    k: Annotated[int, Option("-k", min=1, help="How many frames to pick.")] = 16,
    rounds: Annotated[int, Option(min=1, help="Repeats of each first question; the median is shown.")] = 1,
    questions: Annotated[int, Option(min=1, help="Further questions for each video.")] = 100,
    answer_model: Annotated[
        str | None, Option(metavar="MODEL", help="Also time this video-language model on the picks.")
    ] = None,
    random_weights: Annotated[
        bool, Option("--random-weights", help="Time the paper's models without downloading them.")
    ] = False,
) -> None:
    """Measure the paper's timing table here, beside a baseline of stock parts."""
    with reporting() as messages, reraise(OSError, EfsError):
        contenders: dict[str, dict[str, Any]] = {"efs-fast": {}, "default": {"method": DEFAULT_METHOD}}
        contenders |= {flags: _parse(flags) for flags in compare or []}
        if not 0 < scale <= 100:
            raise ArgumentError(f"scale must be above 0 and at most 100; got {scale}")
        if unknown := set(length or []) - set(LENGTHS):
            raise ArgumentError(f"length must be one of {', '.join(LENGTHS)}; got {unknown.pop()!r}")
        if videos and (length or scale != 1):
            raise ArgumentError("--scale and --length are for made videos; leave them out with your own")
        if random_weights and (
            backend.preset == "lite" or backend.structure_model or backend.relevance_model
        ):
            raise ArgumentError("--random-weights makes the paper's models; name no others")
        for video in videos or []:
            check_video(video)
        require("bench", "table6", "decord", "torchvision", "matplotlib")
        if out:
            out.mkdir(parents=True, exist_ok=True)
            if taken := [name for name in _FILES if (out / name).exists()]:
                raise ArgumentError(f"{out / taken[0]} exists; name another folder")

        from efs_bench.table6 import chart, run
        from efs_bench.table6.report import print_report, tabulate

        lengths = [name for name in LENGTHS if name in (length or LENGTHS)]
        setting = run.Setting(
            backend,
            contenders,
            videos or [],
            lengths,
            scale,
            k,
            rounds,
            questions,
            random_weights,
            answer_model,
        )
        with TemporaryDirectory(prefix="efs-table6-") as scratch:
            report = run.measure(setting, Path(scratch))
        report["table"] = tabulate(report)
        for contender in report["contenders"].values():
            messages.warn([warning for video in contender["videos"] for warning in video.get("warnings", [])])
        print_json(report) if as_json else print_report(report)
        if out:
            with (out / _FILES[0]).open("x") as file:
                json.dump(report, file, indent=1)
            chart.draw(report, out / _FILES[1])


def _parse(text: str) -> dict[str, Any]:
    """Parse the FLAG=VALUE pairs of one `--compare` into options."""
    flags: dict[str, Any] = {}
    for pair in text.split(","):
        name, _, value = (part.strip() for part in pair.partition("="))
        if name not in _COMPARABLE or not value or (name == "batch-size" and not value.isdecimal()):
            raise ArgumentError(
                f"--compare takes FLAG=VALUE pairs for {', '.join(_COMPARABLE)}; got {pair!r}"
            )
        flags[name.replace("-", "_")] = int(value) if name == "batch-size" else value
    return flags
