"""What this machine's processor offers: its cores, and its arithmetic."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_BF16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}  # the last is Arm's


def usable_cores() -> int:
    """Return how many cores this process may keep busy, within its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # without a quota, the file says "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


def model_threads() -> int:
    """Return how many cores the models use. It is torch's setting, but torch is not imported for it."""
    if get_num_threads := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return min(int(get_num_threads()), usable_cores())
    with suppress(KeyError, ValueError):
        return min(max(int(os.environ["OMP_NUM_THREADS"]), 1), usable_cores())
    return usable_cores()


@cache
def has_bf16() -> bool:
    """Return whether the processor multiplies BF16 itself. Emulating that is slower than FP32."""
    # torch and OpenVINO both compute with oneDNN, which this variable can keep to older instructions.
    allowed = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    if allowed.startswith(("SSE", "AVX2")) or allowed in ("AVX", "AVX512_CORE", "AVX512_CORE_VNNI"):
        return False
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
        return not _BF16_FLAGS.isdisjoint(flags.split())
    return False
