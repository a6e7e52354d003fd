"""The `device` flag."""

import ctypes
import re
import sys

from efs_fast.base.errors import ArgumentError, BackendError


def choose_device(name: str) -> str:
    """Resolve a device name to `cpu` or `cuda:N`.

    Args:
        name: `auto`, `cpu`, `cuda` or `cuda:N`. `cuda` is torch's current GPU, and so is `auto` if there is
            one.

    Raises:
        ArgumentError: If `name` is none of these.
        BackendError: If it names a GPU that is not available.
    """
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::([0-9]+))?", name)):
        raise ArgumentError(f"device must be auto, cpu, cuda or cuda:N; got {name!r}")
    if name == "cpu" or (name == "auto" and "torch" not in sys.modules and not _has_nvidia_driver()):
        return "cpu"
    import torch

    if name == "auto" and not torch.cuda.is_available():
        return "cpu"
    if not torch.cuda.is_available():
        why = "no NVIDIA GPU or driver was found" if torch.version.cuda else "install a CUDA build of torch"
        raise BackendError(f"device {name} cannot be used: {why}")
    number = torch.cuda.current_device() if match[1] is None else int(match[1])
    if number >= (count := torch.cuda.device_count()):
        raise BackendError(f"device {name} does not exist: the last GPU is cuda:{count - 1}")
    return f"cuda:{number}"


def _has_nvidia_driver() -> bool:
    """Look for the driver's library. Asking torch would take a second, which is most of a short command."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
