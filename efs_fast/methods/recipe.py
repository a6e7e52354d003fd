"""Which way frames are picked: EFS on the fast kernels, EFS with a step swapped, or a rival."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from efs_fast.base.errors import ArgumentError, require
from efs_kernels import KernelError, Kernels, Params, Picks, ablations, baselines
from efs_kernels.contract import unit_signals

METHODS = ("efs", *baselines.BASELINES)
DETECTORS = ("adaptive", "content", "hash", "histogram", "threshold")
PARTITIONS = (*ablations.PARTITIONS, *DETECTORS)
ANCHORS = tuple(ablations.ANCHORS)


@dataclass(frozen=True)
class Recipe(Params):
    method: str = "efs"
    partition: str = "minima"
    anchor: str = "relevance"
    threshold: float | None = None
    """One fixed threshold for the refinement, in place of the adaptive ones."""
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, choices in [("method", METHODS), ("partition", PARTITIONS), ("anchor", ANCHORS)]:
            if (value := getattr(self, name)) not in choices:
                raise KernelError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
        if not (self.threshold is None or (isinstance(self.threshold, Real) and 0 <= self.threshold <= 1)):
            raise KernelError(f"threshold must be from 0 to 1; got {self.threshold!r}")
        if not (isinstance(self.seed, int) and self.seed >= 0):
            raise KernelError(f"seed must be a whole number, at least 0; got {self.seed!r}")
        if self.swaps_a_step and self.method != "efs":
            raise KernelError(f"partition, anchor and threshold are steps of efs, not of {self.method}")
        if self.partition in ("clustered", *DETECTORS):
            library = "sklearn" if self.partition == "clustered" else "scenedetect"
            require("baselines", f"partition {self.partition}", library)

    @property
    def swaps_a_step(self) -> bool:
        return (self.partition, self.anchor, self.threshold) != (Recipe.partition, Recipe.anchor, None)


def _no_video(detector: str) -> list[int]:
    raise ArgumentError(f"partition {detector} needs the video, not only its signals")


def pick(
    recipe: Recipe,
    kernels: Kernels,
    features: Any,
    scores: Any,
    shown: Any,
    detect: Callable[[str], list[int]] = _no_video,
) -> Picks:
    """`shown` is `scores` as probabilities or cosines. `detect` gives the candidates that begin scenes."""
    if recipe.method != "efs":
        # Probabilities round into ties, so the one rival that needs only an order gets the scores.
        f, r = unit_signals(features, scores if recipe.method == "topk" else shown)
        return baselines.select(baselines.BASELINES[recipe.method], f, r, recipe.k)
    if not recipe.swaps_a_step:
        return kernels.select(features, scores, recipe)
    f, r = unit_signals(features, scores)
    rng = np.random.default_rng([recipe.seed, len(f)])  # or every video would be cut in the same proportions
    if recipe.partition in DETECTORS:
        events = ablations.at_cuts(f, detect(recipe.partition), recipe)
    else:
        events = ablations.PARTITIONS[recipe.partition](f, recipe, rng)
    return ablations.select(f, r, recipe, events, recipe.anchor, recipe.threshold, rng)
