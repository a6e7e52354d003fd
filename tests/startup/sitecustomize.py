"""Runs at the start of each Python process that the tests start: conftest.py puts it on PYTHONPATH.

torch and transformers make millions of lasting objects as they are imported. The cycle collector would go
through them again and again, and once more at exit, which doubles the time of a short process.
"""

import atexit
import gc
import os
import sys

gc.set_threshold(1_000_000)
if os.environ.get(
    "TESTS_HIDE_BF16"
):  # not set directly, or the process that runs the tests might obey it for good
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE"


@atexit.register
def skip_the_last_collection():
    if "torch" in sys.modules:  # other processes are quick anyway, and a test checks how one of them exits
        gc.freeze()
