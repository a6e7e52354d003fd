"""Adapts the picks to a question that counts what passes a fixed camera.

Relevance alone is a poor guide there. "How many people come to the table?" scores the empty table above a
person who hides it, and the tail of a car scores like the whole car.
"""

import numpy as np
from numpy.typing import NDArray

from efs_kernels.contract import Floats

LEAST_GAP = 2.9  # in uniform gaps; a tighter bound would spend picks on the pauses between occurrences

_SAME_VIEW = 0.8  # a correlation
_EMPTY_LEVELS = 3  # an empty scene differs from the background by less than this, on average
_MOST_FOCUS = 0.25  # a count needs each occurrence once, more than it needs the best one often


def for_a_count(scores: Floats, thumbnails: NDArray[np.uint8], focus: float) -> tuple[Floats, float]:
    """Return the scores and the focus to use for a count. Edited footage keeps both."""
    pictures = thumbnails[:, 0].reshape(len(thumbnails), -1).astype(np.float32)
    pictures -= np.median(pictures, axis=1, keepdims=True)  # cameras adjust their exposure
    background = np.median(pictures, axis=0)
    lengths = np.linalg.norm(pictures, axis=1) * np.linalg.norm(background)
    if np.median(pictures @ background / (lengths + 1)) <= _SAME_VIEW:
        return scores, focus
    foreground = np.abs(pictures - background).mean(axis=1)
    if np.median(foreground) > _EMPTY_LEVELS:  # the scene is seldom empty, so only the events tell
        return scores, 0
    relevance = (scores - np.median(scores)) / (scores.std() or 1)
    return relevance + np.log(foreground.clip(_EMPTY_LEVELS / 2)), min(focus, _MOST_FOCUS)
