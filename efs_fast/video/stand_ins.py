"""Frames that can stand in for the candidates in the cheap look, because they take less decoding."""

from fractions import Fraction

import numpy as np

from efs_fast.video.packets import Ints
from efs_fast.video.timeline import Timeline

# As a share of the time between candidates, and in seconds at most. With more, two stand-ins could lie so far
# apart that a one-second shot fits between them.
_REACH = Fraction(1, 5)


def stand_ins(timeline: Timeline, candidates: Ints, rate: Fraction) -> Ints:
    """Return a frame near each candidate: a keyframe if there is one, or else the one that is stored first.

    The result ascends strictly. The timeline must be seekable.

    Args:
        timeline: The video's timeline.
        candidates: All of the video's candidates, ascending.
        rate: How many there are in a second.
    """
    ticks, packets = timeline.ticks[:-1], timeline.frame_packets
    reach = int(_REACH * min(1 / rate, Fraction(1)) / timeline.time_base)
    halfway = (candidates[:-1] + candidates[1:]) // 2 + 1
    starts = np.maximum(ticks.searchsorted(ticks[candidates] - reach), np.append(0, halfway))
    stops = np.minimum(ticks.searchsorted(ticks[candidates] + reach, "right"), np.append(halfway, len(ticks)))

    cost = packets.copy()
    cost[np.isin(packets, timeline.keyframes)] = -1
    cost[timeline.garbled] = np.iinfo(cost.dtype).max
    windows = zip(starts.tolist(), stops.tolist(), strict=True)
    return np.array([start + cost[start:stop].argmin() for start, stop in windows], np.int64)
