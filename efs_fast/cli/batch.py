"""`efs batch`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from efs_fast.cli.jobs import JobOptions, raise_failures
from efs_fast.cli.method_flags import MethodFlags
from efs_fast.cli.options import Backend, K, with_flags
from efs_fast.cli.output import print_line, reporting
from efs_fast.jobs.runner import Worker
from efs_fast.methods import DEFAULT_K


@with_flags
def batch(
    job: JobOptions,
    backend: Backend,
    method: MethodFlags,
    manifest: Annotated[Path, Argument(help="CSV, JSON, JSON Lines or Parquet, with video and question.")],
    out: Annotated[Path, Option(metavar="FILE", help="JSON Lines. If it exists, the job goes on from it.")],
    k: K = DEFAULT_K,
) -> None:
    """Pick frames for many videos and questions."""
    with reporting():
        rows = job.rows(manifest)
        with job.run(rows, partial(method.settings, k), out, backend, Worker) as (results, earlier):
            notable = [result for result in results.read() if "error" in result or result["warnings"]]
            failed = sum("error" in result for result in notable)
            print_line(
                f"{out}: {len(rows)} rows, of which {len(rows) - failed} done ({earlier} by an earlier run,"
                f" {len(notable) - failed} with warnings) and {failed} failed"
            )
            raise_failures(notable, out)
