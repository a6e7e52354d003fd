"""Chooses the frames that deserve a close look, and estimates the others' scores from the cheap look."""

import math
from typing import Any

import numpy as np

from efs_kernels.contract import Floats, Ints, host_array
from efs_kernels.plus.blanks import blank_frames
from efs_kernels.plus.events import compact, squared_lengths

ROUNDS = 4

# These were set on the tuning half of docs/quality.md.
_LEAST_LOOKS, _CANDIDATES_PER_LOOK = 40, 100
_CURIOSITY = 3  # a frame unlike all that were seen counts as this many deviations more relevant
_TRUST = 0.8  # the share of a cheap score's variation that is expected to hold at full size
_NOISE = 0.1  # how much of a close score is taken to be that frame's alone
_NEARNESS = 0.8 + 0.2 * np.exp(-np.arange(32, dtype=np.float32) / 5)  # by the candidates between two frames
_SHORTLIST = 32  # frames for each close look; it bounds the work on a long video


def close_looks(count: int, k: int) -> int:
    """Return how many of `count` candidates the rounds look at, before the picks themselves."""
    return ROUNDS * math.ceil((_LEAST_LOOKS + k + count // _CANDIDATES_PER_LOOK) / ROUNDS)


class Search:
    """What is known in a search of N frames that have all had the cheap look.

    Args:
        features: The cheap look's structure features, as an array or a tensor.
        thumbnails: Its thumbnails.

    Attributes:
        seen: The ascending positions that have had a close look.
    """

    def __init__(self, features: Any, thumbnails: np.ndarray) -> None:
        features = host_array(features)
        looks = compact(features, np.sqrt(squared_lengths(features)))
        self._looks = looks / np.sqrt(squared_lengths(looks))[:, None]
        # Frames that share a row show one picture, so the one in the middle is looked at for all of them.
        is_new = np.append(True, (features[1:] != features[:-1]).any(axis=1))
        starts, self._picture_of = np.flatnonzero(is_new), np.cumsum(is_new) - 1
        self._is_open = np.zeros(len(features), bool)
        self._is_open[(starts + np.append(starts[1:], len(features))) // 2] = True
        self._is_open &= ~blank_frames(thumbnails)
        self.seen: Ints = np.empty(0, np.int64)
        self._doubt = np.ones(len(features), np.float32)
        # These keep the seen frames in the order of looking, so that a round copies no earlier one's work.
        self._in_order, self._likenesses = self.seen, list[Floats]()
        self._inverse: Floats = np.empty((0, 0))

    def choose(self, guides: list[Floats], count: int) -> None:
        """Add up to `count` frames to `seen`: those that score high, or are unlike all that were seen.

        Args:
            guides: One or more estimates of all frames' scores, which count equally.
            count: How many frames to add, if that many pictures are left.
        """
        z = np.mean([(scores - np.median(scores)) / (scores.std() or 1) for scores in guides], axis=0)
        open_frames = np.flatnonzero(self._is_open)
        promise = z[open_frames] + _CURIOSITY * np.sqrt(self._doubt[open_frames])
        shortlist = open_frames[np.argsort(-promise, kind="stable")[: _SHORTLIST * count]]
        z, doubt, chosen = z[shortlist], self._doubt[shortlist], []
        for _ in range(min(count, len(shortlist))):
            best = int((z + _CURIOSITY * np.sqrt(doubt)).argmax())
            chosen.append(int(shortlist[best]))
            z[best], doubt = -np.inf, np.minimum(doubt, 1 - self._likeness(shortlist[[best]], shortlist)[0])
        self.add(chosen)

    def add(self, frames: list[int]) -> None:
        """Add these frames to `seen`."""
        new = np.setdiff1d(np.array(frames, np.int64), self.seen)
        self._likenesses.append(likeness := self._likeness(new, np.arange(len(self._looks))))
        self._is_open[new], self._doubt = False, np.minimum(self._doubt, 1 - likeness.max(axis=0, initial=0))
        self._in_order = np.append(self._in_order, new)
        self.seen = np.sort(self._in_order)
        among_seen = np.vstack([rows[:, self._in_order] for rows in self._likenesses])
        # The 1 stands for what all frames share: the offset between cheap and close scores.
        self._inverse = np.linalg.inv(among_seen + 1 + _NOISE * np.eye(len(self.seen)))

    def estimate(self, cheap: Floats, close: Floats) -> Floats:
        """Return every frame's likely full-size score, from its `cheap` one and the `close` ones of `seen`.

        A frame is corrected as the seen frames that are like it had to be (Gaussian process regression).
        """
        scores = _TRUST * cheap
        surprises = close[self.seen.searchsorted(self._in_order)] - scores[self._in_order]
        weights = np.vecdot(self._inverse, surprises).astype(np.float32)
        scores += weights.sum()
        for rows in self._likenesses:  # not with matrix products, which would wake BLAS's threads
            scores += np.einsum("i,ij->j", weights[: len(rows)], rows)
            weights = weights[len(rows) :]
        of_picture = np.full(self._picture_of[-1] + 1, np.nan, np.float32)
        of_picture[self._picture_of[self.seen]] = close
        known = of_picture[self._picture_of]
        scores = np.where(np.isnan(known), scores, known)
        scores[self.seen] = close
        return scores

    def _likeness(self, frames: Ints, others: Ints) -> Floats:
        """Return how like each of `frames` each of `others` is, in looks and in time, from 0 to 1."""
        in_looks = np.exp(2 * np.minimum(self._looks[frames] @ self._looks[others].T - 1, 0))
        return np.asarray(in_looks * _NEARNESS.take(np.abs(others - frames[:, None]), mode="clip"))
