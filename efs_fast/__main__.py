"""`python -m efs_fast` is the same as `efs`."""

from efs_fast.cli import app

app(prog_name="efs")
