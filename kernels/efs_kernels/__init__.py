"""Event-Anchored Frame Selection on arrays: signals in, candidate indices out."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np

from efs_kernels.contract import KernelError, Params, Picks, Role

__all__ = ["KERNELS", "KernelError", "Kernels", "Params", "Picks", "Role", "choose_kernels", "load_kernels"]


class Kernels(Protocol):
    def select(self, features: Any, relevance: Any, params: Params) -> Picks:
        """Pick min(k, N) of N candidates, from N x D features and N scores (arrays or tensors)."""


KERNELS = {
    "numba": "efs_kernels.numba_kernels",
    "torch": "efs_kernels.torch_kernels",
    "cuda": "efs_kernels.cuda_kernels",
    "reference": "efs_kernels.reference",
}
_INSTALL = 'install the gpu extra (in a clone of efs-fast: pip install ".[gpu]")'


def load_kernels(name: str) -> Kernels:
    if name not in KERNELS:
        raise KernelError(f"kernels must be one of auto, {', '.join(KERNELS)}; got {name!r}")
    if name == "cuda" and not find_spec("numba_cuda"):
        raise KernelError(f"they need numba-cuda; {_INSTALL}")
    if name == "cuda" and np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        raise KernelError(f"numba-cuda does not work with NumPy {np.__version__}; {_INSTALL}")
    return import_module(KERNELS[name])


@cache
def choose_kernels(name: str, device: str) -> str:
    """Resolves `auto`. The CUDA kernels must first prove themselves."""
    if name == "auto":
        return "numba" if device == "cpu" else "torch"  # numba-cuda spends longer on its launches
    if name == "cuda":
        try:
            _self_check(device)
        except Exception as error:  # numba and the driver raise many types
            raise KernelError(
                f"kernels cuda cannot run: {str(error).strip().partition(chr(10))[0]}"
            ) from error
    return name


def _self_check(device: str) -> None:
    import torch

    rng, params = np.random.default_rng(0), Params(k=8, events=3)
    features, relevance = rng.normal(size=(24, 8)) + 1, rng.normal(size=24)
    picks = load_kernels("cuda").select(torch.tensor(features, device=device), relevance, params)
    if picks != load_kernels("reference").select(features, relevance, params):
        raise KernelError("their picks differ from the reference's")
