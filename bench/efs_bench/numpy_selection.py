"""The baseline's selection: the method in vectorised FP32 NumPy, written for speed."""

from itertools import pairwise

import numpy as np

from efs_kernels import Params, reference
from efs_kernels.contract import EPS


def select(features: np.ndarray, relevance: np.ndarray, params: Params) -> list[int]:
    n = len(features)
    if n <= params.k:
        return list(range(n))
    f = features / np.sqrt(np.einsum("nd,nd->n", features, features))[:, None]
    starts = _merged(f, _cuts(f, params.window // 2), params.max_events(n))
    picks = [a + int(relevance[a:b].argmax()) for a, b in pairwise([*starts, n])]

    highest = (f @ f[picks].T).max(1)
    mu, spread = float(highest.mean()), params.alpha * float(highest.std())
    strict, loose = np.clip([mu - spread, mu + spread], 0, 1)
    for theta in reference.passes(strict, loose, params.delta):
        while len(picks) < params.k and (admitted := highest < theta - EPS).any():
            picks.append(int(np.where(admitted, relevance, -np.inf).argmax()))
            np.maximum(highest, f @ f[picks[-1]], out=highest)
    while len(picks) < params.k:
        picks.append(int(np.abs(np.arange(n)[:, None] - picks).min(1).argmax()))
    return sorted(picks)


def _cuts(f: np.ndarray, radius: int) -> np.ndarray:
    total, weight = np.zeros((2, len(f)))
    for gap in range(min(radius, len(f) - 1), 0, -1):
        cosine = np.einsum("nd,nd->n", f[:-gap], f[gap:])
        for side in (slice(None, -gap), slice(gap, None)):
            total[side] += (radius + 1 - gap) * cosine
            weight[side] += radius + 1 - gap
    s = total / weight
    dips = 1 + np.flatnonzero((s[1:-1] < s[:-2] - EPS) & (s[1:-1] <= s[2:] + EPS))
    return np.union1d(0, dips + (cosine[dips - 1] > cosine[dips] + EPS))


def _merged(f: np.ndarray, starts: np.ndarray, limit: int) -> list[int]:
    """Each merge updates only the two cosines that it changes."""
    sums = np.stack([f[a:b].sum(0) for a, b in pairwise([*starts.tolist(), len(f)])])  # reduceat is slower
    lengths, count = np.sqrt(np.einsum("nd,nd->n", sums, sums)), len(starts)
    alike = np.append(np.einsum("nd,nd->n", sums[:-1], sums[1:]) / (lengths[:-1] * lengths[1:]), -np.inf)
    before, after, kept = list(range(-1, count)), list(range(1, count + 1)), np.ones(count, bool)
    for _ in range(count - limit):
        e = int((alike >= alike.max() - EPS).argmax())
        gone = after[e]
        sums[e] += sums[gone]
        lengths[e], after[e], kept[gone] = np.sqrt(sums[e] @ sums[e]), after[gone], False
        before[after[e]], alike[e], alike[gone] = e, -np.inf, -np.inf
        for a, b in [(before[e], e), (e, after[e])]:
            if a >= 0 and b < count:
                alike[a] = sums[a] @ sums[b] / (lengths[a] * lengths[b])
    return list(starts[kept].tolist())
