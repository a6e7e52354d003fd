"""The rivals that the paper compares EFS with. docs/baselines.md gives their recipes."""

from typing import ClassVar

from efs_fast.methods.interface import Candidates, Method, Need, Rounds
from efs_kernels import baselines
from efs_kernels.contract import unit_signals


class _Baseline(Method):
    """Runs one function of `efs_kernels.baselines` on the same evidence as EFS gets."""

    pick: ClassVar[baselines.Baseline]
    needs_only_order: ClassVar[bool] = False

    @property
    def is_quick(self) -> bool:
        return False

    def select(self, candidates: Candidates, k: int) -> Rounds:
        evidence = yield Need(features=candidates.all, scores=candidates.all)
        # The recipes are for probabilities, but those round into ties, which spoils an order.
        scores = evidence.scores if self.needs_only_order else evidence.display_scores
        return baselines.select(type(self).pick, *unit_signals(evidence.features, scores), k)


class TopK(_Baseline):
    """Takes the k most relevant frames."""

    pick = baselines.topk
    needs_only_order = True


class Mmr(_Baseline):
    """Maximal marginal relevance: takes frames one by one, each relevant and unlike those before."""

    pick = baselines.mmr


class Bolt(_Baseline):
    """BOLT: takes frames at even levels of the cumulative relevance."""

    pick = baselines.bolt


class Aks(_Baseline):
    """Adaptive keyframe sampling: halves each span until its best frames stand out, and takes those."""

    pick = baselines.aks


class Kfc(_Baseline):
    """KFC: searches for the set with the most relevance and difference over all its pairs."""

    pick = baselines.kfc
