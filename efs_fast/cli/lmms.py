"""`efs lmms`."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from efs_fast.cli.jobs import JobOptions, raise_failures
from efs_fast.cli.method_flags import MethodFlags
from efs_fast.cli.options import Backend, K, with_flags
from efs_fast.cli.output import print_line, reporting
from efs_fast.jobs.lmms_task import ClipWriter, write_task
from efs_fast.methods import DEFAULT_K


@with_flags
def lmms(
    job: JobOptions,
    backend: Backend,
    method: MethodFlags,
    annotations: Annotated[Path, Argument(help="The task's questions, as for efs batch.")],
    task: Annotated[Path, Option(metavar="FILE.yaml", help="The stock task, in lmms-eval's tasks folder.")],
    out: Annotated[Path, Option(metavar="DIR", help="For the new task. If it exists, the job goes on.")],
    k: K = DEFAULT_K,
    max_side: Annotated[int | None, Option(min=28, help="Shrink the frames to fit this many pixels.")] = None,
) -> None:
    """Make a task for lmms-eval in which each question's video is its picked frames."""
    with reporting():
        rows, name, lines = job.rows(annotations), write_task(out, task), out / "results.jsonl"
        worker, settings = partial(ClipWriter, out.absolute(), max_side), partial(method.settings, k)
        with job.run(rows, settings, lines, backend, worker, ["clips", max_side]) as (results, _):
            raise_failures(results.read(), lines)
        print_line(f"Give lmms-eval {shlex.join(['--include_path', str(out), '--tasks', name])}")
        print_line(f"and have its model take {k} frames.")
