"""Event-Anchored Frame Selection on arrays: signals in, candidate indices out."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np

from efs_kernels.contract import KernelError, Params, Picks, Role

__all__ = ["KERNELS", "KernelError", "Kernels", "Params", "Picks", "Role", "choose_kernels", "load_kernels"]


class Kernels(Protocol):
    """The interface of one implementation of the method. Each module in `KERNELS` provides it."""

    def select(self, features: Any, relevance: Any, params: Params) -> Picks:
        """Pick min(k, N) of N candidate frames.

        Args:
            features: An N x D array or tensor of the candidates' structure features, in time order.
            relevance: An array or tensor of the N candidates' scores for the question.
            params: The method's parameters, k among them.

        Raises:
            KernelError: If the shapes do not match, a value is not finite, or a row of features is all
                zero.
        """


KERNELS = {
    "numba": "efs_kernels.numba_kernels",
    "torch": "efs_kernels.torch_kernels",
    "cuda": "efs_kernels.cuda_kernels",
    "reference": "efs_kernels.reference",
}
_INSTALL = 'install the gpu extra (in a clone of efs-fast: pip install ".[gpu]")'


def load_kernels(name: str) -> Kernels:
    """Import and return the implementation called `name`.

    Raises:
        KernelError: If `name` is not in `KERNELS`, or is `cuda` and numba-cuda cannot be used.
    """
    if name not in KERNELS:
        raise KernelError(f"kernels must be one of auto, {', '.join(KERNELS)}; got {name!r}")
    if name == "cuda" and not find_spec("numba_cuda"):
        raise KernelError(f"they need numba-cuda; {_INSTALL}")
    if name == "cuda" and np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        raise KernelError(f"numba-cuda does not work with NumPy {np.__version__}; {_INSTALL}")
    return import_module(KERNELS[name])


@cache
def choose_kernels(name: str, device: str) -> str:
    """Return the name of the kernels to use, resolving `auto`.

    Args:
        name: A name in `KERNELS`, or `auto`.
        device: `cpu` or `cuda:N`.

    Raises:
        KernelError: If `name` is `cuda`, and those kernels fail to make the reference's picks on a small
            example.
    """
    if name == "auto":
        return "numba" if device == "cpu" else "torch"  # torch launches faster than numba-cuda
    if name == "cuda":
        try:
            _self_check(device)
        except Exception as error:  # numba and the driver raise many types
            reason = str(error).strip().partition("\n")[0]
            raise KernelError(f"kernels cuda cannot run: {reason}") from error
    return name


def _self_check(device: str) -> None:
    import torch

    rng, params = np.random.default_rng(0), Params(k=8, events=3)
    features, relevance = rng.normal(size=(24, 8)) + 1, rng.normal(size=24)
    picks = load_kernels("cuda").select(torch.tensor(features, device=device), relevance, params)
    if picks != load_kernels("reference").select(features, relevance, params):
        raise KernelError("their picks differ from the reference's")
