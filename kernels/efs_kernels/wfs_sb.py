"""WFS-SB, which cuts a video where its relevance changes. docs/baselines.md gives the recipe.

The constants are those of the authors' command line and benchmark settings. The defaults of their classes
differ, and are not what they run.
"""

from itertools import pairwise

import numpy as np

from efs_kernels.contract import Floats, Ints, Picks

_WAVELET = "db4"
_LEVELS_BELOW_LOG2 = 3
_PEAK_DEVIATIONS, _PEAK_PROMINENCE = 0.5, 0.05
_PEAK_GAP_SHARE, _PEAK_GAP_LEAST = 0.02, 5
_LENGTH_WEIGHT, _MEAN_WEIGHT, _MAX_WEIGHT, _VARIANCE_WEIGHT = 0.4, 0.2, 0.3, 0.1
_MOST_SEGMENTS_UNFILTERED, _DROP_DEVIATIONS, _LEAST_IMPORTANCE = 3, 1.2, 0.05
_MMR_LAMBDA = 0.5
_LOGIT_SCALE = 100  # not the authors': about what CLIP and SigLIP multiply their cosines by


def select(features: Floats, relevance: Floats, k: int) -> Picks:
    """Pick min(k, N) candidates, and report the segments as the events.

    Args:
        features: One row of unit length for each of the N candidates.
        relevance: Their scores, from 0 to 1.
        k: How many to pick.
    """
    count, starts = len(relevance), segment_starts(relevance)
    if count <= k:
        picked = list(range(count))
    elif len(starts) == 1:
        picked = _even_and_most_relevant(relevance, k)
    else:
        segments = [slice(start, stop) for start, stop in pairwise([*starts, count])]
        picked = []
        for segment, share in zip(segments, shares(importances(relevance, segments), k), strict=True):
            inside = _extend_by_mmr(features[segment], relevance[segment], [], share)
            picked += [segment.start + position for position in inside]
    # A segment may be shorter than its share.
    indices, own = sorted(_extend_by_mmr(features, relevance, picked, k)), set(picked)
    return Picks(indices, ["picked" if index in own else "fill" for index in indices], starts)


def relative_probabilities(cosines: Floats) -> Floats:
    """Turn a two-tower model's cosines into each candidate's probability as a share of the best one's.

    The recipe adds scores to lengths and similarities, which would drown cosines that lie close together.
    """
    return np.asarray(np.exp(_LOGIT_SCALE * (cosines - cosines.max())))


def segment_starts(relevance: Floats) -> list[int]:
    """Return 0 and each peak in the coarsest wavelet detail of the scores."""
    import pywt
    from scipy.signal import find_peaks

    count = len(relevance)
    # The detail of equal scores is rounding noise, whose peaks differ from one machine to the next.
    if not np.ptp(relevance):
        return [0]
    level = max(count.bit_length() - 1 - _LEVELS_BELOW_LOG2, 1)
    # One level at a time, because `wavedec` warns about a video of fewer than 14 candidates.
    smooth, lengths = relevance, []
    for _ in range(level):
        lengths.append(len(smooth))
        smooth, detail = pywt.dwt(smooth, _WAVELET, "symmetric")
    rebuilt = pywt.idwt(None, detail, _WAVELET, "symmetric")[: lengths.pop()]
    for length in reversed(lengths):
        rebuilt = pywt.idwt(rebuilt, None, _WAVELET, "symmetric")[:length]

    change = np.abs(rebuilt)
    peaks, _ = find_peaks(
        change,
        height=change.mean() + _PEAK_DEVIATIONS * change.std(),
        prominence=_PEAK_PROMINENCE * np.ptp(change),
        distance=max(_PEAK_GAP_LEAST, int(_PEAK_GAP_SHARE * count)),
    )
    return [0, *peaks.tolist()]


def importances(relevance: Floats, segments: list[slice]) -> Floats:
    """Weigh each segment by its length, and by the mean, maximum and variance of its scores."""
    overall_variance = relevance.var() + 1e-8
    return np.array(
        [
            _LENGTH_WEIGHT * (len(scores) / len(relevance))
            + _MEAN_WEIGHT * scores.mean()
            + _MAX_WEIGHT * scores.max()
            + _VARIANCE_WEIGHT * (scores.var() / overall_variance)
            for scores in (relevance[segment] for segment in segments)
        ]
    )


def shares(importance: Floats, k: int) -> list[int]:
    """Divide k picks among the segments by a softmax of their importance. Unimportant ones get none."""
    is_kept = importance >= max(_LEAST_IMPORTANCE, importance.mean() - _DROP_DEVIATIONS * importance.std())
    if len(importance) <= _MOST_SEGMENTS_UNFILTERED or not is_kept.any():
        is_kept[:] = True
    weights = np.exp(importance[is_kept] - importance.max())
    exact = weights / weights.sum() * k
    whole = exact.astype(np.int64)
    whole[_descending(exact - whole)[: k - whole.sum()]] += 1
    counts = np.zeros(len(importance), np.int64)
    counts[is_kept] = whole
    return list(counts.tolist())


def _even_and_most_relevant(relevance: Floats, k: int) -> list[int]:
    """Spread half of the picks evenly from the first candidate to the last, and give the rest to the best."""
    even = np.linspace(0, len(relevance) - 1, k // 2, dtype=np.int64)
    ranked = _descending(relevance)
    return [*even.tolist(), *ranked[~np.isin(ranked, even)].tolist()][:k]


def _extend_by_mmr(features: Floats, relevance: Floats, picked: list[int], k: int) -> list[int]:
    """Extend `picked` to min(k, N), each time with a candidate that is relevant and unlike the picks."""
    picked, k = list(picked), min(k, len(relevance))
    if len(picked) >= k:
        return picked
    picked = picked or [int(np.argmax(relevance))]
    gain = _MMR_LAMBDA * (2 * relevance - 1)  # from -1 to 1 before weighing, like a cosine
    nearest = (features @ features[picked].T).max(axis=1)  # each candidate's highest cosine to a pick
    while len(picked) < k:
        value = gain - (1 - _MMR_LAMBDA) * nearest
        value[picked] = -np.inf
        picked.append(int(np.argmax(value)))
        nearest = np.maximum(nearest, features @ features[picked[-1]])
    return picked


def _descending(values: Floats) -> Ints:
    """Return the positions from the highest value to the lowest. Of equal values, the later goes first."""
    return np.argsort(values, kind="stable")[::-1]
