"""Event-Anchored Frame Selection on arrays: signals in, candidate indices out."""

from importlib import import_module
from typing import Any, Protocol

from efs_kernels.contract import KernelError, Params, Picks, Role

__all__ = ["KERNELS", "KernelError", "Kernels", "Params", "Picks", "Role", "load_kernels"]


class Kernels(Protocol):
    def select(self, features: Any, relevance: Any, params: Params) -> Picks:
        """Pick min(k, N) of N candidates, from N x D features and N scores (arrays or tensors)."""


KERNELS = {
    "numba": "efs_kernels.numba_kernels",
    "torch": "efs_kernels.torch_kernels",
    "reference": "efs_kernels.reference",
}


def load_kernels(name: str) -> Kernels:
    if name not in KERNELS:
        raise KernelError(f"kernels must be one of auto, {', '.join(KERNELS)}; got {name!r}")
    return import_module(KERNELS[name])
