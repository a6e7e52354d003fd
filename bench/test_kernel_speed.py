"""Selection speed at the paper's three video lengths, and at nine hours."""

from functools import cache

import pytest
import torch

from efs_bench import numpy_selection
from efs_bench.selection import made_up_signals
from efs_kernels import KERNELS, KernelError, Params, choose_kernels, load_kernels

SIZES = [81, 520, 2470, 32000]
signals = cache(made_up_signals)


def expected(candidates):
    """Return the numba kernels' picks, which every other implementation must match."""
    return load_kernels("numba").select(*signals(candidates, 768), Params()).indices


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("candidates", SIZES)
def test_kernels(name, candidates, device, timed):
    """Time one set of kernels and check its picks."""
    if (name, device) == ("cuda", "cpu") or (name == "reference" and candidates > 2470):
        pytest.skip("it would take minutes")
    try:
        choose_kernels(name, device)
    except KernelError as error:
        pytest.skip(str(error))
    tensors = [torch.tensor(array, device=device) for array in signals(candidates, 768)]
    picks = timed(f"N = {candidates}", load_kernels(name).select, *tensors, Params())
    assert picks.indices == expected(candidates)


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("candidates", SIZES)
def test_vectorised_numpy(candidates, timed):
    """Time the baseline's NumPy selection and check its picks."""
    picks = timed(f"N = {candidates}", numpy_selection.select, *signals(candidates, 768), Params())
    assert picks == expected(candidates)
