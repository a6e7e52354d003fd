"""The baseline's selection: the method in vectorised FP32 NumPy, written for speed."""

from itertools import pairwise

import numpy as np

from efs_kernels import Params, reference
from efs_kernels.contract import EPS


def select(features: np.ndarray, relevance: np.ndarray, params: Params) -> list[int]:
    """Pick frames by the steps in docs/method.md.

    Args:
        features: N x D structure features, at any scale.
        relevance: N relevance scores.
        params: The method's parameters, including k.

    Returns:
        The sorted row numbers of min(k, N) picks.
    """
    n = len(features)
    if n <= params.k:
        return list(range(n))
    unit_features = features / np.sqrt(np.einsum("nd,nd->n", features, features))[:, None]
    starts = _merged(unit_features, _cuts(unit_features, params.window // 2), params.max_events(n))
    picks = [start + int(relevance[start:stop].argmax()) for start, stop in pairwise([*starts, n])]

    nearest_cosine = (unit_features @ unit_features[picks].T).max(1)
    mean, spread = float(nearest_cosine.mean()), params.alpha * float(nearest_cosine.std())
    strict, loose = np.clip([mean - spread, mean + spread], 0, 1)
    for threshold in reference.passes(strict, loose, params.delta):
        while len(picks) < params.k and (admitted := nearest_cosine < threshold - EPS).any():
            picks.append(int(np.where(admitted, relevance, -np.inf).argmax()))
            np.maximum(nearest_cosine, unit_features @ unit_features[picks[-1]], out=nearest_cosine)
    while len(picks) < params.k:
        picks.append(int(np.abs(np.arange(n)[:, None] - picks).min(1).argmax()))
    return sorted(picks)


def _cuts(features: np.ndarray, radius: int) -> np.ndarray:
    """Return the start of each event before merging (steps 1 to 3)."""
    total, weight = np.zeros((2, len(features)))
    for gap in range(min(radius, len(features) - 1), 0, -1):
        cosine = np.einsum("nd,nd->n", features[:-gap], features[gap:])
        for side in (slice(None, -gap), slice(gap, None)):
            total[side] += (radius + 1 - gap) * cosine
            weight[side] += radius + 1 - gap
    curve = total / weight
    minima = 1 + np.flatnonzero((curve[1:-1] < curve[:-2] - EPS) & (curve[1:-1] <= curve[2:] + EPS))
    return np.union1d(0, minima + (cosine[minima - 1] > cosine[minima] + EPS))


def _merged(features: np.ndarray, starts: np.ndarray, limit: int) -> list[int]:
    """Merge events until at most `limit` are left (step 4), and return their starts.

    The events form a linked list, so each merge updates only the two cosines that it changes.
    """
    # np.add.reduceat is slower than this loop.
    sums = np.stack([features[a:b].sum(0) for a, b in pairwise([*starts.tolist(), len(features)])])
    norms, count = np.sqrt(np.einsum("nd,nd->n", sums, sums)), len(starts)
    cosines = np.append(np.einsum("nd,nd->n", sums[:-1], sums[1:]) / (norms[:-1] * norms[1:]), -np.inf)
    before, after, kept = list(range(-1, count)), list(range(1, count + 1)), np.ones(count, bool)
    for _ in range(count - limit):
        event = int((cosines >= cosines.max() - EPS).argmax())
        absorbed = after[event]
        sums[event] += sums[absorbed]
        norms[event] = np.sqrt(sums[event] @ sums[event])
        after[event], kept[absorbed] = after[absorbed], False
        before[after[event]], cosines[event], cosines[absorbed] = event, -np.inf, -np.inf
        for a, b in [(before[event], event), (event, after[event])]:
            if a >= 0 and b < count:
                cosines[a] = sums[a] @ sums[b] / (norms[a] * norms[b])
    return list(starts[kept].tolist())
