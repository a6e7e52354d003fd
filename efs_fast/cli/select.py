"""`efs select`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from efs_fast import trace
from efs_fast.cli.options import Backend, Fps, Json, K, Quiet, Tuning, with_flags
from efs_fast.cli.output import clock, print_json, print_line, print_table, reporting
from efs_fast.cli.save import check_folder, save_frames
from efs_fast.query import check_query
from efs_fast.video.container import check_video
from efs_fast.video.plan import sampling_rate
from efs_kernels import Params

if TYPE_CHECKING:
    from efs_fast.selection import Selection


@with_flags
def select(
    tuning: Tuning,
    backend: Backend,
    video: Annotated[str, Argument(help="A video file.")],
    question: Annotated[str, Argument(help="What the frames should answer.")],
    k: K = Params.k,
    as_json: Json = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also save the frames there, as PNG.")] = None,
    fps: Fps = 1.0,
    profile: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a trace of the stages, for Perfetto.")
    ] = None,
    quiet: Quiet = False,
    cache: Annotated[bool, Option(help="Read and write the index on disk.", rich_help_panel="Cache")] = True,
) -> None:
    """Pick the k frames of a video that a question needs."""
    with reporting() as messages:
        # All that is quick to refuse comes before the models.
        check_query(question, k, **vars(tuning))
        sampling_rate(fps)
        check_video(Path(video))
        if out is not None:
            check_folder(out)
        with (
            trace.profile(profile) if profile else nullcontext(),
            backend.selector(quiet, cache=cache) as selector,
        ):
            selection = selector.select(video, question, k, fps=fps, **vars(tuning))
            messages.warn(selection.warnings)
            if out is not None:
                save_frames(selection, out)
            if as_json:
                print_json(selection.to_dict())
            else:
                _print_selection(selection)


def _print_selection(selection: "Selection") -> None:
    spans = [f"{clock(event.start_seconds)} to {clock(event.end_seconds)}" for event in selection.events]
    print_table(
        ["time", "frame", "relevance", "role", "event", "event span"],
        [
            (clock(f.seconds), f.frame_index, f"{f.relevance:.3f}", f.role, f.event, spans[f.event])
            for f in selection.frames
        ],
        left=["role", "event span"],
    )
    config, timings = selection.config, selection.timings
    source = "from the cached index" if selection.cached else "with indexing"
    print_line("")
    print_line(
        f"{len(selection.frames)} of {selection.candidates} candidates in {timings['total']:.2f} s {source},"
        f" after {timings['start_up']:.1f} s of loading"
    )
    print_line(
        f"{config.preset} models on {config.device}: {config.engine} engine in {config.precision},"
        f" {config.decoder} decoder, {config.kernels} kernels"
    )
