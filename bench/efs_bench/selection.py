"""The kernels against one another, on made-up signals and on the CPU."""

from collections.abc import Callable
from functools import partial

import numpy as np

from efs_bench import numpy_selection
from efs_bench.measure import Cost, interleaved
from efs_fast import select_from_signals
from efs_kernels import KERNELS, Params


def made_up_signals(candidates: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy scenes of about ten frames. As in real footage, about a third of the frames are minima."""
    rng = np.random.default_rng(0)
    scenes = rng.normal(size=(candidates + 1, width))[np.cumsum(rng.random(candidates) < 0.1)]
    features = scenes + 0.3 * rng.normal(size=scenes.shape)
    return features.astype(np.float32), rng.normal(size=candidates).astype(np.float32)


def compare_kernels(candidates: int, width: int, k: int, rounds: int) -> dict[str, tuple[Cost, bool]]:
    """Each one's cost, and whether it makes the reference's picks."""
    signals = made_up_signals(candidates, width)
    rivals: dict[str, Callable[[], object]] = {
        name: partial(select_from_signals, *signals, k=k, kernels=name) for name in KERNELS if name != "cuda"
    }
    rivals["vectorised NumPy"] = partial(numpy_selection.select, *signals, Params(k=k))
    picks = {name: run() for name, run in rivals.items()}  # also compiles
    # The reference is for reading, and takes seconds.
    costs = interleaved({name: run for name, run in rivals.items() if name != "reference"}, rounds)
    return {name: (cost, picks[name] == picks["reference"]) for name, cost in costs.items()}
