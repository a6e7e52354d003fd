"""A selection's frames, shrunk and encoded for sending."""

import io
from base64 import b64encode
from collections.abc import Iterator
from typing import TYPE_CHECKING

from PIL import Image

from efs_fast.base.errors import ArgumentError

if TYPE_CHECKING:
    from efs_fast.results.selection import Selection

_HELD_PIXELS = 1 << 25  # at full size, at a time: 16 frames of 1080p


def fitted(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    scale = min(1, (max_side or max(size)) / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def shrunk(selection: "Selection", max_side: int | None) -> Iterator[Image.Image]:
    if not (max_side is None or (isinstance(max_side, int) and max_side >= 1)):
        raise ArgumentError(f"max_side must be a whole number, at least 1; got {max_side!r}")
    width, height = selection._candidates.timeline.geometry.shown_size
    count, frames = max(1, _HELD_PIXELS // (width * height)), selection.frames
    for start in range(0, len(frames), count):
        for pixels in selection._fetch([frame.frame_index for frame in frames[start : start + count]]):
            image = Image.fromarray(pixels)
            yield image.resize(fitted(image.size, max_side), Image.Resampling.BICUBIC)


def jpegs(selection: "Selection", max_side: int | None) -> Iterator[str]:
    """In base64."""
    for image in shrunk(selection, max_side):
        buffer = io.BytesIO()
        image.save(buffer, "JPEG", quality=90)
        yield b64encode(buffer.getvalue()).decode()
