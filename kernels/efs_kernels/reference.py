"""The method in plain NumPy, one function a step, as in docs/method.md. It defines the right picks."""

from itertools import pairwise
from typing import Any

import numpy as np

from efs_kernels.contract import EPS, Floats, Params, Picks, unit_signals


def select(features: Any, relevance: Any, params: Params) -> Picks:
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
    """Each frame's weighted mean cosine to its neighbours."""
    radius = window // 2
    s = np.ones(len(f))
    for i in range(len(f)):
        near = [j for j in range(i - radius, i + radius + 1) if j != i and 0 <= j < len(f)]
        if near:
            s[i] = np.average(f[near] @ f[i], weights=[radius + 1 - abs(i - j) for j in near])
    return s


def minima(s: Floats) -> list[int]:
    return [i for i in range(1, len(s) - 1) if s[i] < s[i - 1] - EPS and s[i] <= s[i + 1] + EPS]


def boundaries(f: Floats, dips: list[int]) -> list[int]:
    """The events' first frames. A minimum cuts on its weaker side."""
    cuts = {i if f[i - 1] @ f[i] <= f[i] @ f[i + 1] + EPS else i + 1 for i in dips}
    return [0, *sorted(cuts)]


def merge(f: Floats, starts: list[int], limit: int) -> list[int]:
    """Join the most alike neighbours until at most `limit` events are left."""
    starts = list(starts)
    while len(starts) > limit:
        means = [f[a:b].mean(axis=0) for a, b in pairwise([*starts, len(f)])]
        alike = np.array([_cosine(a, b) for a, b in pairwise(means)])
        first = int(np.argmax(alike >= alike.max() - EPS))
        del starts[first + 1]
    return starts


def anchors(r: Floats, starts: list[int]) -> list[int]:
    return [a + int(np.argmax(r[a:b])) for a, b in pairwise([*starts, len(r)])]


def thresholds(f: Floats, anchored: list[int], alpha: float) -> tuple[float, float]:
    highest = np.array([(f[anchored] @ row).max() for row in f])
    mu, sigma = highest.mean(), highest.std()
    return float(np.clip(mu - alpha * sigma, 0, 1)), float(np.clip(mu + alpha * sigma, 0, 1))


def passes(strict: float, loose: float, delta: float) -> list[float]:
    """Each pass's threshold: from strict up to loose, and on from there up to 1."""
    thetas = []
    for low, high in [(strict, loose), (loose, 1.0)]:
        step = 0
        while low + step * delta < high:
            thetas.append(low + step * delta)
            step += 1
    return [*thetas, 1.0]


def refine(f: Floats, r: Floats, anchored: list[int], thetas: list[float], k: int) -> list[int]:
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
    """Only duplicates remain, so spread the rest over time."""
    picked, distance = list(picked), np.full(candidates, candidates)
    for n in range(k):
        if n == len(picked):
            picked.append(int(np.argmax(distance)))
        distance = np.minimum(distance, np.abs(np.arange(candidates) - picked[n]))
    return picked


def _cosine(a: Floats, b: Floats) -> float:
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / lengths) if lengths > 0 else 0.0
