"""Converts decoded pictures to upright RGB with square pixels."""

from dataclasses import dataclass

import numpy as np
from av.video import VideoFrame, VideoStream
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


@dataclass(frozen=True)
class Geometry:
    """How a stored picture is shown: stretched by `pixel_aspect`, then transposed, then flipped.

    Attributes:
        width: The stored width in pixels.
        height: The stored height in pixels.
        pixel_aspect: A stored pixel's width divided by its height.
        transpose: Whether rows and columns are swapped.
        flip_x: Whether left and right are swapped.
        flip_y: Whether top and bottom are swapped.
    """

    width: int
    height: int
    pixel_aspect: float
    transpose: bool
    flip_x: bool
    flip_y: bool

    @property
    def shown_size(self) -> tuple[int, int]:
        """Return the width and height of the picture as it is shown."""
        size = max(1, round(self.width * self.pixel_aspect)), self.height
        return size[::-1] if self.transpose else size

    @classmethod
    def of(cls, stream: VideoStream, frame: VideoFrame) -> "Geometry":
        """Read the geometry from a stream and one of its decoded frames."""
        a, b, c, d = 1, 0, 0, 1  # the display matrix's rotation part, [[a, b], [c, d]]
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        transpose = abs(b) > abs(a)
        x_direction, y_direction = (c, b) if transpose else (a, d)
        return cls(
            frame.width,
            frame.height,
            float(stream.sample_aspect_ratio or 1),
            transpose,
            x_direction < 0,
            y_direction < 0,
        )


class Converter:
    """Converts a video's decoded pictures to upright RGB with square pixels.

    It keeps swscale's tables from one picture to the next, so each thread needs its own.

    Args:
        geometry: How the pictures are shown.
        size: A width and height to squash them to, straight from the decoder's planes.
    """

    def __init__(self, geometry: Geometry, size: tuple[int, int] | None = None) -> None:
        self._geometry, self._stored_size = geometry, size[::-1] if size and geometry.transpose else size
        self._reformatter = VideoReformatter()

    def __call__(self, frame: VideoFrame) -> Pixels:
        """Return the picture as H x W x 3 bytes. HDR is converted to BT.709."""
        geometry, hdr = self._geometry, frame.color_trc in HDR
        width, height = self._stored_size or (max(1, round(frame.width * geometry.pixel_aspect)), None)
        rgb = self._reformatter.reformat(
            frame,
            width=width,
            height=height,
            format="rgb24",
            dst_color_trc=ColorTrc.BT709 if hdr else None,
            dst_color_primaries=ColorPrimaries.BT709 if hdr else None,
            threads=1,
        )
        pixels = rgb.to_ndarray()
        if geometry.transpose:
            pixels = pixels.transpose(1, 0, 2)
        pixels = pixels[:: -1 if geometry.flip_y else 1, :: -1 if geometry.flip_x else 1]
        # Copy RGB video: it comes back in the decoder's own buffer, which later pictures may depend on.
        return np.array(pixels, np.uint8, order="C", copy=True if rgb is frame else None)
