"""`--report`: one page that shows why the frames were picked. It loads nothing and runs no script."""

import os
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from efs_fast.base.errors import ArgumentError, EfsError, require

if TYPE_CHECKING:
    from efs_fast.results.selection import Selection

_START = b'<!doctype html>\n<meta charset="utf-8"><meta name="generator" content="efs-fast">'


def check_report(path: Path) -> None:
    require("report", "a report", "jinja2", "sklearn")
    try:
        if os.path.lexists(path) and not (path.is_file() and _is_report(path)):
            raise ArgumentError(f"{path} exists and is not a report of efs-fast; name another file")
        TemporaryDirectory(prefix=".efs-", dir=path.parent).cleanup()
    except OSError as error:
        raise ArgumentError(f"cannot write the report to {path}: {error.strerror}") from error


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) == _START


def write_report(selection: "Selection", path: Path, answer: str | None) -> None:
    check_report(path)
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from efs_fast.base.clock import clock
    from efs_fast.results.report import figures

    environment = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["clock"] = lambda seconds: clock(seconds)[:-1]
    page = environment.get_template("page.html").render(
        selection=selection,
        settings=selection.to_dict()["parameters"] | asdict(selection.config),
        answer=answer,
        **figures.draw(selection),
    )
    try:
        with TemporaryDirectory(prefix=".efs-", dir=path.parent) as aside:
            Path(aside, "page").write_bytes(_START + page.encode(errors="replace"))
            Path(aside, "page").replace(path)
    except OSError as error:
        raise EfsError(f"cannot write the report to {path}: {error.strerror}") from error
