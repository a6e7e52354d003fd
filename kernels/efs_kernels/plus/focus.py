"""Decides how much of k goes to the evidence, and how far apart the other picks may then lie."""

import math

import numpy as np

from efs_kernels.contract import Floats

# These constants, like the weights of the other steps, were set on the tuning halves of docs/quality.md.
# The focus has a plateau for doubtful cases. There the evidence gets depth, and the gaps stay under 2.
_FOCUS = (0.1, 0.45, 0.45, 0.6)
_SPECIFICITIES = (1.1, 1.8, 2.2, 2.5)
_PEAKS_OVER_NOISE = (1.0, 1.1, 1.2, 1.3)
_GAP_BY_FOCUS = {0: 1.3, 0.1: 1.7, 0.45: 1.7, 0.6: 2.9, 0.9: 10}


def choose_focus(scores: Floats, specificity: float | None) -> float:
    """Return the share of k that the evidence deserves.

    Args:
        scores: The frames' relevance.
        specificity: The height of the question's own peak, in deviations of the scores that vague sentences
            get. With None, only the scores' own noise is there to compare with.
    """
    if specificity is None:
        return float(np.interp(_peak_over_noise(scores), _PEAKS_OVER_NOISE, _FOCUS))
    return float(np.interp(specificity, _SPECIFICITIES, _FOCUS))


def _peak_over_noise(scores: Floats) -> float:
    """Return the highest peak of any of three widths, as a multiple of what noise alone would reach."""
    if not np.ptp(scores):
        return 0
    noise = np.abs(np.diff(scores)).mean() * math.sqrt(math.pi) / 2  # the deviation, if it is Gaussian
    sums = np.cumsum(np.append(0, scores - np.median(scores)))
    widths = [width for width in (1, 4, 16) if width <= len(scores)]
    peak = max((sums[width:] - sums[:-width]).max() / math.sqrt(width) for width in widths)
    return float(peak / (noise * math.sqrt(2 * math.log(len(scores)))))


def longest_gap(focus: float) -> float:
    """Return the longest stretch that may go without a pick, in uniform sampling's gaps."""
    return float(np.interp(focus, list(_GAP_BY_FOCUS), list(_GAP_BY_FOCUS.values()), right=math.inf))
