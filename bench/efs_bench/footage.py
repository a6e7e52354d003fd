"""Benchmark videos cut from clips that the user has, or made from nothing."""

import io
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from PIL import Image, ImageOps

from efs_fast.base.threads import usable_cores
from efs_fast.models.pixels import probe_images
from efs_fast.video.container import fraction, open_video
from efs_fast.video.picture import Converter, Geometry

SIZE, RATE = (1280, 720), 30
# Typical of video on the web: keyframes at most 5 s apart, and for H.264 three B-frames in a pyramid.
ENCODERS = {
    "h264": ("libx264", {"preset": "veryfast", "b": "1500k", "bf": "3", "g": "150"}),
    "hevc": ("libx265", {"preset": "superfast", "b": "1000k", "g": "150", "x265-params": "log-level=none"}),
    "vp9": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "6", "row-mt": "1", "b": "1000k", "g": "150"}),
}
# Longer videos repeat a stretch. Its length is a prime, so that at 1 fps each repeat is sampled at other
# frames, and none of the 2,470 candidates of the paper's long videos comes twice.
_STRETCH_FRAMES = 2477


def make_montage(
    clips: list[Path], out: Path, seconds: int, clip_seconds: int, codec: str = "h264"
) -> list[tuple[float, Path]]:
    """Plays the start of each clip in turn, at 720p30. Returns when each one begins."""
    starts = []

    def frames() -> Iterator[av.VideoFrame]:
        numbers = count()
        for clip in cycle(clips):
            for (n, image), number in zip(
                enumerate(islice(retimed(clip), clip_seconds * RATE)), numbers, strict=False
            ):
                if n == 0:
                    starts.append((number / RATE, clip))
                yield av.VideoFrame.from_image(image)

    with out.open("xb") as file:
        encode(islice(frames(), seconds * RATE), file, codec)
    return starts


def encode(
    frames: Iterable[av.VideoFrame],
    file: BinaryIO,
    codec: str,
    size: tuple[int, int] = SIZE,
    rate: int = RATE,
) -> None:
    encoder, options = ENCODERS[codec]
    with av.open(file, "w", format="mp4") as container:
        stream: Any = container.add_stream(encoder, rate, options)
        stream.width, stream.height = size
        stream.thread_type = "AUTO"  # by default x264 would cut each picture into a slice for each core
        for n, frame in enumerate(frames):
            frame.pts, frame.time_base = n, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def retimed(clip: Path, size: tuple[int, int] = SIZE, rate: int = RATE) -> Iterator[Image.Image]:
    """The clip's pictures at `rate`, each repeated for as long as it is on screen."""
    with open_video(clip) as source:
        shown, step = 0, Fraction(rate) / (fraction(source.stream.guessed_rate) or rate)
        for n, frame in zip(count(1), source.pictures()):
            if n == 1:
                convert = Converter(Geometry.of(source.stream, frame))
            image = ImageOps.pad(Image.fromarray(convert(frame)), size, Image.Resampling.BILINEAR)
            while shown < n * step:
                shown += 1
                yield image


def make_videos(seconds: dict[Path, float], codec: str = "h264") -> None:
    """720p30 videos of about these lengths: shots of 2 to 9 s that pan and zoom, with grain and an inset."""
    stretch = io.BytesIO()
    encode(islice(_shots(), min(round(max(seconds.values()) * RATE), _STRETCH_FRAMES)), stretch, codec)
    for path, length in seconds.items():
        _repeat(stretch.getvalue(), round(length * RATE), path)


def _shots() -> Iterator[av.VideoFrame]:
    rng, (width, height) = np.random.default_rng(0), SIZE
    photos = [Image.fromarray(pixels) for pixels in probe_images()]
    grain = rng.integers(0, 5, (2 * height, width), np.uint8)

    def texture(size: int) -> np.ndarray:
        noise = Image.fromarray(rng.integers(0, 256, (size, size * 3 // 2), np.uint8))
        return np.asarray(noise.resize((1920, 1280), Image.Resampling.BICUBIC))[..., None] - 128.0

    detail = 0.12 * texture(400) + 0.08 * texture(80)  # the photographs are small, and would be a blur
    enlarged = (np.asarray(photo.resize((1920, 1280), Image.Resampling.BICUBIC)) for photo in photos)
    scenes = [Image.fromarray((pixels + detail).clip(0, 250).astype(np.uint8)) for pixels in enlarged]

    def draw(scene: Image.Image, inset: Image.Image, view: np.ndarray, grain_row: int) -> av.VideoFrame:
        zoom, x, y, inset_x, inset_y = view
        across = 700 + 1200 * zoom
        left, top = x * (1920 - across), y * (1280 - across * height / width)
        box = left, top, left + across, top + across * height / width
        image = scene.resize(SIZE, Image.Resampling.BILINEAR, box)
        image.paste(inset, (int(inset_x * (width - inset.width)), int(inset_y * (height - inset.height))))
        planes = av.VideoFrame.from_ndarray(np.asarray(image), "rgb24").to_ndarray(format="yuv420p")
        planes[:height] += grain[grain_row : grain_row + height]
        return av.VideoFrame.from_ndarray(planes, "yuv420p")

    with ThreadPoolExecutor(usable_cores()) as pool:
        for shot in count():
            frames, start = rng.integers(2 * RATE, 9 * RATE), rng.random(5)
            views = np.linspace(start, start + 0.5 * (rng.random(5) - start), frames)
            inset = photos[rng.integers(len(photos))].resize((240, 180))
            draw_one = partial(draw, scenes[shot % len(scenes)], inset)
            yield from pool.map(draw_one, views, rng.integers(height, size=frames))


def _repeat(stretch: bytes, frames: int, out: Path) -> None:
    with av.open(out, "w", format="mp4") as container:
        written = latest = 0
        for start in range(0, frames, _STRETCH_FRAMES):
            with av.open(io.BytesIO(stretch), "r") as source:
                if start == 0:
                    stream = container.add_stream_from_template(source.streams.video[0])
                for packet in source.demux(source.streams.video[0]):
                    # It can end only where no B-frame is still to come.
                    if packet.pts is None or packet.dts is None or frames - 3 <= written == latest:
                        break
                    ticks = round(1 / (RATE * fraction(packet.time_base)))
                    packet.pts, packet.dts = packet.pts + start * ticks, packet.dts + start * ticks
                    written, latest, packet.stream = written + 1, max(latest, packet.pts // ticks + 1), stream
                    container.mux(packet)
