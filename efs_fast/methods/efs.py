"""Event-Anchored Frame Selection, exactly as docs/method.md describes it, and the paper's ablations."""

from dataclasses import dataclass

import numpy as np

from efs_fast.base.arguments import Number, OneOf, WholeNumber
from efs_fast.base.errors import require
from efs_fast.methods.interface import Candidates, Evidence, Method, Need, Rounds, parameter
from efs_kernels import Params, Picks, ablations
from efs_kernels.contract import unit_signals

DETECTORS = ("adaptive", "content", "hash", "histogram", "threshold")
PARTITIONS = (*ablations.PARTITIONS, *DETECTORS)
ANCHORS = tuple(ablations.ANCHORS)

_STEP = {"ablation": True, "exclusive": True}


@dataclass(frozen=True)
class Efs(Method):
    """Cuts the video into events, anchors each on its most relevant frame, and adds frames unlike those."""

    uses_kernels = True

    events: int = parameter(Params.events, WholeNumber(1), "The most events to cut the video into (M).")
    alpha: float = parameter(Params.alpha, Number(0), "Spread of the similarity thresholds, in deviations.")
    delta: float = parameter(Params.delta, Number(0.001, 1), "Step by which the threshold relaxes.")
    window: int = parameter(
        Params.window, WholeNumber(3, 99, odd=True), "Width of the similarity window (l)."
    )
    partition: str = parameter("minima", OneOf(PARTITIONS), "How the video is cut into events.", **_STEP)
    anchor: str = parameter("relevance", OneOf(ANCHORS), "Which frame of an event is its anchor.", **_STEP)
    threshold: float | None = parameter(
        None, Number(0, 1), "A fixed threshold to refine at.", none_means="adaptive", **_STEP
    )
    seed: int = parameter(0, WholeNumber(0), "Seed of the random and clustered steps.", ablation=True)

    def __post_init__(self) -> None:
        if self.partition in ("clustered", *DETECTORS):
            library = "sklearn" if self.partition == "clustered" else "scenedetect"
            require("baselines", f"partition {self.partition}", library)

    @property
    def is_quick(self) -> bool:
        """Whether these are the steps that the compiled kernels implement."""
        return (self.partition, self.anchor, self.threshold) == ("minima", "relevance", None)

    def select(self, candidates: Candidates, k: int) -> Rounds:
        """Ask once for every candidate's features and score, and pick."""
        evidence = yield Need(features=candidates.all, scores=candidates.all)
        params = Params(k, self.events, self.alpha, self.delta, self.window)
        if self.is_quick:
            return candidates.kernels.select(evidence.features, evidence.scores, params)
        return self._select_with_swapped_steps(candidates, evidence, params)

    def _select_with_swapped_steps(self, candidates: Candidates, evidence: Evidence, params: Params) -> Picks:
        features, scores = unit_signals(evidence.features, evidence.scores)
        # Mixed with the length, or every video would be cut in the same proportions.
        rng = np.random.default_rng([self.seed, candidates.count])
        if self.partition in DETECTORS:
            events = ablations.at_cuts(features, candidates.scene_starts(self.partition), params)
        else:
            events = ablations.PARTITIONS[self.partition](features, params, rng)
        return ablations.select(features, scores, params, events, self.anchor, self.threshold, rng)
