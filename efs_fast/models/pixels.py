"""What a model's own Hugging Face processor would give it, from an upright RGB frame."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from efs_engines.graph import Probes
from efs_fast.base.errors import ModelError
from efs_fast.models.checkpoint import Checkpoint
from efs_fast.models.resize import resize_by_products, resize_bytes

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
        top, left = (height - self.height) // 2, (width - self.width) // 2
        rows, columns = slice(top, top + self.height), slice(left, left + self.width)
        resize = resize_by_products if frames.is_cuda else resize_bytes
        return resize(frames, (height, width), self.mode, rows, columns)

    def probe_pictures(self) -> Tensor:
        return torch.cat(
            [self.resize(torch.from_numpy(image)[None]) for image in probe_images()]
        ).contiguous()

    def probes(self) -> Probes:
        pictures = self.probe_pictures()
        return [(pictures[:2],), (pictures[2:],)]


def probe_images() -> list[np.ndarray]:
    """Three real photographs, as RGB."""
    folder = Path(__file__).parent / "probes"
    return [np.array(Image.open(folder / f"{name}.jpg")) for name in ("astronaut", "cat", "coffee")]
