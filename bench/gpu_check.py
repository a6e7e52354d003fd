"""Tests and times every back end on this machine's GPU: `python bench/gpu_check.py --help`.

It runs from a clone, with or without efs-fast installed, and needs no network.
"""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

if __name__ == "__main__":
    folders = [str(ROOT / name) for name in (".", "engines", "kernels", "bench")]
    sys.path[:0] = folders
    os.environ["PYTHONPATH"] = os.pathsep.join([*folders, *filter(None, [os.environ.get("PYTHONPATH")])])

    import typer

    from efs_bench.gpu_check import gpu_check

    typer.run(gpu_check)
