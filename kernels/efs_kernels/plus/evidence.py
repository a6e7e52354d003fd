"""Picks several frames, spread in time, on the scenes that stand out, and some beside the best scene."""

from typing import Literal

import numpy as np

from efs_kernels.contract import Floats, Role
from efs_kernels.plus.events import likeness
from efs_kernels.plus.spacing import Spacing

Aim = Literal["before", "after", "count", "summary"]
"""What a question wants beyond its scene: what comes on one side of it, every occurrence, or all scenes."""

_TEMPERATURE = 0.5  # a frame this many deviations lower weighs 1 / e as much
# A pick takes this share of the weight of a frame that is just like it, and half as much this many seconds
# away. The power makes the share fall quickly for frames that differ.
_DISCOUNT, _DISCOUNT_SECONDS, _LIKENESS_POWER = 0.7, 1.5, 4
_SCENE_LEVEL = 0.6  # the best scene lasts while the scores stay above this share of its peak
_CONTEXT_WEIGHT = 0.05  # the least weight of a frame beside the best scene, as a share of the best frame's
_SIDE_STEP_SECONDS = 2


def standard_scores(scores: Floats, looks: Floats) -> Floats:
    """Return the scores in deviations above their median, after smoothing them within each shot."""
    if not np.ptp(scores):
        return np.zeros(len(scores))
    # A neighbour counts by its likeness, so a shot of one second keeps its score.
    shares = likeness(np.diff(looks, axis=0)) ** 2 / 2
    total, weight = scores.copy(), np.ones(len(scores))
    for own, neighbour in ((slice(1, None), slice(-1)), (slice(-1), slice(1, None))):
        total[own] += shares * scores[neighbour]
        weight[own] += shares
    smooth = total / weight
    return np.asarray((smooth - np.median(smooth)) / (smooth.std() or 1))


def add_evidence(
    spacing: Spacing, looks: Floats, z: Floats, count: int, fps: float, aim: Aim | None
) -> dict[int, Role]:
    """Make `count` picks on and beside the evidence, and return their roles.

    Args:
        spacing: Gains the picks.
        looks: The frames' compact features.
        z: Their standard scores.
        count: How many picks to make.
        fps: Frames per second.
        aim: With `before` or `after`, half of the picks go to that side of the best scene.
    """
    seconds, peak = np.arange(len(z)) / fps, int(z.argmax())
    is_inside = z >= _SCENE_LEVEL * z[peak]
    is_inside[1:-1] |= is_inside[:-2] & is_inside[2:]  # one poor frame does not end a scene
    outside = np.flatnonzero(~is_inside)
    before, after = outside[outside < peak].max(initial=-1), outside[outside > peak].min(initial=len(z))
    step = max(round(_SIDE_STEP_SECONDS * fps), 1)
    sides = {"before": range(before, -1, -step), "after": range(after, len(z), step)}
    asked_side = sides.get(aim or "", range(0))[: min(count - 1, (count + 1) // 2)]

    log_weights, context = (z - z[peak]) / _TEMPERATURE, set()
    for frame in (frame for side in sides.values() for frame in side[:1]):
        if log_weights[frame] < np.log(_CONTEXT_WEIGHT):
            log_weights[frame] = np.log(_CONTEXT_WEIGHT)
            context.add(frame)

    roles: dict[int, Role] = {}
    for number in range(count):
        if 1 <= number <= len(asked_side):  # straight after the best frame itself
            context.add(pick := spacing.best(-np.abs(seconds - seconds[asked_side[number - 1]])))
        else:
            pick = spacing.best(log_weights)
        spacing.add(pick)
        roles[pick] = "context" if pick in context else "evidence"
        # A pick stands in for the frames that are both like it and near it.
        nearness = 1 / (1 + np.abs(seconds - seconds[pick]) / _DISCOUNT_SECONDS)
        alike = likeness(looks - looks[pick])
        log_weights += np.log1p(-_DISCOUNT * alike**_LIKENESS_POWER * nearness)
    return roles
