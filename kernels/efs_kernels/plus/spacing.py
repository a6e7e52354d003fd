"""Keeps the picks close enough together that no long stretch goes without one."""

import math
from typing import Any

import numpy as np

from efs_kernels.contract import Floats


class Spacing:
    """The picks so far. It allows only those after which the rest can still close every long gap.

    Args:
        count: How many frames there are.
        budget: How many picks there will be.
        longest_gap: How far apart two picks, or a pick and an end, may lie, in uniform sampling's gaps.

    Attributes:
        picks: The picked frames, in the order of picking.
        distances: Each frame's distance to the nearest pick, in uniform sampling's gaps.
    """

    def __init__(self, count: int, budget: int, longest_gap: float) -> None:
        self._frames, self._budget, self._uniform_gap = np.arange(count), budget, count / budget
        self._longest = max(
            int(min(longest_gap * self._uniform_gap, count + 1)), math.ceil(self._uniform_gap)
        )
        self.picks: list[int] = []
        self.distances = np.full(count, np.inf)
        self._owed = self._needed(count + 1)  # the picks that it takes to close all gaps
        self._saves = np.zeros(count, int)  # by how many each frame would lower that, or -1 if it is picked
        self._update(-1, count)

    @property
    def left(self) -> int:
        """How many picks are still to be made."""
        return self._budget - len(self.picks)

    def best(self, values: Floats) -> int:
        """Return the allowed frame with the highest value. Some frame is always allowed."""
        allowed = np.flatnonzero(self._saves >= int(self._owed >= self.left))
        return int(allowed[values[allowed].argmax()])

    def add(self, pick: int) -> None:
        """Record a pick."""
        self._owed -= self._saves[pick]
        self._saves[pick] = -1
        self._update(max((other for other in self.picks if other < pick), default=-1), pick)
        self._update(pick, min((other for other in self.picks if other > pick), default=len(self._frames)))
        self.picks.append(pick)
        self.distances = np.minimum(self.distances, np.abs(self._frames - pick) / self._uniform_gap)

    def _update(self, before: int, after: int) -> None:
        between = self._frames[before + 1 : after]
        if_split = self._needed(between - before) + self._needed(after - between)
        self._saves[before + 1 : after] = self._needed(after - before) - if_split

    def _needed(self, gap: Any) -> Any:
        return (gap - 1) // self._longest
