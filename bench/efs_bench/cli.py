"""The `efs-bench` command."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from efs_fast.cli.options import Backend, Fps, with_backend
from efs_fast.cli.output import clock, print_line, print_table, reporting
from efs_fast.errors import EfsError, reraise

app = typer.Typer(
    help="Measure efs-fast on this machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Rounds = Annotated[int, typer.Option(min=1, help="Repeats, of which the median is shown.")]
K = Annotated[int, typer.Option("-k", help="How many frames to pick.")]


@app.command()
def montage(
    out: Annotated[Path, typer.Argument(help="The MP4 file to make. It must not exist.")],
    clips: list[Path],
    seconds: Annotated[int, typer.Option(min=1, help="Length of the result.")] = 120,
    clip_seconds: Annotated[int, typer.Option(min=1, help="The most to take from a clip at a time.")] = 15,
) -> None:
    """Cut clips into one 720p30 H.264 video to measure on."""
    from efs_bench.footage import make_montage
    from efs_fast.video.timeline import read_timeline

    with reporting(), reraise(OSError, EfsError):
        for clip in clips:
            read_timeline(clip, [])
        starts = make_montage(clips, out, seconds, clip_seconds)
    print_table(["from", "clip"], [(clock(start), clip.name) for start, clip in starts], left=["clip"])


@app.command()
def decode(video: Path, fps: Fps = 1.0, rounds: Rounds = 5) -> None:
    """Time frame sampling beside a plain PyAV loop."""
    from efs_bench.decode import compare_decoders

    with reporting():
        costs, same, total = compare_decoders(video, fps, rounds)
    ours = costs["efs-fast"]
    rows = [
        (
            name,
            c.cpu_seconds,
            c.cpu_seconds / ours.cpu_seconds,
            c.wall_seconds,
            c.wall_seconds / ours.wall_seconds,
        )
        for name, c in costs.items()
    ]
    columns = ["reader", "CPU s", "CPU / ours", "wall s", "wall / ours"]
    print_table(columns, [(name, *(f"{v:.2f}" for v in values)) for name, *values in rows], left=["reader"])
    print_line(f"{same} of {total} frames are identical")


@app.command()
def selection(
    candidates: Annotated[int, typer.Option(min=1)] = 2470,
    width: Annotated[int, typer.Option(min=1)] = 768,
    k: K = 16,
    rounds: Rounds = 50,
) -> None:
    """Time the selection kernels on made-up signals, on the CPU."""
    from efs_bench.selection import compare_kernels

    with reporting():
        results = compare_kernels(candidates, width, k, rounds)
    rows = [(name, f"{cost.wall_seconds * 1e3:.2f}", same) for name, (cost, same) in results.items()]
    print_table(["kernels", "ms", "picks equal the reference's"], rows, left=["kernels"])


@app.command()
@with_backend
def questions(backend: Backend, video: Path, k: K = 16, rounds: Rounds = 20) -> None:
    """Time a video's first question and further ones, with the models loaded."""
    from efs_bench.questions import time_questions

    with reporting():
        answer, first, further = time_questions(backend.selector(quiet=True, cache=False), video, k, rounds)
    stages = ["video_reading", "vision_signal", "semantic_signal", "selection"]
    rows = [("first question", first), *((f"  {name}", answer.timings[name]) for name in stages)]
    print_table(["", "s"], [(name, f"{s:.4f}") for name, s in [*rows, ("further question", further)]], [""])
    print_line(f"{answer.candidates} candidates; a further question is {first / further:.0f} times faster")


@app.command()
@with_backend
def agreement(backend: Backend, video: Path, k: K = 16, fps: Fps = 1.0) -> None:
    """Compare features, scores and picks with stock transformers in FP32."""
    from efs_bench.agreement import measure_agreement
    from efs_bench.questions import QUESTIONS

    with reporting():
        found = measure_agreement(backend.selector(quiet=True, cache=False), video, QUESTIONS, k, fps)
    print_line(
        f"stock image processor:               {'torchvision' if find_spec('torchvision') else 'Pillow'}"
    )
    print_line(f"lowest cosine, structure features:   {found.structure_cosine:.6f}")
    print_line(f"lowest cosine, relevance embeddings: {found.relevance_cosine:.6f}")
    print_line(f"largest difference in a score:       {found.score_error:.6f}")
    print_line(f"picks that are the same:             {found.same_picks:.1%}")
