"""What a model's own Hugging Face processor would give it, from an upright RGB frame."""

from dataclasses import dataclass
from importlib.resources import files

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from efs_engines.graph import Probes
from efs_fast.errors import ModelError
from efs_fast.models.checkpoint import Checkpoint

_MODES = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}


@dataclass(frozen=True)
class PixelSpec:
    height: int
    width: int
    shortest_edge: int | None
    """Scale to this and crop the centre. With None, squash the whole frame."""
    mode: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    """Both on the scale of 0 to 255. The models apply them, so that only bytes are queued and uploaded."""

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "PixelSpec":
        p = checkpoint.load("AutoImageProcessor")
        edge = p.size.shortest_edge
        usual = p.do_resize and p.do_rescale and p.do_normalize and bool(p.do_center_crop) == bool(edge)
        size = p.crop_size if edge else p.size
        if not usual or p.resample not in _MODES or (edge and edge < max(size.height, size.width)):
            raise ModelError(f"model {checkpoint.name} has image processor settings that are not supported")
        mean, std = (tuple(v / p.rescale_factor for v in values) for values in (p.image_mean, p.image_std))
        return cls(size.height, size.width, edge, _MODES[p.resample], mean, std)

    def resize(self, frames: Tensor) -> Tensor:
        """B x H x W x 3 uint8 in and out. The picks are sensitive even to its rounding."""
        height, width = frames.shape[1:3]
        if self.shortest_edge:
            short = min(height, width)
            height, width = self.shortest_edge * height // short, self.shortest_edge * width // short
        else:
            height, width = self.height, self.width
        planes = frames.permute(0, 3, 1, 2)
        if frames.is_cuda:
            planes = resize_in_float(planes, height, width, self.mode)
        else:
            planes = interpolate(planes, (height, width), mode=self.mode, antialias=True)
        top, left = (height - self.height) // 2, (width - self.width) // 2
        return planes.permute(0, 2, 3, 1)[:, top : top + self.height, left : left + self.width]

    def probe_pictures(self) -> Tensor:
        pictures = []
        for name in ("astronaut", "cat", "coffee"):
            with (files("efs_fast.models") / "probes" / f"{name}.jpg").open("rb") as file:
                pictures.append(self.resize(torch.from_numpy(np.array(Image.open(file)))[None]))
        return torch.cat(pictures).contiguous()

    def probes(self) -> Probes:
        pictures = self.probe_pictures()
        return [(pictures[:2],), (pictures[2:],)]


def resize_in_float(planes: Tensor, height: int, width: int, mode: str) -> Tensor:
    """CUDA has no uint8 resize. Like that one, this goes across, then down, and rounds after each."""
    for size in [(planes.shape[2], width), (height, width)]:
        planes = (
            interpolate(planes.float(), size, mode=mode, antialias=True).add_(0.5).floor_().clamp_(0, 255)
        )
    return planes.to(torch.uint8)
