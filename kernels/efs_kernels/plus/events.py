"""Cuts a video into events that respect length."""

import heapq
from functools import cache

import numpy as np

from efs_kernels.contract import Floats, Ints

_DIMENSIONS = 96
_LEAST_GAIN = 1.0  # a cut must explain as much variance as one average frame has
_TIME_WEIGHT = 0.25


def compact(features: Floats, lengths: Floats) -> Floats:
    """Return the features at unit length in at most 96 dimensions, which keep their distances roughly.

    These are called a frame's look. They make all later steps several times cheaper.
    """
    if features.shape[1] > _DIMENSIONS:
        features = features @ _projection(features.shape[1])
    return np.asarray(features / lengths[:, None], np.float32)


@cache
def _projection(dimensions: int) -> Floats:
    # The legacy generator, because its numbers are the same in every version of NumPy.
    signs = 2 * np.random.RandomState(0).randint(2, size=(dimensions, _DIMENSIONS)) - 1
    return np.asarray(signs / np.sqrt(_DIMENSIONS), np.float32)


def squared_lengths(rows: Floats) -> Floats:
    """Return each row's squared length."""
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def likeness(differences: Floats) -> Floats:
    """Return the cosine, from 0 to 1, between each two looks that differ by a row of `differences`."""
    return np.maximum(1 - squared_lengths(differences) / 2, 0)


def standardised(looks: Floats) -> Floats:
    """Return looks with a mean of 0 and a total variance of 1, so that a fixed camera's changes count too."""
    centred = looks - looks.mean(axis=0)
    # Not less, or the noise in a still picture would pass for events.
    return centred / max(float(np.sqrt(np.vdot(centred, centred) / len(looks))), 0.1)


def cut_events(looks: Floats, most: int) -> Ints:
    """Return the first position of each of at most `most` events, given `standardised` looks.

    Each cut is the one that removes the most variance. That weighs a change by the length on both sides of
    it, so a brief outlier comes late. Time counts as one more feature, so a long still stretch is cut too.
    """
    count = len(looks)
    sums = np.zeros((count + 1, looks.shape[1] + 1))
    sums[1:, :-1] = looks
    sums[1:, -1] = np.linspace(-0.5, 0.5, count) * _TIME_WEIGHT * min(most, count / 2)
    np.cumsum(sums, axis=0, out=sums)
    squares = squared_lengths(sums)
    cuts: list[tuple[float, int, int, int]] = []  # a heap of each event's best cut

    def offer_cut(start: int, stop: int) -> None:
        if stop - start < 2:
            return
        # |sums[i] - sums[start] - share * total|^2, multiplied out so that no row is copied.
        first, total, inner = sums[start], sums[stop] - sums[start], sums[start + 1 : stop]
        share = np.arange(1, stop - start) / (stop - start)
        left = squares[start + 1 : stop] - 2 * (inner @ first) + squares[start]
        deviation = left - share * (2 * (inner @ total - first @ total) - share * (total @ total))
        gains = deviation / ((stop - start) * share * (1 - share))
        if gains[best := int(gains.argmax())] > _LEAST_GAIN:
            heapq.heappush(cuts, (-gains[best], start, start + 1 + best, stop))

    starts = [0]
    offer_cut(0, count)
    while cuts and len(starts) < most:
        _, start, cut, stop = heapq.heappop(cuts)
        starts.append(cut)
        offer_cut(start, cut)
        offer_cut(cut, stop)
    return np.sort(starts)
