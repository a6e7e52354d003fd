"""DINOv2, the structure signal."""

from typing import TYPE_CHECKING

from efs_fast.models.base import VisionModel

if TYPE_CHECKING:
    from torch import nn

    from efs_fast.models.pixels import PixelSpec


class Model(VisionModel):
    """DINOv2 as the structure model."""

    title = "DINOv2"
    glance_scale = 5 / 16  # 70 pixels
    suits_bf16 = True

    def _vision(self, pixels: "PixelSpec") -> "nn.Module":
        from efs_fast.models.dinov2_network import Vision

        return Vision(self.checkpoint.weights("Dinov2Model"), pixels)
