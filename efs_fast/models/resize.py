"""An antialiased resize and crop of B x H x W x 3 bytes, rounded the same way on the CPU and on CUDA."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import interpolate


def resize_bytes(frames: Tensor, size: tuple[int, int], mode: str, rows: slice, columns: slice) -> Tensor:
    """Resize and crop frames on the CPU, with the operation that torchvision uses for transformers.

    torch has this operation on bytes only for the CPU.

    Args:
        frames: B x H x W x 3 bytes.
        size: The height and width to resize to.
        mode: `bilinear` or `bicubic`.
        rows: The rows of the resized picture to keep.
        columns: The columns of the resized picture to keep.
    """
    planes = interpolate(frames.permute(0, 3, 1, 2), size, mode=mode, antialias=True)
    return planes.permute(0, 2, 3, 1)[:, rows, columns]


def resize_by_products(
    frames: Tensor, size: tuple[int, int], mode: str, rows: slice, columns: slice
) -> Tensor:
    """Compute `resize_bytes` as two matrix products, which also run on CUDA. The arguments are the same.

    Like that function, it uses 16-bit weights, resizes across and then down, and rounds after each.
    """
    _, height, width, _ = frames.shape
    source_columns, across = _weights(width, size[1], mode, columns.start, columns.stop, frames.device)
    source_rows, down = _weights(height, size[0], mode, rows.start, rows.stop, frames.device)
    planes = (
        frames[:, source_rows, source_columns]
        .permute(0, 3, 1, 2)
        .to(across.dtype, memory_format=torch.contiguous_format)
    )
    planes = _resize_last_axis(across, planes).to(down.dtype)  # W x B x 3 x H
    return _resize_last_axis(down, planes).to(torch.uint8).permute(2, 0, 1, 3)


def _resize_last_axis(weights: Tensor, planes: Tensor) -> Tensor:
    """Resize the last axis and round to whole bytes. That axis comes first in the result."""
    lines = planes.flatten(0, -2).T
    high_and_low = torch.mm(weights, lines, out_dtype=torch.float32) if planes.is_cuda else weights @ lines
    return torch.add(*high_and_low.chunk(2)).add_(0.5).floor_().clamp_(0, 255).unflatten(1, planes.shape[:-1])


@lru_cache(maxsize=16)
def _weights(
    source_length: int, resized_length: int, mode: str, start: int, stop: int, device: torch.device
) -> tuple[slice, Tensor]:
    """Return the source pixels that outputs `start` to `stop` of one axis need, and the weights for them.

    Each 16-bit weight is split in two: the matrix holds the rows of high bytes, then the rows of low bytes.
    A byte is exact in FP16, so the tensor cores lose nothing, and neither would a caller's TF32 setting.
    """
    scale = source_length / resized_length
    centres = (torch.arange(resized_length, dtype=torch.float64) + 0.5) * scale
    x = ((torch.arange(source_length, dtype=torch.float64) + 0.5 - centres[:, None]) / max(scale, 1)).abs()
    if mode == "bilinear":
        weights = (1 - x).clamp(min=0)
    else:  # Keys' cubic with a = -0.5
        weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
    weights /= weights.sum(1, keepdim=True)
    largest = float(weights.max())
    # Use as many fraction bits as leave the largest weight within a signed 16-bit number.
    fixed_point_one = 2 ** max(bits for bits in range(23) if int(0.5 + largest * 2**bits) < 2**15)
    integer_weights = (weights * fixed_point_one + 0.5 * weights.sign()).trunc()[start:stop]
    first, last = integer_weights.any(0).nonzero()[[0, -1], 0].tolist()
    used = slice(first // 8 * 8, last // 8 * 8 + 8)  # the fast kernels want multiples of 8
    parts = (
        torch.cat([integer_weights - integer_weights % 256, integer_weights % 256])[:, used] / fixed_point_one
    )
    return used, parts.to(device, torch.float16 if device.type == "cuda" else torch.float32)
