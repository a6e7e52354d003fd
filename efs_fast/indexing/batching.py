"""From a decoder's frames to each model's batches."""

from collections.abc import Generator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from efs_fast.models.pixels import PixelSpec
from efs_fast.video.job import Decoded, Pictures

_MOST_REPEATS = 32  # a batch's results are spread out to all its frames at once


class Batch(NamedTuple):
    frames: list[list[int]]
    """For each row, the frames that it stands for: more than one where they are identical."""
    pictures: list[Tensor]
    """One B x H x W x 3 tensor for each model."""


def resized(specs: list[PixelSpec], frames: Any) -> Pictures:
    """A `Job.finish`: the frames as each model takes them."""
    return [spec.resize(torch.as_tensor(frames)) for spec in specs]


def batches(decoded: Decoded, size: int, device: torch.device) -> Generator[Batch, None, None]:
    if device.type == "cuda":
        torch.cuda.set_device(device)  # or pinning in this thread opens a context on GPU 0
    frames: list[list[int]] = []
    rows: list[Pictures] = []
    with closing(decoded):
        for index, pictures in decoded:
            if rows and len(frames[-1]) < _MOST_REPEATS and all(map(_identical, rows[-1], pictures)):
                frames[-1].append(index)
                continue
            if len(rows) == size:
                yield Batch(frames, _stacked(rows, device))
                frames, rows = [], []
            frames.append([index])
            rows.append(pictures)
    if rows:
        yield Batch(frames, _stacked(rows, device))


def _identical(a: Tensor, b: Tensor) -> bool:
    # To look at a picture on the GPU would be to wait for the models.
    return not (a.is_cuda or b.is_cuda) and np.array_equal(a.numpy(), b.numpy())


def _stacked(rows: list[Pictures], device: torch.device) -> list[Tensor]:
    return [_stack(column, device) for column in zip(*rows, strict=True)]


def _stack(pictures: tuple[Tensor, ...], device: torch.device) -> Tensor:
    if any(picture.is_cuda for picture in pictures):  # not all, if the CPU decoder has just taken over
        return torch.stack([picture.to(device) for picture in pictures]).contiguous()
    batch = torch.empty(
        len(pictures), *pictures[0].shape, dtype=torch.uint8, pin_memory=device.type == "cuda"
    )
    np.stack([picture.numpy() for picture in pictures], out=batch.numpy())  # torch would start a thread pool
    return batch
