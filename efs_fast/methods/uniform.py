"""Evenly spaced frames."""

import numpy as np

from efs_fast.methods.interface import Candidates, Method, Need, Rounds
from efs_kernels import Picks
from efs_kernels.baselines import evenly_spaced


class Uniform(Method):
    """Takes the middles of k equal parts of the candidates. It needs no model."""

    uses_models = False

    def select(self, candidates: Candidates, k: int) -> Rounds:
        """Pick, and make sure that the picks decode."""
        positions = evenly_spaced(candidates.count, k)
        yield Need(decodable=np.array(positions))
        return Picks(positions, ["picked"] * len(positions), event_starts=[0])
