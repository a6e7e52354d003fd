"""The default method: EFS's events and anchors, with depth on the evidence and no long gaps."""

from dataclasses import dataclass

from efs_fast.base.arguments import Number
from efs_fast.base.blas import one_blas_thread
from efs_fast.methods.interface import Candidates, Method, Need, Rounds, parameter
from efs_kernels import plus


@dataclass(frozen=True)
class EfsPlus(Method):
    """Spends part of k on the scenes that stand out, and the rest on anchors of the other events."""

    focus: float | str = parameter(
        "auto",
        Number(0, 1, word="auto"),
        "The share of k for the evidence, from 0 (cover the video evenly) to 1.",
        exclusive=True,
    )

    def select(self, candidates: Candidates, k: int) -> Rounds:
        """Ask once for all that is known of every candidate, and pick."""
        focus, everything = None if isinstance(self.focus, str) else self.focus, candidates.all
        evidence = yield Need(everything, everything, thumbnails=everything, specificity=focus is None)
        with one_blas_thread():
            return plus.select(
                evidence.features,
                evidence.scores,
                k,
                focus=focus,
                fps=candidates.fps,
                thumbnails=evidence.thumbnails,
                specificity=evidence.specificity,
                aim=evidence.aim,
            )
