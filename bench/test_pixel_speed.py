"""Speed of turning decoded frames into model inputs, four frames at a time."""

import pytest
import torch

from efs_fast.models.pixels import PixelSpec
from efs_fast.video.gpu.coding import BT601, Colour
from efs_fast.video.gpu.colour import nv12_to_rgb

SPECS = {
    "dinov2": PixelSpec(224, 224, 256, "bicubic", (), ()),
    "blip2": PixelSpec(224, 224, None, "bicubic", (), ()),
    "siglip": PixelSpec(224, 224, None, "bilinear", (), ()),
}
pytestmark = pytest.mark.parametrize(("height", "width"), [(720, 1280), (1080, 1920), (2160, 3840)])


@pytest.mark.parametrize("model", SPECS)
def test_resize(model, height, width, device, timed):
    """Time resizing frames to one model's input size."""
    frames = torch.randint(256, (4, height, width, 3), dtype=torch.uint8, device=device)
    assert timed(f"{height}p", SPECS[model].resize, frames).shape == (4, 224, 224, 3)


def test_colour_conversion(height, width, device, timed):
    """Time converting NV12 frames to RGB."""
    planes = torch.randint(256, (4, height * 3 // 2, width), dtype=torch.uint8, device=device)
    assert timed(f"{height}p", nv12_to_rgb, planes, Colour(BT601, False)).shape == (4, height, width, 3)
