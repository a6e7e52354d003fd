"""Evenly spaced frames."""

import numpy as np

from efs_fast.methods.interface import Candidates, Method, Need, Rounds
from efs_kernels import Picks


class Uniform(Method):
    """Takes the middles of k equal parts of the candidates. It needs no model."""

    uses_models = False

    def select(self, candidates: Candidates, k: int) -> Rounds:
        """Pick, and make sure that the picks decode."""
        positions = evenly_spaced(candidates.count, k)
        yield Need(decodable=np.array(positions))
        return Picks(positions, ["picked"] * len(positions), event_starts=[0])


def evenly_spaced(count: int, k: int) -> list[int]:
    """Return the middles of min(k, count) equal parts of the positions 0 to `count` - 1."""
    parts = min(k, count)
    return [(2 * part + 1) * count // (2 * parts) for part in range(parts)]
