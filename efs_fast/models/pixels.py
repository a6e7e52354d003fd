"""Prepares upright RGB frames for a model exactly as its own Hugging Face processor would."""

from dataclasses import astuple, dataclass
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
    """The size and normalisation of the pictures that a vision model takes.

    `mean` and `std` are applied inside the models, so that only bytes are queued and uploaded.

    Attributes:
        height: The height of the model's input, in pixels.
        width: The width of the model's input, in pixels.
        shortest_edge: The length that a frame's shorter side is scaled to before its centre is cropped.
            With None, the whole frame is squashed to the input size.
        mode: The interpolation, `bilinear` or `bicubic`.
        mean: Each channel's mean, on the scale of 0 to 255.
        std: Each channel's standard deviation, on the same scale.
    """

    height: int
    width: int
    shortest_edge: int | None
    mode: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "PixelSpec":
        """Read the settings of a checkpoint's image processor.

        Raises:
            ModelError: If the processor does anything but the usual resize, crop, rescale and
                normalisation.
        """
        *sizes, mean, std = checkpoint.setting("pixel settings", lambda: astuple(cls._read(checkpoint)))
        height, width, shortest_edge, mode = sizes
        return cls(height, width, shortest_edge, mode, tuple(mean), tuple(std))

    @classmethod
    def _read(cls, checkpoint: Checkpoint) -> "PixelSpec":
        processor = checkpoint.load("AutoImageProcessor")
        edge = processor.size.shortest_edge
        has_usual_steps = (
            processor.do_resize
            and processor.do_rescale
            and processor.do_normalize
            and bool(processor.do_center_crop) == bool(edge)
        )
        size = processor.crop_size if edge else processor.size
        if (
            not has_usual_steps
            or processor.resample not in _MODES
            or (edge and edge < max(size.height, size.width))
        ):
            raise ModelError(f"model {checkpoint.name} has image processor settings that are not supported")
        mean, std = (
            tuple(value / processor.rescale_factor for value in values)
            for values in (processor.image_mean, processor.image_std)
        )
        return cls(size.height, size.width, edge, _MODES[processor.resample], mean, std)

    def resize(self, frames: Tensor) -> Tensor:
        """Resize and crop B x H x W x 3 bytes to the model's input size, on the frames' device.

        The rounding matches the processor's, because the picks are sensitive even to that.
        """
        height, width = frames.shape[1:3]
        if not (frames.is_cuda or self.shortest_edge) and (height, width) == (self.height, self.width):
            return frames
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
        """Return the three probe photographs as one batch at the model's input size."""
        return torch.cat(
            [self.resize(torch.from_numpy(image)[None]) for image in probe_images()]
        ).contiguous()

    def probes(self) -> Probes:
        """Return the inputs for an engine's self-check: a batch of two photographs, and a batch of one."""
        pictures = self.probe_pictures()
        return [(pictures[:2],), (pictures[2:],)]


def probe_images() -> list[np.ndarray]:
    """Load the three real photographs that engines are checked on, as RGB arrays."""
    folder = Path(__file__).parent / "probes"
    return [np.array(Image.open(folder / f"{name}.jpg")) for name in ("astronaut", "cat", "coffee")]
