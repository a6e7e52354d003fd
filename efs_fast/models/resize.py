"""An antialiased resize and crop of B x H x W x 3 bytes, rounded the same way on the CPU and on CUDA."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import interpolate


def resize_bytes(frames: Tensor, size: tuple[int, int], mode: str, rows: slice, columns: slice) -> Tensor:
    """What torchvision does for transformers. It exists only for the CPU."""
    planes = interpolate(frames.permute(0, 3, 1, 2), size, mode=mode, antialias=True)
    return planes.permute(0, 2, 3, 1)[:, rows, columns]


def resize_by_products(
    frames: Tensor, size: tuple[int, int], mode: str, rows: slice, columns: slice
) -> Tensor:
    """The same as two matrix products: its 16-bit weights, across and then down, rounding after each."""
    _, height, width, _ = frames.shape
    used, across = _weights(width, size[1], mode, columns.start, columns.stop, frames.device)
    kept, down = _weights(height, size[0], mode, rows.start, rows.stop, frames.device)
    planes = frames[:, kept, used].permute(0, 3, 1, 2).to(across.dtype, memory_format=torch.contiguous_format)
    planes = _shrunk(across, planes).to(down.dtype)  # W x B x 3 x H
    return _shrunk(down, planes).to(torch.uint8).permute(2, 0, 1, 3)


def _shrunk(weights: Tensor, planes: Tensor) -> Tensor:
    """Resizes the last axis, which becomes the first."""
    lines = planes.flatten(0, -2).T
    both = torch.mm(weights, lines, out_dtype=torch.float32) if planes.is_cuda else weights @ lines
    return torch.add(*both.chunk(2)).add_(0.5).floor_().clamp_(0, 255).unflatten(1, planes.shape[:-1])


@lru_cache(maxsize=16)
def _weights(
    before: int, after: int, mode: str, start: int, stop: int, device: torch.device
) -> tuple[slice, Tensor]:
    """The pixels that outputs `start` to `stop` need, and their weights: the high bytes above the low ones.

    A byte is exact in FP16, so the tensor cores lose nothing, and neither would a caller's TF32 setting.
    """
    scale = before / after
    centres = (torch.arange(after, dtype=torch.float64) + 0.5) * scale
    x = ((torch.arange(before, dtype=torch.float64) + 0.5 - centres[:, None]) / max(scale, 1)).abs()
    if mode == "bilinear":
        weights = (1 - x).clamp(min=0)
    else:  # Keys' cubic with a = -0.5
        weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
    weights /= weights.sum(1, keepdim=True)
    largest = float(weights.max())
    one = 2 ** max(bits for bits in range(23) if int(0.5 + largest * 2**bits) < 2**15)
    whole = (weights * one + 0.5 * weights.sign()).trunc()[start:stop]
    first, last = whole.any(0).nonzero()[[0, -1], 0].tolist()
    used = slice(first // 8 * 8, last // 8 * 8 + 8)  # the fast kernels want multiples of 8
    parts = torch.cat([whole - whole % 256, whole % 256])[:, used] / one
    return used, parts.to(device, torch.float16 if device.type == "cuda" else torch.float32)
