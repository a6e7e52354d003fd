"""A frame in a few hundred bytes: enough to tell whether it is blank or fading, which the models do not."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, adaptive_max_pool2d

_CELLS = 16


def thumbnails(pictures: Tensor) -> Tensor:
    """Reduce B x H x W x 3 bytes to B x 2 x 16 x 16: each cell's mean grey level, and the range within it.

    The range keeps a small line of text visible, which the mean would wash out.
    """
    colours = pictures.permute(0, 3, 1, 2).float()
    ranges = adaptive_max_pool2d(colours, _CELLS) + adaptive_max_pool2d(-colours, _CELLS)
    means = adaptive_avg_pool2d(colours, _CELLS)
    return torch.stack([means.mean(1).round(), ranges.amax(1)], dim=1).byte()
