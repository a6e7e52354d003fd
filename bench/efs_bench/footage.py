"""Benchmark videos cut from clips that the user has, or made from nothing."""

import io
from collections.abc import Iterator
from fractions import Fraction
from itertools import count, cycle, islice
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from efs_fast.models.pixels import probe_images
from efs_fast.video.container import fraction, open_video
from efs_fast.video.picture import Converter, Geometry

SIZE, RATE = (1280, 720), 30
_STRETCH_SECONDS = 26  # divides the 2,470 s of the paper's long videos
# Typical of video on the web: three B-frames in a pyramid, and keyframes at most 5 s apart.
_X264 = {"preset": "veryfast", "crf": "23", "bf": "3", "g": "150"}


def make_montage(clips: list[Path], out: Path, seconds: int, clip_seconds: int) -> list[tuple[float, Path]]:
    """Plays the start of each clip in turn, as 720p30 H.264. Returns when each one begins."""
    starts, written = [], 0
    with out.open("xb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", RATE, _X264)
        stream.codec_context.width, stream.codec_context.height = SIZE
        for clip in cycle(clips):
            if written == seconds * RATE:
                break
            starts.append((written / RATE, clip))
            for image in islice(_retimed(clip), min(clip_seconds * RATE, seconds * RATE - written)):
                frame = av.VideoFrame.from_image(image)
                frame.pts, frame.time_base = written, Fraction(1, RATE)
                container.mux(stream.encode(frame))
                written += 1
        container.mux(stream.encode(None))
    return starts


def _retimed(clip: Path) -> Iterator[Image.Image]:
    """The clip's pictures at `RATE`, each repeated for as long as it is on screen."""
    with open_video(clip) as source:
        shown, step = 0, Fraction(RATE) / (fraction(source.stream.guessed_rate) or RATE)
        for n, frame in zip(count(1), source.pictures()):
            if n == 1:
                convert = Converter(Geometry.of(source.stream, frame))
            image = ImageOps.pad(Image.fromarray(convert(frame)), SIZE, Image.Resampling.BILINEAR)
            while shown < n * step:
                shown += 1
                yield image


def make_long_video(out: Path, seconds: int) -> int:
    """720p30 H.264 of pans and cuts over the probe pictures: a short stretch, repeated. Returns its bytes."""
    stretch, frames, rng = io.BytesIO(), min(seconds, _STRETCH_SECONDS) * RATE, np.random.default_rng(0)
    pictures = [
        Image.fromarray(pixels).resize((1920, 1280), Image.Resampling.BICUBIC) for pixels in probe_images()
    ]
    grain = rng.integers(-6, 7, (1280, 1920, 1))  # so that there is detail to code
    scenes = [(np.asarray(picture) + grain).clip(0, 255).astype(np.uint8) for picture in pictures]
    with av.open(stretch, "w", format="mp4") as container:
        stream = container.add_stream("libx264", RATE, _X264)
        stream.codec_context.width, stream.codec_context.height = SIZE
        for n in range(frames):
            scene, step = divmod(n, 217)  # cuts that fall on neither whole seconds nor keyframes
            pixels = scenes[scene % len(scenes)][step : step + SIZE[1], 2 * step : 2 * step + SIZE[0]]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts, frame.time_base = n, Fraction(1, RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    with av.open(out, "w") as container:
        for start in range(0, seconds * RATE, frames):
            with av.open(io.BytesIO(stretch.getvalue()), "r") as source:
                if start == 0:
                    stream = container.add_stream_from_template(source.streams.video[0])
                for packet in source.demux(source.streams.video[0]):
                    if packet.pts is not None and packet.dts is not None:
                        shift = round(Fraction(start, RATE) / fraction(packet.time_base))
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        container.mux(packet)
    return out.stat().st_size
