"""The method compiled for one CPU core. Where it can be, the machine code is cached on disk.

`f` holds the features, one row for each candidate, and `r` the relevance scores. The rows are never
normalised, which saves writing an N x D copy. Instead, `scale` holds the reciprocal of each row's length,
and a cosine is a dot product times two of those. See Note [Double precision].
"""

from typing import Any

import numpy as np
from numba import njit

from efs_kernels.compiling import cached_if_possible
from efs_kernels.contract import EPS, Floats, Ints, Params, Picks, check_shapes, check_values, host_array

_compiled = cached_if_possible(njit, nogil=True)
# Lets sums vectorise. Full fastmath would also assume that there is no NaN to find.
_vectorised = cached_if_possible(njit, nogil=True, fastmath={"reassoc", "contract"})


def select(features: Any, relevance: Any, params: Params) -> Picks:
    """Pick min(k, N) of N candidates. See `Kernels.select` for the arguments."""
    f, r = host_array(features).view(), host_array(relevance)
    check_shapes(f.shape, r.shape)
    r = r.astype(np.float64)
    f.flags.writeable = False  # one compiled signature for writable and memory-mapped arrays
    lengths, next_dots = _lengths_and_next_dots(f)
    check_values(lengths, r)
    scale = 1 / lengths

    starts = _event_starts(f, scale, next_dots, params.window // 2)
    starts = starts[merge(_event_sums(f, scale, starts), params.max_events(len(f)))]
    anchors = _anchors(r, starts)
    if len(f) <= params.k:
        return Picks.everything(len(f), anchors.tolist(), starts.tolist())
    order = np.empty(params.k, np.int64)
    order[: len(anchors)] = anchors
    by_relevance = np.argsort(-r, kind="stable")
    count = _refine(f, scale, by_relevance, order, len(anchors), params.alpha, params.delta)
    _fill(len(f), order, count)
    return Picks.from_order(order.tolist(), count - len(anchors), starts.tolist())


@_vectorised
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for d in range(len(a)):
        total += np.float64(a[d]) * np.float64(b[d])
    return total


@_vectorised
def _lengths_and_next_dots(f: Floats) -> tuple[Floats, Floats]:
    """Return each row's length and its dot product with the next row, from one pass over the features."""
    lengths, next_dots = np.empty(len(f)), np.empty(len(f))
    for i in range(len(f)):
        row, following = f[i], f[min(i + 1, len(f) - 1)]
        square = dot = 0.0
        for d in range(len(row)):
            value = np.float64(row[d])
            square += value * value
            dot += value * np.float64(following[d])
        lengths[i], next_dots[i] = np.sqrt(square), dot
    return lengths, next_dots


@_vectorised
def _highest_cosines(f: Floats, scale: Floats, anchors: Ints) -> Floats:
    """Return each row's highest cosine to an anchor.

    The inner loop multiplies four rows (w, x, y, z) by two anchors (u, v), so that each value is loaded
    once for several products. The last row and the last anchor are repeated to complete a group.
    """
    n, width = f.shape
    dots, unit_anchors = np.full(n + 3, -np.inf), np.empty((len(anchors) + 1, width))
    for a in range(len(unit_anchors)):
        anchor = anchors[min(a, len(anchors) - 1)]
        for d in range(width):
            unit_anchors[a, d] = f[anchor, d] * scale[anchor]
    for i in range(0, n, 4):
        w, x, y, z = f[i], f[min(i + 1, n - 1)], f[min(i + 2, n - 1)], f[min(i + 3, n - 1)]
        for a in range(0, len(anchors), 2):
            u, v = unit_anchors[a], unit_anchors[a + 1]
            wu = wv = xu = xv = yu = yv = zu = zv = 0.0
            for d in range(width):
                wu, wv = wu + w[d] * u[d], wv + w[d] * v[d]
                xu, xv = xu + x[d] * u[d], xv + x[d] * v[d]
                yu, yv = yu + y[d] * u[d], yv + y[d] * v[d]
                zu, zv = zu + z[d] * u[d], zv + z[d] * v[d]
            for row, dot in enumerate((max(wu, wv), max(xu, xv), max(yu, yv), max(zu, zv)), i):
                dots[row] = max(dots[row], dot)
    return dots[:n] * scale


@_compiled
def _event_starts(f: Floats, scale: Floats, next_dots: Floats, radius: int) -> Ints:
    """Return the first candidate of each event before merging (steps 1 to 3)."""
    n = len(f)
    total, weight, to_next = np.zeros(n), np.zeros(n), np.zeros(n)
    for i in range(n):
        for j in range(i + 1, min(i + radius + 1, n)):
            cosine = (next_dots[i] if j == i + 1 else _dot(f[i], f[j])) * scale[i] * scale[j]
            pair_weight = radius + 1 - (j - i)
            total[i] += pair_weight * cosine
            total[j] += pair_weight * cosine
            weight[i] += pair_weight
            weight[j] += pair_weight
            if j == i + 1:
                to_next[i] = cosine
    starts = np.zeros(n, np.int64)
    count = 1
    for i in range(1, n - 1):
        similarity = total[i] / weight[i]
        if (
            similarity < total[i - 1] / weight[i - 1] - EPS
            and similarity <= total[i + 1] / weight[i + 1] + EPS
        ):
            starts[count] = i if to_next[i - 1] <= to_next[i] + EPS else i + 1
            count += 1
    return starts[:count]


@_vectorised
def _event_sums(f: Floats, scale: Floats, starts: Ints) -> Floats:
    """Return the sum of each event's unit-length features."""
    sums = np.zeros((len(starts), f.shape[1]))
    event = 0
    for i in range(len(f)):
        if event + 1 < len(starts) and i == starts[event + 1]:
            event += 1
        row, total, factor = f[i], sums[event], scale[i]
        for d in range(len(row)):
            total[d] += row[d] * factor
    return sums


@_compiled
def merge(sums: Floats, limit: int) -> Ints:
    """Join the most similar neighbouring events until at most `limit` are left (step 4).

    Sums stand in for means, since they point the same way. Leaf e of a max-tree holds the cosine of event e
    to the one after it, so a merge costs three dot products and a few walks of the tree.

    Args:
        sums: Each event's summed unit-length features. It is overwritten.
        limit: The most events to leave.

    Returns:
        The numbers of the original events at which the merged events begin.
    """
    n = len(sums)
    leaves = 1
    while leaves < n:
        leaves *= 2
    tree = np.full(2 * leaves, -np.inf)
    lengths = np.empty(n)
    # The events that are left form a doubly linked list.
    before, after = np.empty(n + 1, np.int64), np.empty(n, np.int64)
    for e in range(n):
        before[e], after[e] = e - 1, e + 1
        lengths[e] = np.sqrt(_dot(sums[e], sums[e]))
        if e > 0:
            _set_leaf(tree, e - 1, _event_cosine(sums, lengths, e - 1, e))

    for _ in range(n - limit):
        # Walk down to the leftmost leaf that is within EPS of the maximum.
        node = 1
        while node < leaves:
            node = 2 * node if tree[2 * node] >= tree[1] - EPS else 2 * node + 1
        e = node - leaves
        absorbed = after[e]
        total, other = sums[e], sums[absorbed]
        for d in range(len(total)):
            total[d] += other[d]
        lengths[e] = np.sqrt(_dot(total, total))
        after[e] = after[absorbed]
        before[after[e]] = e
        _set_leaf(tree, absorbed, -np.inf)
        _set_leaf(tree, e, _event_cosine(sums, lengths, e, after[e]) if after[e] < n else -np.inf)
        if e > 0:
            _set_leaf(tree, before[e], _event_cosine(sums, lengths, before[e], e))

    kept = np.zeros(min(n, limit), np.int64)
    for i in range(1, len(kept)):
        kept[i] = after[kept[i - 1]]
    return kept


@_compiled
def _event_cosine(sums: Floats, lengths: Floats, a: int, b: int) -> float:
    length_product = lengths[a] * lengths[b]
    return _dot(sums[a], sums[b]) / length_product if length_product > 0 else 0.0


@_compiled
def _set_leaf(tree: Floats, leaf: int, value: float) -> None:
    """Set a leaf of the max-tree, and update the maxima above it."""
    node = len(tree) // 2 + leaf
    tree[node] = value
    while node > 1:
        node //= 2
        tree[node] = max(tree[2 * node], tree[2 * node + 1])


@_compiled
def _anchors(r: Floats, starts: Ints) -> Ints:
    """Return the most relevant candidate of each event (step 5)."""
    anchors = starts.copy()
    for e in range(len(starts)):
        for i in range(starts[e], starts[e + 1] if e + 1 < len(starts) else len(r)):
            if r[i] > r[anchors[e]]:
                anchors[e] = i
    return anchors


@_compiled
def _refine(
    f: Floats, scale: Floats, by_relevance: Ints, order: Ints, count: int, alpha: float, delta: float
) -> int:
    """Add refined picks to `order` after its `count` anchors, and return the new count (steps 6 to 8)."""
    n = len(f)
    highest = _highest_cosines(f, scale, order[:count])
    mu, sigma = highest.mean(), highest.std()
    low = min(max(mu - alpha * sigma, 0.0), 1.0)
    loose = min(max(mu + alpha * sigma, 0.0), 1.0)

    # `compared[i]` counts the picks that candidate i has been compared with. It is compared with later
    # picks only while it is still under the threshold, so most comparisons are never made.
    # A pick has cosine 1 to itself, which keeps it from being picked again.
    compared = np.full(n, count)
    step = 0
    while count < len(order):
        if low < loose <= low + step * delta:
            low, step = loose, 0
        theta = min(low + step * delta, 1.0)
        for i in by_relevance:
            while highest[i] < theta - EPS and compared[i] < count:
                pick = order[compared[i]]
                highest[i] = max(highest[i], _dot(f[i], f[pick]) * scale[i] * scale[pick])
                compared[i] += 1
            if highest[i] < theta - EPS:
                order[count] = i
                count += 1
                if count == len(order):
                    break
        if theta == 1.0:
            break
        step += 1
    return count


@_compiled
def _fill(n: int, order: Ints, count: int) -> None:
    """Complete `order` from position `count` with the candidates farthest from all picks (step 9)."""
    if count >= len(order):
        return
    distance = np.full(n, n)
    farthest = 0
    for j in range(len(order)):
        if j >= count:
            order[j] = farthest
        farthest = 0
        for i in range(n):
            distance[i] = min(distance[i], abs(i - order[j]))
            if distance[i] > distance[farthest]:
                farthest = i
