"""Spends the remaining picks on anchors of the events that the picks so far do not show."""

import numpy as np

from efs_kernels.contract import Floats, Ints, Role
from efs_kernels.plus.events import squared_lengths
from efs_kernels.plus.spacing import Spacing

_UNRELATED = 2.0  # the squared distance between two unrelated standardised looks
# A frame's worth is a sum of logarithms and standard scores, with these weights.
_LENGTH_WEIGHT = 0.5
_RELEVANCE_WEIGHT = 2.8
_TYPICAL_WEIGHT, _CENTRE_WEIGHT = 0.5, 6
_FOREGROUND_WEIGHT = 1
_SPREAD_WEIGHT = 0.8
_NOVELTY_OF_TIME = 0.2  # what one uniform gap's distance from the picks adds to an event's novelty


def add_anchors(spacing: Spacing, looks: Floats, z: Floats, starts: Ints) -> dict[int, Role]:
    """Make the picks that `spacing` has left, and return their roles.

    An event is worth more if it is long, relevant, and unlike the picks. So a brief outlier and a scene
    that returns come late. Its anchor is a frame that is relevant, and typical of it.

    Args:
        spacing: Gains the picks.
        looks: The frames' `standardised` looks.
        z: Their standard scores, scaled by how much relevance should count.
        starts: The first position of each event.
    """
    lengths = np.diff([*starts, len(looks)])
    event_of = np.repeat(np.arange(len(starts)), lengths)
    means = np.add.reduceat(looks, starts) / lengths[:, None].astype(np.float32)
    event_worth = _LENGTH_WEIGHT * np.log(lengths) + _RELEVANCE_WEIGHT * np.add.reduceat(z, starts) / lengths
    # An event's first and last frames often show its subject coming or going.
    off_centre = (np.arange(len(looks)) - (starts + (lengths - 1) / 2)[event_of]) / lengths[event_of]
    untypical = _TYPICAL_WEIGHT * squared_lengths(looks - means[event_of]) + _CENTRE_WEIGHT * off_centre**2
    untypical -= np.minimum.reduceat(untypical, starts)[event_of]
    worth = event_worth[event_of] + _RELEVANCE_WEIGHT * z - untypical
    # On a fixed camera, the frames near the mean show only the background.
    worth += _FOREGROUND_WEIGHT * np.log(squared_lengths(looks).clip(0.1, 1))

    novelty, has_pick = np.full(len(starts), _UNRELATED), np.zeros(len(starts), bool)

    def mark_as_shown(pick: int) -> None:
        np.minimum(novelty, squared_lengths(means - looks[pick]), out=novelty)
        novelty[event_of[pick]], has_pick[event_of[pick]] = 0, True

    for pick in spacing.picks:
        mark_as_shown(pick)
    roles: dict[int, Role] = {}
    while spacing.left:
        distances = spacing.distances.clip(1e-9, 2)
        unseen = np.log(novelty[event_of] + _NOVELTY_OF_TIME * distances)
        pick = spacing.best(worth + (unseen + _SPREAD_WEIGHT * np.log(distances)))
        roles[pick] = "fill" if has_pick[event_of[pick]] else "anchor"
        spacing.add(pick)
        mark_as_shown(pick)
    return roles
