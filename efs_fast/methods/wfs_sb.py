"""WFS-SB, a rival that the EFS paper does not compare with. docs/baselines.md gives its recipe."""

from dataclasses import dataclass

from efs_fast.base.errors import require
from efs_fast.methods.interface import Candidates, Method, Need, Rounds
from efs_kernels import wfs_sb
from efs_kernels.contract import unit_signals


@dataclass(frozen=True)
class WfsSb(Method):
    """WFS-SB: cuts the video where its relevance changes, and shares the picks among the segments."""

    def __post_init__(self) -> None:
        require("baselines", "method wfs-sb", "pywt", "scipy")

    @property
    def is_quick(self) -> bool:
        """Whether picking takes milliseconds. It does not always: the first call imports SciPy."""
        return False

    def select(self, candidates: Candidates, k: int) -> Rounds:
        """Ask once for every candidate's features and score, and pick."""
        evidence = yield Need(features=candidates.all, scores=candidates.all)
        features, relevance = unit_signals(evidence.features, evidence.display_scores)
        if evidence.are_cosines:
            relevance = wfs_sb.relative_probabilities(relevance)
        return wfs_sb.select(features, relevance, k)
