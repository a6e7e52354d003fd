"""From a decoder's frames to each model's batches."""

from collections.abc import Generator
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from efs_fast.models.pixels import PixelSpec
from efs_fast.video.job import Decoded, Pictures


def resized(specs: list[PixelSpec], frames: Any) -> Pictures:
    """A `Job.finish`: the frames as each model takes them."""
    return [spec.resize(torch.as_tensor(frames)) for spec in specs]


def batches(
    decoded: Decoded, size: int, device: torch.device
) -> Generator[tuple[list[int], list[Tensor]], None, None]:
    """The frame indices, and one B x H x W x 3 tensor for each model."""
    if device.type == "cuda":
        torch.cuda.set_device(device)  # or pinning in this thread opens a context on GPU 0
    with closing(decoded):
        while batch := list(islice(decoded, size)):
            indices, pictures = zip(*batch, strict=True)
            yield list(indices), [_stack(column, device) for column in zip(*pictures, strict=True)]


def _stack(pictures: tuple[Tensor, ...], device: torch.device) -> Tensor:
    if any(picture.is_cuda for picture in pictures):  # not all, if the CPU decoder has just taken over
        return torch.stack([picture.to(device) for picture in pictures]).contiguous()
    batch = torch.empty(
        len(pictures), *pictures[0].shape, dtype=torch.uint8, pin_memory=device.type == "cuda"
    )
    np.stack([picture.numpy() for picture in pictures], out=batch.numpy())  # torch would start a thread pool
    return batch
