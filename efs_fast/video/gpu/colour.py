"""Converts between NV12 and RGB, in torch.

Note [FFmpeg's rounding]
The CPU decoder's converter repeats chroma and rounds each term down. A textbook conversion differs
from it by about one level, and that alone takes DINOv2's features as low as cosine 0.987. So the GPU
decoders do not use their libraries' RGB. They hand over NV12, and it is converted here in the same
integers as FFmpeg uses on x86-64.
"""

import torch
from torch import Tensor

from efs_fast.video.gpu.coding import Colour

_FRACTION_BITS = 13


def nv12_to_rgb(nv12: Tensor, colour: Colour) -> Tensor:
    """Convert B x 1.5H x W bytes of NV12 to B x H x W x 3 bytes of RGB, rounding as FFmpeg does."""
    batch, height, width = len(nv12), nv12.shape[1] * 2 // 3, nv12.shape[2]
    black, gain, _ = _levels(colour)
    luma = _fixed_point_multiply(nv12[:, :height].int() - black, gain).view(
        batch, height // 2, 2, width // 2, 2, 1
    )
    u, v = (nv12[:, height:].int() - 128).view(batch, height // 2, 1, width // 2, 1, 2).unbind(-1)
    return (luma + _chroma_terms(u, v, colour)).clamp_(0, 255).to(torch.uint8).view(batch, height, width, 3)


def rgb_to_nv12(rgb: Tensor, colour: Colour, neutral: float) -> Tensor:
    """Recover the NV12 picture from which a textbook conversion made `rgb`.

    That conversion must have interpolated chroma linearly. Where nothing clipped, luma comes back exactly
    and chroma nearly so.

    Args:
        rgb: H x W x 3 bytes.
        colour: The matrix and range that the conversion used.
        neutral: The chroma level that the conversion took for grey.

    Returns:
        1.5H x W bytes.
    """
    (kr, kb), (black, gain, chroma_gain) = colour.matrix, _levels(colour)
    red, green, blue = rgb.float().unbind(-1)
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    chroma = torch.stack([(blue - luma) / (2 - 2 * kb), (red - luma) / (2 - 2 * kr)], -1)
    chroma = _undo_upsampling(_undo_upsampling(chroma).transpose(0, 1)).transpose(0, 1).flatten(1)
    return (
        torch.cat([luma / gain + black, chroma / chroma_gain + neutral])
        .round_()
        .clamp_(0, 255)
        .to(torch.uint8)
    )


def _undo_upsampling(x: Tensor) -> Tensor:
    """Halve the first axis, exactly inverting a doubling by linear interpolation."""
    x = torch.cat([x[:1], x, x[-1:]])
    return 0.75 * (x[1:-1:2] + x[2::2]) - 0.25 * (x[:-2:2] + x[3::2])


def _levels(colour: Colour) -> tuple[int, float, float]:
    """Return the level of black, and the gains of luma and of chroma."""
    return (0, 1.0, 1.0) if colour.full_range else (16, 255 / 219, 255 / 224)


def _chroma_terms(u: Tensor, v: Tensor, colour: Colour) -> Tensor:
    """Return what chroma adds to red, green and blue. kr, kg and kb are their weights in luma."""
    (kr, kb), gain = colour.matrix, _levels(colour)[2]
    red, blue, kg = 2 * (1 - kr) * gain, 2 * (1 - kb) * gain, 1 - kr - kb
    green = _fixed_point_multiply(u, -blue * kb / kg) + _fixed_point_multiply(v, -red * kr / kg)
    return torch.stack([_fixed_point_multiply(v, red), green, _fixed_point_multiply(u, blue)], -1)


def _fixed_point_multiply(values: Tensor, factor: float) -> Tensor:
    return values * round(factor * (1 << _FRACTION_BITS)) >> _FRACTION_BITS
