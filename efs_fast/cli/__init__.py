"""The `efs` command. Nothing here may import torch until a command needs a model."""

import typer

from efs_fast.cli import cache, index, select

app = typer.Typer(
    help="Pick the frames of a long video that a vision-language model needs for a question.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(select.select)
app.command()(index.index)
app.add_typer(cache.app, name="cache")
