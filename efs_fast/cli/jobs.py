"""What `efs batch` and `efs eval` share."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from efs_fast.base.errors import ArgumentError, EfsError
from efs_fast.base.progress import step
from efs_fast.cli.options import Backend, Fps, Quiet
from efs_fast.jobs.manifest import Row, read_manifest
from efs_fast.jobs.results import Result, Results
from efs_fast.jobs.runner import Executor, Worker, in_process, make_items, run
from efs_fast.methods.query import check_query
from efs_fast.video.plan import sampling_rate

_ADDRESS = re.compile(r"auto|local|ray://.*|.*:\d+")


class Command(TyperCommand):
    """Typer has no flag whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        pairs = zip(args, [*args[1:], ""], strict=False)
        filled = ["--ray=local" if a == "--ray" and not _ADDRESS.fullmatch(b) else a for a, b in pairs]
        return super().parse_args(ctx, filled)


@dataclass(frozen=True)
class Job:
    videos: Annotated[
        Path | None, Option(metavar="DIR", help="Where the videos are; by default beside the manifest.")
    ] = None
    options: Annotated[bool, Option(help="Select for the question followed by its options.")] = True
    fps: Fps = 1.0
    quiet: Quiet = False
    ray: Annotated[
        str | None, Option(metavar="[ADDRESS]", help="Run on Ray: a local one, or the cluster at ADDRESS.")
    ] = None
    workers: Annotated[
        int | None, Option(min=1, help="Ray's workers; by default one for each GPU, or for each machine.")
    ] = None

    def rows(self, manifest: Path) -> list[Row]:
        return read_manifest(manifest, self.videos, self.options)

    @contextmanager
    def finished(
        self,
        rows: list[Row],
        queries: list[dict[str, Any]],
        out: Path,
        backend: Backend,
        worker: Callable[..., Worker],
        settings: object = None,
    ) -> Iterator[tuple[Results, int]]:
        """Runs each query on each row. Yields the results, and how many were there before."""
        methods = {query["method"] for query in queries}
        if methods != {"uniform"}:
            backend.check_named()
        sampling_rate(self.fps)
        for query in queries:
            check_query("?", **{name: value for name, value in query.items() if name != "part_efs"})
        if self.workers and self.ray is None:
            raise ArgumentError("--workers needs --ray")
        items = make_items(rows, [query | {"fps": self.fps} for query in queries], [backend.models, settings])
        make_worker = partial(worker, partial(backend.selector_for, methods, quiet=True))
        execute: Executor = in_process
        if self.ray is not None:
            from efs_fast.jobs.on_ray import on_ray

            execute = partial(on_ray, self.ray, self.workers, backend.device)
        with Results(out, {item.key: item.head for item in items}) as results:
            earlier = sum(results.has(item.key) for item in items)
            with step(not self.quiet, "Questions", len(items) - earlier) as advance:
                run(items, results, make_worker, execute, advance)
            yield results, earlier


def raise_failures(results: Iterable[Result], out: Path) -> None:
    if failed := [result for result in results if "error" in result]:
        raise EfsError(
            f"{len(failed)} failed, and the same command tries them again; see {out}."
            f" The first, row {failed[0]['row']}: {failed[0]['error']}"
        )
