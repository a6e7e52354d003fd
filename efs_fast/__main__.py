from efs_fast.cli import app

app(prog_name="efs")
