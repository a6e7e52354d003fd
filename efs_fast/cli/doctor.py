"""`efs doctor`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from efs_fast.cli.options import Json
from efs_fast.cli.output import print_json, print_table, reporting


def doctor(
    as_json: Json = False, device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto"
) -> None:
    """Show each back end, whether it can run here, and if not what to install."""
    from efs_fast.cli.diagnosis import examine

    with reporting():
        findings = examine(device)
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        columns = ["kind", "name", "runs", "detail"]
        print_table(
            columns, [(f.kind, f.name, "yes" if f.usable else "no", f.detail) for f in findings], columns
        )
