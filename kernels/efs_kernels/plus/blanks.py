"""Finds the frames that show nothing: black, blank, or in the middle of a fade.

It reads N x 2 x S x S thumbnails, which hold each cell's mean grey level and the range of levels in it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]

_DETAIL_LEVELS = 24  # a smaller range within a cell is noise or a gradient
_MOST_OVERLAID = 0.15  # the share of the cells that logos and captions may take
_MOST_TITLE = 0.25  # the share of the cells that have detail in a title card, at most
_OVERLAY_NEIGHBOURS = range(-10, 11)  # the frames around this one in which a logo must stay
_FADED_CONTRAST, _STEADY_CONTRAST = 0.7, 0.85  # as shares of a neighbour's
_SAME_PICTURE, _OTHER_PICTURE, _MIX_FIT = 0.75, 0.6, 0.95  # correlations
_LEAST_MIXED = 0.2  # how much of each neighbour a mix holds, at least


def blank_frames(thumbnails: NDArray[np.uint8]) -> Flags:
    """Return which frames have no detail, except for a logo or caption that stays near an edge."""
    has_detail = thumbnails[:, 1] > _DETAIL_LEVELS
    side = has_detail.shape[1]
    sparse = np.flatnonzero(~_middle(has_detail).any(axis=(1, 2)))
    sparse = sparse[has_detail[sparse].mean(axis=(1, 2)) <= _MOST_OVERLAID]
    times_seen = np.zeros((len(sparse), side, side), np.uint8)
    for step in _OVERLAY_NEIGHBOURS:
        times_seen += has_detail[(sparse + step).clip(0, len(has_detail) - 1)]
    stays = times_seen >= 0.7 * len(_OVERLAY_NEIGHBOURS)  # not all, as a bright picture hides white text
    is_blank = np.zeros(len(has_detail), bool)
    is_blank[sparse] = (stays | ~has_detail[sparse]).all(axis=(1, 2))
    return is_blank


def fading_frames(thumbnails: NDArray[np.uint8]) -> Flags:
    """Return which frames are a faint copy of one neighbour, or a mix of both.

    So whatever such a frame shows, a neighbour shows better.
    """
    is_fading = _fading(thumbnails)
    # A title fades in the middle of a flat picture, where a logo near the edge would outweigh it.
    is_title = (thumbnails[:, 1] > _DETAIL_LEVELS).mean(axis=(1, 2)) <= _MOST_TITLE
    if is_title.any():
        is_fading |= is_title & _fading(_middle(thumbnails))
    return is_fading


def _middle(cells: NDArray[Any]) -> NDArray[Any]:
    """Return the cells without the outer quarter on each side."""
    margin = cells.shape[-1] // 4
    return cells[..., margin:-margin, margin:-margin]


def _fading(thumbnails: NDArray[np.uint8]) -> Flags:
    count = len(thumbnails)
    pictures = np.zeros((count + 2, thumbnails[0, 0].size), np.float32)  # with a flat one at each end
    pictures[1:-1] = thumbnails[:, 0].reshape(count, -1)
    pictures -= pictures.mean(axis=1, keepdims=True)
    # Plus one grey level of noise, so that flat pictures divide safely.
    contrast = np.sqrt(np.einsum("ij,ij->i", pictures, pictures) + pictures.shape[1], dtype=float)
    adjacent, across = (
        np.einsum("ij,ij->i", pictures[:-lag], pictures[lag:]) / (contrast[:-lag] * contrast[lag:])
        for lag in (1, 2)
    )
    # Each of these has one row for the frame before and one for the frame after.
    correlation = np.stack([adjacent[:-1], adjacent[1:]])
    strength = contrast[1:-1] / np.stack([contrast[:-2], contrast[2:]])

    is_faint_copy = (correlation > _SAME_PICTURE) & (strength < _FADED_CONTRAST)
    # A light that goes out leaves a dim picture that stays.
    stays = (correlation > _OTHER_PICTURE) & (np.minimum(strength, 1 / strength) > _STEADY_CONTRAST)
    is_fade = is_faint_copy.any(axis=0) & ~stays.any(axis=0)

    # The least-squares fit of the frame as a sum of its neighbours.
    weights = (correlation - across * correlation[::-1]) / (1 - across**2)
    is_sum = (weights * correlation).sum(axis=0) > _MIX_FIT**2
    is_mix = is_sum & (across < _OTHER_PICTURE) & (weights * strength > _LEAST_MIXED).all(axis=0)
    return np.asarray(is_fade | is_mix)
