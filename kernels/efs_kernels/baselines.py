"""EFS's rivals, as in docs/baselines.md. Each takes unit features, scores and a k below N.

Some fall short of k or repeat a frame, as published. `select` tops them up.
"""

from collections.abc import Callable, Sequence

import numpy as np

from efs_kernels.contract import EPS, Floats, Picks
from efs_kernels.reference import fill

Baseline = Callable[[Floats, Floats, int], list[int]]
PairScores = Callable[[Sequence[int], Sequence[int]], Floats]

_MMR_LAMBDA = 0.5
_BOLT_POWER = 3
_AKS_GAP, _AKS_DEPTH = 0.8, 5
_KFC_MOST_FACTORED, _KFC_LONG, _KFC_NODES = 7200, 900, 128


def select(baseline: Baseline, f: Floats, r: Floats, k: int) -> Picks:
    own = list(dict.fromkeys(baseline(f, r, k))) if k < len(r) else list(range(len(r)))
    indices, chosen = sorted(fill(len(r), own, min(k, len(r)))), set(own)
    return Picks(indices, ["picked" if i in chosen else "fill" for i in indices], [0])


def evenly(candidates: int, k: int) -> list[int]:
    """The middles of min(k, N) equal parts."""
    k = min(k, candidates)
    return [(2 * j + 1) * candidates // (2 * k) for j in range(k)]


def uniform(f: Floats, r: Floats, k: int) -> list[int]:
    return evenly(len(r), k)


def topk(f: Floats, r: Floats, k: int) -> list[int]:
    return _best(r, k)


def mmr(f: Floats, r: Floats, k: int) -> list[int]:
    gain, picked, nearest = _MMR_LAMBDA * _rescaled(r), _best(r, 1), np.full(len(r), -1.0)
    while len(picked) < k:
        nearest = np.maximum(nearest, f @ f[picked[-1]])
        picked.append(_first_best(gain - (1 - _MMR_LAMBDA) * nearest, picked))
    return picked


def bolt(f: Floats, r: Floats, k: int) -> list[int]:
    weights = _rescaled(r) ** _BOLT_POWER if np.ptp(r) else np.ones(len(r))
    cdf = np.cumsum(weights) / weights.sum()
    return list(np.searchsorted(cdf, np.linspace(1 / k, 1 - 1 / k, k) - 1e-12).tolist())


def aks(f: Floats, r: Floats, k: int) -> list[int]:
    scores, deepest = _rescaled(r), min(_AKS_DEPTH, k.bit_length() - 1)

    def picks(start: int, stop: int, depth: int) -> list[int]:
        span, middle = scores[start:stop], (start + stop) // 2
        if not len(span) or depth == deepest or span[_best(span, k)].mean() - span.mean() > _AKS_GAP:
            return [start + i for i in _best(span, k >> depth)]
        return picks(start, middle, depth + 1) + picks(middle, stop, depth + 1)

    return picks(0, len(r), 0)


def kfc(f: Floats, r: Floats, k: int) -> list[int]:
    everyone = range(len(r))

    def exact(rows: Sequence[int], columns: Sequence[int]) -> Floats:
        i, j = np.ix_(rows, columns)
        return np.where(i == j, 2 * r[i], r[np.minimum(i, j)] + np.exp(-f[i[:, 0]] @ f[j[0]].T))

    if len(r) > _KFC_MOST_FACTORED:
        return kfc_search(exact, len(r), k)
    matrix = low_rank(exact(everyone, everyone), max(len(r) // 4, 1))
    return kfc_search(lambda rows, columns: matrix[np.ix_(rows, columns)], len(r), k)


def low_rank(symmetric: Floats, rank: int) -> Floats:
    """Its truncated SVD, by way of eigenvalues, which is several times quicker."""
    values, vectors = np.linalg.eigh(symmetric)
    kept = _best(np.abs(values), rank)
    return np.asarray(vectors[:, kept] * values[kept] @ vectors[:, kept].T)


def kfc_search(scores: PairScores, n: int, k: int) -> list[int]:
    count = n if n <= 4 * k else max(_KFC_NODES if n > _KFC_LONG else n // 4, k)
    nodes = [i * (n // count) + n // count // 2 for i in range(count)]
    chosen, total = [_first_best(np.array([scores([i], [i])[0, 0] for i in nodes]), [])], np.zeros(count)
    while len(chosen) < k:
        total += scores([nodes[chosen[-1]]], nodes)[0]
        chosen.append(_first_best(total, chosen))
    picked = [nodes[i] for i in chosen]
    for place, i in enumerate(picked if k > 1 else []):
        others = picked[:place] + picked[place + 1 :]
        moves = [j for j in (i, i - 1, i + 1) if 0 <= j < n and j not in others]
        picked[place] = moves[_first_best(scores(moves, others).sum(1), [])]
    return picked


def _rescaled(r: Floats) -> Floats:
    return (r - r.min()) / (np.ptp(r) or 1)


def _best(r: Floats, count: int) -> list[int]:
    return list(np.argsort(-r, kind="stable")[:count].tolist())


def _first_best(values: Floats, taken: list[int]) -> int:
    values = values.copy()
    values[taken] = -np.inf
    return int(np.argmax(values >= values.max() - EPS))


BASELINES: dict[str, Baseline] = {way.__name__: way for way in (uniform, topk, mmr, bolt, aks, kfc)}
