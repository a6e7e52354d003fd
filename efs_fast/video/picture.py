"""From a decoded picture to upright, square-pixel RGB."""

from dataclasses import dataclass

import numpy as np
from av.video import VideoFrame, VideoStream
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


@dataclass(frozen=True)
class Geometry:
    """How a stored picture is shown: stretched by `pixel_aspect`, transposed, then flipped."""

    width: int
    height: int
    pixel_aspect: float
    transpose: bool
    flip_x: bool
    flip_y: bool

    @property
    def shown_size(self) -> tuple[int, int]:
        size = max(1, round(self.width * self.pixel_aspect)), self.height
        return size[::-1] if self.transpose else size

    @classmethod
    def of(cls, stream: VideoStream, frame: VideoFrame) -> "Geometry":
        a, b, c, d = 1, 0, 0, 1
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        transpose = abs(b) > abs(a)
        x, y = (c, b) if transpose else (a, d)
        return cls(frame.width, frame.height, float(stream.sample_aspect_ratio or 1), transpose, x < 0, y < 0)


class Converter:
    """For one thread: it keeps swscale's tables from one picture to the next."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._reformatter = VideoReformatter()

    def __call__(self, frame: VideoFrame) -> Pixels:
        shown, hdr = self._geometry, frame.color_trc in HDR
        rgb = self._reformatter.reformat(
            frame,
            width=max(1, round(frame.width * shown.pixel_aspect)),
            format="rgb24",
            dst_color_trc=ColorTrc.BT709 if hdr else None,
            dst_color_primaries=ColorPrimaries.BT709 if hdr else None,
            threads=1,
        )
        pixels = rgb.to_ndarray()
        if shown.transpose:
            pixels = pixels.transpose(1, 0, 2)
        pixels = pixels[:: -1 if shown.flip_y else 1, :: -1 if shown.flip_x else 1]
        # RGB video comes back in the decoder's own buffer, which later pictures may be built on.
        return np.array(pixels, np.uint8, order="C", copy=True if rgb is frame else None)
