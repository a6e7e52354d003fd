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
    across = _weights(frames.shape[2], size[1], mode, frames.device)[columns]
    down = _weights(frames.shape[1], size[0], mode, frames.device)[rows]
    planes = frames.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    planes = (planes @ across.T).add_(0.5).floor_().clamp_(0, 255)
    planes = (down @ planes).add_(0.5).floor_().clamp_(0, 255)
    return planes.to(torch.uint8).permute(0, 2, 3, 1)


@lru_cache(maxsize=16)
def _weights(before: int, after: int, mode: str, device: torch.device) -> Tensor:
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
    return ((weights * one + 0.5 * weights.sign()).trunc() / one).to(device, torch.float32)
