"""Between NV12 and RGB, in torch.

Note [FFmpeg's rounding]
The CPU decoder's converter repeats chroma and rounds each term down. A textbook conversion differs
from it by about one level, and that alone takes DINOv2's features as low as cosine 0.987. So the GPU
decoders do not use their libraries' RGB. They hand over NV12, and it is converted here in the same
integers as FFmpeg uses on x86-64.
"""

import torch
from torch import Tensor

from efs_fast.video.gpu.coding import Colour

_BITS = 13


def nv12_to_rgb(nv12: Tensor, colour: Colour) -> Tensor:
    """B x 1.5H x W to B x H x W x 3."""
    batch, height, width = len(nv12), nv12.shape[1] * 2 // 3, nv12.shape[2]
    black, gain, _ = _range(colour)
    luma = _scaled(nv12[:, :height].int() - black, gain).view(batch, height // 2, 2, width // 2, 2, 1)
    u, v = (nv12[:, height:].int() - 128).view(batch, height // 2, 1, width // 2, 1, 2).unbind(-1)
    return (luma + _chroma_terms(u, v, colour)).clamp_(0, 255).to(torch.uint8).view(batch, height, width, 3)


def rgb_to_nv12(rgb: Tensor, colour: Colour, neutral: float) -> Tensor:
    """H x W x 3 back to 1.5H x W, undoing a textbook conversion with linearly interpolated chroma.

    Where nothing clipped, luma comes back exactly and chroma nearly so. `neutral` is the chroma level
    that the conversion took for grey.
    """
    (kr, kb), (black, gain, chroma_gain) = colour.matrix, _range(colour)
    red, green, blue = rgb.float().unbind(-1)
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    chroma = torch.stack([(blue - luma) / (2 - 2 * kb), (red - luma) / (2 - 2 * kr)], -1)
    chroma = _halved(_halved(chroma).transpose(0, 1)).transpose(0, 1).flatten(1)
    return (
        torch.cat([luma / gain + black, chroma / chroma_gain + neutral])
        .round_()
        .clamp_(0, 255)
        .to(torch.uint8)
    )


def _halved(x: Tensor) -> Tensor:
    """The exact inverse of doubling the first axis by linear interpolation."""
    x = torch.cat([x[:1], x, x[-1:]])
    return 0.75 * (x[1:-1:2] + x[2::2]) - 0.25 * (x[:-2:2] + x[3::2])


def _range(colour: Colour) -> tuple[int, float, float]:
    """The level of black, and the gains of luma and chroma."""
    return (0, 1.0, 1.0) if colour.full_range else (16, 255 / 219, 255 / 224)


def _chroma_terms(u: Tensor, v: Tensor, colour: Colour) -> Tensor:
    (kr, kb), gain = colour.matrix, _range(colour)[2]
    red, blue, kg = 2 * (1 - kr) * gain, 2 * (1 - kb) * gain, 1 - kr - kb
    green = _scaled(u, -blue * kb / kg) + _scaled(v, -red * kr / kg)
    return torch.stack([_scaled(v, red), green, _scaled(u, blue)], -1)


def _scaled(values: Tensor, factor: float) -> Tensor:
    return values * round(factor * (1 << _BITS)) >> _BITS
