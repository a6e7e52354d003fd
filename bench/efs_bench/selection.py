"""Compare the selection kernels on synthetic signals, on the CPU."""

from collections.abc import Callable
from functools import partial

import numpy as np

from efs_bench import numpy_selection
from efs_bench.measure import Cost, interleaved
from efs_fast import select_from_signals
from efs_kernels import KERNELS, Params


def made_up_signals(candidates: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Generate seeded features and relevance scores for noisy scenes of about ten frames.

    As in real footage, about a third of the frames are minima of the similarity curve.

    Returns:
        The `candidates` x `width` features and one score per candidate, both in FP32.
    """
    rng = np.random.default_rng(0)
    scenes = rng.normal(size=(candidates + 1, width))[np.cumsum(rng.random(candidates) < 0.1)]
    features = scenes + 0.3 * rng.normal(size=scenes.shape)
    return features.astype(np.float32), rng.normal(size=candidates).astype(np.float32)


def compare_kernels(candidates: int, width: int, k: int, rounds: int) -> dict[str, tuple[Cost, bool | None]]:
    """Time the CPU kernels, the baseline's NumPy selection and efs-plus on synthetic signals.

    Args:
        candidates: Number of feature vectors.
        width: Length of each feature vector.
        k: Number of frames to pick.
        rounds: How often to time each implementation.

    Returns:
        For each implementation's name, its median cost and whether its picks equal the reference's.
        For efs-plus, which is another method, that is None.
    """
    signals = made_up_signals(candidates, width)
    rivals: dict[str, Callable[[], object]] = {
        name: partial(select_from_signals, *signals, k=k, kernels=name, method="efs")
        for name in KERNELS
        if name != "cuda"
    }
    rivals["vectorised NumPy"] = partial(numpy_selection.select, *signals, Params(k=k))
    picks = {name: run() for name, run in rivals.items()}  # this first run also compiles the kernels
    same = {name: picks[name] == picks["reference"] for name in picks}
    rivals["efs-plus"] = partial(select_from_signals, *signals, k=k, method="efs-plus")
    # The reference is not timed: it is written for clarity, and takes seconds.
    costs = interleaved({name: run for name, run in rivals.items() if name != "reference"}, rounds)
    return {name: (cost, same.get(name)) for name, cost in costs.items()}
