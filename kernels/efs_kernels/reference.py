"""The method in plain NumPy, with one function for each step of docs/method.md.

Every other implementation must make the same picks as this one. Throughout, `f` holds unit-length features,
one row for each candidate, `r` holds the relevance scores, and `s` is the similarity curve.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from efs_kernels.contract import EPS, Floats, Params, Picks, unit_signals


def select(features: Any, relevance: Any, params: Params) -> Picks:
    """Pick min(k, N) of N candidates. See `Kernels.select` for the arguments."""
    f, r = unit_signals(features, relevance)
    starts = boundaries(f, minima(curve(f, params.window)))
    starts = merge(f, starts, params.max_events(len(f)))
    anchored = anchors(r, starts)
    if len(f) <= params.k:
        return Picks.everything(len(f), anchored, starts)
    strict, loose = thresholds(f, anchored, params.alpha)
    picked = refine(f, r, anchored, passes(strict, loose, params.delta), params.k)
    return Picks.from_order(fill(len(f), picked, params.k), len(picked) - len(anchored), starts)


def curve(f: Floats, window: int) -> Floats:
    """Return each frame's weighted mean cosine to its neighbours within `window` frames (step 1)."""
    radius = window // 2
    s = np.ones(len(f))
    for i in range(len(f)):
        neighbours = [j for j in range(i - radius, i + radius + 1) if j != i and 0 <= j < len(f)]
        if neighbours:
            s[i] = np.average(f[neighbours] @ f[i], weights=[radius + 1 - abs(i - j) for j in neighbours])
    return s


def minima(s: Floats) -> list[int]:
    """Return the local minima of the curve, leaving out its two ends (step 2)."""
    return [i for i in range(1, len(s) - 1) if s[i] < s[i - 1] - EPS and s[i] <= s[i + 1] + EPS]


def boundaries(f: Floats, dips: list[int]) -> list[int]:
    """Return each event's first frame. Each minimum in `dips` cuts on its less similar side (step 3)."""
    cuts = {i if f[i - 1] @ f[i] <= f[i] @ f[i + 1] + EPS else i + 1 for i in dips}
    return [0, *sorted(cuts)]


def merge(f: Floats, starts: list[int], limit: int) -> list[int]:
    """Join the most similar neighbours until at most `limit` events remain; return the starts (step 4)."""
    starts = list(starts)
    while len(starts) > limit:
        means = [f[a:b].mean(axis=0) for a, b in pairwise([*starts, len(f)])]
        cosines = np.array([_cosine(a, b) for a, b in pairwise(means)])
        first = int(np.argmax(cosines >= cosines.max() - EPS))
        del starts[first + 1]
    return starts


def anchors(r: Floats, starts: list[int]) -> list[int]:
    """Return the most relevant frame of each event (step 5)."""
    return [a + int(np.argmax(r[a:b])) for a, b in pairwise([*starts, len(r)])]


def thresholds(f: Floats, anchored: list[int], alpha: float) -> tuple[float, float]:
    """Return the strict and the loose threshold (step 6).

    They lie `alpha` standard deviations below and above the mean of each candidate's highest cosine to one
    of the anchors, `anchored`.
    """
    highest = np.array([(f[anchored] @ row).max() for row in f])
    mu, sigma = highest.mean(), highest.std()
    return float(np.clip(mu - alpha * sigma, 0, 1)), float(np.clip(mu + alpha * sigma, 0, 1))


def passes(strict: float, loose: float, delta: float) -> list[float]:
    """Return each pass's threshold, in steps of `delta` from strict to loose and on to 1 (steps 7 and 8)."""
    thetas = []
    for low, high in [(strict, loose), (loose, 1.0)]:
        step = 0
        while low + step * delta < high:
            thetas.append(low + step * delta)
            step += 1
    return [*thetas, 1.0]


def refine(f: Floats, r: Floats, anchored: list[int], thetas: list[float], k: int) -> list[int]:
    """Add relevant candidates that are unlike every pick so far, until there are k (steps 7 and 8).

    Args:
        f: Unit-length features.
        r: Relevance scores.
        anchored: The anchors.
        thetas: Each pass's threshold. A candidate is added if its cosine to every pick is below it.
        k: The number of picks to stop at.

    Returns:
        The anchors, and then the additions in the order made. There may be fewer than k.
    """
    picked = list(anchored)
    by_relevance = np.argsort(-r, kind="stable").tolist()
    for theta in thetas:
        for i in by_relevance:
            if len(picked) == k:
                return picked
            if i not in picked and (f[picked] @ f[i]).max() < theta - EPS:
                picked.append(i)
    return picked


def fill(candidates: int, picked: list[int], k: int) -> list[int]:
    """Extend `picked` to k, each time with the candidate farthest in time from all picks (step 9).

    Only duplicates remain by this step, so time is all that tells them apart.
    """
    picked, distance = list(picked), np.full(candidates, candidates)
    for n in range(k):
        if n == len(picked):
            picked.append(int(np.argmax(distance)))
        distance = np.minimum(distance, np.abs(np.arange(candidates) - picked[n]))
    return picked


def _cosine(a: Floats, b: Floats) -> float:
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / lengths) if lengths > 0 else 0.0
