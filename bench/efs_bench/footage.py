"""Benchmark videos cut from clips that the user has."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import count, cycle, islice
from pathlib import Path

import av
from PIL import Image, ImageOps

from efs_fast.video.container import fraction, open_video
from efs_fast.video.picture import Converter, Geometry

SIZE, RATE = (1280, 720), 30
# Typical of video on the web: three B-frames in a pyramid, and keyframes at most 5 s apart.
_X264 = {"preset": "veryfast", "crf": "23", "bf": "3", "g": "150"}


def make_montage(clips: list[Path], out: Path, seconds: int, clip_seconds: int) -> list[tuple[float, Path]]:
    """Plays the start of each clip in turn, as 720p30 H.264. Returns when each one begins."""
    starts, written = [], 0
    with out.open("xb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", RATE, _X264)
        stream.width, stream.height = SIZE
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
