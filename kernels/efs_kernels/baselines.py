"""The methods that EFS is compared with, as in docs/baselines.md.

Each takes unit-length features `f`, one row for each of N candidates, their relevance scores `r`, and a `k`
below N. It returns candidate indices. As published, some return fewer than k or repeat a frame, so `select`
tops them up.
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
    """Run a baseline, and top its picks up to min(k, N) distinct candidates with the fill rule of EFS."""
    distinct = list(dict.fromkeys(baseline(f, r, k))) if k < len(r) else list(range(len(r)))
    indices = sorted(fill(len(r), distinct, min(k, len(r))))
    chosen = set(distinct)
    return Picks(indices, ["picked" if i in chosen else "fill" for i in indices], [0])


def topk(f: Floats, r: Floats, k: int) -> list[int]:
    """Pick the k most relevant candidates."""
    return _top_indices(r, k)


def mmr(f: Floats, r: Floats, k: int) -> list[int]:
    """Pick by maximal marginal relevance: each pick weighs relevance against likeness to earlier picks."""
    gain = _MMR_LAMBDA * _rescaled(r)
    picked = _top_indices(r, 1)
    nearest = np.full(len(r), -1.0)  # each candidate's highest cosine to a pick
    while len(picked) < k:
        nearest = np.maximum(nearest, f @ f[picked[-1]])
        picked.append(_best_untaken(gain - (1 - _MMR_LAMBDA) * nearest, picked))
    return picked


def bolt(f: Floats, r: Floats, k: int) -> list[int]:
    """Pick as BOLT does: at k even levels of the cumulative distribution of the sharpened scores."""
    weights = _rescaled(r) ** _BOLT_POWER if np.ptp(r) else np.ones(len(r))
    cdf = np.cumsum(weights) / weights.sum()
    return list(np.searchsorted(cdf, np.linspace(1 / k, 1 - 1 / k, k) - 1e-12).tolist())


def aks(f: Floats, r: Floats, k: int) -> list[int]:
    """Pick as AKS does: halve each span until its best scores stand out, then take its best candidates."""
    scores, deepest = _rescaled(r), min(_AKS_DEPTH, k.bit_length() - 1)

    def picks(start: int, stop: int, depth: int) -> list[int]:
        span, middle = scores[start:stop], (start + stop) // 2
        # Each halving also halves the span's share of k.
        if not len(span) or depth == deepest or span[_top_indices(span, k)].mean() - span.mean() > _AKS_GAP:
            return [start + i for i in _top_indices(span, k >> depth)]
        return picks(start, middle, depth + 1) + picks(middle, stop, depth + 1)

    return picks(0, len(r), 0)


def kfc(f: Floats, r: Floats, k: int) -> list[int]:
    """Pick as KFC does: search for the set whose pairs score highest for relevance and dissimilarity.

    The matrix of pair scores is first reduced to rank N / 4, unless it is too large to factor.
    """
    candidates = range(len(r))

    def exact(rows: Sequence[int], columns: Sequence[int]) -> Floats:
        i, j = np.ix_(rows, columns)
        return np.where(i == j, 2 * r[i], r[np.minimum(i, j)] + np.exp(-f[i[:, 0]] @ f[j[0]].T))

    if len(r) > _KFC_MOST_FACTORED:
        return kfc_search(exact, len(r), k)
    matrix = low_rank(exact(candidates, candidates), max(len(r) // 4, 1))
    return kfc_search(lambda rows, columns: matrix[np.ix_(rows, columns)], len(r), k)


def low_rank(symmetric: Floats, rank: int) -> Floats:
    """Return a symmetric matrix's truncated SVD. Going by eigenvalues is several times quicker."""
    values, vectors = np.linalg.eigh(symmetric)
    kept = _top_indices(np.abs(values), rank)
    return np.asarray(vectors[:, kept] * values[kept] @ vectors[:, kept].T)


def kfc_search(scores: PairScores, n: int, k: int) -> list[int]:
    """Pick k of n candidates greedily from an evenly spaced subset, then let each pick move by one.

    Args:
        scores: Takes row and column candidates, and returns that block of the matrix of pair scores.
        n: The number of candidates.
        k: The number to pick.
    """
    count = n if n <= 4 * k else max(_KFC_NODES if n > _KFC_LONG else n // 4, k)
    nodes = [i * (n // count) + n // count // 2 for i in range(count)]
    diagonal = np.array([scores([i], [i])[0, 0] for i in nodes])
    chosen = [_best_untaken(diagonal, [])]
    total = np.zeros(count)  # each node's summed score with those chosen
    while len(chosen) < k:
        total += scores([nodes[chosen[-1]]], nodes)[0]
        chosen.append(_best_untaken(total, chosen))
    picked = [nodes[i] for i in chosen]
    for place, i in enumerate(picked if k > 1 else []):
        others = picked[:place] + picked[place + 1 :]
        moves = [j for j in (i, i - 1, i + 1) if 0 <= j < n and j not in others]
        picked[place] = moves[_best_untaken(scores(moves, others).sum(1), [])]
    return picked


def _rescaled(r: Floats) -> Floats:
    return (r - r.min()) / (np.ptp(r) or 1)


def _top_indices(r: Floats, count: int) -> list[int]:
    return list(np.argsort(-r, kind="stable")[:count].tolist())


def _best_untaken(values: Floats, taken: list[int]) -> int:
    """Return the index of the highest value outside `taken`. Ties within `EPS` go to the lowest index."""
    values = values.copy()
    values[taken] = -np.inf
    return int(np.argmax(values >= values.max() - EPS))


def evenly_spaced(count: int, k: int) -> list[int]:
    """Return the middles of min(k, count) equal parts of the positions 0 to `count` - 1."""
    parts = min(k, count)
    return [(2 * part + 1) * count // (2 * parts) for part in range(parts)]
